"""From a table of any format to rows, each with its clip."""

import math
import os
import re
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

from tts_trainer.audio.io import open_audio
from tts_trainer.audio.repair import AudioFault
from tts_trainer.data.check.findings import Findings, Row, Source, quote
from tts_trainer.data.manifests.columns import Roles, extra_columns, find_roles
from tts_trainer.data.manifests.listing import PUNCTUATION, Listing, ReadOptions, Record, Table, sample
from tts_trainer.data.manifests.locating import AudioLocator, has_audio_suffix, is_prepared
from tts_trainer.data.manifests.packed import file_of, read_packed
from tts_trainer.data.manifests.tables import read_table
from tts_trainer.errors import DataError

Cells = dict[str, str]  # role -> what a row has there

_TIMES = ("start", "end", "duration")
_ADVICE = {"JSON": "Write one object on each line.", "WebDataset": "If the tar holds a corpus with a list, unpack it."}
_WITH_PINYIN = re.compile(r"([^\x00-\x7f]+ +[a-zü]+[1-5]( +|$)){2,}")  # 广 guang3 州 zhou1
_SPEAKER_IN_PATH = re.compile(
    r".*/(\d+)/(\d+)/\1_\2_\d+\.\w+"  # Multilingual LibriSpeech: reader/book/reader_book_number
    r"|.*/([a-z]{2,4}_\d{4,5})_\d{10,11}\.\w+"  # OpenSLR's crowdsourced sets: language and sex, speaker, hash
)


def read_list(path: Path, options: ReadOptions) -> Listing:
    listing, locator = Listing(path, "without rows"), AudioLocator(path.parent, options.audio_root)
    table = read_table(path, options, locator, listing.findings)
    dropped = _take_out_dropped(table) if options.revision > 1 else 0
    if table.records:
        add_rows(listing, table, locator, options)
    elif dropped:
        raise DataError(f"Every clip of {path} is marked as dropped. Take some back in, and save the list again.")
    elif not is_prepared(path.parent):  # there a saved correction may take a clip in
        raise DataError(f"{path} has no rows below its header. List one clip on each line.")
    listing.reading += f"; {dropped:,} dropped in proofreading" * bool(dropped)
    return listing


def add_rows(listing: Listing, table: Table, locator: AudioLocator, options: ReadOptions) -> None:
    """Moves the table's records into the listing, as rows, and says there how they were read."""
    file, findings = str(table.path), listing.findings
    if all(record.fault for record in table.records):
        raise DataError(f"{file}:{table.records[0].line}: {table.records[0].fault} {_ADVICE.get(table.kind, '')}")
    roles, width = find_roles(table, locator, options)
    extras = extra_columns(options.columns or table.header or [], options.extras)
    if not options.columns and _times_are_of_other_files(table, roles, locator, options):
        roles = {role: column for role, column in roles.items() if role not in _TIMES}
    if "speaker" in roles and not any(_by_role(record.cells, roles).get("speaker") for record in table.records):
        del roles["speaker"]
    for record in table.skipped:
        cause = f"Skipped as a title, a comment or a header: {quote(table.separator.join(record.cells))}."
        findings.general("skipped_line", cause, file, record.line)
    reads_phonemes = "phonemes" in roles and (options.wants_phonemes or not roles.keys() & {"normalized", "text"})
    if "phonemes" in roles and not reads_phonemes:
        findings.general("unused_phonemes", "The list has a column of IPA, which is not used.", file)

    rows = []
    for record in table.records:
        rows.append(row := Row(file, record.line, None))
        fits = len(record.cells) == width and not record.fault
        cells = record.cells if fits else _fit(record, row, table.separator, roles, width, findings)
        cell = _by_role(cells, roles)
        if cell.get("audio") and not row.excluded:
            row.text = cell.get("phonemes", "") if reads_phonemes else cell.get("normalized") or cell.get("text", "")
            row.speaker = sys.intern(cell["speaker"]) if "speaker" in roles else None
            row.language = sys.intern(cell.get("language", ""))
            row.extras = dict.fromkeys(extras, "") | _by_role(cells, extras) if extras else None
        if cell.get("audio"):
            row.audio = _source(cell, row, findings)
        elif not row.excluded:
            findings.on_row(row, "malformed_row", "It names no audio file.")
    table.records.clear()
    listing.rows += rows
    listing.reading = _describe(table, roles | {f"extra {name}": column for name, column in extras.items()}, width)
    listing.reading += f"; {locate_rows(rows, locator, findings)}"
    if options.revision > 1 and _take_out_pinyin([row for row in rows if row.audio]):
        listing.reading += "; the pinyin between the characters is left out"
    if options.revision > 2 and "speaker" not in roles and _name_speakers_by_id(rows):
        listing.reading += "; the speakers are those in the clips' ids"


