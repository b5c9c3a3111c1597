"""Turns decoded samples into a mono wave within [-1, 1], and notes each repair and flaw."""

from typing import NamedTuple

import numpy as np
import soxr

SILENT_PEAK = 3e-4  # -70 dBFS: ten steps of a 16-bit sample

_INTEGER_BITS = (16, 24, 32)
_INTEGER_PEAK = 100.0  # no float recording is 40 dB over full scale
_CLIPPED_SHARE = 0.001
_NARROW_BAND = 0.76  # of the model's band; 16 kHz audio fills 0.73 at 22.05 kHz
_EMPTY_BAND_DB = -75  # below the strongest frequency


class AudioFault(Exception):
    """A fault that makes a recording unusable. `code` names it in the corpus report."""

    def __init__(self, code: str, cause: str) -> None:
        super().__init__(cause)
        self.code = code


class Repaired(NamedTuple):
    wave: np.ndarray
    notes: dict[str, str]  # finding code -> cause


def repair(samples: np.ndarray, rate: int, target_rate: int) -> Repaired:
    """Takes [samples, channels] at `rate`, and returns a mono wave at `target_rate` with the notes on it."""
    if not samples.size:
        raise AudioFault("empty_audio", "It has no samples.")
    if bad := samples.size - np.count_nonzero(np.isfinite(samples)):
        raise AudioFault("non_finite_audio", f"{bad:,} of its samples are NaN or infinite.")
    notes: dict[str, str] = {}
    wave = to_mono(_to_unit_scale(samples, notes), notes)
    _note_clipping(wave, notes)
    wave = _without_offset(wave, notes)
    if (peak := peak_of(wave)) < SILENT_PEAK:
        if not peak:
            raise AudioFault("silent_audio", "It is digital silence.")
        raise AudioFault("silent_audio", f"Its peak is {decibels(peak):.0f} dBFS: silence, or scaled down twice.")
    if rate != target_rate:
        wave = soxr.resample(wave, rate, target_rate)
        notes["resampled"] = f"Resampled from {rate:,} Hz to {target_rate:,} Hz."
        if not wave.size:
            raise AudioFault("empty_audio", "It is shorter than one sample at the model's rate.")
    if (peak := peak_of(wave)) > 1:  # resampling overshoots a little
        wave = wave / np.float32(peak)
    _note_narrow_band(wave, target_rate, rate, notes)
    return Repaired(np.ascontiguousarray(wave, np.float32), notes)


def peak_of(samples: np.ndarray) -> float:
    return max(float(samples.max()), -float(samples.min()))


def decibels(amplitude: float) -> float:
    return 20 * float(np.log10(amplitude))


def _to_unit_scale(samples: np.ndarray, notes: dict[str, str]) -> np.ndarray:
    peak = peak_of(samples)
    if peak <= 1:
        return samples
    if peak < _INTEGER_PEAK:
        notes["out_of_range"] = f"Its peak was {peak:.3f}, and was scaled to 1."
        return samples / np.float32(peak)
    bits = next((bits for bits in _INTEGER_BITS if peak <= 2.0**bits), None)
    if bits is None:
        raise AudioFault("unreadable_audio", f"Its peak is {peak:.3g}, which fits no sample format.")
    notes["wrong_scale"] = f"Its peak was {peak:,.0f}: {bits}-bit values in a float file. They were scaled down."
    return samples / np.float32(max(peak, 2.0 ** (bits - 1)))


def to_mono(samples: np.ndarray, notes: dict[str, str]) -> np.ndarray:
    if samples.shape[1] == 1:
        return samples[:, 0]
    channels = np.ascontiguousarray(samples.T)
    levels = channels.std(axis=1)
    live = levels >= 0.01 * levels.max()
    mix = channels[live].mean(axis=0)
    if mix.std() < 0.3 * levels.max():
        notes["channels_cancel"] = f"Its channels cancel when mixed, so channel {levels.argmax() + 1} is used alone."
        return channels[levels.argmax()]
    if live.all():
        notes["downmixed"] = f"Its {len(channels)} channels were mixed to one."
    else:
        notes["dead_channel"] = f"Channel {live.argmin() + 1} of {len(channels)} is silent, and was left out."
    return mix


def _note_clipping(wave: np.ndarray, notes: dict[str, str]) -> None:
    """Notes runs of samples at the peak, which show clipping even in audio that was turned down afterwards."""
    peak = peak_of(wave)
    at_peak = np.abs(wave) >= peak * (1 - 1e-4)
    share = np.count_nonzero(at_peak[:-2] & at_peak[1:-1] & at_peak[2:]) / len(wave)
    if peak > 0.25 and share > _CLIPPED_SHARE:
        notes["clipped"] = f"{share:.1%} of its samples lie flat at the peak."


def _without_offset(wave: np.ndarray, notes: dict[str, str]) -> np.ndarray:
    offset = float(wave.mean(dtype=np.float64))
    if abs(offset) <= 0.1 * wave.std() or (abs(offset) < 0.005 and wave.std() >= SILENT_PEAK):
        return wave
    notes["offset"] = f"A constant offset of {offset:+.3f} was removed."
    return wave - np.float32(offset)


def _note_narrow_band(wave: np.ndarray, rate: int, source_rate: int, notes: dict[str, str]) -> None:
    size, most_frames = 512, 96
    frames = wave[: len(wave) // size * size].reshape(-1, size)
    highest = source_rate / 2
    if len(frames) >= rate / size / 2:  # a clip under half a second may have no fricative
        frames = frames[:: -(-len(frames) // most_frames)]
        power = np.square(np.abs(np.fft.rfft(frames * np.blackman(size)))).mean(axis=0)
        highest = min(highest, np.flatnonzero(power >= power.max() * 10 ** (_EMPTY_BAND_DB / 10))[-1] * rate / size)
    if highest < _NARROW_BAND * min(rate / 2, 16_000):
        notes["band_limited"] = f"It has no sound above {highest / 1000:.1f} kHz; the model reaches {rate / 2000:.1f}."
