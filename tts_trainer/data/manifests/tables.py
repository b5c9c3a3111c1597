"""From the lines of a manifest to its cells. Separator, quoting, title and header are decided over the whole file."""

import csv
import json
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tts_trainer.data.manifests.decoding import check_line_lengths
from tts_trainer.data.manifests.headers import has_transcript, is_column_name, roles_by_name, squash
from tts_trainer.data.manifests.locating import AudioLocator, has_audio_suffix
from tts_trainer.data.manifests.objects import Item, is_json_comment, json_items
from tts_trainer.errors import DataError

SEPARATORS = {"|": "pipe", "\t": "tab", ";": "semicolon", ",": "comma", " ": "space"}
PUNCTUATION = (";", ",")  # separators that transcripts have too

_LONGEST_TITLE = 20  # lines
_LONGEST_CELL = 10  # lines
_MOST_KEYS = 200
_QUOTED = r'[ ]*"(?:[^"]|"")*+"[ ]*'


class Record(NamedTuple):
    line: int
    cells: list[str]
    fault: str = ""


@dataclass
class Table:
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


def parse_table(path: Path, lines: list[str], locator: AudioLocator, extras: Sequence[str] = ()) -> Table:
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip(' \t|;,"\xa0')]
    if not filled:
        raise DataError(f"{path} is empty. List one clip on each line, such as: clip1.wav|Hello there.")
    if (items := json_items(path, lines)) is not None:
        table = object_table("JSON", items, extras)
        table.skipped = [Record(number, [line]) for number, line in filled if is_json_comment(line)]
        return table

    check_line_lengths(path, lines)
    separator = _find_separator(path, [line for _, line in filled], locator)
    records = [record for record in _records(lines, separator, locator) if any(cell.strip() for cell in record.cells)]
    table = Table(f"{SEPARATORS[separator]}-separated", records, separator=separator)
    _take_off_top(table, locator)
    return table


def object_table(kind: str, items: Iterable[Item], extras: Sequence[str] = ()) -> Table:
    """Returns a table whose header is the objects' keys. Lists are kept, as JSON, only under the keys of `extras`."""
    wanted, keys = set(map(squash, extras)), Counter[str]()
    rows: list[tuple[int, dict[str, str] | str]] = []
    for line, item in items:
        if isinstance(item, dict):
            item = {sys.intern(key.strip().lower()): _as_cell(value, key, wanted) for key, value in item.items()}
            keys.update(item.keys())
        rows.append((line, item))
    header = [key for key, _ in keys.most_common(_MOST_KEYS)]
    records = [
        Record(line, [], row) if isinstance(row, str) else Record(line, [row.get(key, "") for key in header])
        for line, row in rows
    ]
    return Table(kind, records, header)


