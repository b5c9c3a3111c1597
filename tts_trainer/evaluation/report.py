"""Scores as tables, as JSON, and as a page for listening side by side."""

import hashlib
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from babel.lists import format_list
from jinja2 import ChoiceLoader, PackageLoader
from markupsafe import Markup
from rich import box
from rich.console import Console
from rich.table import Column, Table

from tts_trainer.data.check.findings import printable
from tts_trainer.data.report.markup import PAGES, player
from tts_trainer.evaluation.ratings import FIGURES, MARGIN, MEASUREMENTS, clearly_above, merits, places, shown
from tts_trainer.evaluation.recognizer import compared_texts
from tts_trainer.evaluation.scoring import Reference, Trial, compare_voices, summarize
from tts_trainer.files import atomic_write, with_suffix, write_text
from tts_trainer.install import require_extra
from tts_trainer.text.languages import has_spaces
from tts_trainer.voice import Voice

RECORDINGS, BASE = "Recordings", "Base voice"
NEAR = {"naturalness": 0.3, "likeness": 0.1, "error_rate": 0.03}  # a figure so near to the recordings' is good
MOST_SENTENCES, MOST_PLAYERS = 60, 150  # the audio is in the page
LEVEL = 0.05  # RMS. Listeners take the louder clip for the better one
_listed = partial(format_list, locale="en_GB")  # a, b and c
_PAGES = PAGES.overlay(loader=ChoiceLoader([PackageLoader(__package__), PackageLoader("tts_trainer.data.report")]))


@dataclass(frozen=True)
class Result:
    """Of one voice or checkpoint."""

    name: str
    sample_rate: int
    trials: Sequence[Trial]
    overall: dict[str, Any]
    speakers: dict[str, dict[str, Any]]
    language: str = "en"
    place: int = 1  # which ties share

    @classmethod
    def of(cls, name: str, voice: Voice, trials: Sequence[Trial]) -> "Result":
        speakers = {
            speaker: summarize([trial for trial in trials if trial.reference.speaker == speaker], voice)
            for speaker in sorted({trial.reference.speaker for trial in trials})
        }
        return cls(name, voice.sample_rate, trials, summarize(trials, voice), speakers, voice.tokenizer.language)

    @property
    def rank(self) -> tuple[float, float]:
        """Lower is better: by merit, and without any judge by distortion."""
        (own,) = merits([[trial.rating for trial in self.trials]])
        return -fmean(own), self.overall["mel_cepstral_distortion_db"]

    @property
    def label(self) -> str:
        return Path(self.name).name.removesuffix(".ckpt") or self.name


class Verdict(NamedTuple):
    text: str
    is_good: bool  # every figure is near the recordings', and the base voice is not better


