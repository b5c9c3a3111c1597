"""The feature loss over all maps at once, without a float32 copy of them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from tts_trainer.nn.losses import FeatureMaps, paired_maps


def feature_loss(real: Sequence[FeatureMaps], fake: Sequence[FeatureMaps]) -> Tensor:
    real_maps, fake_maps = zip(*paired_maps(real, fake), strict=True)
    return _MeanDistances.apply(real_maps, *fake_maps)


class _MeanDistances(torch.autograd.Function):
    """The sum of the maps' mean absolute differences from constants."""

    @staticmethod
    def forward(ctx: Any, real: Sequence[Tensor], *fake: Tensor) -> Tensor:
        ctx.save_for_backward(*real, *fake)
        wide = torch.promote_types(fake[0].dtype, torch.float32)
        sums = torch._foreach_norm(torch._foreach_sub(fake, list(real)), 1, dtype=wide)
        return torch.stack(torch._foreach_div(sums, [item.numel() for item in fake])).sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        signs = torch._foreach_sub(saved[len(saved) // 2 :], saved[: len(saved) // 2])
        torch._foreach_sign_(signs)
        fewest = min(item.numel() for item in signs)  # keeps both factors within float16's range
        torch._foreach_mul_(signs, [fewest / item.numel() for item in signs])
        torch._foreach_mul_(signs, (gradient / fewest).to(signs[0].dtype))
        return None, *signs
