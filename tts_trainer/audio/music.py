"""Finds music under speech by its notes.

A voice's harmonics glide and swell all the time, and noise has no steady phase. An instrument holds a frequency and a
level, so its partial advances by the same angle from frame to frame. So does hum, but hum never stops.
"""

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view

_RATE, _WINDOW, _HOP, _LOWEST_BIN = 6000, 512, 128, 4  # 45 Hz to 3 kHz
_APART, _PAIRS = 2, 4  # a partial is held if this many pairs of frames agree, which takes 0.19 s
_LEAST_COHERENCE = 0.97
_FAINTEST, _LOUDEST = 1e-5, 0.03  # of the mean power. A louder partial may be a long vowel
_ABOVE_HUM = 3  # times the power that its frequency has in the quietest third of the frames
_HUM_SHARE = 0.25  # of the frames. What is held for longer is hum that swells, or a fan
_GATED = 1e-4  # of the mean power. Padding and a noise gate stop even hum
_MUSICAL_SHARE = 0.11  # of a clip's frames. Speech alone has about 0.01, and in a bare room 0.03


def held_notes(wave: np.ndarray, sample_rate: int) -> np.ndarray:
    """Takes several seconds of speech, and returns for each frame of 21 ms whether a note is held."""
    samples = soxr.resample(wave, sample_rate, _RATE)
    samples = np.pad(samples, (0, max(0, _RATE - len(samples))))
    frames = sliding_window_view(samples, _WINDOW)[::_HOP] * np.hanning(_WINDOW).astype(np.float32)
    spectra = np.fft.rfft(frames)[:, _LOWEST_BIN:]
    power = np.square(np.abs(spectra))

    def over_pairs(values: np.ndarray) -> np.ndarray:
        return np.mean([values[first : len(values) - _PAIRS + 1 + first] for first in range(_PAIRS)], axis=0)

    held = over_pairs(power[_APART:] + power[:-_APART]) / 2
    advance = over_pairs(spectra[_APART:] * spectra[:-_APART].conj())
    is_steady = (np.abs(advance) > _LEAST_COHERENCE * held) & ~_is_mains(advance)
    middle = power[(_APART + _PAIRS) // 2 :][: len(held)]
    is_peak = (middle >= np.roll(middle, 1, axis=1)) & (middle >= np.roll(middle, -1, axis=1))
    usual = (totals := power.sum(axis=1)).mean()
    sounding = power[totals >= _GATED * usual]
    floor = np.sort(sounding, axis=0)[len(sounding) // 3]
    is_held = is_steady & is_peak & (held > _FAINTEST * usual) & (held < _LOUDEST * usual)
    return (is_held & (held > _ABOVE_HUM * floor) & (is_held.mean(axis=0) < _HUM_SHARE)).any(axis=1)


def has_music(wave: np.ndarray, sample_rate: int) -> bool:
    """Judges a clip by itself. A second without notes is added, so that one long vowel counts little."""
    notes = held_notes(wave, sample_rate)
    return bool(notes.sum() > _MUSICAL_SHARE * (len(notes) + _RATE / _HOP))


def _is_mains(advance: np.ndarray) -> np.ndarray:
    """Whether each partial's advance puts it within 1 Hz of a harmonic of 50 or 60 Hz. A compressor makes hum swell."""
    centres, turn = (np.arange(advance.shape[1]) + _LOWEST_BIN) * _RATE / _WINDOW, 2 * np.pi * _APART * _HOP / _RATE
    hertz = centres + np.angle(advance * np.exp(-1j * turn * centres)) / turn
    return ((hertz + 1) % 50 < 2) | ((hertz + 1) % 60 < 2)
