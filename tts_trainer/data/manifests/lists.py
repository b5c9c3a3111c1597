"""A manifest with a row for each clip: pipe lists, CSV, TSV, JSON, Parquet and the formats of single projects."""

import math
import os
import re
from collections import Counter
from pathlib import Path

from tts_trainer.audio.io import open_audio
from tts_trainer.audio.repair import AudioFault
from tts_trainer.data.check.findings import Findings, Row, Source, quote
from tts_trainer.data.manifests.columns import find_roles
from tts_trainer.data.manifests.formats import read_table
from tts_trainer.data.manifests.headers import Roles, extra_columns
from tts_trainer.data.manifests.listing import Listing, ReadOptions
from tts_trainer.data.manifests.locating import AudioLocator, has_audio_suffix, is_prepared
from tts_trainer.data.manifests.tables import PUNCTUATION, Record, Table, sample
from tts_trainer.errors import DataError

_WITH_PINYIN = re.compile(r"([^\x00-\x7f]+ +[a-zü]+[1-5]( +|$)){2,}")  # 广 guang3 州 zhou1
_SPEAKER_IN_PATH = re.compile(
    r".*/(\d+)/(\d+)/\1_\2_\d+\.\w+"  # Multilingual LibriSpeech: reader/book/reader_book_number
    r"|.*/([a-z]{2,4}_\d{4,5})_\d{10,11}\.\w+"  # OpenSLR's crowdsourced sets: language and sex, speaker, hash
)


def read_list(path: Path, options: ReadOptions) -> Listing:
    findings = Findings()
    locator = AudioLocator(path.parent, options.audio_root)
    table = read_table(path, options, locator, findings)
    dropped = _take_out_dropped(table) if options.revision > 1 else 0
    if dropped and not table.records:
        raise DataError(f"Every clip of {path} is marked as dropped. Take some back in, and save the list again.")
    if not table.records and is_prepared(path.parent):  # a saved correction may take a clip in
        return Listing(path, f"{table.kind}, without rows")
    if not table.records:
        raise DataError(f"{path} has no rows below its header. List one clip on each line.")
    if all(record.fault for record in table.records):
        advice = " Write one object on each line." if table.kind == "JSON" else ""
        raise DataError(f"{path}:{table.records[0].line}: {table.records[0].fault}{advice}")
    roles, width = find_roles(path, table, locator, options.columns, options)
    extras = extra_columns(options.columns or table.header or [], options.extras)
    if not options.columns and _times_are_of_other_files(table, roles, locator, options):
        roles = {role: column for role, column in roles.items() if role not in ("start", "end", "duration")}
    for record in table.skipped:
        cause = f"Skipped as a title, a comment or a header: {quote(table.separator.join(record.cells))}."
        findings.general("skipped_line", cause, str(path), record.line)
    if "speaker" in roles and not any(_cell(record.cells, roles, "speaker") for record in table.records):
        del roles["speaker"]
    # Of these, the first that a row has is used.
    transcripts: list[str] = [role for role in ("normalized", "text") if role in roles]
    if "phonemes" in roles and (options.wants_phonemes or not transcripts):
        transcripts = ["phonemes"]
    elif "phonemes" in roles:
        findings.general("unused_phonemes", "The list has a column of IPA, which is not used.", str(path))

    rows, written = [], []
    for record in table.records:
        row = Row(str(path), record.line, None)
        cells = _fit(record, row, table, roles, width, findings)
        name = _cell(cells, roles, "audio")
        if name and not row.excluded:
            row.text = next(filter(None, (_cell(cells, roles, role) for role in transcripts)), "")
            row.speaker = _cell(cells, roles, "speaker") if "speaker" in roles else None
            row.language = _cell(cells, roles, "language")
            row.extras = {extra: _cell(cells, extras, extra) for extra in extras} or None
        if name:
            row.audio = Source(name, *_span(cells, roles, row, findings))
            written.append(row)
        elif not row.excluded:
            findings.on_row(row, "malformed_row", "It names no audio file.")
        rows.append(row)
    place = locate_rows(written, locator, findings)
    reading = f"{_describe(table, roles | {f'extra {name}': c for name, c in extras.items()}, width)}; {place}"
    if options.revision > 1 and _take_out_pinyin(written):
        reading += "; the pinyin between the characters is left out"
    if options.revision > 2 and "speaker" not in roles and _name_speakers_by_id(written):
        reading += "; the speakers are those in the clips' ids"
    if dropped:
        reading += f"; {dropped:,} dropped in proofreading"
    return Listing(path, reading, rows, findings)


