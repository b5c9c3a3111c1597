"""The posterior: from a recording's spectrogram to a sample of the latent."""

import torch
from torch import Tensor, nn

from tts_trainer.audio.spectra import MEL_FLOOR, AudioSettings
from tts_trainer.models.vits.wavenet import WaveNet
from tts_trainer.nn.layers import (
    AnyLayout,
    require_at_least,
)
from tts_trainer.precision import at_least_float32


class PosteriorEncoder(AnyLayout):
    """Published weights read plain magnitudes. With `log_input`, as in the paper's text, a model learns sooner."""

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
        """[batch, bins, frames] -> a sample, and the mean and log standard deviation that it was drawn from."""
        if self.log_input:
            magnitudes = (magnitudes.clamp(min=MEL_FLOOR).log() + 3) / 2  # about zero mean and unit spread for speech
        hidden = self.wavenet(self.input(magnitudes) * mask, mask, speaker)
        mean, log_std = at_least_float32(self.output(hidden) * mask).chunk(2, dim=1)
        noise = torch.randn_like(mean.new_empty(mean.shape))  # the same draws in any layout
        return (mean + noise * log_std.exp()) * mask, mean, log_std
