"""Losses on waves, in at least float32. The adversarial ones are least squares, summed over the discriminators."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tts_trainer.nn.cpu import kernels_apply
from tts_trainer.nn.discriminators import FeatureMaps
from tts_trainer.precision import at_least_float32

PERIODICITY_STFT = (2048, 1024, 256)  # FFT size, window, hop
QUIET = 0.05  # a magnitude; errors in a window of silence are measured against it


def discriminator_loss(real: Sequence[FeatureMaps], fake: Sequence[FeatureMaps]) -> Tensor:
    return _distance_from(1.0, real) + _distance_from(0.0, fake)


def adversarial_loss(fake: Sequence[FeatureMaps]) -> Tensor:
    return _distance_from(1.0, fake)


def feature_loss(real: Sequence[FeatureMaps], fake: Sequence[FeatureMaps]) -> Tensor:
    """The mean absolute difference of every feature map, the logits included."""
    distances = [
        _mean_distance(fake_map, real_map.detach())
        for real_maps, fake_maps in zip(real, fake, strict=True)
        for real_map, fake_map in zip(real_maps, fake_maps, strict=True)
    ]
    return torch.stack(distances).sum()


def spectral_loss(fake: Tensor, real: Tensor) -> Tensor:
    """Parallel WaveGAN's (arXiv:1910.11480), on magnitudes [batch, bins, frames] above zero.

    Its second term is ruled by the strongest harmonics, and so by the pitch, which mel bands blur in a low voice.
    """
    error, size = (torch.linalg.vector_norm(item, dim=(1, 2)) for item in (fake - real, real))
    return (fake / real).log().abs().mean() + (error / (size + QUIET * real[0].numel() ** 0.5)).mean()


def periodicity_loss(fake: Tensor, real: Tensor) -> Tensor:
    """The relative error of each frame's autocorrelation, from magnitudes of `PERIODICITY_STFT`.

    Without discriminators, a decoder drifts to a buzz at the frame rate, which mel bands hardly tell from a voice.
    """
    correlations = (torch.fft.irfft(item[:, :257], 1024, dim=1) for item in (fake, real))  # of the lowest quarter
    ours, theirs = (item[:, 28:185] / item[:, :1] for item in correlations)  # periods of 56 to 370 samples
    return (ours - theirs).square().mean() / (theirs.square().mean() + 1e-5)


def _distance_from(target: float, judgements: Sequence[FeatureMaps]) -> Tensor:
    return torch.stack([(at_least_float32(maps[-1]) - target).square().mean() for maps in judgements]).sum()


def _mean_distance(fake: Tensor, real: Tensor) -> Tensor:
    if kernels_apply(fake) and not real.is_inference():
        return _MeanDistance.apply(fake, real)
    return (at_least_float32(fake) - real).abs().mean()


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
