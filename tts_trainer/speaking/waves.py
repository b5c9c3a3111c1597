"""The pace and the loudness of a spoken sentence."""

import math

import numpy as np
import torch

HOP_SECONDS, SEARCH_SECONDS = 0.0116, 0.0073  # the search spans a period of 70 Hz


def compressed(wave: np.ndarray, sample_rate: int, factor: float) -> np.ndarray:
    """Returns the wave `factor` times as fast, at its own pitch, by waveform-similarity overlap-add.

    Each window is taken near its due place, where it best continues the one before.
    """
    hop, search = round(HOP_SECONDS * sample_rate), round(SEARCH_SECONDS * sample_rate)
    length, size = max(1, round(len(wave) / factor)), 2 * hop
    padded = np.pad(wave, (hop + search, 2 * size + 2 * search + math.ceil(2 * hop * factor)))
    window, output, place = np.hanning(size + 1)[:-1], np.zeros(length + 2 * size, np.float32), search
    for start in range(0, length + hop, hop):
        output[start : start + size] += window * padded[place : place + size]
        due, continuation = round((start + hop) * factor), padded[place + hop : place + hop + size]
        place = due + int(np.correlate(padded[due : due + size + 2 * search], continuation).argmax())
    return output[hop : hop + length]


def gain_for_loudness(wave: np.ndarray, sample_rate: int, target: float) -> float:
    """Returns the factor that brings a wave to `target` LUFS (ITU-R BS.1770), or 1 for silence."""
    from torchaudio.functional import loudness

    peak = float(np.abs(wave).max(initial=0))
    if not peak:
        return 1.0
    filled = np.resize(wave, max(len(wave), sample_rate // 2))  # the measure needs 0.4 s
    scale = 0.25 / peak  # torchaudio's filters clip at 1, and the standard ignores what is very quiet
    measured = float(loudness(torch.from_numpy(filled * scale)[None], sample_rate))
    return scale * 10 ** ((target - measured) / 20) if math.isfinite(measured) else 1.0
