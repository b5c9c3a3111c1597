"""A manifest with a row for each clip: pipe lists, CSV, TSV and JSON lines."""

import math
from collections import Counter
from pathlib import Path

from tts_trainer.data.check.findings import Findings, Row, Source, quote
from tts_trainer.data.manifests.columns import find_roles
from tts_trainer.data.manifests.decoding import read_lines
from tts_trainer.data.manifests.headers import Roles
from tts_trainer.data.manifests.listing import Listing, ReadOptions
from tts_trainer.data.manifests.locating import AudioLocator, has_audio_suffix
from tts_trainer.data.manifests.tables import PUNCTUATION, Record, Table, parse_table, sample
from tts_trainer.errors import DataError


def read_list(path: Path, options: ReadOptions) -> Listing:
    findings = Findings()
    locator = AudioLocator(path.parent, options.audio_root)
    table = parse_table(path, read_lines(path, options, findings), locator)
    if not table.records:
        raise DataError(f"{path} has no rows below its header. List one clip on each line.")
    if all(record.fault for record in table.records):
        raise DataError(f"{path}:{table.records[0].line}: {table.records[0].fault} Write one object on each line.")
    roles, width = find_roles(path, table, locator, options.columns)
    for record in table.skipped:
        cause = f"Skipped as a title, a comment or a header: {quote(table.separator.join(record.cells))}."
        findings.general("skipped_line", cause, str(path), record.line)
    if "speaker" in roles and not any(_cell(record.cells, roles, "speaker") for record in table.records):
        del roles["speaker"]
    # Of these, the first that a row has is used.
    transcripts: list[str] = [role for role in ("normalized", "text") if role in roles]
    if "phonemes" in roles and (options.wants_phonemes or not transcripts):
        transcripts = ["phonemes"]

    rows, written = [], []
    for record in table.records:
        row = Row(str(path), record.line, None)
        cells = _fit(record, row, table, roles, width, findings)
        name = _cell(cells, roles, "audio")
        if name and not row.excluded:
            row.text = next(filter(None, (_cell(cells, roles, role) for role in transcripts)), "")
            row.speaker = _cell(cells, roles, "speaker") if "speaker" in roles else None
            row.language = _cell(cells, roles, "language")
        if name:
            row.audio = Source(name, *_span(cells, roles, row, findings))
            written.append(row)
        elif not row.excluded:
            findings.on_row(row, "malformed_row", "It names no audio file.")
        rows.append(row)
    place = locate_rows(written, locator, findings)
    return Listing(path, f"{_describe(table, roles, width)}; {place}", rows, findings)


def locate_rows(rows: list[Row], locator: AudioLocator, findings: Findings) -> str:
    """Replace the rows' paths, as written, with the files that they mean, and say where those are."""
    sources = [(row, row.audio) for row in rows if row.audio]
    found = locator.locate([source.path for _, source in sources])
    for (row, source), file in zip(sources, found, strict=True):
        row.audio = source._replace(path=file or locator.expected(source.path))
        if not file and not row.excluded:
            findings.on_row(row, "missing_audio", f"There is no audio file for {quote(source.path, 200)}.")
    folders = Counter(Path(file).parent for file in sample([file for file in found if file], 1000))
    if not folders:
        return "no audio found"
    return f"audio in {folders.most_common(1)[0][0]}{' and other folders' if len(folders) > 1 else ''}"


def lists_audio(path: Path, options: ReadOptions) -> bool:
    """Whether a file is a manifest of audio that exists, rather than a README or a table of speakers."""
    locator = AudioLocator(path.parent, options.audio_root)
    try:
        table = parse_table(path, read_lines(path, options, Findings()), locator)
    except DataError:
        return False
    rows = [record.cells for record in sample(table.records, 40) if len(record.cells) > 1]
    if table.separator == " ":
        rows = [cells[:1] for cells in rows]
    for column in range(min(table.width, 8)):
        cells = [cells[column] for cells in rows if column < len(cells)]
        if column and not any(map(has_audio_suffix, cells)):
            continue
        if cells and 2 * len(set(filter(None, locator.locate(cells)))) >= len(cells):
            return True
    return False


def parse_seconds(text: str) -> float | None:
    try:
        seconds = float(text.replace(",", "."))
    except ValueError:
        return None
    return seconds if math.isfinite(seconds) and abs(seconds) < 1e9 else None


def _fit(record: Record, row: Row, table: Table, roles: Roles, width: int, findings: Findings) -> list[str]:
    """The record's cells, in their columns. A row that does not fit them is excluded."""
    cells = list(record.cells)
    if record.fault:
        findings.on_row(row, "malformed_row", record.fault)
        return []
    while len(cells) > width and not cells[-1].strip():
        cells.pop()
    texts = [roles[role] for role in ("text", "normalized", "phonemes") if role in roles]
    if len(cells) > width and table.separator in PUNCTUATION and len(texts) == 1:
        text = slice(texts[0], texts[0] + len(cells) - width + 1)
        cells[text] = [table.separator.join(cells[text])]
        findings.on_row(row, "unquoted_text", f"Each extra {table.separator!r} was read as part of the text.")
    needed = max(roles["audio"], roles.get("speaker", 0), min(texts)) + 1
    if not needed <= len(cells) <= width:
        line = quote(table.separator.join(record.cells), 120)
        findings.on_row(row, "malformed_row", f"It has {len(cells)} columns where the list has {width}: {line}.")
    return cells


def _span(cells: list[str], roles: Roles, row: Row, findings: Findings) -> tuple[float, float | None]:
    """NeMo's offset and duration, where a row is a stretch of a longer recording."""
    offset, duration = _cell(cells, roles, "start"), _cell(cells, roles, "duration")
    if not offset:
        return 0.0, None
    start, length = parse_seconds(offset), parse_seconds(duration or "0")
    if start is None or length is None:
        findings.on_row(row, "bad_segment", f"Its offset is {quote(offset)} and its duration {quote(duration)}.")
        return 0.0, None
    return start, start + length if length else None


def _cell(cells: list[str], roles: Roles, role: str) -> str:
    return cells[roles[role]].strip() if roles.get(role, len(cells)) < len(cells) else ""


def _describe(table: Table, roles: Roles, width: int) -> str:
    role_of = {column: role for role, column in roles.items()}
    names = [role_of.get(column, "ignore") for column in range(width)]
    if table.header:
        pairs = zip(names, table.header, strict=False)
        names = [role if role == name else f"{role}={name[:30]}" for role, name in pairs if name or role != "ignore"]
    return f"{table.kind}, columns [{', '.join(names[:20])}]"
