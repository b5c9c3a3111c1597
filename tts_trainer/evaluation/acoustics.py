"""How far a synthesised clip is from a recording of the same text, after aligning the two in time."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torchaudio.functional import create_dct

from tts_trainer.audio.pitch import track_pitch
from tts_trainer.audio.spectra import AudioSettings, Spectrogram

FRAME_SECONDS = 0.01
BANDS, COEFFICIENTS = 40, 13
LEVEL = 0.1  # both clips are brought to this RMS, so that the spectrum's floor means the same in each


@dataclass(frozen=True)
class Distances:
    cepstral_db: float
    pitch_cents: float | None  # root mean square, where both are voiced
    pitch_hz: float | None  # medians
    recording_pitch_hz: float | None


def compare(wave: np.ndarray, recording: np.ndarray, sample_rate: int) -> Distances:
    hop = round(FRAME_SECONDS * sample_rate)
    waves = [np.pad(item, (0, max(0, 4 * hop - len(item)))) for item in (wave, recording)]
    ours, theirs = (_mel_cepstra(item, sample_rate, hop) for item in waves)
    costs = torch.cdist(ours, theirs).numpy()
    rows, columns = warping_path(costs)

    pitch, recorded = (track_pitch(item, sample_rate, hop) for item in waves)
    voiced = (pitch[rows] > 0) & (recorded[columns] > 0)
    cents = 1200 * np.log2(pitch[rows][voiced] / recorded[columns][voiced])
    return Distances(
        10 / math.log(10) * math.sqrt(2) * float(costs[rows, columns].mean()),
        float(np.sqrt(np.mean(cents**2))) if voiced.any() else None,
        *(float(np.median(track[track > 0])) if track.any() else None for track in (pitch, recorded)),
    )


def warping_path(costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the cheapest path from corner to corner (dynamic time warping)."""
    totals = np.full((len(costs) + 1, costs.shape[1] + 1), np.inf)
    totals[0, 0] = 0
    for row, cost in enumerate(costs, start=1):
        entering, along = np.minimum(totals[row - 1, 1:], totals[row - 1, :-1]) + cost, np.cumsum(cost, dtype=float)
        totals[row, 1:] = np.minimum.accumulate(entering - along) + along  # the best place to enter, then run along
    path = [costs.shape]
    while path[-1] != (1, 1):
        row, column = path[-1]
        path.append(min([(row - 1, column - 1), (row - 1, column), (row, column - 1)], key=totals.__getitem__))
    rows, columns = np.array(path[::-1]).T - 1
    return rows, columns


def _mel_cepstra(wave: np.ndarray, sample_rate: int, hop: int) -> torch.Tensor:
    """[frames, coefficients]: the cosine series of the log amplitude in mel bands, without the energy term."""
    spectrogram = Spectrogram(AudioSettings(sample_rate, 4 * hop, 3 * hop, hop, BANDS))
    levelled = torch.from_numpy(wave * LEVEL / max(float(wave.std()), 1e-9)).float()
    log_mel = spectrogram.log_mel(spectrogram(levelled[None]))[0].T
    return (log_mel @ create_dct(COEFFICIENTS + 1, BANDS, None) / (2 * BANDS))[:, 1:].double()
