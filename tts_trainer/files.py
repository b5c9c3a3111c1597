"""Paths that users give, and writing a file so that a reader or a crash sees the old one or the new one."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tts_trainer.errors import UserError

PARTIAL_SUFFIX = ".partial"
LONGEST_NAME, LONGEST_PATH = 255, 4000  # in bytes; Linux's limits, less room for the names within a run


def user_path(given: str | os.PathLike[str], key: str) -> Path:
    """Absolute, with `~` expanded and links kept. Raises UserError, naming `key`, for what can be no path."""
    text = os.fspath(given)
    if not text.strip():
        raise UserError(f"{key} is empty, as an unset shell variable leaves it. Give it a path.")
    if "\0" in text:
        raise UserError(f"{key}={text!r} holds a null character, which no path can.")
    try:
        path = Path(text).expanduser().absolute()
    except RuntimeError:
        raise UserError(f"{key}={text} begins with the home of a user who does not exist. Give a full path.") from None
    if ".." in path.parts:  # as the system reads it, after any link
        last = max(index for index, part in enumerate(path.parts) if part == "..") + 1
        path = Path(os.path.realpath(Path(*path.parts[:last])), *path.parts[last:])
    if len(os.fsencode(path)) > LONGEST_PATH or any(len(os.fsencode(part)) > LONGEST_NAME for part in path.parts):
        raise UserError(f"{key}={text[:60]}... is too long: a name has at most {LONGEST_NAME} bytes. Shorten it.")
    return path


def with_suffix(path: Path, suffix: str) -> Path:
    """The path itself if it has that suffix in any case."""
    return path if path.suffix.lower() == suffix else path.with_suffix(suffix)


@contextmanager
def atomic_write(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that replaces `path` if the block ends well. `durable` also makes it survive a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        if partial.exists():
            partial.unlink()
    if durable and os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_text(path: Path, text: str, *, durable: bool = True) -> None:
    with atomic_write(path, durable=durable) as file:
        file.write(text.encode("utf-8"))
