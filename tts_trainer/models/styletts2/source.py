"""The harmonic source that excites the decoder (Wang et al. 2019, neural source-filter models, arXiv:1904.12088)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tts_trainer.audio.spectra import AudioSettings
from tts_trainer.precision import at_least_float32, full_precision

AMPLITUDE = 0.1
VOICED_ABOVE = 10.0  # hertz
VOICED_NOISE, UNVOICED_NOISE = 0.003, AMPLITUDE / 3


class HarmonicSource(nn.Module):
    def __init__(self, audio: AudioSettings, partials: int) -> None:
        super().__init__()
        self.sample_rate, self.hop_length = audio.sample_rate, audio.hop_length
        self.mixer = nn.Linear(partials, 1)

    def forward(self, pitch: Tensor, noise: float = 1.0) -> Tensor:
        """Hertz [batch, mel frames] -> [batch, samples]. No gradient reaches the pitch."""
        with full_precision(pitch.device):  # the phase passes 1e5 within seconds
            pitch = at_least_float32(pitch.detach())[:, None]
            harmonics = torch.arange(1, self.mixer.in_features + 1, device=pitch.device)[:, None]
            cycles = (harmonics * pitch / self.sample_rate % 1).cumsum(2) * self.hop_length
            sines = F.interpolate(2 * math.pi * cycles, scale_factor=self.hop_length, mode="linear").sin_()
            voiced = (pitch[:, 0] > VOICED_ABOVE).repeat_interleave(self.hop_length, dim=1)
            weights = self.mixer.weight
            tone = AMPLITUDE * (weights @ sines)[:, 0]
            hiss = noise * weights.norm() * torch.randn_like(tone)  # the mix of a separate noise in each partial
            return (torch.where(voiced, tone + VOICED_NOISE * hiss, UNVOICED_NOISE * hiss) + self.mixer.bias).tanh()