def locate_rows(rows: list[Row], locator: AudioLocator, findings: Findings) -> str:
    """Replace the rows' paths, as written, with the files that they mean, and say where those are."""
    sources = [(row, row.audio) for row in rows if row.audio and not row.audio.path.startswith(f"{row.file}@")]
    if rows and not sources:
        return "audio inside"
    found = locator.locate([source.path for _, source in sources])
    for (row, source), file in zip(sources, found, strict=True):
        row.audio = source._replace(path=file or locator.expected(source.path))
        if not (file or row.excluded or os.path.isfile(row.audio.path)):  # noqa: PTH113 - Path's may raise
            findings.on_row(row, "missing_audio", f"There is no audio file for {quote(source.path, 200)}.")
    folders = Counter(Path(file).parent for file in sample([file for file in found if file], 1000))
    if not folders:
        return "no audio found"
    return f"audio in {folders.most_common(1)[0][0]}{' and other folders' if len(folders) > 1 else ''}"


def lists_audio(path: Path, options: ReadOptions) -> bool:
    """Whether a file is a manifest of audio that exists, rather than a README or a table of speakers."""
    locator = AudioLocator(path.parent, options.audio_root)
    try:
        table = read_table(path, options, locator, Findings())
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
    """Returns the seconds in `75.5`, `75,5` or `0:01:15.5`, or None."""
    try:
        parts = text.replace(",", ".").split(":", 2)
        seconds = sum(float(part) * 60**place for place, part in enumerate(reversed(parts)))
    except ValueError:
        return None
    return seconds if math.isfinite(seconds) and abs(seconds) < 1e9 else None


def _take_out_dropped(table: Table) -> int:
    """Returns the number of JSON objects that had `"dropped": true`."""
    if table.kind != "JSON" or not table.header or "dropped" not in table.header:
        return 0
    column, before = {"dropped": table.header.index("dropped")}, len(table.records)
    table.records = [record for record in table.records if _cell(record.cells, column, "dropped").lower() != "true"]
    return before - len(table.records)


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
    """Returns the start and the end of a row that is a stretch of a longer recording."""
    offset, duration, until = (_cell(cells, roles, role) for role in ("start", "duration", "end"))
    if not offset:
        return 0.0, None
    start, length, end = parse_seconds(offset), parse_seconds(duration or "0"), parse_seconds(until or "0")
    if start is None or length is None or (end is None and not length):
        limit = f"duration {quote(duration)}" if duration else f"end {quote(until)}"
        findings.on_row(row, "bad_segment", f"Its start is {quote(offset)} and its {limit}.")
        return 0.0, None
    return start, start + length if length else end or None


def _times_are_of_other_files(table: Table, roles: Roles, locator: AudioLocator, options: ReadOptions) -> bool:
    """Returns whether the clips are cut already, and `start` only says where they lay in the long recording."""
    if "start" not in roles or not table.header or table.header[roles["start"]].strip().lower() == "offset":
        return False
    if options.revision == 1:
        return True
    names = [_cell(record.cells, roles, "audio") for record in table.records]
    if 10 * len(set(names)) < 9 * len(names):
        return False
    probe, beyond = sample(table.records, 20), []
    for record, file in zip(probe, locator.locate(sample(names, 20)), strict=True):
        start, end = _span(record.cells, roles, Row("", 0, None), Findings())
        if file and start:
            try:
                with open_audio(file) as audio:
                    beyond.append((end or start) > audio.frames / audio.samplerate + 0.1)
            except AudioFault:
                continue  # the check reports it
    return 2 * sum(beyond) > len(beyond)


def _take_out_pinyin(rows: list[Row]) -> bool:
    """AISHELL-3 follows each character with its pinyin, and has a folder for each speaker."""
    probe = sample(rows, 40)
    if 2 * sum(bool(_WITH_PINYIN.fullmatch(row.text)) for row in probe) <= len(probe):
        return False
    folders = [Path(row.audio.path).parent.name if row.audio and not row.excluded else None for row in rows]
    by_folder = len(set(folders) - {None}) > 1
    for row, folder in zip(rows, folders, strict=True):
        row.text = "".join(word for word in row.text.split() if not re.fullmatch(r"[a-zü]+[1-5]", word))
        if by_folder and row.speaker is None:
            row.speaker = folder
    return True


def _name_speakers_by_id(rows: list[Row]) -> bool:
    found = [row for row in rows if row.audio and not row.excluded]
    matches = [_SPEAKER_IN_PATH.fullmatch(row.audio.path.replace("\\", "/")) for row in found if row.audio]
    if not found or not all(matches):
        return False
    for row, match in zip(found, filter(None, matches), strict=True):
        row.speaker = match[1] or match[3]
    return True


def _cell(cells: list[str], roles: Roles, role: str) -> str:
    return cells[roles[role]].strip() if roles.get(role, len(cells)) < len(cells) else ""


def _describe(table: Table, roles: Roles, width: int) -> str:
    role_of = {column: role for role, column in roles.items()}
    names = [role_of.get(column, "ignore") for column in range(width)]
    if table.header:
        pairs = zip(names, table.header, strict=False)
        names = [role if role == name else f"{role}={name[:30]}" for role, name in pairs if name or role != "ignore"]
    return f"{table.kind}, columns [{', '.join(names[:20])}]"
