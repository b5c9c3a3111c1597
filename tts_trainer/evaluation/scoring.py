"""A voice's scores on a set of recordings."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean, median
from typing import Any

import numpy as np
import soxr

from tts_trainer.console import track
from tts_trainer.contract import LANGUAGE
from tts_trainer.data.cache import AudioCache
from tts_trainer.data.check.checks import Utterance
from tts_trainer.evaluation.acoustics import Distances, compare
from tts_trainer.evaluation.judges import Judges, Line
from tts_trainer.evaluation.ratings import Portion, Rating, figures_of, paired_test
from tts_trainer.text.languages import has_spaces
from tts_trainer.voice import Voice


@dataclass(frozen=True)
class Reference:
    """A recording, and what the judges make of it."""

    name: str
    speaker: str
    text: str
    wave: np.ndarray
    language: str | None = None  # None is the voice's own
    sample_rate: int | None = None  # likewise
    rating: Rating = field(default_factory=Rating)
    columns: Mapping[str, Any] = field(default_factory=dict)  # such as its emotion
    prompt: np.ndarray | None = None  # another recording of a speaker whom the voice has not heard


@dataclass(frozen=True)
class Trial:
    reference: Reference
    wave: np.ndarray
    seconds_taken: float
    distances: Distances
    rating: Rating = field(default_factory=Rating)

    def scores(self) -> dict[str, Any]:
        return asdict(self.rating) | asdict(self.distances)

    def portions(self) -> dict[str, Portion]:
        return self.rating.portions() | {"mel_cepstral_distortion_db": (self.distances.cepstral_db, 1)}


def read_reference(utterance: Utterance, cache: AudioCache, prompt: Utterance | None = None) -> Reference:
    row = utterance.row
    assert row.audio
    wave, other = cache.load(utterance.facts.entry, row.audio), read_reference(prompt, cache).wave if prompt else None
    line = row.audio.path, utterance.speaker, row.text, wave, utterance.language, cache.sample_rate
    return Reference(*line, columns=row.extras or {}, prompt=other)


def rate_references(references: Sequence[Reference], judges: Judges, sample_rate: int) -> list[Reference]:
    """Enrols the recordings, and returns them with their ratings."""
    for reference in references:
        judges.enrol(reference, reference.wave, sample_rate)
    ratings = [judges.rate(item, item.wave, sample_rate) for item in track(references, "Scoring the recordings")]
    return [replace(item, rating=rating) for item, rating in zip(references, ratings, strict=True)]


def say(voice: Voice, line: Line, seed: int, columns: Mapping[str, Any], **options: Any) -> np.ndarray:
    """A voice that lacks the line's speaker, or a name in its `columns`, as a base voice may, takes its first."""
    for name, names in voice.description.named_conditions.items():
        if name != LANGUAGE and columns.get(name) in names:
            options[name] = columns[name]
    speaker = line.speaker if line.speaker in voice.speakers else next(iter(voice.speakers), None)
    return voice.synthesize(line.text, speaker, seed=seed, language=line.language, markdown=False, **options)


def rated_trial(voice: Voice, reference: Reference, judges: Judges, seed: int) -> Trial:
    rate, options = reference.sample_rate or voice.sample_rate, {}
    if reference.prompt is not None and voice.takes_reference:
        options["reference"] = soxr.resample(reference.prompt, rate, voice.sample_rate)
    began = time.perf_counter()
    wave = say(voice, reference, seed, reference.columns, **options)
    taken = time.perf_counter() - began
    distances = compare(soxr.resample(wave, voice.sample_rate, rate), reference.wave, rate)
    return Trial(reference, wave, taken, distances, judges.rate(reference, wave, voice.sample_rate))


def summarize(trials: Sequence[Trial], voice: Voice) -> dict[str, Any]:
    """None marks a figure that needs a missing judge, or voiced speech. `error_rate` suits the script."""
    figures: dict[str, Any] = {"clips": len(trials)}
    languages = [trial.reference.language or voice.tokenizer.language for trial in trials]
    of_recordings = figures_of([trial.reference.rating for trial in trials])
    figures |= figures_of([trial.rating for trial in trials])
    figures |= {f"recordings_{name}": value for name, value in of_recordings.items()}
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


def compare_voices(first: Sequence[Trial], second: Sequence[Trial]) -> dict[str, dict[str, float | None]]:
    """Returns a `paired_test` of each figure, for two voices that said the same sentences to the same judges."""
    own, other = ([trial.portions() for trial in trials] for trials in (first, second))
    return {
        name: paired_test([clip[name] for clip in own if name in clip], [clip[name] for clip in other if name in clip])
        for name in dict.fromkeys(name for clip in own for name in clip)
    }


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None
