"""Least-squares adversarial losses, each summed over the discriminators and taken in at least float32."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tts_trainer.nn.discriminators import FeatureMaps
from tts_trainer.precision import at_least_float32


def discriminator_loss(real: Sequence[FeatureMaps], fake: Sequence[FeatureMaps]) -> Tensor:
    return _distance_from(1.0, real) + _distance_from(0.0, fake)


def adversarial_loss(fake: Sequence[FeatureMaps]) -> Tensor:
    return _distance_from(1.0, fake)


def feature_loss(real: Sequence[FeatureMaps], fake: Sequence[FeatureMaps]) -> Tensor:
    """The mean absolute difference of every feature map, the logits included."""
    distances = [
        (at_least_float32(fake_map) - real_map.detach()).abs().mean()
        for real_maps, fake_maps in zip(real, fake, strict=True)
        for real_map, fake_map in zip(real_maps, fake_maps, strict=True)
    ]
    return torch.stack(distances).sum()


def _distance_from(target: float, judgements: Sequence[FeatureMaps]) -> Tensor:
    return torch.stack([(at_least_float32(maps[-1]) - target).square().mean() for maps in judgements]).sum()