def locate_rows(rows: list[Row], locator: AudioLocator, findings: Findings) -> str:
    """Replaces the rows' paths, as written, with the files that they mean, and says where those are."""
    loose = [(row, row.audio) for row in rows if row.audio and file_of(row.audio.path) == row.audio.path]
    found = locator.locate([source.path for _, source in loose])
    for (row, (written, start, end)), file in zip(loose, found, strict=True):
        row.audio = Source(file or locator.expected(written), start, end)
        if not (file or row.excluded or os.path.isfile(row.audio.path)):  # noqa: PTH113 - Path's may raise
            findings.on_row(row, "missing_audio", f"There is no audio file for {quote(written, 200)}.")
    folders = Counter(Path(file).parent for file in sample([file for file in found if file], 1000))
    if not folders:
        return "audio inside" if not loose and any(row.audio for row in rows) else "no audio found"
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
    column, before = table.header.index("dropped"), len(table.records)
    table.records = [record for record in table.records if record.fault or record.cells[column].lower() != "true"]
    return before - len(table.records)


def _by_role(cells: list[str], roles: Roles) -> Cells:
    return {role: cells[column].strip() for role, column in roles.items() if column < len(cells)}


def _fit(record: Record, row: Row, separator: str, roles: Roles, width: int, findings: Findings) -> list[str]:
    """The record's cells, in their columns. A row that does not fit them is excluded."""
    cells = list(record.cells)
    if record.fault:
        findings.on_row(row, "malformed_row", record.fault)
        return []
    while len(cells) > width and not cells[-1].strip():
        cells.pop()
    texts = [roles[role] for role in ("text", "normalized", "phonemes") if role in roles]
    if len(cells) > width and separator in PUNCTUATION and len(texts) == 1:
        text = slice(texts[0], texts[0] + len(cells) - width + 1)
        cells[text] = [separator.join(cells[text])]
        findings.on_row(row, "unquoted_text", f"Each extra {separator!r} was read as part of the text.")
    needed = max(roles["audio"], roles.get("speaker", 0), min(texts)) + 1
    if not needed <= len(cells) <= width:
        line = quote(separator.join(record.cells), 120)
        findings.on_row(row, "malformed_row", f"It has {len(cells)} columns where the list has {width}: {line}.")
    return cells


def _source(cell: Cells, row: Row, findings: Findings) -> Source:
    """Returns a row's clip as it is written: a file, or a stretch of a longer recording."""
    if not cell.get("start"):
        return Source(cell["audio"])
    start, end, length = (parse_seconds(cell.get(role) or "0") for role in _TIMES)
    if start is None or length is None or (end is None and not length):
        limit = "duration" if cell.get("duration") else "end"
        cause = f"Its start is {quote(cell['start'])} and its {limit} {quote(cell.get(limit, ''))}."
        findings.on_row(row, "bad_segment", cause)
        return Source(cell["audio"])
    return Source(cell["audio"], start, start + length if length else end or None)


def _times_are_of_other_files(table: Table, roles: Roles, locator: AudioLocator, options: ReadOptions) -> bool:
    """Returns whether the clips are cut already, and `start` only says where they lay in the long recording."""
    if table.kind == "WebDataset":
        return True
    if "start" not in roles or not table.header or table.header[roles["start"]].strip().lower() == "offset":
        return False
    if options.revision == 1:
        return True
    named = [cell for record in table.records if (cell := _by_role(record.cells, roles)).get("audio")]
    if 10 * len({cell["audio"] for cell in named}) < 9 * len(named):
        return False
    probe, beyond = named[:20] if table.kind == "Parquet" else sample(named, 20), []  # it is slow to skip in Parquet
    for cell, file in zip(probe, locator.locate([cell["audio"] for cell in probe]), strict=True):
        path, start, end = _source(cell, Row("", 0, None), Findings())
        if start:
            with suppress(AudioFault), open_audio(file or path, read_packed(path)) as audio:  # the check reports it
                beyond.append((end or start) > audio.frames / audio.samplerate + 0.1)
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
    speakers = []
    for row in rows:
        if row.audio and not row.excluded:
            if not (found := _SPEAKER_IN_PATH.fullmatch(row.audio.path.replace("\\", "/"))):
                return False
            speakers.append((row, sys.intern(found[1] or found[3])))
    for row, speaker in speakers:
        row.speaker = speaker
    return bool(speakers)


def _describe(table: Table, roles: Roles, width: int) -> str:
    role_of = {column: role for role, column in roles.items()}
    names = [role_of.get(column, "ignore") for column in range(width)]
    if table.header:
        pairs = zip(names, table.header, strict=False)
        names = [role if role == name else f"{role}={name[:30]}" for role, name in pairs if name or role != "ignore"]
    return f"{table.kind}, columns [{', '.join(names[:20])}]"
