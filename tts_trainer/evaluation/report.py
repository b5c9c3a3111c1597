"""Scores as a table, as JSON, and as a page for listening side by side."""

import io
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from rich import box
from rich.console import Console
from rich.table import Column, Table

from tts_trainer.data.report.markup import render
from tts_trainer.data.report.tally import printable
from tts_trainer.evaluation.scoring import Trial, summarize
from tts_trainer.files import with_suffix, write_text
from tts_trainer.voice import Voice

COLUMNS = {
    "clips": ("Clips", "{}"),
    "word_error_rate": ("WER", "{:.1%}"),
    "recordings_word_error_rate": ("(recordings)", "{:.1%}"),
    "character_error_rate": ("CER", "{:.1%}"),
    "recordings_character_error_rate": ("(recordings)", "{:.1%}"),
    "mel_cepstral_distortion_db": ("MCD, dB", "{:.2f}"),
    "pitch_error_cents": ("Pitch error, cents", "{:.0f}"),
    "median_pitch_hz": ("Pitch, Hz", "{:.0f}"),
    "recordings_median_pitch_hz": ("(recordings)", "{:.0f}"),
    "real_time_factor": ("RTF", "{:.3f}"),
}
MOST_PLAYED = 60


@dataclass(frozen=True)
class Result:
    """Of one voice or checkpoint."""

    name: str
    sample_rate: int
    trials: Sequence[Trial]
    overall: dict[str, Any]
    speakers: dict[str, dict[str, Any]]

    @classmethod
    def of(cls, name: str, voice: Voice, trials: Sequence[Trial]) -> "Result":
        speakers = {
            speaker: summarize([trial for trial in trials if trial.reference.speaker == speaker], voice)
            for speaker in sorted({trial.reference.speaker for trial in trials})
        }
        return cls(name, voice.sample_rate, trials, summarize(trials, voice), speakers)

    @property
    def rank(self) -> tuple[float, float]:
        errors = self.overall.get("error_rate", self.overall["word_error_rate"])
        return errors or 0.0, self.overall["mel_cepstral_distortion_db"]


class _Scores(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    total: list[str] | None = None  # apart from the rows, since a speaker may have any name


def as_text(ranked: Sequence[Result]) -> str:
    text = io.StringIO()
    console = Console(file=text, width=1000, color_system=None, markup=False, emoji=False, highlight=False)
    for scores in _tables(ranked):
        columns = (Column(name, justify="right") for name in scores.header)
        table = Table(*columns, box=box.ASCII, show_edge=False, pad_edge=False)
        for row in scores.rows:
            table.add_row(*map(printable, row))
        if scores.total:
            table.add_section()
            table.add_row(*scores.total)
        console.print("", printable(scores.title), table, sep="\n")
    return text.getvalue().strip("\n")


def write_reports(ranked: Sequence[Result], path: Path) -> Path:
    """Write FILE.json and FILE.html, and return the page's path."""
    best = ranked[0]
    contents = {
        "voice": best.name,
        "overall": best.overall,
        "speakers": best.speakers,
        "checkpoints": [{"voice": result.name, **result.overall} for result in ranked],
        "clips": [
            {"audio": trial.reference.name, "speaker": trial.reference.speaker, "text": trial.reference.text}
            | {"heard": trial.heard, "heard_in_recording": trial.reference.heard, **asdict(trial.distances)}
            for trial in best.trials
        ],
    }
    write_text(with_suffix(path, ".json"), json.dumps(contents, indent=1, ensure_ascii=False) + "\n")

    played = {"trials": best.trials[:MOST_PLAYED], "sample_rate": best.sample_rate}
    write_text(with_suffix(path, ".html"), render("evaluation.html", "Evaluation", tables=_tables(ranked), **played))
    return with_suffix(path, ".html")


def _tables(ranked: Sequence[Result]) -> Iterator[_Scores]:
    def row(name: str, figures: Mapping[str, Any]) -> list[str]:
        return [
            name,
            *("-" if figures[key] is None else form.format(figures[key]) for key, (_, form) in COLUMNS.items()),
        ]

    best, headings = ranked[0], [heading for heading, _ in COLUMNS.values()]
    speakers = [row(*speaker) for speaker in best.speakers.items()]
    yield _Scores(best.name, ["Speaker", *headings], speakers, row("(all)", best.overall))
    if len(ranked) > 1:
        checkpoints = [row(Path(result.name).name, result.overall) for result in ranked]
        yield _Scores("Checkpoints, best first", ["File", *headings], checkpoints)
