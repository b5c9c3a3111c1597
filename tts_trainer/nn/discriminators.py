"""Waveform discriminators (Kong et al. 2020, HiFi-GAN, arXiv:2010.05646).

Each maps a wave [batch, 1, samples] to its feature maps, of which the last is the logits.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, cast

from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import weight_norm

from tts_trainer.nn.layers import AnyLayout, require_at_least
from tts_trainer.nn.losses import FeatureMaps, feature_loss

SLOPE = 0.1


class ConvDiscriminator(AnyLayout):
    """Weight-normalised convolutions, with a leaky ReLU after all but the last."""

    def __init__(self, convs: Sequence[nn.Module], output: nn.Module) -> None:
        super().__init__()
        self.convs = nn.ModuleList(weight_norm(conv) for conv in convs)
        self.output = weight_norm(output)

    def arrange(self, wave: Tensor) -> Tensor:
        """What the first convolution reads."""
        return wave

    def by_clip(self, features: Tensor) -> Tensor:
        """A map with the batch as its first axis, whatever `arrange` did."""
        return features

    def forward(self, wave: Tensor) -> FeatureMaps:
        return self.judge([wave])[0]

    def judge(self, waves: Sequence[Tensor]) -> list[FeatureMaps]:
        """The maps of each wave on its own."""
        histories = [[self.arrange(wave)] for wave in waves]
        conv: Any
        for conv in (*self.convs, self.output):
            for maps, x in zip(histories, self.convolve(conv, [maps[-1] for maps in histories]), strict=True):
                maps.append(x if conv is self.output else F.leaky_relu_(x, SLOPE))
        return [list(map(self.by_clip, maps[1:])) for maps in histories]

    @staticmethod
    def convolve(conv: nn.Conv1d | nn.Conv2d, inputs: Sequence[Tensor]) -> list[Tensor]:
        """`conv` of each input, with its weight normalised once."""
        weight = conv.weight
        return [conv._conv_forward(x, weight, conv.bias) for x in inputs]


class PeriodDiscriminator(ConvDiscriminator):
    """Judges the samples that lie `period` apart."""

    def __init__(self, period: int, channels: Sequence[int]) -> None:
        require_at_least(1, periods=period, period_channels=channels)
        if not channels:
            raise ValueError("period_channels needs at least one width")
        strides = [3] * (len(channels) - 1) + [1]
        convs = [
            nn.Conv2d(inputs, outputs, (5, 1), (stride, 1), padding=(2, 0))
            for (inputs, outputs), stride in zip(pairwise([1, *channels]), strides, strict=True)
        ]
        super().__init__(convs, nn.Conv2d(channels[-1], 1, (3, 1), padding=(1, 0)))
        self.period = period

    def arrange(self, wave: Tensor) -> Tensor:
        wave = F.pad(wave, (0, -wave.shape[-1] % self.period), mode="reflect")
        # The kernels are one column wide, so clips can lie side by side. Rows of a few samples run far slower.
        return rearrange(wave, "b c (row period) -> 1 c row (b period)", period=self.period)

    def by_clip(self, features: Tensor) -> Tensor:
        return rearrange(features, "1 c row (b period) -> b c row period", period=self.period)


class ScaleDiscriminator(ConvDiscriminator):
    """Judges the wave as it is, through strided convolutions in groups of four channels."""

    def __init__(self, channels: Sequence[int]) -> None:
        if len(channels) < 2 or min(channels) < 1 or min(channels[:-2], default=4) < 4:
            raise ValueError(f"scale_channels needs at least two widths, and 4 or more before the last two: {channels}")
        strided = [nn.Conv1d(a, b, 41, 4, padding=20, groups=a // 4) for a, b in pairwise(channels[:-1])]
        first, last = nn.Conv1d(1, channels[0], 15, padding=7), nn.Conv1d(channels[-2], channels[-1], 5, padding=2)
        super().__init__([first, *strided, last], nn.Conv1d(channels[-1], 1, 3, padding=1))


class Discriminators(nn.Module):
    """Several discriminators that judge the same wave."""

    def __init__(self, members: Sequence[ConvDiscriminator]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, wave: Tensor) -> list[FeatureMaps]:
        return [member(wave) for member in self.members]

    def compare(self, real: Tensor, fake: Tensor) -> tuple[list[FeatureMaps], list[FeatureMaps]]:
        """The maps of both. They are not batched together, so that a generator's backward crosses only its half."""
        pairs = [cast(ConvDiscriminator, member).judge([real, fake]) for member in self.members]
        return [maps for maps, _ in pairs], [maps for _, maps in pairs]

    feature_loss = staticmethod(feature_loss)  # a method, so that `nn.cpu` and `nn.gpu` can replace it


class WaveDiscriminators(Discriminators):
    """One scale discriminator, unless `scale_channels` is empty, and one period discriminator for each period."""

    def __init__(self, scale_channels: Sequence[int], periods: Sequence[int], period_channels: Sequence[int]) -> None:
        if not scale_channels and not periods:
            raise ValueError("scale_channels and periods are both empty. To train without, pass discriminators=none")
        scale = [ScaleDiscriminator(scale_channels)] if scale_channels else []
        super().__init__([*scale, *(PeriodDiscriminator(period, period_channels) for period in periods)])
