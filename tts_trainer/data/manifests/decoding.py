"""From a text file, as any editor or spreadsheet saves it, to its lines and its JSON objects."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tts_trainer.data.check.findings import Findings, quote
from tts_trainer.data.manifests.listing import Item, ReadOptions, require_within_limit, sample
from tts_trainer.encoding import decode_text
from tts_trainer.errors import DataError

MAX_BYTES = 8 * 2**30
MAX_LINE_LENGTH = 100_000
BLANK = ' \t|;,"\xa0'  # all that a spreadsheet's empty row holds
JSON_COMMENT = ("#", "//", "```")

_NOT_TEXT = {
    b"PK\x03\x04": "a spreadsheet or an archive. Save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "a spreadsheet. Save it as CSV",
    b"PAR1": "a Parquet table. End its name with .parquet",
    b"\xff\xff\xff\xff": "an Arrow table. Save the dataset with to_parquet",
    b"{\\rtf": "rich text. Save it as plain text",
}
_NOT_AN_OBJECT = "It is not a JSON object."
_JSON = json.JSONDecoder(strict=False)


def read_lines(path: Path, options: ReadOptions, findings: Findings) -> list[str]:
    """Bytes that a named encoding lacks become U+FFFD, for which the check excludes their row."""
    text, guess = decode_text(_read_bytes(path), path, options.encoding, options.language, options.code_page)
    text = text.rstrip("\x1a\0")
    if "\0" in text[:4096] and len(re.findall("[\0-\x08\x0e-\x19]", text[:4096])) > 8:
        raise DataError(
            f"{path} is not a text file. Give a manifest, or a folder of clips with their transcripts. "
            "UTF-16 without its byte order mark needs data.encoding=utf-16-le or utf-16-be."
        )
    lines = re.sub(r"\r(?:\r?\n)?", "\n", text).replace("\n\ufeff", "\n").split("\n")  # joined files repeat the mark
    require_within_limit(len(lines) - 1, path)
    if guess:
        number, line = next(((n, line) for n, line in enumerate(lines, 1) if not line.isascii()), (1, lines[0]))
        cause = f"It is not UTF-8, and was read as {guess}: {quote(line, 160)}."
        findings.general("legacy_encoding", cause, str(path), number)
    return lines


def check_line_lengths(path: Path, lines: list[str]) -> None:
    if len(line := max(lines, key=len)) > MAX_LINE_LENGTH:
        raise DataError(
            f"{path}:{lines.index(line) + 1} has {len(line):,} characters, and a line may have {MAX_LINE_LENGTH:,}. "
            "Put each clip on a line of its own."
        )


def json_items(path: Path, lines: list[str]) -> Iterator[Item] | None:
    """Returns the objects of JSON lines or of an array, each parsed when it is asked for. None for other lines."""
    lines = [line if line.strip(BLANK) and not line.lstrip().startswith(JSON_COMMENT) else "" for line in lines]
    probe = sample(list(filter(None, lines)), 1000)
    if probe and re.match(r"\s*\[\s*(\{|$)", probe[0]):
        return _array(path, "\n".join(lines))
    if not probe or 2 * sum(line.lstrip().startswith("{") for line in probe) < len(probe):
        return None
    check_line_lengths(path, lines)
    return ((number, json_object(line)) for number, line in enumerate(lines, 1) if line)


def json_object(text: str) -> dict[str, Any] | str:
    """Returns the object, or else what is wrong with it."""
    try:
        item = _JSON.decode(text.strip().removesuffix(","))
    except (ValueError, RecursionError) as error:
        return f"It is not valid JSON: {getattr(error, 'msg', 'it is too large or too deep')}."
    return item if isinstance(item, dict) else _NOT_AN_OBJECT


def _array(path: Path, text: str) -> Iterator[Item]:
    position, counted, line, token = text.index("[") + 1, 0, 1, re.compile(r"[^\s,]|\Z")
    while found := token.search(text, position):
        line, counted = line + text.count("\n", counted, found.start()), found.start()
        if found[0] == "]" and not text[found.end() :].strip():
            return
        try:
            item, position = _JSON.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            raise DataError(f"{path}:{line} is not valid JSON: {error}. Correct it there.") from None
        yield line, item if isinstance(item, dict) else _NOT_AN_OBJECT


def _read_bytes(path: Path) -> bytes:
    """Returns the file's contents, unpacked if it is gzipped. It stops as soon as a limit is passed."""
    blocks, size, lines = [], 0, 0
    try:
        if not path.is_file():
            raise DataError(f"{path} is not a file.")
        with path.open("rb") as raw:
            top, stored = raw.peek(), path.stat().st_size
            if kind := next((kind for signature, kind in _NOT_TEXT.items() if top.startswith(signature)), None):
                raise DataError(f"{path} is {kind}.")
            file = gzip.GzipFile(fileobj=raw) if top.startswith(b"\x1f\x8b") else raw
            while block := file.read(2**20):
                blocks.append(block)
                size, lines = size + len(block), lines + block.count(b"\n")
                require_within_limit(lines, path)
                if max(size, stored) > MAX_BYTES:
                    raise DataError(f"{path} holds more than {MAX_BYTES >> 30} GiB, the limit for a list. Split it.")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{path} cannot be unpacked: {error}. Copy or download it again.") from None
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    return b"".join(blocks)
