"""From a manifest of any format to a table of cells."""

import re
from itertools import chain
from pathlib import Path

from tts_trainer.data.check.findings import Findings
from tts_trainer.data.manifests import lhotse
from tts_trainer.data.manifests.decoding import MAX_LINES, check_line_lengths, read_lines
from tts_trainer.data.manifests.listing import ReadOptions
from tts_trainer.data.manifests.locating import AudioLocator
from tts_trainer.data.manifests.objects import json_items
from tts_trainer.data.manifests.packed import parquet_items
from tts_trainer.data.manifests.tables import Record, Table, object_table, parse_table, sample

_FESTVOX = re.compile(r'\(\s*([^\s"]+)\s+"(.*)"\s*\)')  # ( arctic_a0001 "Author of the danger trail." )
_COLON = re.compile(r"([\w./-]{2,})\s*:(.*)")  # BASIC5000_0001:水をマレーシアから買わなくてはならないのです。


def read_table(path: Path, options: ReadOptions, locator: AudioLocator, findings: Findings) -> Table:
    if path.suffix.lower() == ".parquet":
        return object_table("Parquet", parquet_items(path, MAX_LINES), options.extras)
    lines = read_lines(path, options, findings)
    if options.revision > 1 and (
        table := _lhotse(path, lines, options, findings) or _id_and_text(path, lines, locator)
    ):
        return table
    return parse_table(path, lines, locator, options.extras)


def _lhotse(path: Path, lines: list[str], options: ReadOptions, findings: Findings) -> Table | None:
    items, top = json_items(path, lines) or iter(()), []
    for line, item in items:
        top.append((line, item))
        if isinstance(item, dict):
            if not lhotse.is_lhotse(item):
                return None
            return object_table("Lhotse", lhotse.flatten(path, chain(top, items), options, findings), options.extras)
    return None


def _id_and_text(path: Path, lines: list[str], locator: AudioLocator) -> Table | None:
    """Festvox's, JSUT's and Asterisk's lists, whose texts may hold any separator."""
    filled = [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]
    comments = [Record(number, [line]) for number, line in filled if line.startswith((";", "#", "```"))]
    filled = [(number, line) for number, line in filled if not line.startswith((";", "#", "```"))]
    probe = [line[:1000] if len(line) > 10_000 else line for _, line in sample(filled, 40)]
    for kind, shape in (("Festvox", _FESTVOX), ("colon-separated", _COLON)):
        names = [match[1] for line in probe if (match := shape.fullmatch(line))]
        if 2 * len(names) <= len(probe) or (shape is _COLON and not any(locator.locate(names))):
            continue
        check_line_lengths(path, lines)
        records = []
        for number, line in filled:
            if match := shape.fullmatch(line):
                text = re.sub(r'\\(["\\])', r"\1", match[2]) if shape is _FESTVOX else match[2]
                records.append(Record(number, [match[1], text]))
            else:
                records.append(Record(number, [], f"It is not written like the other lines of this {kind} list."))
        return Table(kind, records, ["audio", "text"], skipped=comments)
    return None
