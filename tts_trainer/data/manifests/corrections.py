"""A clip with what people made of it, and the corrections that the proofreading page saves.

A correction names its clip, the values that it sets, and the values that the page showed before. So it can be merged
into a list that has changed since. Where two people's values meet, one is used and the other is kept as a conflict.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tts_trainer.data.check.findings import Findings, quote
from tts_trainer.data.manifests.decoding import json_items, read_lines
from tts_trainer.data.manifests.listing import ReadOptions
from tts_trainer.errors import DataError

SAVED_NAME = re.compile(r"proofread.*\.jsonl", re.IGNORECASE)  # a browser adds " (1)" to a second download
FIELDS = {"text": str, "speaker": str, "language": str, "dropped": bool}  # what a person can correct
_TYPES = {**FIELDS, "audio": str, "checked": bool, "was": dict, "settles": list, "id": str, "time": (int, float)}
_CUT_NAME = re.compile(r"(clips/[^/\\]+)_(\d{8,})_(\d{8,})\.wav")
# A terminal's escape sequences, other control codes, and the marks that reorder text.
CONTROLS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Cut(NamedTuple):
    """Where `prepare` cut a clip, as its name tells. The times are in milliseconds."""

    recording: str = ""
    start: int = 0
    end: int = 0

    @classmethod
    def of(cls, name: str) -> "Cut":
        """Returns an empty cut for any other name."""
        found = _CUT_NAME.fullmatch(name)
        return cls(found[1], int(found[2]), int(found[3])) if found else cls()

    @property
    def name(self) -> str:
        return f"{self.recording}_{self.start:08}_{self.end:08}.wav"

    def overlap(self, other: "Cut") -> int:
        return max(0, min(self.end, other.end) - max(self.start, other.start)) * (self.recording == other.recording)


@dataclass
class ListedClip:
    audio: str  # relative to the list, with forward slashes
    text: str
    seconds: float = 0.0
    speaker: str = ""
    doubt: float = 0.0  # the highest comes first on the page
    note: str = ""  # why it is doubtful, or was left out
    dropped: bool = False
    language: str = ""
    heard: str = ""  # by the recogniser, if that differs from the text
    unsure: str = ""  # the word that the recogniser doubted
    digest: str = ""  # of the file as it was cut
    checked: bool = False
    original: dict[str, Any] = field(default_factory=dict)  # `prepare`'s value of each field that a person has set
    conflicts: list[list[Any]] = field(default_factory=list)  # each a field and the value that is not used
    extras: dict[str, str] = field(default_factory=dict)  # its cells in columns that the user added

    def __post_init__(self) -> None:
        self.text, self.speaker = tidy(self.text), tidy(self.speaker)

    @property
    def is_proofread(self) -> bool:
        """Whether a person has worked on it. If so, it is never cut anew."""
        return bool(self.checked or self.original or any(self.extras.values()))

    def correct(self, name: str, value: Any) -> None:
        self.original.setdefault(name, getattr(self, name))
        setattr(self, name, value)
        self.settle(name, value)

    def dispute(self, name: str, value: Any) -> None:
        if value != getattr(self, name, None) and [name, value] not in self.conflicts:
            self.conflicts.append([name, value])

    def settle(self, name: str, value: Any) -> None:
        self.conflicts = [conflict for conflict in self.conflicts if conflict != [name, value]]

    def take_prepared(self, new: "ListedClip", from_own_text: bool) -> None:
        """Takes from a later `prepare` what no person has set. A change of the user's own text is a correction too."""
        for name in ("speaker", "language"):
            if name in self.original:
                self.original[name] = getattr(new, name)
            else:
                setattr(self, name, getattr(new, name))
        before = self.original.get("text", self.text)
        if from_own_text and new.dropped and not self.original.get("dropped", self.dropped):
            self.original["dropped"] = True
            self.dispute("dropped", True)
        if new.dropped or not from_own_text:
            return
        if "dropped" not in self.original and new.text != before:
            self.dropped = False
        if new.text != before:
            self.settle("text", before)
            if self.text == before:
                self.text, self.checked = new.text, False
            if "text" in self.original:
                self.original["text"] = new.text
            self.dispute("text", new.text)
            self.doubt, self.note, self.heard, self.unsure = new.doubt, new.note, new.heard, new.unsure

    def describe_conflicts(self) -> Iterator[str]:
        for name, value in self.conflicts:
            if name == "overlap":
                yield f"It shares sound with {value}, which was proofread in another cut{_LEFT_OUT * self.dropped}."
            elif name == "dropped":
                yield f"It is {'dropped' if self.dropped else 'kept'}, but another edit says otherwise."
            else:
                yield f"Its {name} is {quote(getattr(self, name), 200)}, but another edit has {quote(value, 200)}."


_LEFT_OUT = ", and is left out. Prepare the recording again to cut around that clip"


class Correction(NamedTuple):
    """A line of a saved file. One without `was` is a row of a whole list, as the page of release 0.1.0 saved it."""

    item: dict[str, Any]
    file: Path
    line: int


def tidy(text: str) -> str:
    """Returns a text as one line without control codes. Spaces that do not break are kept."""
    return re.sub(r"[ \t-\r\u2028\u2029]+", " ", CONTROLS.sub("", text)).strip()


def is_correction(item: Any) -> bool:
    def is_typed(values: dict[str, Any]) -> bool:
        return all(isinstance(values[key], _TYPES[key]) for key in values.keys() & _TYPES.keys())  # type: ignore[arg-type]

    if not (isinstance(item, dict) and is_typed(item) and "audio" in item):
        return False
    if "was" not in item:
        return "text" in item
    pairs = all(isinstance(pair, list) and len(pair) == 2 for pair in item.get("settles", ()))
    return pairs and is_typed(item["was"]) and item["was"].keys() == FIELDS.keys() and {"id", "time"} <= item.keys()


def holds_corrections(path: Path) -> bool:
    """Whether a file is one that the page saves, and not a list of clips."""
    if not (SAVED_NAME.fullmatch(path.name) and path.is_file()):
        return False
    with path.open("rb") as file:
        top = file.read(2**16)
    return not top.strip() or b'"was"' in top


def read_corrections(path: Path) -> list[Correction]:
    lines = read_lines(path, ReadOptions(), Findings())
    items = json_items(path, lines) or [(number, "") for number, line in enumerate(lines, 1) if line.strip()]
    corrections = []
    for line, item in items:
        if not (isinstance(item, dict) and is_correction(item)):
            raise DataError(
                f"{path}:{line} is not a correction as the proofreading page saves it. Save the file again, correct "
                "the line, or move the file out of the corpus."
            )
        corrections.append(Correction(item, path, line))
    return corrections