class _Scores(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    total: list[str] | None = None  # apart from the rows, since a speaker may have any name


def with_places(results: Sequence[Result]) -> list[Result]:
    """Best first. Checkpoints that the clips cannot tell apart share a place."""
    ranked = sorted(results, key=lambda result: result.rank)
    by_clip = merits([[trial.rating for trial in result.trials] for result in ranked])
    if not any(map(any, by_clip)):
        by_clip = [[-trial.distances.cepstral_db for trial in result.trials] for result in ranked]
    return [replace(result, place=place) for result, place in zip(ranked, places(by_clip), strict=True)]


def verdict(ranked: Sequence[Result], base: Result | None = None) -> Verdict:
    """Names the best checkpoint, and says how it compares with the base voice and with the recordings."""
    best, sentences = ranked[0], []
    if len(first := [result.label for result in ranked if result.place == 1]) > 1:
        sentences.append(f"{_listed(first)} tie: these clips cannot tell them apart.")
    elif len(ranked) > 1:
        sentences.append(f"{best.label} is the best checkpoint.")
    if not (shortfalls := _shortfalls(best)):
        sentences.append("No model has scored the voice's quality, so judge it by listening.")
        return Verdict(" ".join(sentences), False)

    is_worse = False
    if base:
        own, theirs = merits([[trial.rating for trial in result.trials] for result in (best, base)])
        is_worse = clearly_above(theirs, own)
        standing = "better than" if clearly_above(own, theirs) else "worse than" if is_worse else "level with"
        sentences.append(f"{best.label} scores {standing} the base voice.")
    near = [name for name, gap in shortfalls.items() if not gap]
    far = [f"{name} ({gap})" for name, gap in shortfalls.items() if gap]
    clauses = [f"comes near the recordings in {_listed(near)}"] if near else []
    clauses += [f"falls short of {'them' if near else 'the recordings'} in {_listed(far)}"] if far else []
    sentences.append(f"{'It' if base else best.label} {', and '.join(clauses)}.")
    return Verdict(" ".join(sentences), not far and not is_worse)


def _shortfalls(result: Result) -> dict[str, str]:
    """For each figure that was scored, its value beside the recordings' if it is not near them, or else nothing."""
    spaced = all(has_spaces(trial.reference.language or result.language) for trial in result.trials)
    errors, found = "word_error_rate" if spaced else "character_error_rate", {}
    for key, near in ("naturalness", NEAR["naturalness"]), ("likeness", NEAR["likeness"]), (errors, NEAR["error_rate"]):
        own, recorded, (name, form) = result.overall[key], result.overall[f"recordings_{key}"], FIGURES[key]
        if own is not None and recorded is not None:
            gap = own - recorded if key == errors else recorded - own
            found[name.lower()] = f"{form.format(own)} against {form.format(recorded)}" if gap > near else ""
    return found


def as_text(ranked: Sequence[Result], base: Result | None = None) -> str:
    text = io.StringIO()
    console = Console(file=text, width=1000, color_system=None, markup=False, emoji=False, highlight=False)
    for scores in _tables(ranked, base):
        columns = (Column(name, justify="right") for name in scores.header)
        table = Table(*columns, box=box.ASCII, show_edge=False, pad_edge=False)
        for row in scores.rows:
            table.add_row(*map(printable, row))
        if scores.total:
            table.add_section()
            table.add_row(*scores.total)
        console.print("", printable(scores.title), table, sep="\n")
    console.print("", printable(verdict(ranked, base).text), sep="\n")
    return text.getvalue().strip("\n")


def write_reports(
    ranked: Sequence[Result], path: Path, base: Result | None, missing: Sequence[str], began_from_base: bool
) -> Path:
    """Write FILE.json and FILE.html, and return the page's path."""
    best = ranked[0]
    contents = {
        "voice": best.name,
        "overall": best.overall,
        "verdict": verdict(ranked, base).text,
        "speakers": best.speakers,
        "checkpoints": [{"voice": result.name, "place": result.place, **result.overall} for result in ranked],
        "base": base and {"voice": base.name, **base.overall},
        "comparison": base and compare_voices(best.trials, base.trials),
        "missing": list(missing),
        "clips": [
            {"audio": trial.reference.name, "speaker": trial.reference.speaker, "text": trial.reference.text}
            | {"heard_in_recording": trial.reference.rating.heard, **trial.scores()}
            | {"base": base and base.trials[index].scores()}
            for index, trial in enumerate(best.trials)
        ],
    }
    encoded = f"{json.dumps(contents, indent=1, ensure_ascii=False)}\n".encode(errors="backslashreplace")
    with atomic_write(with_suffix(path, ".json")) as file:  # a name's undecodable bytes become JSON's own escapes
        file.write(encoded)

    references = [trial.reference for trial in best.trials]
    sources: list[tuple[str, int, Sequence[Reference | Trial]]]
    sources = [(RECORDINGS, references[0].sample_rate or best.sample_rate, references)]
    sources += [(BASE, base.sample_rate, base.trials)] if base else []
    sources += [(result.label, result.sample_rate, result.trials) for result in ranked]
    page = _PAGES.get_template("evaluation.html").render(
        title="Evaluation",
        report=hashlib.sha256(encoded).hexdigest()[:16],
        best=best,
        base=base,
        began_from_base=began_from_base,
        verdict=verdict(ranked, base),
        near=NEAR,
        missing=missing,
        tables=_tables(ranked, base),
        sources=sources,
        first_voice=len(sources) - len(ranked),
        sentences=references[: min(MOST_SENTENCES, max(1, MOST_PLAYERS // len(sources)))],
        player=_level_player,
        marked_words=lambda line, heard: marked_words(line.text, heard, line.language or best.language),
    )
    write_text(with_suffix(path, ".html"), page + "\n")
    return with_suffix(path, ".html")


def _tables(ranked: Sequence[Result], base: Result | None) -> Iterator[_Scores]:
    best = ranked[0]
    columns = {name: column for name, column in FIGURES.items() if best.overall[name] is not None} | MEASUREMENTS
    headings = ["Clips", *(heading for heading, _ in columns.values())]

    def row(label: str, figures: Mapping[str, Any]) -> list[str]:
        return [label, str(figures["clips"]), *(shown(figures, name) for name in columns)]

    rows = [row(RECORDINGS, _of_recordings(best.overall)), *([row(BASE, base.overall)] if base else [])]
    for result in ranked:
        tied = sum(other.place == result.place for other in ranked) > 1
        place = f"{'=' * tied}{result.place}. " if len(ranked) > 1 else ""
        rows.append(row(place + result.label, result.overall))
    yield _Scores("Scores, with 95% intervals", ["Voice", *headings], rows)
    if base:
        rows = []
        for name, test in compare_voices(best.trials, base.trials).items():
            difference = shown({name: test["difference"], name + MARGIN: test["margin"]}, name)
            rows.append([columns[name][0], difference, "-" if test["p"] is None else f"{test['p']:.2g}"])
        yield _Scores(f"{best.label} less the base voice, by a paired t-test", ["Figure", "Difference", "p"], rows)
    if len(best.speakers) > 1:
        for title, of in ((best.label, dict), (RECORDINGS, _of_recordings)):
            speakers = [row(name, of(figures)) for name, figures in best.speakers.items()]
            yield _Scores(f"{title}, by speaker", ["Speaker", *headings], speakers, row("(all)", of(best.overall)))


def _of_recordings(figures: Mapping[str, Any]) -> dict[str, Any]:
    own = {key.removeprefix("recordings_"): value for key, value in figures.items() if key.startswith("recordings_")}
    return {"clips": figures["clips"], **own}


def marked_words(transcript: str, heard: str, language: str) -> list[str]:
    """Returns what was heard, as it is compared: with `<del>` around what it lacks, and `<mark>` around what is new."""
    space = " " if has_spaces(language) else ""
    expected, actual = (text.split() if space else list(text) for text in compared_texts(transcript, heard, language))
    if not expected:
        return [_tag("mark", space.join(actual))] if actual else []
    pieces: list[str] = []
    for chunk in require_extra("jiwer", "evaluate").process_words(" ".join(expected), " ".join(actual)).alignments[0]:
        written = space.join(expected[chunk.ref_start_idx : chunk.ref_end_idx])
        said = space.join(actual[chunk.hyp_start_idx : chunk.hyp_end_idx])
        wrong = [_tag(name, text) for name, text in (("del", written), ("mark", said)) if text]
        pieces += [said] if chunk.type == "equal" else wrong
    return pieces


def _tag(name: str, text: str) -> Markup:
    return Markup("<{0}>{1}</{0}>").format(name, printable(text))


def _level_player(wave: np.ndarray, sample_rate: int) -> Markup:
    return player(wave / max(float(wave.std()) / LEVEL, float(np.abs(wave).max()), 1e-6), sample_rate)