def sample(items: Sequence[Any], most: int) -> Sequence[Any]:
    """At most `most` items, from all over."""
    return items[:: max(1, -(-len(items) // most))]


def _find_separator(path: Path, lines: list[str], locator: AudioLocator) -> str:
    marks = [separator for separator in SEPARATORS if separator != " "]
    for line in lines[:_LONGEST_TITLE]:
        for separator in marks:
            if _is_header(line.split(separator)):
                return separator
    probe = sample(lines, 40)
    # `a.wav,Hello; you` has a semicolon too, but only the comma sets a file's name apart.
    for is_audio in (lambda cell: not set(cell) & set(marks) and locator.exists(cell), has_audio_suffix):
        scores = {}
        for separator in SEPARATORS:
            rows = [_plain_cells(line.strip(" "), separator)[:8] for line in probe if separator in line.strip(" ")]
            if 3 * len(rows) >= len(probe):
                scores[separator] = sum(any(is_audio(cell.strip(' "')) for cell in cells) for cells in rows)
        if any(scores.values()):
            return next(separator for separator, score in scores.items() if 1.25 * score >= max(scores.values()))
    for separator in marks:
        if 2 * sum(separator in line for line in probe) >= len(probe):
            return separator
    raise DataError(f"{path}:1 does not start a list of clips. Write one on each line, such as: clip1.wav|Hello there.")


def _plain_cells(line: str, separator: str) -> list[str]:
    return line.split(None, 1) if separator == " " else line.split(separator)


def _records(lines: list[str], separator: str, locator: AudioLocator) -> Iterator[Record]:
    """A quote mark never takes in another row: a line that is not well-formed CSV is split as plain text."""
    mark = re.escape(separator)
    cell = rf'(?:{_QUOTED}|(?![ ]*")[^{mark}]*+)'
    well_formed = re.compile(rf"{cell}(?:{mark}{cell})*+")
    quoting = separator in PUNCTUATION or (separator != " " and _uses_quoting(lines, separator, well_formed))

    def may_be_a_row(line: str) -> bool:
        cells = line.partition('"')[0].split(separator)
        is_id = re.fullmatch(r"\S*\d\S*", cells[0].strip())
        return separator in line and (
            (len(cells) > 1 and (bool(is_id) or not quoting))
            or any(map(locator.names_audio, line.split(separator)[:8]))
        )

    index = 0
    while index < len(lines):
        line, number = lines[index], index + 1
        index += 1
        if '"' in line and separator != " ":
            whole, end = line, index  # a spreadsheet's cell may hold line breaks
            while not well_formed.fullmatch(whole) and end < min(len(lines), index + _LONGEST_CELL):
                if may_be_a_row(lines[end]):
                    break
                whole, end = f"{whole} {lines[end]}", end + 1
            if (quoting or end > index) and well_formed.fullmatch(whole) and len(whole) < csv.field_size_limit():
                index = end
                yield Record(number, next(csv.reader([whole], delimiter=separator, skipinitialspace=True)))
                continue
        yield Record(number, _plain_cells(line, separator))


def _uses_quoting(lines: list[str], separator: str, well_formed: re.Pattern[str]) -> bool:
    """Whether a CSV writer made this pipe or tab file. In LJSpeech and Common Voice, quotes are plain text."""
    signs = broken = 0
    for line in lines:
        if '"' in line and well_formed.fullmatch(line):
            quoted = re.findall(rf"(?:^|{re.escape(separator)})({_QUOTED})(?=$|{re.escape(separator)})", line)
            inner = [cell.strip()[1:-1] for cell in quoted]
            needed = any('"' in cell or separator in cell or has_audio_suffix(cell) for cell in inner)
            signs += needed or line.startswith('"')
        elif '"' in line:
            broken += 1
    return signs > broken


def _is_header(cells: list[str]) -> bool:
    roles = roles_by_name(cells)
    return "audio" in roles and has_transcript(roles)


def _take_off_top(table: Table, locator: AudioLocator) -> None:
    """Set aside the header, and titles and comments, without ever taking a row for one."""

    def names_audio(record: Record) -> bool:
        return any(locator.names_audio(cell) for cell in record.cells[:8])

    def is_comment(record: Record) -> bool:
        return record.cells[0].lstrip().startswith(("#", "```")) and not names_audio(record)

    records = table.records
    top = records[:_LONGEST_TITLE]
    first_row = next((index for index, record in enumerate(top) if names_audio(record)), None)
    above = top if first_row is None else top[: first_row + 1]
    start = next((index + 1 for index, record in enumerate(above) if _is_header(record.cells)), 0)
    if not start and first_row:  # a header with names of its own
        start = next((i + 1 for i, record in enumerate(top[:first_row]) if _is_unusual_header(record, table.width)), 0)
    if start:
        table.header, table.skipped = _trimmed(records[start - 1].cells), records[: start - 1]
    elif first_row:
        while start < first_row and (len(_trimmed(records[start].cells)) < 2 or is_comment(records[start])):
            start += 1
        table.skipped = records[:start]
    table.records = []
    for record in records[start:]:
        repeats_header = table.header and record.cells[0].strip() == table.header[0]
        if is_comment(record) or (repeats_header and _trimmed(record.cells) == table.header):
            table.skipped.append(record)
        else:
            table.records.append(record)


def _is_unusual_header(record: Record, width: int) -> bool:
    cells = _trimmed(record.cells)
    return 1 < len(cells) <= width and any(map(is_column_name, cells)) and not re.search(r"\d", "".join(cells))


def _trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _as_cell(value: Any, key: str, extras: set[str]) -> str:
    if isinstance(value, dict):  # Hugging Face's "audio": {"path": ...}
        value = value.get("path")
    if isinstance(value, list) and squash(key) in extras:
        return json.dumps(value, default=str)
    if value is None or isinstance(value, list | dict) or value != value:
        return ""
    return re.sub("[\ud800-\udfff]", "\ufffd", str(value))
