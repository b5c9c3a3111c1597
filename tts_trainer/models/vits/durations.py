"""The duration predictors. Their inputs are detached, so that their loss trains nothing else.

All offer `loss`, summed over each item's tokens, and `predict`, which returns log durations [batch, 1, tokens].
"""

import math
from dataclasses import dataclass
from typing import Self

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from tts_trainer.nn.layers import (
    AnyLayout,
    ChannelNorm,
    Dropout,
    add_speaker,
    require_at_least,
    same_conv,
    speaker_projection,
    zeroed,
)
from tts_trainer.precision import at_least_float32, full_precision

BOUND = 5.0
MIN_SHARE = 1e-3  # of the interval, for each bin
MIN_SLOPE = 1e-3
SPLINE_BINS = 10


@dataclass(frozen=True)
class Spline:
    """A rational-quadratic spline (Durkan et al. 2019, arXiv:1906.04032) for each element, by knots [..., bins + 1].

    It is the identity outside [-BOUND, BOUND]. Positions there are clamped and the results replaced, because selecting
    them by a mask would make the host wait for a count.
    """

    xs: Tensor
    ys: Tensor
    slopes: Tensor

    @classmethod
    def from_logits(cls, widths: Tensor, heights: Tensor, inner_slopes: Tensor) -> Self:
        xs, ys = _knots(torch.stack([widths, heights]))
        return cls(xs, ys, F.pad(MIN_SLOPE + F.softplus(inner_slopes), (1, 1), value=1.0))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the transformed values, and the logarithm of the derivative."""
        left, width, bottom, height, first, second = self._bin_of(x, self.xs)
        slope, t = height / width, F.hardtanh((x - left) / width, 0.0, 1.0)
        # The paper's equations 4 and 5, with each quadratic in t written as an interpolation between these two lines.
        early, late = first.lerp(slope, t), slope.lerp(second, t)
        reciprocal = late.lerp(early, t).reciprocal()
        y, ratio = bottom + height * t * early * reciprocal, slope * reciprocal
        inside = x.abs() <= BOUND
        return torch.where(inside, y, x), (early.lerp(late, t) * ratio * ratio).log() * inside

    def inverse(self, y: Tensor) -> Tensor:
        clamped = y.clamp(-BOUND, BOUND)
        left, width, bottom, height, first, second = self._bin_of(clamped, self.ys)
        slope, rise = height / width, clamped - bottom
        bend = rise * (first + second - 2 * slope)
        a, b, c = height * (slope - first) + bend, height * first - bend, -slope * rise
        root = (b.square() - 4 * a * c).clamp(min=0).sqrt()  # rounding can take the discriminant below zero
        return torch.where(y.abs() <= BOUND, left + width * 2 * c / (-b - root), y)

    def _bin_of(self, values: Tensor, knots: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Returns the left edge, width, bottom, height and two slopes of each value's bin along `knots`."""
        index = (values[..., None] >= knots[..., 1:-1]).sum(-1, keepdim=True)
        tables = torch.stack([self.xs, self.ys, self.slopes])
        ends = torch.cat([index, index + 1], dim=-1).expand(3, *index.shape[:-1], 2)
        (left, right), (bottom, top), (first, second) = (pair.unbind(-1) for pair in tables.gather(-1, ends))
        return left, right - left, bottom, top - bottom, first, second


def _knots(logits: Tensor) -> Tensor:
    """Returns the knots. Every bin has MIN_SHARE of the interval, and the logits share out the rest."""
    bins = logits.shape[-1]
    least = torch.linspace(
        -BOUND, BOUND * (2 * MIN_SHARE * bins - 1), bins + 1, dtype=logits.dtype, device=logits.device
    )
    return least.add(F.pad(logits.softmax(-1).cumsum(-1), (1, 0)), alpha=2 * BOUND * (1 - MIN_SHARE * bins))


