"""StyleTTS 2's wave discriminators: HiFi-GAN's by period, and UnivNet's by resolution (arXiv:2106.07889)."""

import math
from collections.abc import Sequence

import torch
from einops import rearrange
from torch import Tensor, nn

from tts_trainer.models.styletts2.features import Stft
from tts_trainer.nn.discriminators import ConvDiscriminator, Discriminators, PeriodDiscriminator


class ResolutionDiscriminator(ConvDiscriminator):
    """Judges a linear magnitude spectrogram."""

    def __init__(self, stft: Stft, channels: int) -> None:
        first = nn.Conv2d(1, channels, (3, 9), padding=(1, 4))
        strided = [nn.Conv2d(channels, channels, (3, 9), stride=(1, 2), padding=(1, 4)) for _ in range(3)]
        last = nn.Conv2d(channels, channels, 3, padding=1)
        super().__init__([first, *strided, last], nn.Conv2d(channels, 1, 3, padding=1))
        self.stft = stft

    def arrange(self, wave: Tensor) -> Tensor:
        return rearrange(self.stft(wave[:, 0]).abs(), "b bins t -> b 1 t bins")


class PeriodAndResolutionDiscriminators(Discriminators):
    def __init__(
        self,
        periods: Sequence[int],
        period_channels: Sequence[int],
        resolutions: Sequence[Sequence[int]],
        resolution_channels: int,
    ) -> None:
        if not periods and not resolutions:
            raise ValueError("periods and resolutions cannot both be empty")
        by_period = [PeriodDiscriminator(period, period_channels) for period in periods]
        by_resolution = [ResolutionDiscriminator(Stft(*sizes), resolution_channels) for sizes in resolutions]
        super().__init__([*by_period, *by_resolution])

    def forget(self) -> None:
        draw_again(self)


@torch.no_grad()
def draw_again(discriminators: Discriminators) -> None:
    """Draws PyTorch's initial weights again, and the same ones on every device."""
    generator = torch.Generator().manual_seed(0)
    for conv in discriminators.modules():
        if isinstance(conv, nn.Conv1d | nn.Conv2d):
            bound = 1 / math.sqrt(conv.weight[0].numel())
            gain, direction = conv.get_submodule("parametrizations.weight").parameters()
            for parameter in (direction, conv.get_parameter("bias")):
                parameter.copy_(torch.empty(parameter.shape).uniform_(-bound, bound, generator=generator))
            gain.copy_(torch.linalg.vector_norm(direction.flatten(1), dim=1).view_as(gain))
