"""Measures a clip's speech and what lies around it: silence, noise, music and the room. Steady noise can be removed."""

from typing import NamedTuple

import numpy as np

from tts_trainer.audio.music import has_music

_FRAME_SECONDS = 0.02
_SHORTEST_FOR_BACKGROUND = 1.5  # seconds; a word or two may have no gap in which it shows
_ACTIVE_DB = -25  # frames within this of the loud ones count towards the level
_FAINTEST_DB, _SUREST_DB = -35, -15  # the bounds of the threshold for speech, relative to the speech level
_ABOVE_NOISE_DB = 8
_SUSTAINED_FRAMES = 3  # a click is shorter
_NOISE_HZ, _BANDS = (500, 8000), 6  # hum and rumble lie below
_CLEAR_DB, _CLEAR_IF_SHORT_DB, _SHORT_SECONDS = 30, 24, 3  # of speech above noise, which few gaps overestimate
_NO_SOUND = 1e-12
_GATE_SECONDS, _GATE_DEVIATIONS = 0.012, 1.25  # the denoiser's frame, and its threshold above the mean of the noise


class Levels(NamedTuple):
    speech: float  # dBFS, of the frames that hold speech
    lead: int  # samples of silence before the speech
    tail: int  # and after it
    # A clip that is too short to tell has these defaults:
    noise: float | None = None  # dBFS
    is_noisy: bool = False
    has_music: bool = False
    decay: float | None = None  # how fast its sounds die away, as a share of how fast they begin

    @property
    def above_noise(self) -> float:
        return float("inf") if self.noise is None else self.speech - self.noise


def measure_levels(wave: np.ndarray, sample_rate: int) -> Levels:
    size = min(round(_FRAME_SECONDS * sample_rate), len(wave))
    frames = _frames(wave, size)
    power = np.square(frames).mean(axis=1) + _NO_SOUND
    ranked = np.sort(power)
    loud, quiet = ranked[-min(_SUSTAINED_FRAMES, len(ranked))], ranked[len(ranked) // 20]
    speech = _decibels(power[power >= loud * 10 ** (_ACTIVE_DB / 10)].mean())

    threshold = min(max(_decibels(quiet) + _ABOVE_NOISE_DB, speech + _FAINTEST_DB), speech + _SUREST_DB)
    sounding = np.convolve(power >= 10 ** (threshold / 10), np.ones(_SUSTAINED_FRAMES, int))
    ends = np.flatnonzero(sounding == _SUSTAINED_FRAMES)  # the last frame of each run that is long enough
    first, last = (int(ends[0]) + 1 - _SUSTAINED_FRAMES, int(ends[-1])) if len(ends) else (0, len(power) - 1)
    lead, tail, spoken = first * size, (len(power) - 1 - last) * size, frames[first : last + 1]
    if spoken.size < _SHORTEST_FOR_BACKGROUND * sample_rate:
        return Levels(speech, lead, tail)

    noise = _noise(bands := _band_powers(spoken, sample_rate))
    is_noisy = speech - noise < (_CLEAR_IF_SHORT_DB if spoken.size < _SHORT_SECONDS * sample_rate else _CLEAR_DB)
    return Levels(speech, lead, tail, noise, is_noisy, has_music(wave, sample_rate), _decay(bands))


def denoise(wave: np.ndarray, sample_rate: int, noise_level: float) -> np.ndarray:
    """Spectral gating (Sainburg et al., 2020), by its authors' package. It takes the quietest tenth for noise."""
    from noisereduce import reduce_noise

    size = 2 ** round(np.log2(_GATE_SECONDS * sample_rate))
    frames = _frames(wave, 4 * size)
    frames = frames[np.square(frames).mean(axis=1) > 10 ** (noise_level / 10) / 4]  # not padding, or a fade
    noise = frames[np.argsort(frames.std(axis=1))[: max(4, len(frames) // 10)]].ravel()
    gate = {"n_fft": size, "n_std_thresh_stationary": _GATE_DEVIATIONS, "time_mask_smooth_ms": 1000 * _GATE_SECONDS}
    return reduce_noise(wave, sample_rate, stationary=True, y_noise=noise, chunk_size=None, padding=2048, **gate)


def _frames(wave: np.ndarray, size: int) -> np.ndarray:
    return wave[: len(wave) // size * size].reshape(-1, size)


def _band_powers(frames: np.ndarray, sample_rate: int) -> np.ndarray:
    """Returns [bands, frames]."""
    window = np.hanning(frames.shape[1]).astype(np.float32)
    spectra = np.square(np.abs(np.fft.rfft(frames * window))) * (2 / len(window) / np.square(window).sum())
    low, high = (hertz * len(window) // sample_rate for hertz in _NOISE_HZ)
    return np.array([band.sum(axis=1) for band in np.array_split(spectra[:, low:high], _BANDS, axis=1)])


def _noise(bands: np.ndarray) -> float:
    """Returns the noise level in dBFS by minimum statistics: each band falls to its noise floor now and then."""
    floors = np.sort(np.quantile(bands, 0.05, axis=1))
    floors[-1] = floors[-2]  # fluent speech may never leave its strongest band
    return _decibels(floors.sum() + _NO_SOUND)


def _decay(bands: np.ndarray) -> float:
    """Compares the steepest falls in the lower bands with the steepest rises. A room slows only the falls."""
    levels = np.log(bands[: _BANDS // 2] + _NO_SOUND)
    fall, rise = np.quantile(levels[:, 2:] - levels[:, :-2], [0.03, 0.97])
    return round(float(-fall / rise), 3) if rise > 0 else 1.0


def _decibels(power: float) -> float:
    return 10 * float(np.log10(power))
