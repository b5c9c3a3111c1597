"""A decoder that predicts spectra and inverts them, after Vocos (Siuzdak 2023, arXiv:2306.00814).

Its ConvNeXt blocks stay at the frame rate, which makes it far cheaper than HiFi-GAN. Unlike Vocos it can predict
several short spectra for each frame, so that the transform's hop need not be the model's.

With a harmonic source it predicts no phase: its outputs are two filters, for the source's pulses and for noise.
"""

import math

import torch
from einops import rearrange, repeat
from torch import Tensor, nn
from torch.nn import functional as F

from tts_trainer.audio.spectra import InverseStft
from tts_trainer.models.vits.filters import Filters
from tts_trainer.models.vits.source import HarmonicSource
from tts_trainer.models.vits.speaker import add_speaker, speaker_projection
from tts_trainer.nn.layers import AnyLayout, ChannelNorm, require_at_least, same_conv
from tts_trainer.precision import at_least_float32


class ConvNextBlock(nn.Module):
    def __init__(self, channels: int, inner_channels: int, kernel: int, scale: float) -> None:
        super().__init__()
        self.depthwise = same_conv(channels, channels, kernel, groups=channels)
        self.norm = nn.LayerNorm(channels)
        self.expand = nn.Linear(channels, inner_channels)
        self.contract = nn.Linear(inner_channels, channels)
        self.scale = nn.Parameter(torch.full((channels,), scale))

    def forward(self, x: Tensor) -> Tensor:
        branch = self.norm(self.depthwise(x).transpose(1, 2))
        return x + (self.scale * self.contract(F.gelu(self.expand(branch)))).transpose(1, 2)


class IstftDecoder(AnyLayout):
    def __init__(
        self,
        latent_channels: int,
        channels: int,
        expansion: int,
        layers: int,
        kernel: int,
        spectra_per_frame: int,
        fft_size: int,
        fft_hop: int,
        speaker_channels: int,
        source: HarmonicSource | None = None,
        emphasis: float = 0.0,
    ) -> None:
        super().__init__()
        if not 0 <= emphasis <= 1:
            raise ValueError(f"emphasis is a share from 0 to 1, such as 0.4, not {emphasis}")
        if emphasis and source is None:
            raise ValueError("emphasis shapes the filters of a source. Add excitation=harmonic, or set emphasis to 0")
        require_at_least(1, latent_channels=latent_channels, channels=channels, expansion=expansion)
        require_at_least(1, spectra_per_frame=spectra_per_frame, fft_size=fft_size, fft_hop=fft_hop)
        require_at_least(0, layers=layers)
        self.hop_length = spectra_per_frame * fft_hop
        self.spectra_per_frame = spectra_per_frame
        self.input = same_conv(latent_channels, channels, kernel)
        self.speaker = speaker_projection(speaker_channels, channels)
        self.blocks = nn.Sequential(
            *(ConvNextBlock(channels, expansion * channels, kernel, 1 / layers) for _ in range(layers))
        )
        self.norm = ChannelNorm(channels)
        self.inverse = InverseStft(fft_size, fft_hop)
        self.source = source
        if source is None:
            self.output = nn.Linear(channels, spectra_per_frame * (fft_size + 2))
        else:
            self.voicing = nn.Parameter(torch.zeros(channels, 1))
            self.filters = Filters(source.audio, fft_size, emphasis)
            self.output = nn.Linear(channels, spectra_per_frame * 2 * self.filters.bands)
            nn.init.normal_(self.output.weight, std=0.1 / channels**0.5)  # nearly flat filters

    def forward(self, latent: Tensor, speaker: Tensor | None, pitch: Tensor | None = None) -> Tensor:
        """[batch, channels, frames] -> [batch, 1, frames * hop_length]. A source predicts a `pitch` that is None."""
        x = add_speaker(self.input(latent), self.speaker, speaker)
        size, hop = self.inverse.fft_size, self.inverse.hop_length
        if self.source is None:
            log_magnitude, phase = self._outputs(x).transpose(1, 2).chunk(2, dim=1)
            magnitude = log_magnitude.clamp(max=math.log(size)).exp()  # no wave within [-1, 1] needs more
            real, imaginary = magnitude * phase.cos(), magnitude * phase.sin()
        else:
            pitch = self.source.predict(latent, speaker) if pitch is None else pitch
            log_gains = self._outputs(x + self.voicing * (pitch[:, None] > 0))
            voiced = repeat(pitch > 0, "b t -> b (t n)", n=self.spectra_per_frame)
            real, imaginary = self.filters(log_gains, voiced, self.source(pitch)[:, 0], self.inverse)
        return self.inverse(real, imaginary, trim=(size - hop) // 2)[:, None]

    def _outputs(self, x: Tensor) -> Tensor:
        outputs = at_least_float32(self.output(self.norm(self.blocks(x)).transpose(1, 2)))
        return rearrange(outputs, "b t (n c) -> b (t n) c", n=self.spectra_per_frame)
