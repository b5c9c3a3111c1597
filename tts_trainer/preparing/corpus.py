"""The folder that `prepare` writes: clips, their list, the page to proofread on, and what it needs to resume."""

import csv
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

import regex

from tts_trainer.audio.containers import Container
from tts_trainer.audio.io import write_audio
from tts_trainer.audio.repair import peak_of, to_mono
from tts_trainer.data.report.proofreading import SAVED_LIST, ProofClip, write_proofreading_page
from tts_trainer.files import write_text
from tts_trainer.preparing.cutting import Clip
from tts_trainer.preparing.layout import CLIPS, LIST, PAGE, WORK_FOLDER, was_edited
from tts_trainer.preparing.progress import progress

logger = logging.getLogger(__name__)


@dataclass
class Entry:
    """A recording's share of the corpus."""

    path: str
    digest: str  # of its contents
    clips: list[ProofClip]
    notes: list[str]


class PreparedCorpus:
    def __init__(self, path: Path) -> None:
        self.path, self.work = path, path / WORK_FOLDER
        self._index = self.work / "recordings.json"

    def entries(self) -> list[Entry]:
        """Returns those that the last command listed."""
        stored = json.loads(self._index.read_bytes()) if self._index.exists() else []
        return [Entry(**{**entry, "clips": [ProofClip(**clip) for clip in entry["clips"]]}) for entry in stored]

    def write_clips(self, container: Container, digest: str, clips: Sequence[Clip]) -> list[str]:
        """Writes those that are not there yet, and returns all names. A name always means the same sound."""
        stem = regex.sub(r"[^\w-]+", "_", container.path.stem)[:40]
        names = [f"{CLIPS}/{stem}_{digest[:6]}_{clip.start * 1000:08.0f}_{clip.end * 1000:08.0f}.wav" for clip in clips]
        waiting = {
            name: (c.start, c.end) for name, c in zip(names, clips, strict=True) if not (self.path / name).exists()
        }
        with progress(f"writing the clips of {container.path.name}", len(waiting)) as advance:
            for name, samples in zip(waiting, container.stretches(waiting.values()), strict=True):
                wave = to_mono(samples, {})
                write_audio(self.path / name, wave / max(1.0, peak_of(wave)), container.rate)
                advance(1)
        return names

    def write_lists(self, entries: Sequence[Entry], notes: Sequence[str]) -> None:
        """Leaves the list as it is, with any changes of the user's, unless the clips or their texts have changed."""
        clips, before = [clip for entry in entries for clip in entry.clips], self.entries()
        listed, as_written = _as_csv([clip for clip in clips if not clip.dropped]), self.work / LIST
        if not ((self.path / LIST).exists() and as_written.exists() and as_written.read_bytes() == listed.encode()):
            corrected = (self.path / SAVED_LIST).exists() or was_edited(self.path / LIST)
            write_text(self.path / LIST, listed)
            write_text(as_written, listed)
            if before and (self.path / SAVED_LIST).exists():
                logger.warning("Training reads %s, which lacks these changes. Save it again from the page.", SAVED_LIST)
            outdated = {clip.audio for entry in before for clip in entry.clips} - {clip.audio for clip in clips}
            for name in () if corrected else outdated:
                (self.path / CLIPS / Path(name).name).unlink(missing_ok=True)
        write_proofreading_page(self.path / PAGE, clips, [*notes, *(note for entry in entries for note in entry.notes)])
        write_text(
            self._index, json.dumps([vars(e) | {"clips": [clip._asdict() for clip in e.clips]} for e in entries])
        )


def _as_csv(clips: Sequence[ProofClip]) -> str:
    columns = ["audio", "speaker", "text", *["language"] * any(clip.language for clip in clips)]
    rows = csv.writer(text := StringIO(), lineterminator="\n")
    rows.writerow(columns)
    for clip in clips:  # the space keeps a spreadsheet from taking a cell for a formula
        rows.writerow(regex.sub(r"^(?=[-=+@])", " ", getattr(clip, column)) for column in columns)
    return text.getvalue()
