"""From a manifest to its cells. Format, separator, quoting, title and header are decided over the whole file."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tts_trainer.data.check.findings import Findings
from tts_trainer.data.manifests import lhotse
from tts_trainer.data.manifests.columns import has_transcript, is_column_name, roles_by_name, squash
from tts_trainer.data.manifests.decoding import BLANK, JSON_COMMENT, check_line_lengths, json_items, read_lines
from tts_trainer.data.manifests.listing import PUNCTUATION, Item, ReadOptions, Record, Table, sample
from tts_trainer.data.manifests.locating import AudioLocator, has_audio_suffix
from tts_trainer.errors import DataError

SEPARATORS = {"|": "pipe", "\t": "tab", ";": "semicolon", ",": "comma", " ": "space"}

_LONGEST_TITLE = 20  # lines
_LONGEST_CELL = 10  # lines
_MOST_KEYS = 200
_QUOTED = r'[ ]*"(?:[^"]|"")*+"[ ]*'
_FESTVOX = re.compile(r'\(\s*([^\s"]+)\s+"(.*)"\s*\)')  # ( arctic_a0001 "Author of the danger trail." )
_COLON = re.compile(r"([\w./-]{2,})\s*:(.*)")  # BASIC5000_0001:水をマレーシアから買わなくてはならないのです。


def read_table(path: Path, options: ReadOptions, locator: AudioLocator, findings: Findings) -> Table:
    lines = read_lines(path, options, findings)
    if not (filled := [line for line in lines if line.strip(BLANK)]):
        raise DataError(f"{path} is empty. List one clip on each line, such as: clip1.wav|Hello there.")
    if items := json_items(path, lines):
        top = list(islice(items, _LONGEST_TITLE))
        if lhotse.is_lhotse(next((item for _, item in top if isinstance(item, dict)), {})):
            cuts = lhotse.flatten(path, chain(top, items), options, findings)
            return object_table(path, "Lhotse", cuts, options.extras)
        table = object_table(path, "JSON", chain(top, items), options.extras)
        table.skipped = [Record(n, [line]) for n, line in enumerate(lines, 1) if line.lstrip().startswith(JSON_COMMENT)]
        return table

    check_line_lengths(path, lines)
    if prompts := _id_and_text(path, lines, sample(filled, 40), locator):
        return prompts
    separator = _find_separator(path, filled, locator)
    records = [record for record in _records(lines, separator, locator) if any(map(str.strip, record.cells))]
    table = Table(path, f"{SEPARATORS[separator]}-separated", records, separator=separator)
    _take_off_top(table, locator)
    return table


def object_table(path: Path, kind: str, items: Iterable[Item], extras: Sequence[str]) -> Table:
    """Returns a table whose header is the objects' keys. Lists are kept, as JSON, only under the keys of `extras`."""
    wanted, columns, records = set(map(squash, extras)), dict[str, int](), []
    for line, item in items:
        cells = [""] * len(columns)
        for key, value in item.items() if isinstance(item, dict) else ():
            if (name := key.strip().lower()) not in columns and len(columns) < _MOST_KEYS:
                columns[name] = len(cells)
                cells.append("")
            if name in columns:
                cells[columns[name]] = _as_cell(value, key, wanted)
        records.append(Record(line, [], item) if isinstance(item, str) else Record(line, cells))
    for record in records:
        record.cells.extend([""] * (0 if record.fault else len(columns) - len(record.cells)))
    return Table(path, kind, records, list(columns))


def _id_and_text(path: Path, lines: list[str], probe: Sequence[str], locator: AudioLocator) -> Table | None:
    """Festvox's, JSUT's and Asterisk's lists, whose texts may hold any separator."""
    comment = (";", "#", "```")
    probe = [line.strip()[:10_000] for line in probe if not line.lstrip().startswith(comment)]
    for kind, shape in (("Festvox", _FESTVOX), ("colon-separated", _COLON)):
        names = [match[1] for line in probe if (match := shape.fullmatch(line))]
        if 2 * len(names) <= len(probe) or (shape is _COLON and not any(locator.locate(names))):
            continue
        table = Table(path, kind, [], ["audio", "text"])
        for number, line in enumerate(map(str.strip, lines), 1):
            if line.startswith(comment):
                table.skipped.append(Record(number, [line]))
            elif match := shape.fullmatch(line):
                text = re.sub(r'\\(["\\])', r"\1", match[2]) if shape is _FESTVOX else match[2]
                table.records.append(Record(number, [match[1], text]))
            elif line:
                table.records.append(Record(number, [], f"It is not written like the other lines of this {kind} list."))
        return table
    return None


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
    return text if (text := str(value)).isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)
