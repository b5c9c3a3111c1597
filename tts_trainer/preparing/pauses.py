"""Where a recording has speech and where it pauses, by Silero's voice-activity model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain, pairwise
from typing import Any

import numpy as np
import soxr
import torch
from numpy.lib.stride_tricks import sliding_window_view

from tts_trainer.audio.containers import Container
from tts_trainer.audio.repair import AudioFault, peak_of, to_mono
from tts_trainer.install import require_extra

RATE, FRAME, CONTEXT, STATE_SIZE = 16_000, 512, 64, 128  # the model's; a frame comes with the end of the one before
FRAME_SECONDS = FRAME / RATE
THRESHOLDS = (0.35, 0.6, 0.85)  # a frame is speech from the first; a phrase that is too long is split by the next
SURE = 0.5  # a phrase reaches this somewhere
# In frames:
SHORTEST_PAUSE = 3
MARGINS = (3, 8)  # the least and the most of a pause that a clip takes, so as to hold a breathy onset or a decay
MOST_GAIN = 30.0  # the model misses speech that is very quiet

Span = tuple[float, float]  # seconds


@dataclass(frozen=True)
class Phrase:
    """Speech between two pauses, in seconds. A clip that begins or ends with it is cut at `lead` or at `tail`."""

    lead: float
    start: float
    end: float
    tail: float


def measure_activity(container: Container, advance: Callable[[], None]) -> np.ndarray:
    """Returns [2, frames]: the chance of speech in each frame, and its power. `advance` is called for each block."""
    session, resampler = _session(), soxr.ResampleStream(container.rate, RATE, 1)
    measured, held, peak = [], np.zeros(CONTEXT, np.float32), 1 / MOST_GAIN
    hidden = cell = np.zeros((1, 1, STATE_SIZE), np.float32)
    for block in chain(container.blocks(), [None]):
        if block is not None and not np.isfinite(block).all():
            raise AudioFault("non_finite_audio", "Some of its samples are NaN or infinite.")
        wave = np.zeros(0, np.float32) if block is None else np.ascontiguousarray(to_mono(block, {}))
        held = np.concatenate([held, resampler.resample_chunk(wave, last=block is None)])
        if len(held) >= CONTEXT + FRAME:
            frames = sliding_window_view(held, CONTEXT + FRAME)[::FRAME]
            held, peak = held[len(frames) * FRAME :], max(peak, peak_of(frames))
            inputs = {"input": frames / np.float32(peak), "h": hidden, "c": cell}
            chances, hidden, cell = session.run(["speech_probs", "hn", "cn"], inputs)
            measured.append(np.stack([chances.ravel(), frames[:, CONTEXT:].var(axis=1)]))
        advance()
    if not measured:
        raise AudioFault("empty_audio", "It has no samples.")
    return np.concatenate(measured, axis=1)


def find_phrases(activity: np.ndarray, longest_seconds: float) -> list[Phrase]:
    """A phrase is longer than `longest_seconds` only if it has no trace of a pause."""
    chances, power = activity
    spans = list(_speech(chances, 0, len(chances), longest_seconds / FRAME_SECONDS - 2 * MARGINS[1]))
    if not spans:
        return []
    cuts = [_cuts(power, before[1], after[0]) for before, after in pairwise(spans)]
    leads = [max(0, spans[0][0] - MARGINS[1]), *(lead for _, lead in cuts)]
    tails = [*(tail for tail, _ in cuts), min(len(power), spans[-1][1] + MARGINS[1])]
    return [
        Phrase(*(round(float(frame) * FRAME_SECONDS, 3) for frame in (lead, *span, tail)))
        for lead, span, tail in zip(leads, spans, tails, strict=True)
    ]


def _speech(chances: np.ndarray, first: int, last: int, longest: float, level: int = 0) -> Iterator[tuple[int, int]]:
    frames = first + np.flatnonzero(chances[first:last] >= THRESHOLDS[level])
    runs = np.split(frames, np.flatnonzero(np.diff(frames) > SHORTEST_PAUSE) + 1)
    spans = [[int(run[0]), int(run[-1]) + 1] for run in runs if len(run) and chances[run].max() >= SURE]
    if level:  # a stricter threshold adds pauses, and leaves the ends where they were
        spans = spans or [[first, last]]
        spans[0][0], spans[-1][1] = first, last
    for start, end in spans:
        if end - start > longest and level + 1 < len(THRESHOLDS):
            yield from _speech(chances, start, end, longest, level + 1)
        else:
            yield start, end


def _cuts(power: np.ndarray, start: int, end: int) -> tuple[float, float]:
    """Returns where the clip before a pause ends and the one after it begins: in its quietest frames."""

    def quietest(first: int, last: int) -> float:
        return first + int(power[first:last].argmin()) + 0.5

    least, most = MARGINS
    if end - start < 2 * most:
        margin = min(least, (end - start - 1) // 2)  # the quietest frame of all is often the next word's closed lips
        return (quietest(start + margin, end - margin),) * 2
    return quietest(start + least, start + most), quietest(end - most, end - least)


@cache
def _session() -> Any:
    """The package's own functions start each call from a fresh state, so they would need the whole recording."""
    threads = torch.get_num_threads()
    require_extra("onnxruntime", "prepare")
    model = require_extra("silero_vad", "prepare").load_silero_vad(sequence=True)
    torch.set_num_threads(threads)  # importing the package sets one
    return model.session
