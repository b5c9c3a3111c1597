"""What a run remembers of its corpus, so that it can say which rows changed and keep each clip's place and split."""

from __future__ import annotations

import json
import re
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from tts_trainer.data.check.checks import Utterance
from tts_trainer.data.check.findings import Source, quote
from tts_trainer.data.extras import extras_checksum
from tts_trainer.data.manifests.listing import REVISION, ReadOptions
from tts_trainer.data.settings import DataSettings, full_path


class RecordedRow(NamedTuple):
    """A row without its words or its folder. The fields with defaults are unknown in a row from a report."""

    name: str
    speaker: str
    text: int  # this, `symbols` and `extras` are checksums
    seconds: float
    held_out: bool
    digest: str = ""  # of the file
    sound: str = ""  # of the samples, or in a corpus of text of the symbols
    symbols: int = 0
    extras: int = 0

    @classmethod
    def of(cls, utterance: Utterance) -> RecordedRow:
        row, facts = utterance.row, utterance.facts
        assert row.audio
        known = clip_name(row.audio), utterance.speaker, checksum(row.text), round(facts.seconds, 6), row.held_out
        digests = facts.entry.digest[:16], facts.sound[:16]
        return cls(*known, *digests, checksum(utterance.sentences), extras_checksum(row.extras))


# Ways to tell that two rows are one clip, surest first.
_IDENTITIES: tuple[Callable[[RecordedRow], Hashable], ...] = (
    lambda row: row.digest,
    lambda row: row.sound,
    lambda row: (row.name, row.speaker, row.text),
    lambda row: (row.name, row.speaker),
    lambda row: row.name,
    lambda row: (row.speaker, row.text),
)


@dataclass(frozen=True)
class CorpusRecord:
    """That of a run which has yet to begin is empty."""

    rows: Sequence[RecordedRow] = ()  # in the order from which steps are drawn
    retired: Sequence[RecordedRow] = ()  # once trained on, and since removed or recorded again
    revision: int = REVISION  # of the readers
    code_page: str | None = None
    labels: dict[str, list[str]] = field(default_factory=dict)  # the table of each extra that holds names

    def pack(self) -> torch.Tensor:
        """Returns compressed JSON, as bytes that a checkpoint can hold."""
        return torch.from_numpy(np.frombuffer(zlib.compress(json.dumps(vars(self)).encode(), 1), np.uint8).copy())

    @classmethod
    def unpack(cls, packed: torch.Tensor) -> CorpusRecord:
        values = json.loads(zlib.decompress(packed.cpu().numpy().tobytes()))
        return cls(**values | {key: [RecordedRow(*row) for row in values[key]] for key in ("rows", "retired")})

    @classmethod
    def from_report(cls, path: Path, encoding: str | None) -> CorpusRecord:
        """For a checkpoint without a record: the rows in the report of its run's first start, if that is there."""
        try:
            report, rows = json.loads(path.read_bytes()), []
            for item in report["utterances"]:
                name, text = clip_name(Source(item["audio"], item.get("start", 0))), checksum(item["text"])
                rows.append(RecordedRow(name, item["speaker"], text, item["seconds"], item["split"] != "train"))
            guesses = [item["message"] for item in report["findings"] if item["code"] == "legacy_encoding"]
        except (OSError, ValueError, KeyError, TypeError):
            rows, guesses = [], []
        return cls(rows, revision=1, code_page=encoding or guessed_code_page(guesses))

    def read_options(self, data: DataSettings, language: str, wants_phonemes: bool) -> ReadOptions:
        """Returns the options that read the corpus as it was read when the run began."""
        root = full_path(data.audio_root) if data.audio_root else None
        options = ReadOptions(data.columns, root, data.encoding, language, wants_phonemes, tuple(data.extras))
        if self.revision == 1 and data.encoding == self.code_page:  # it was named only for files that are not Unicode
            options = replace(options, encoding=None)
        return replace(
            options,
            merge_speakers=data.merge_speakers,
            code_page=self.code_page,
            revision=self.revision,
        )

    def known_first(self, utterances: list[Utterance]) -> list[Utterance]:
        """Of two rows with one recording, the first is kept. This keeps that choice when the rows change places."""
        known = {row[:3] for row in self.rows}
        return sorted(utterances, key=lambda one: RecordedRow.of(one)[:3] not in known) if known else utterances

    def match(self, rows: Sequence[RecordedRow]) -> list[int | None]:
        """Returns the place of each row's clip in `self.rows`, counting on into `self.retired`. None for a new one."""
        places: list[int | None] = [None] * len(rows)
        free, waiting = dict(enumerate([*self.rows, *self.retired])), list(range(len(rows)))
        for identity in _IDENTITIES:
            candidates = defaultdict[Hashable, deque[int]](deque)
            for place, row in free.items() if waiting else ():
                if key := identity(row):
                    candidates[key].append(place)
            for index in waiting if candidates else ():
                if found := candidates.get(identity(rows[index])):
                    places[index] = place = found.popleft()
                    del free[place]
            waiting = [index for index in waiting if places[index] is None]
        return places

    def splits(self, rows: Sequence[RecordedRow]) -> list[bool | None]:
        """Returns for each row True if it was held out, False if it was ever trained on, and None if it is new."""
        before = [*self.rows, *self.retired]
        return [None if place is None else before[place].held_out for place in self.match(rows)]

    def order(self, rows: Sequence[RecordedRow]) -> list[int]:
        """Returns the rows' indices: those of known clips in their recorded order, and then the others by content."""
        places, end = self.match(rows), len(self.rows) + len(self.retired)

        def rank(index: int) -> tuple[int, str]:
            place = places[index]  # a first revision's run may have no rows here, and drew from the list's order
            return end if place is None else place, rows[index].digest if self.revision > 1 else ""

        return sorted(range(len(rows)), key=rank)

    def succeeded_by(self, rows: Sequence[RecordedRow]) -> CorpusRecord:
        """Returns the record of the corpus that now has `rows`."""
        contents, matched = {row.digest or row.sound for row in rows}, set(self.match(rows))
        gone = [
            row
            for place, row in enumerate([*self.rows, *self.retired])
            if not row.held_out and ((row.digest or row.sound) not in contents if row.sound else place not in matched)
        ]
        return replace(self, rows=rows, retired=gone)


