"""A voice's scores on a set of recordings."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

import numpy as np

from tts_trainer.data.cache import AudioCache
from tts_trainer.data.check.checks import Utterance
from tts_trainer.evaluation.acoustics import Distances, compare
from tts_trainer.evaluation.recognizer import Errors, Recognizer, count_errors
from tts_trainer.text.languages import has_spaces
from tts_trainer.voice import Voice


@dataclass(frozen=True)
class Reference:
    """A recording, and what the recogniser makes of it."""

    name: str
    speaker: str
    text: str
    wave: np.ndarray
    heard: str | None
    language: str | None = None  # None is the voice's own


@dataclass(frozen=True)
class Trial:
    reference: Reference
    wave: np.ndarray
    seconds_taken: float
    heard: str | None
    distances: Distances


def read_reference(utterance: Utterance, cache: AudioCache, recognizer: Recognizer | None) -> Reference:
    row = utterance.row
    assert row.audio
    wave = cache.load(utterance.facts.entry, row.audio)
    heard = recognizer.hear(wave, cache.sample_rate, utterance.language) if recognizer else None
    return Reference(row.audio.path, utterance.speaker, row.text, wave, heard, utterance.language)


def try_voice(voice: Voice, reference: Reference, recognizer: Recognizer | None, seed: int) -> Trial:
    """A voice with one speaker stands for whoever was recorded."""
    began = time.perf_counter()
    speaker = reference.speaker if len(voice.speakers) > 1 else None
    wave = voice.synthesize(reference.text, speaker, seed=seed, language=reference.language)
    taken = time.perf_counter() - began
    heard = recognizer.hear(wave, voice.sample_rate, reference.language) if recognizer else None
    return Trial(reference, wave, taken, heard, compare(wave, reference.wave, voice.sample_rate))


def summarize(trials: Sequence[Trial], voice: Voice) -> dict[str, Any]:
    """None marks a figure that needs a recogniser, or voiced speech. `error_rate` is the one to rank voices by."""
    figures: dict[str, Any] = {"clips": len(trials)}
    languages = [trial.reference.language or voice.tokenizer.language for trial in trials]
    for prefix, recorded in (("", False), ("recordings_", True)):
        counts = [
            count_errors(trial.reference.text, heard, language)
            for trial, language in zip(trials, languages, strict=True)
            if (heard := trial.reference.heard if recorded else trial.heard) is not None
        ]
        total = sum(counts, Errors())
        figures[f"{prefix}word_error_rate"] = total.word_rate if counts else None
        figures[f"{prefix}character_error_rate"] = total.character_rate if counts else None
    figures["error_rate"] = figures["word_error_rate" if all(map(has_spaces, languages)) else "character_error_rate"]
    distances = [trial.distances for trial in trials]
    spoken_seconds = sum(len(trial.wave) for trial in trials) / voice.sample_rate
    return figures | {
        "mel_cepstral_distortion_db": fmean(item.cepstral_db for item in distances),
        "pitch_error_cents": _median(item.pitch_cents for item in distances),
        "median_pitch_hz": _median(item.pitch_hz for item in distances),
        "recordings_median_pitch_hz": _median(item.recording_pitch_hz for item in distances),
        "real_time_factor": sum(trial.seconds_taken for trial in trials) / spoken_seconds,
    }


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None
