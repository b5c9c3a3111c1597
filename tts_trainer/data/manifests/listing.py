"""What the readers are given, what they pass to each other, and what they return."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tts_trainer.data.check.findings import Findings, Row
from tts_trainer.errors import DataError

# A run keeps the revision that it began with. The first took a column of lengths, books and groups of prompts for
# speakers, and knew neither Festvox, JSUT nor AISHELL-3. The second read a prepared corpus's proofread.jsonl in
# place of its metadata.csv, knew no speakers in ids and no JSON beside a clip, and kept rows that only describe a
# sound.
REVISION = 3
MAX_ROWS = 20_000_000
PUNCTUATION = (";", ",")  # separators that transcripts have too

Item = tuple[int, dict[str, Any] | str]  # a line, and its object or else what is wrong with it


@dataclass(frozen=True)
class ReadOptions:
    columns: list[str] | None = None
    audio_root: Path | None = None
    encoding: str | None = None
    language: str = "en"  # suggests the code page of a file that is not Unicode
    wants_phonemes: bool = False  # of a list that has both text and phonemes
    extras: tuple[str, ...] = ()  # further columns to keep
    merge_speakers: bool = False
    code_page: str | None = None  # of files that are not Unicode, where a run has recorded it
    revision: int = REVISION
    scan_all: Callable[[Callable[[Path], Any], Sequence[Path]], Iterable[Any]] = map  # may remember, or share the work


class Record(NamedTuple):
    line: int
    cells: list[str]
    fault: str = ""


@dataclass
class Table:
    """The cells of a manifest of any format, before their columns have roles."""

    path: Path
    kind: str
    records: list[Record]
    header: list[str] | None = None
    separator: str = ""
    skipped: list[Record] = field(default_factory=list)  # titles and comments

    @property
    def width(self) -> int:
        if self.header:
            return len(self.header)
        counts = Counter(len(record.cells) for record in self.records if len(record.cells) > 1)
        if self.separator in PUNCTUATION:  # unquoted transcripts make rows longer, never shorter
            return min((width for width, rows in counts.items() if rows >= counts.total() / 10), default=2)
        return max(counts, key=lambda width: (counts[width], -width), default=2)


@dataclass
class Listing:
    """The rows of a manifest, a folder or a set of shards."""

    path: Path
    reading: str  # how it was understood, for the user to confirm
    rows: list[Row] = field(default_factory=list)
    findings: Findings = field(default_factory=Findings)

    def assume_speaker(self, name: str) -> None:
        """Give all rows this speaker, unless the listing names its own."""
        if all(row.speaker is None for row in self.rows):
            for row in self.rows:
                row.speaker = name

    def note_unread(self, paths: Iterable[Path]) -> None:
        if names := sorted({path.name for path in paths}):
            self.reading += f"; not read: {', '.join(names[:10])}"

    def hold_out(self) -> None:
        self.reading += "; for validation"
        for row in self.rows:
            row.held_out = True


def require_within_limit(rows: float, path: Path) -> None:
    if rows > MAX_ROWS:
        raise DataError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit. Train on a part of it.")


def sample(items: Sequence[Any], most: int) -> Sequence[Any]:
    """At most `most` items, from all over."""
    return items[:: max(1, -(-len(items) // most))]
