"""From a text file, as any editor or spreadsheet saves it, to its lines."""

import codecs
import re
from pathlib import Path

from tts_trainer.data.check.findings import Findings, quote
from tts_trainer.data.manifests.listing import ReadOptions
from tts_trainer.errors import DataError

MAX_BYTES = 2**30
MAX_LINES = 2_000_000
MAX_LINE_LENGTH = 100_000

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_NOT_TEXT = {
    b"PK\x03\x04": "a spreadsheet or an archive. Save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "a spreadsheet. Save it as CSV",
    b"\x1f\x8b": "compressed. Unpack it",
    b"PAR1": "a Parquet table. Export it as audio files and a CSV",
    b"{\\rtf": "rich text. Save it as plain text",
}
_LINE_END = re.compile(r"\r*\n|\r")

# What Windows saves as "ANSI" where these languages are written.
_CODE_PAGES = {
    "cp1250": "bs cs hr hu pl ro sk sl sq",
    "cp1251": "be bg kk mk ru sr uk",
    "cp1253": "el",
    "cp1254": "az tr",
    "cp1255": "he",
    "cp1256": "ar fa ur",
    "cp1257": "et lt lv",
    "cp1258": "vi",
    "cp874": "th",
    "cp932": "ja",
    "cp949": "ko",
    "cp950": "yue",
    "gb18030": "cmn zh",
}
_WESTERN = ("cp1252", "mac_roman", "cp850")
# What a wrong Western code page gives: a rare sign, a capital or a sign inside a word, or a run of accents.
_GARBLED = re.compile(
    r"[^\x00-\x7fÀ-ÖØ-öø-ÿŒœŠšŽž‘’“”„–—…«»¡¿£€¥¢°§©®™½¼¾ºª·•´²³µ±×\xa0\xad]"
    r"|[a-z][À-ÖØ-ÞŒŠŽ]|[a-z][“„¡¿£¥¢§©½¼¾³±•][a-z]|[À-ÿ]{4}"
)


def read_lines(path: Path, options: ReadOptions, findings: Findings) -> list[str]:
    """Bytes that cannot be decoded become U+FFFD, for which the check excludes their row."""
    try:
        if not path.is_file():
            raise DataError(f"{path} is not a file.")
        if (size := path.stat().st_size) > MAX_BYTES:
            raise DataError(f"{path} has {size / 2**30:.1f} GiB, and a list may have 1. Split it into several.")
        data = path.read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    for signature, kind in _NOT_TEXT.items():
        if data.startswith(signature):
            raise DataError(f"{path} is {kind}.")
    text = _decode(data, path, options, findings).rstrip("\x1a\0")
    if "\0" in text[:4096] and len(re.findall("[\0-\x08\x0e-\x19]", text[:4096])) > 8:
        raise DataError(f"{path} is not a text file. Give a manifest, or a folder of clips with their transcripts.")
    lines = _LINE_END.split(text, MAX_LINES + 1)
    if len(lines) > MAX_LINES + 1:
        raise DataError(f"{path} has more than {MAX_LINES:,} lines, which is the limit. Train on a part of it.")
    return [line.lstrip("\ufeff") for line in lines]  # files that were joined have marks further down too


def check_line_lengths(path: Path, lines: list[str]) -> None:
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE_LENGTH:
            raise DataError(
                f"{path}:{number} has {len(line):,} characters, and a line may have {MAX_LINE_LENGTH:,}. "
                "Put each clip on a line of its own."
            )


def _decode(data: bytes, path: Path, options: ReadOptions, findings: Findings) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return data.decode(encoding, "replace")
    even, odd = data[:4096:2].count(0), data[1:4096:2].count(0)
    if max(even, odd) > max(len(data[:4096]) // 20, 10 * min(even, odd)):  # UTF-16 without its mark
        return data.decode("utf-16-be" if even > odd else "utf-16-le", "replace")
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError as error:
        number = len(_LINE_END.split(data[: error.start].decode("utf-8")))
    if options.encoding:
        return data.decode(options.encoding, "replace")
    if b"\0" in data[:4096]:  # damaged, or not text at all
        return data.decode("utf-8", "replace")

    # Line by line, because rows are often added to a UTF-8 file by another editor.
    lines = re.split(_LINE_END.pattern.encode(), data)
    foreign = {index for index, line in enumerate(lines) if not _is_utf8(line)}
    mostly_utf8 = sum(not line.isascii() for line in lines) >= 2 * len(foreign)
    guess = _guess_code_page(b"\n".join(lines[index] for index in sorted(foreign)), options.language)
    if guess is None and mostly_utf8:
        return data.decode("utf-8", "replace")
    if guess is None:
        raise DataError(
            f"{path}:{number} is not UTF-8, and its encoding cannot be told. Save the file as UTF-8, "
            "or name the encoding, such as data.encoding=cp1251, shift_jis or gb18030."
        )
    texts = [
        line.decode(guess if index in foreign or not mostly_utf8 else "utf-8", "replace")
        for index, line in enumerate(lines)
    ]
    cause = f"It is not UTF-8, and was read as {guess}: {quote(texts[number - 1], 160)}."
    findings.general("legacy_encoding", cause, str(path), number)
    return "\n".join(texts)


def _is_utf8(data: bytes) -> bool:
    return data.decode("utf-8", "ignore").encode() == data


def _guess_code_page(data: bytes, language: str) -> str | None:
    language = language.lower().partition("-")[0]
    for encoding, languages in _CODE_PAGES.items():
        if language in languages.split():
            return None if "\ufffd" in data.decode(encoding, "replace") else encoding
    garbled = {encoding: len(_GARBLED.findall(data.decode(encoding, "replace"))) for encoding in _WESTERN}
    best = min(_WESTERN, key=garbled.__getitem__)
    return best if garbled[best] <= len(re.findall(rb"[\x80-\xff]", data)) // 50 else None
