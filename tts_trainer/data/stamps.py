"""Telling whether a corpus's files have changed, from their sizes and times and without opening one."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tts_trainer.console import working_on

_SETTLING_NS = 2 * 10**9  # file times are coarse: a file this fresh could change again and keep its times
_LOGS = (".log", ".out", ".err", ".html", ".lock")  # these often grow beside a corpus


def stamp(path: str) -> str | None:
    """Returns what changes whenever the file does, or None if it is missing or too fresh to tell."""
    try:
        status = os.stat(path)  # noqa: PTH116 - Path's takes three times as long
    except (OSError, ValueError):
        return None
    return _stamp(path, status) if _was_settled(status, time.time_ns()) else None


@cache
def source_digest() -> str:
    """Of the code that checks, so that neither an upgrade nor an edit is met with an earlier verdict."""
    package = Path(__file__).parents[1]
    files = (file for name in ("audio", "data", "text") for file in sorted((package / name).rglob("*.py")))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


class Watched(NamedTuple):
    """The places whose files make up a corpus, and the state that they were in."""

    files: list[str]
    folders: list[str]  # for the files in them
    trees: list[str]  # for all files below them, but for runs, hidden folders and the cache
    cache: str
    working_folder: str | None = None  # given if another one might lead to other audio
    digest: str | None = None  # of their stamps; None if they cannot be relied on

    def since(self, read_at: int) -> "Watched":
        """Notes the stamps of a corpus whose reading began at that `time.time_ns()`."""
        return self._replace(digest=self._look(read_at))

    def is_unchanged(self) -> bool:
        is_same_place = self.working_folder in (None, str(Path.cwd()))
        return is_same_place and self.digest is not None and self.digest == self._look()

    def _look(self, read_at: int | None = None) -> str | None:
        total = 0
        with working_on("looking for changes in the corpus") as activity:
            for count, (path, status) in enumerate(self._statuses()):
                if read_at and not _was_settled(status, read_at):
                    return None
                total += int.from_bytes(hashlib.blake2b(os.fsencode(_stamp(path, status)), digest_size=16).digest())
                if not count % 1000:
                    activity.what = f"looking for changes in the corpus: {count:,} files"
        return f"{total:x}"  # a sum, so that the order in which a disk lists them does not count

    def _statuses(self) -> Iterator[tuple[str, os.stat_result]]:
        for path in self.files:
            with suppress(OSError, ValueError):
                yield path, os.stat(path)  # noqa: PTH116
        waiting = [(path, False) for path in self.folders] + [(path, True) for path in self.trees]
        seen = {os.path.realpath(self.cache)}
        while waiting:
            folder, is_tree = waiting.pop()
            with suppress(OSError, ValueError):
                if (real := os.path.realpath(folder)) in seen:
                    continue
                seen.add(real)
                below = []
                with os.scandir(folder) as entries:
                    for entry in entries:
                        try:
                            if entry.is_dir():
                                below += [entry.path] * (is_tree and not entry.name.startswith("."))
                            elif not entry.name.endswith(_LOGS) and not _is_report(entry.path):
                                yield entry.path, entry.stat()
                        except OSError:  # a link to nowhere
                            continue
                waiting += [(path, True) for path in sorted(below) if not os.path.exists(f"{path}/train.log")]  # noqa: PTH110


def _is_report(path: str) -> bool:
    return path.endswith(".json") and os.path.exists(f"{path.removesuffix('.json')}.html")  # noqa: PTH110


def _was_settled(status: os.stat_result, moment: int) -> bool:
    """Windows has no change time, and gives the time of creation in its place."""
    return moment - (status.st_mtime_ns if os.name == "nt" else status.st_ctime_ns) > _SETTLING_NS


def _stamp(path: str, status: os.stat_result) -> str:
    """The change time cannot be set back, as the modification time can."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino} {path}"
