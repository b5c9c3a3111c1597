"""The feature loss, without keeping the differences between the maps."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tts_trainer.nn import losses
from tts_trainer.nn.cpu.switch import kernels_apply


def feature_loss(real: Sequence[losses.FeatureMaps], fake: Sequence[losses.FeatureMaps]) -> Tensor:
    pairs = losses.paired_maps(real, fake)
    if all(kernels_apply(fake_map) and not real_map.is_inference() for real_map, fake_map in pairs):
        return torch.stack([_MeanDistance.apply(fake_map, real_map) for real_map, fake_map in pairs]).sum()
    return losses.feature_loss(real, fake)


class _MeanDistance(torch.autograd.Function):
    """The mean absolute difference from a constant. It keeps the maps, which stay anyway, and not their difference."""

    @staticmethod
    def forward(ctx: Any, fake: Tensor, real: Tensor) -> Tensor:
        ctx.save_for_backward(fake, real)
        return (fake - real).abs_().mean()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        fake, real = ctx.saved_tensors
        signs = (fake - real).sign_()
        return signs * (gradient / signs.numel()), None
