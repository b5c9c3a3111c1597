"""The two WaveNet networks around the latent z: the posterior encoder that samples it, and the prior's flow."""

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from tts_trainer.audio.spectra import MEL_FLOOR, AudioSettings
from tts_trainer.models.vits.text_encoder import EncoderLayer
from tts_trainer.nn.layers import AnyLayout, GatedTanh, Halves, require_at_least, same_conv, speaker_projection, zeroed
from tts_trainer.precision import at_least_float32


class WaveNet(AnyLayout):
    """A non-causal WaveNet block without dilation."""

    def __init__(self, channels: int, kernel: int, layers: int, speaker_channels: int) -> None:
        super().__init__()
        require_at_least(1, channels=channels, layers=layers)
        self.gates = nn.ModuleList(weight_norm(same_conv(channels, 2 * channels, kernel)) for _ in range(layers))
        widths = [2 * channels] * (layers - 1) + [channels]  # a residual and a skip; the last has only the skip
        self.mixers = nn.ModuleList(weight_norm(nn.Conv1d(channels, width, 1)) for width in widths)
        projection = speaker_projection(speaker_channels, 2 * channels * layers)
        self.speaker = None if projection is None else weight_norm(projection)
        self.activation, self.halves = GatedTanh(), Halves()

    def forward(self, x: Tensor, mask: Tensor, speaker: Tensor | None) -> Tensor:
        conditions = None if self.speaker is None else self.speaker(speaker).chunk(len(self.gates), dim=1)
        output, mask = torch.zeros_like(x), mask.to(x.dtype)  # a product with booleans is slow
        for layer, (gate, mixer) in enumerate(zip(self.gates, self.mixers, strict=True)):
            skip = mixer(self.activation(gate(x) if conditions is None else gate(x) + conditions[layer]))
            if layer < len(self.gates) - 1:
                residual, skip = self.halves(skip)
                x = (x + residual) * mask
            output = output + skip
        return output * mask


class PosteriorEncoder(AnyLayout):
    """Samples q(z | x_lin). Published weights read plain magnitudes; `log_input`, as in the paper, learns sooner."""

    def __init__(
        self,
        audio: AudioSettings,
        channels: int,
        latent_channels: int,
        kernel: int,
        layers: int,
        speaker_channels: int,
        log_input: bool,
    ) -> None:
        super().__init__()
        require_at_least(1, channels=channels, latent_channels=latent_channels)
        self.log_input = log_input
        self.input = nn.Conv1d(audio.bins, channels, 1)
        self.wavenet = WaveNet(channels, kernel, layers, speaker_channels)
        self.output = nn.Conv1d(channels, 2 * latent_channels, 1)

    def forward(self, magnitudes: Tensor, mask: Tensor, speaker: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Returns a sample for `magnitudes` [batch, bins, frames], with its mean and log standard deviation."""
        if self.log_input:
            magnitudes = (magnitudes.clamp(min=MEL_FLOOR).log() + 3) / 2  # about zero mean and unit spread for speech
        hidden = self.wavenet(self.input(magnitudes) * mask, mask, speaker)
        mean, log_std = at_least_float32(self.output(hidden) * mask).chunk(2, dim=1)
        noise = torch.randn_like(mean.new_empty(mean.shape))  # the same draws in any layout
        return (mean + noise * log_std.exp()) * mask, mean, log_std


class ShiftCoupling(nn.Module):
    def __init__(
        self, latent_channels: int, channels: int, kernel: int, layers: int, speaker_channels: int, transformer: bool
    ) -> None:
        super().__init__()
        self.input = nn.Conv1d(latent_channels // 2, channels, 1)
        self.transformer = (
            EncoderLayer(channels, channels, heads=2, kernel=3, window=4, dropout=0.0) if transformer else None
        )
        self.wavenet = WaveNet(channels, kernel, layers, speaker_channels)
        self.output = zeroed(nn.Conv1d(channels, latent_channels // 2, 1))

    def forward(self, x: Tensor, mask: Tensor, speaker: Tensor | None, inverse: bool = False) -> Tensor:
        kept, moved = x.chunk(2, dim=1)
        hidden = self.input(kept) * mask
        if self.transformer is not None:
            hidden = hidden + self.transformer(hidden, mask) * mask
        shift = self.output(self.wavenet(hidden, mask, speaker))
        return torch.cat([kept, (moved - shift if inverse else moved + shift) * mask], dim=1)


class Flow(AnyLayout):
    """Maps the posterior's space to the prior's. It only shifts, so its log-determinant is zero.

    With `transformer`, as in VITS2, each coupling attends to the whole clip before its convolutions.
    """

    def __init__(
        self,
        latent_channels: int,
        channels: int,
        kernel: int,
        layers: int,
        couplings: int,
        speaker_channels: int,
        transformer: bool = False,
    ) -> None:
        super().__init__()
        require_at_least(1, latent_channels=latent_channels, channels=channels)
        require_at_least(0, couplings=couplings)
        if latent_channels % 2:
            raise ValueError(f"latent_channels must be even, not {latent_channels}")
        self.couplings = nn.ModuleList(
            ShiftCoupling(latent_channels, channels, kernel, layers, speaker_channels, transformer)
            for _ in range(couplings)
        )

    def forward(self, latent: Tensor, mask: Tensor, speaker: Tensor | None) -> Tensor:
        for coupling in self.couplings:
            latent = coupling(latent, mask, speaker).flip(1)
        return latent

    def inverse(self, latent: Tensor, mask: Tensor, speaker: Tensor | None) -> Tensor:
        for coupling in reversed(self.couplings):
            latent = coupling(latent.flip(1), mask, speaker, inverse=True)
        return latent