class SeparableLayer(nn.Module):
    def __init__(self, channels: int, kernel: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.depthwise = same_conv(channels, channels, kernel, dilation, groups=channels)
        self.depthwise_norm = ChannelNorm(channels)
        self.pointwise = nn.Conv1d(channels, channels, 1)
        self.pointwise_norm = ChannelNorm(channels)
        self.activation = nn.GELU()
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        branch = self.activation(self.depthwise_norm(self.depthwise(x * mask)))
        return x + self.dropout(self.activation(self.pointwise_norm(self.pointwise(branch))))


class SeparableNetwork(AnyLayout):
    """Separable convolutions of growing dilation between two projections. A condition joins after the first."""

    def __init__(self, inputs: int, channels: int, outputs: int, kernel: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.input = nn.Conv1d(inputs, channels, 1)
        self.layers = nn.ModuleList(SeparableLayer(channels, kernel, kernel**layer, dropout) for layer in range(layers))
        self.output = nn.Conv1d(channels, outputs, 1)

    def forward(self, x: Tensor, mask: Tensor, condition: Tensor | None = None) -> Tensor:
        x = self.input(x) if condition is None else condition + self.input(x)
        for layer in self.layers:
            x = layer(x, mask)
        return self.output(x) * mask


class SplineCoupling(SeparableNetwork):
    """Transforms channel 1 by a spline that channel 0 and the condition choose."""

    def __init__(self, channels: int, kernel: int, layers: int) -> None:
        super().__init__(1, channels, 3 * SPLINE_BINS - 1, kernel, layers, dropout=0.0)
        zeroed(self.output)

    def transform(self, x: Tensor, mask: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        kept, moved = x.chunk(2, dim=1)
        moved, log_derivative = self._spline(kept, mask, condition).forward(moved)
        return torch.cat([kept, moved], dim=1) * mask, _total(log_derivative, mask)

    def inverse(self, x: Tensor, mask: Tensor, condition: Tensor) -> Tensor:
        kept, moved = x.chunk(2, dim=1)
        return torch.cat([kept, self._spline(kept, mask, condition).inverse(moved)], dim=1) * mask

    def _spline(self, kept: Tensor, mask: Tensor, condition: Tensor) -> Spline:
        logits = rearrange(at_least_float32(self(kept, mask, condition)), "b c t -> b 1 t c")
        sizes, slopes = logits.split([2 * SPLINE_BINS, SPLINE_BINS - 1], dim=-1)
        with full_precision(kept.device):
            widths, heights = (sizes / math.sqrt(self.input.out_channels)).chunk(2, dim=-1)
            return Spline.from_logits(widths, heights, slopes)


class DurationFlow(nn.Module):
    """A flow over two channels: an affine map, then spline couplings, each followed by a swap."""

    def __init__(self, channels: int, kernel: int, layers: int, couplings: int) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(2, 1))
        self.log_scale = nn.Parameter(torch.zeros(2, 1))
        self.couplings = nn.ModuleList(SplineCoupling(channels, kernel, layers) for _ in range(couplings))

    def forward(self, x: Tensor, mask: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the transformed values, and the log-determinant [batch]."""
        x = (self.shift + self.log_scale.exp() * x) * mask
        log_determinant = _total(self.log_scale, mask)
        for coupling in self._couplings():
            x, change = coupling.transform(x, mask, condition)
            x, log_determinant = x.flip(1), log_determinant + change
        return x, log_determinant

    def inverse_first_channel(self, x: Tensor, mask: Tensor, condition: Tensor) -> Tensor:
        for coupling in reversed(self._couplings()[1:]):  # the first coupling changes only the other channel
            x = coupling.inverse(x.flip(1), mask, condition)
        return ((x.flip(1) - self.shift) * (-self.log_scale).exp() * mask)[:, :1]

    def _couplings(self) -> list[SplineCoupling]:
        return [coupling for coupling in self.couplings if isinstance(coupling, SplineCoupling)]


class StochasticDurationPredictor(nn.Module):
    """A flow over log durations. A second flow, the posterior, makes the whole frame counts continuous."""

    def __init__(
        self,
        channels: int,
        kernel: int,
        layers: int,
        couplings: int,
        dropout: float,
        speaker_channels: int,
        inner_channels: int | None = None,  # as `channels`, except in Coqui's voices
    ) -> None:
        super().__init__()
        width = inner_channels or channels
        require_at_least(1, channels=channels, inner_channels=width)
        require_at_least(0, layers=layers, couplings=couplings)
        self.speaker = speaker_projection(speaker_channels, width)
        self.text_condition = SeparableNetwork(channels, width, width, kernel, layers, dropout)
        self.flow = DurationFlow(width, kernel, layers, couplings)
        self.duration_condition = SeparableNetwork(1, width, width, kernel, layers, dropout)
        self.posterior_flow = DurationFlow(width, kernel, layers, couplings)

    def condition(self, hidden: Tensor, mask: Tensor, speaker: Tensor | None) -> Tensor:
        voice = None if self.speaker is None or speaker is None else self.speaker(speaker.detach())
        return self.text_condition(hidden.detach(), mask, voice)

    def loss(self, hidden: Tensor, mask: Tensor, speaker: Tensor | None, durations: Tensor) -> Tensor:
        """Returns L_dur, the negative variational bound on the likelihood of `durations` [batch, tokens]."""
        text = self.condition(hidden, mask, speaker)
        counts = durations[:, None].to(self.flow.shift.dtype)
        noise = torch.randn_like(counts.expand(-1, 2, -1)) * mask

        sample, log_determinant = self.posterior_flow(noise, mask, text + self.duration_condition(counts, mask))
        logit, companion = sample.chunk(2, dim=1)
        log_determinant = log_determinant + _total(F.logsigmoid(logit) + F.logsigmoid(-logit), mask)
        log_posterior = _total(_log_normal(noise), mask) - log_determinant

        log_durations = (counts - logit.sigmoid()).clamp(min=1e-5).log() * mask
        latent, log_determinant = self.flow(torch.cat([log_durations, companion], dim=1), mask, text)
        log_likelihood = _total(_log_normal(latent), mask) + log_determinant - _total(log_durations, mask)
        return log_posterior - log_likelihood

    def predict(self, hidden: Tensor, mask: Tensor, speaker: Tensor | None, noise: float | Tensor) -> Tensor:
        latent = torch.randn_like(at_least_float32(hidden[:, :2])) * noise
        return self.flow.inverse_first_channel(latent, mask, self.condition(hidden, mask, speaker))


class DeterministicDurationPredictor(AnyLayout):
    """Predicts log durations by regression."""

    def __init__(self, channels: int, inner_channels: int, kernel: int, dropout: float, speaker_channels: int) -> None:
        super().__init__()
        require_at_least(1, channels=channels, inner_channels=inner_channels)
        self.speaker = speaker_projection(speaker_channels, channels)
        self.convs = nn.ModuleList(same_conv(inputs, inner_channels, kernel) for inputs in (channels, inner_channels))
        self.norms = nn.ModuleList(ChannelNorm(inner_channels) for _ in self.convs)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Conv1d(inner_channels, 1, 1)

    def loss(self, hidden: Tensor, mask: Tensor, speaker: Tensor | None, durations: Tensor) -> Tensor:
        predicted = self.predict(hidden, mask, speaker, noise=1.0)
        return _total((predicted - (durations[:, None].to(predicted.dtype) + 1e-6).log()).square(), mask)

    def predict(self, hidden: Tensor, mask: Tensor, speaker: Tensor | None, noise: float | Tensor) -> Tensor:
        return self.regress(hidden.detach(), mask, speaker)

    def regress(self, x: Tensor, mask: Tensor, speaker: Tensor | None) -> Tensor:
        x = add_speaker(x, self.speaker, None if speaker is None else speaker.detach())
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = self.dropout(norm(F.relu(conv(x * mask))))
        return at_least_float32(self.output(x) * mask)


class AdversarialDurationPredictor(DeterministicDurationPredictor):
    """VITS2's generator G(z_d, h_text): the regression with a noise input, to train against `DurationDiscriminator`."""

    def __init__(self, channels: int, inner_channels: int, kernel: int, dropout: float, speaker_channels: int) -> None:
        super().__init__(channels, inner_channels, kernel, dropout, speaker_channels)
        self.noise = nn.Conv1d(1, channels, 1, bias=False)

    def predict(self, hidden: Tensor, mask: Tensor, speaker: Tensor | None, noise: float | Tensor) -> Tensor:
        z_d = torch.randn_like(at_least_float32(hidden[:, :1])) * noise
        return self.regress(hidden.detach() + self.noise(z_d), mask, speaker)


class DurationDiscriminator(nn.Module):
    """VITS2's D(d, h_text), which scores each token's duration given the text."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.text = nn.Conv1d(channels, channels, 1)
        self.network = SeparableNetwork(1, channels, 1, kernel=3, layers=2, dropout=0.0)

    def losses(self, hidden: Tensor, mask: Tensor, durations: Tensor, predicted: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the least-squares losses of the predictor and of the discriminator, summed over all tokens.

        The `predicted` log durations are rounded up as in synthesis, since fractions would give them away.
        """
        rounded = predicted + (predicted.exp().ceil().clamp(min=1).log() - predicted).detach()
        recorded, text = durations[:, None].clamp(min=1).to(rounded.dtype).log(), self.text(hidden.detach())
        real, fake = (at_least_float32(self.network(item, mask, text)) for item in (recorded, rounded))
        return _total((fake - 1).square(), mask).sum(), _total((real - 1).square() + fake.square(), mask).sum()


def _log_normal(x: Tensor) -> Tensor:
    return -0.5 * (math.log(2 * math.pi) + x.square())


def _total(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum((1, 2))
