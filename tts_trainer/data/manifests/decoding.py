"""From a text file, as any editor or spreadsheet saves it, to its lines."""

import gzip
import re
import zlib
from io import BytesIO
from pathlib import Path

from tts_trainer.data.check.findings import Findings, quote
from tts_trainer.data.manifests.listing import ReadOptions
from tts_trainer.encoding import decode_text
from tts_trainer.errors import DataError

MAX_BYTES = 2**30
MAX_LINES = 2_000_000
MAX_LINE_LENGTH = 100_000

_NOT_TEXT = {
    b"PK\x03\x04": "a spreadsheet or an archive. Save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "a spreadsheet. Save it as CSV",
    b"PAR1": "a Parquet table. End its name with .parquet",
    b"\xff\xff\xff\xff": "an Arrow table. Save the dataset with to_parquet",
    b"{\\rtf": "rich text. Save it as plain text",
}
_LINE_END = re.compile(r"\r*\n|\r")


def read_lines(path: Path, options: ReadOptions, findings: Findings) -> list[str]:
    """Bytes that a named encoding lacks become U+FFFD, for which the check excludes their row."""
    data = _read_bytes(path)
    for signature, kind in _NOT_TEXT.items():
        if data.startswith(signature):
            raise DataError(f"{path} is {kind}.")
    text, guess = decode_text(data, path, options.encoding, options.language, options.code_page)
    text = text.rstrip("\x1a\0")
    if "\0" in text[:4096] and len(re.findall("[\0-\x08\x0e-\x19]", text[:4096])) > 8:
        raise DataError(
            f"{path} is not a text file. Give a manifest, or a folder of clips with their transcripts. "
            "UTF-16 without its byte order mark needs data.encoding=utf-16-le or utf-16-be."
        )
    lines = _LINE_END.split(text, MAX_LINES + 1)
    if len(lines) > MAX_LINES + 1:
        raise DataError(f"{path} has more than {MAX_LINES:,} lines, which is the limit. Train on a part of it.")
    if guess:
        number, line = next(((n, line) for n, line in enumerate(lines, 1) if not line.isascii()), (1, lines[0]))
        cause = f"It is not UTF-8, and was read as {guess}: {quote(line, 160)}."
        findings.general("legacy_encoding", cause, str(path), number)
    return [line.lstrip("\ufeff") for line in lines]  # files that were joined have marks further down too


def check_line_lengths(path: Path, lines: list[str]) -> None:
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE_LENGTH:
            raise DataError(
                f"{path}:{number} has {len(line):,} characters, and a line may have {MAX_LINE_LENGTH:,}. "
                "Put each clip on a line of its own."
            )


def _read_bytes(path: Path) -> bytes:
    """Returns the file's contents, unpacked if it is gzipped."""
    try:
        if not path.is_file():
            raise DataError(f"{path} is not a file.")
        if (size := path.stat().st_size) > MAX_BYTES:
            raise DataError(f"{path} has {size / 2**30:.1f} GiB, and a list may have 1. Split it into several.")
        data = path.read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    if not data.startswith(b"\x1f\x8b"):
        return data
    if path.name.lower().endswith((".tar.gz", ".tgz")):
        raise DataError(f"{path} is an archive. Unpack it, and give its folder.")
    try:
        data = gzip.GzipFile(fileobj=BytesIO(data)).read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path} cannot be unpacked: {error}. Copy or download it again.") from None
    if len(data) > MAX_BYTES:
        raise DataError(f"{path} unpacks to more than 1 GiB, which is the limit for a list. Split it into several.")
    return data
