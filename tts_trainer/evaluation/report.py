"""Scores as a table, as JSON, and as a page for listening side by side."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tts_trainer.data.report.markup import document, player, table, tag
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
        return self.overall["word_error_rate"] or 0.0, self.overall["mel_cepstral_distortion_db"]


def as_text(ranked: Sequence[Result]) -> str:
    blocks = []
    for title, rows in _tables(ranked).items():
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        blocks.append("\n".join([title, *("  ".join(map(str.rjust, row, widths)) for row in rows)]))
    return "\n\n".join(blocks)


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

    sections = [
        part for title, rows in _tables(ranked).items() for part in (tag("h2", title), table(rows[0], rows[1:]))
    ]
    clips = [
        (
            trial.reference.speaker,
            trial.reference.text,
            *(
                tag("div", player(item.wave, best.sample_rate), tag("p", item.heard or ""))
                for item in (trial.reference, trial)
            ),
        )
        for trial in best.trials[:MOST_PLAYED]
    ]
    listening = table(("Speaker", "Text", "Recording, and what was heard", "Voice, and what was heard"), clips)
    page = document("Evaluation", tag("h1", "Evaluation"), *sections, tag("h2", "Side by side"), listening)
    write_text(with_suffix(path, ".html"), page)
    return with_suffix(path, ".html")


def _tables(ranked: Sequence[Result]) -> dict[str, list[list[str]]]:
    def rows(first: str, figures: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
        body = [
            [name, *("-" if row[key] is None else form.format(row[key]) for key, (_, form) in COLUMNS.items())]
            for name, row in figures.items()
        ]
        return [[first, *(heading for heading, _ in COLUMNS.values())], *body]

    best = ranked[0]
    tables = {best.name: rows("Speaker", best.speakers | {"(all)": best.overall})}
    if len(ranked) > 1:
        tables["Checkpoints, best first"] = rows("File", {Path(result.name).name: result.overall for result in ranked})
    return tables