class Change(NamedTuple):
    kind: str
    message: str


def list_changes(
    record: CorpusRecord, rows: Sequence[RecordedRow], listed: Iterable[tuple[str, str]], excluded: Mapping[str, str]
) -> list[Change]:
    """`listed` has each row's place and text, and `excluded` says by a clip's name where and why it is left out."""
    if not record.rows:
        return []
    changes, places = [], record.match(rows)
    for row, (where, text), place in zip(rows, listed, places, strict=True):
        before = record.rows[place] if place is not None and place < len(record.rows) else None
        for kind, what in _differences(before, row, text):
            changes.append(Change(kind, f"{where} ({quote(row.name)}) {what}"))
    matched = set(places)
    for row in (row for place, row in enumerate(record.rows) if place not in matched):
        fate = f"is now excluded at {excluded[row.name]}" if row.name in excluded else "is gone."
        whose = f" of {quote(row.speaker)}" if row.speaker else ""
        changes.append(Change("removed", f"{quote(row.name)}{whose} {fate}"))
    return changes


def describe_changes(changes: Sequence[Change], most: int = 10) -> str:
    """Returns the count of each kind, and then lines for the first few changes, the rarest kinds first."""
    counts = Counter(change.kind for change in changes)
    lines = [change.message for change in sorted(changes, key=lambda change: counts[change.kind])[:most]]
    lines += [f"and {len(changes) - most:,} more"] * (len(changes) > most)
    return ", ".join(f"{count:,} {kind}" for kind, count in counts.items()) + "".join(f"\n  {line}" for line in lines)


def _differences(before: RecordedRow | None, row: RecordedRow, text: str) -> Iterator[tuple[str, str]]:
    if before is None:
        yield "added", f"is new: {quote(text)}."
        return
    if before.seconds != row.seconds or (before.digest and before.digest != row.digest):
        yield "with another recording", "has another recording."
    if before.text != row.text and before.symbols != row.symbols:
        yield "with another transcript", f"has another transcript: {quote(text)}."
    elif before.digest and before.symbols != row.symbols:
        yield "read differently", "gives other symbols: the front end or its settings differ."
    if before.speaker != row.speaker:
        yield "with another speaker", f"has the speaker {quote(row.speaker)}, and had {quote(before.speaker)}."
    if before.extras != row.extras:
        yield "with other extras", "has other values for data.extras."
    if before.held_out != row.held_out:
        yield "moved to training", "was in validation, and is now in training."


def clip_name(source: Source) -> str:
    name = source.path.replace("\\", "/").rpartition("/")[2]
    return f"{name} from {source.start:.3f} s" if source.start else name


def checksum(value: object) -> int:
    return zlib.crc32(ascii(value).encode())


def guessed_code_page(messages: Iterable[str]) -> str | None:
    """Returns the code page that the messages of `legacy_encoding` findings name, if they agree on one."""
    pages = {found[1] for message in messages if (found := re.search(r"was read as (\w+):", message))}
    return pages.pop() if len(pages) == 1 else None
