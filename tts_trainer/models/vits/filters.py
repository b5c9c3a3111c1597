"""Speech as filtered pulses plus filtered noise, after the neural homomorphic vocoder (Liu, Chen and Yu 2020)."""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn
from torch.nn import functional as F

from tts_trainer.audio.spectra import AudioSettings, InverseStft
from tts_trainer.precision import full_precision

LOG_LEVEL = -4.0  # the gain of a filter whose input is zero
# Hertz, and what is added there to the noise's gain where it is voiced: mel bands hardly tell noise from pulses.
LOG_BREATH = (0, 2000, 6000), (-3.5, -2.5, 0)
NOISE_SPECTRA = 509  # then the noise repeats. It is stored, so that an exported voice gives the same samples
FORMANT_REACH = 1 / 8  # of the bands, to each side: a band stands out from the mean of these
FORMANTS_FROM = 400  # hertz. Emphasis fades out below, where it would change the level of the fundamental


class Filters(nn.Module):
    """Each filter is given by its log gains at `audio.mel_bands` frequencies, and has minimum phase, like a throat.

    A regression from text flattens the formants. So outside training, their contrast is raised by the share `emphasis`.
    """

    to_gain: Tensor
    to_phase: Tensor
    noise: Tensor
    breath: Tensor
    to_contrast: Tensor

    def __init__(self, audio: AudioSettings, fft_size: int, emphasis: float = 0.0) -> None:
        super().__init__()
        self.bands, self.emphasis = audio.mel_bands, emphasis
        mels = np.log1p(np.fft.rfftfreq(fft_size, 1 / audio.sample_rate) / 700)
        knots = np.linspace(0, mels[-1], self.bands)
        to_gain = np.stack([np.interp(mels, knots, band) for band in np.eye(self.bands)])  # [bands, bins]
        causal_cepstra = 2 * np.fft.irfft(to_gain)[:, : fft_size // 2]
        to_phase = np.fft.rfft(causal_cepstra, fft_size).imag
        noise = np.random.RandomState(0).randn(NOISE_SPECTRA, 2 * len(mels)) * (0.75 * fft_size) ** 0.5
        hertz = 700 * np.expm1(knots)
        tables = {"to_gain": to_gain, "to_phase": to_phase, "noise": noise}
        tables |= {"breath": np.interp(hertz, *LOG_BREATH), "to_contrast": _contrast(hertz)}
        for name, table in tables.items():
            self.register_buffer(name, torch.tensor(table, dtype=torch.float32), persistent=False)

    def forward(self, log_gains: Tensor, voiced: Tensor, pulses: Tensor, inverse: InverseStft) -> tuple[Tensor, Tensor]:
        """[batch, spectra, 2 * bands], [batch, spectra], [batch, samples] -> real, imaginary [batch, bins, spectra]."""
        with full_precision(pulses.device):
            of_pulses, of_noise = (log_gains + LOG_LEVEL).clamp(max=2).chunk(2, dim=2)
            if self.emphasis and not self.training:
                of_pulses, of_noise = self._emphasised(of_pulses), self._emphasised(of_noise)
            gain, phase = (of_pulses @ self.to_gain).exp(), of_pulses @ self.to_phase
            cosine, sine = gain * phase.cos(), gain * phase.sin()
            hiss = ((of_noise + self.breath * voiced[:, :, None]) @ self.to_gain).exp()
            real, imaginary = _spectra(pulses, inverse).chunk(2, dim=2)
            noise_real, noise_imaginary = self._noise_for(log_gains).chunk(2, dim=2)
            return (
                (cosine * real - sine * imaginary + hiss * noise_real).transpose(1, 2),
                (sine * real + cosine * imaginary + hiss * noise_imaginary).transpose(1, 2),
            )

    def _emphasised(self, log_gains: Tensor) -> Tensor:
        """With the same power, summed over the bands."""
        raised = log_gains + self.emphasis * (log_gains @ self.to_contrast)
        before, after = ((2 * item).logsumexp(2, keepdim=True) for item in (log_gains, raised))
        return raised + (before - after) / 2

    def _noise_for(self, log_gains: Tensor) -> Tensor:
        rows = torch.arange(log_gains.shape[1], device=log_gains.device)[None]
        if self.training:  # or a discriminator would learn it by heart
            rows = rows + torch.randint(NOISE_SPECTRA, (len(log_gains), 1), device=rows.device)
        return self.noise[rows % NOISE_SPECTRA]


def _contrast(hertz: np.ndarray) -> np.ndarray:
    """[bands, bands]: from log gains to how far each lies above its surroundings."""
    bands, reach = np.eye(len(hertz)), round(FORMANT_REACH * len(hertz))
    surroundings = sliding_window_view(np.pad(bands, ((0, 0), (reach, reach)), "edge"), 2 * reach + 1, axis=1).mean(2)
    return (bands - surroundings) * np.minimum(hertz / FORMANTS_FROM, 1) ** 2


def _spectra(waves: Tensor, inverse: InverseStft) -> Tensor:
    """The STFT that `inverse` undoes, in operations that ONNX has: [batch, spectra, real and imaginary bins]."""
    size, hop = inverse.fft_size, inverse.hop_length
    before, overlap = (size - hop) // 2, size // hop
    hops = F.pad(waves, (before, size - hop - before)).reshape(waves.shape[0], -1, hop)
    frames = torch.cat([hops[:, index : index + 1 - overlap or None] for index in range(overlap)], dim=2)
    return frames @ inverse.basis.T * (size / 2)
