"""How a corpus differs from the record of a run, row by row."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tts_trainer.data.check.findings import quote
from tts_trainer.data.record import CorpusRecord, RecordedRow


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
