"""Duration predictors. Their inputs are detached, so that their loss trains nothing else.

Both offer `loss`, summed over each item's tokens, and `predict`, the log durations [batch, 1, tokens].
"""

import math

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from tts_trainer.models.vits.speaker import add_speaker, speaker_projection
from tts_trainer.models.vits.spline import Spline
from tts_trainer.nn.layers import (
    AnyLayout,
    ChannelNorm,
    Dropout,
    require_at_least,
    same_conv,
    zeroed,
)
from tts_trainer.precision import at_least_float32, full_precision

SPLINE_BINS = 10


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
        """The transformed values, and the log-determinant [batch]."""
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
        """The negative variational bound on the likelihood of `durations` [batch, tokens]."""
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
    """Regression on the log durations."""

    def __init__(self, channels: int, inner_channels: int, kernel: int, dropout: float, speaker_channels: int) -> None:
        super().__init__()
        require_at_least(1, channels=channels, inner_channels=inner_channels)
        self.speaker = speaker_projection(speaker_channels, channels)
        self.convs = nn.ModuleList(same_conv(inputs, inner_channels, kernel) for inputs in (channels, inner_channels))
        self.norms = nn.ModuleList(ChannelNorm(inner_channels) for _ in self.convs)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Conv1d(inner_channels, 1, 1)

    def loss(self, hidden: Tensor, mask: Tensor, speaker: Tensor | None, durations: Tensor) -> Tensor:
        predicted = self.predict(hidden, mask, speaker, noise=0.0)
        return _total((predicted - (durations[:, None].to(predicted.dtype) + 1e-6).log()).square(), mask)

    def predict(self, hidden: Tensor, mask: Tensor, speaker: Tensor | None, noise: float | Tensor) -> Tensor:
        x = add_speaker(hidden.detach(), self.speaker, None if speaker is None else speaker.detach())
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = self.dropout(norm(F.relu(conv(x * mask))))
        return at_least_float32(self.output(x) * mask)


def _log_normal(x: Tensor) -> Tensor:
    return -0.5 * (math.log(2 * math.pi) + x.square())


def _total(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum((1, 2))
