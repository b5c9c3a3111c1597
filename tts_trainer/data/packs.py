"""Many small records in a few large files, each under a key and with a checksum.

A process adds only to packs of its own, so none needs a lock. Beside each `.pack` lies a `.keys` file with a row for
each record. What a key names can always be made again, so a damaged record is simply written anew in its place.
"""

import hashlib
import struct
import sys
import threading
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import numpy as np

from tts_trainer.errors import DataError

PACK_BYTES = 2**30  # a new pack is begun after this many
_CHECKSUM = struct.Struct("<I")
_ROW = np.dtype([("key", "<u8"), ("offset", "<u4"), ("size", "<u4")])


class Place(NamedTuple):
    pack: str  # its path within the cache
    offset: int
    size: int


class Packs:
    """Adds records to `folder`, and finds those of all folders that match `pattern`. Threads may share it."""

    def __init__(self, root: Path, folder: Path, pattern: str | None = None) -> None:
        self.root, self.folder = root, folder.relative_to(root).as_posix()
        self._pattern, self._lock, self._opened = pattern or self.folder, threading.Lock(), ExitStack()
        self._tables: tuple[list[str], np.ndarray, np.ndarray, np.ndarray] | None = None
        self._reading: tuple[str, BinaryIO] | None = None
        self._pack, self._end, self._rows, self._writing = "", PACK_BYTES, 0, list[BinaryIO]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Other machines now see what was added here, and the next look-up sees what they have added."""
        if self._reading:
            self._reading[1].close()
        self._tables, self._reading, self._writing = None, None, []
        with writing_to(self.root):
            self._opened.close()

    def find(self, key: str) -> Place | None:
        """Returns the latest place of a key, among those that there were at the first look-up."""
        with self._lock:
            packs, keys, rows, owners = self._tables = self._tables or self._read_tables()
        if not len(keys) or (number := np.uint64(_number(key))) != keys[last := keys.searchsorted(number, "right") - 1]:
            return None
        return Place(packs[owners[last]], *rows[last].item()[1:])

    def get(self, key: str) -> bytes | None:
        if not (place := self.find(key)):
            return None
        with self._lock:
            try:
                if not self._reading or self._reading[0] != place.pack:  # records are mostly read as they were written
                    earlier, self._reading = self._reading, (place.pack, (self.root / place.pack).open("rb"))
                    if earlier:
                        earlier[1].close()
                return _read(self._reading[1], key, place)
            except OSError:
                return None

    def put(self, key: str, data: bytes) -> Place:
        return self._append(key, len(data), _record(key, data))

    def reserve(self, key: str, size: int) -> Place:
        """Returns the key's place. A new one counts as damaged until `write_record` fills it."""
        return place if (place := self.find(key)) and place.size == size else self._append(key, size, b"")

    def _append(self, key: str, size: int, record: bytes) -> Place:
        with self._lock, writing_to(self.root):
            if self._end >= PACK_BYTES:
                self._opened.close()
                self._pack, self._end, self._rows, self._writing = f"{self.folder}/{new_name()}.pack", 0, 0, []
            if not self._writing:
                paths = (path := self.root / self._pack, path.with_suffix(".keys"))
                self._writing = [self._opened.enter_context(_open_to_write(path)) for path in paths]
            place, (pack, keys) = Place(self._pack, self._end, size), self._writing
            _write(pack, self._end, record)
            _write(keys, self._rows * _ROW.itemsize, struct.pack("<QII", _number(key), self._end, size))
            self._rows += 1
            self._end += _CHECKSUM.size + size
        return place

    def _read_tables(self) -> tuple[list[str], np.ndarray, np.ndarray, np.ndarray]:
        packs, tables = [], []
        for path in sorted(self.root.glob(f"{self._pattern}/*.keys"), key=lambda path: path.name):
            try:
                data = path.read_bytes()
            except OSError:
                continue
            packs.append(sys.intern(path.with_suffix(".pack").relative_to(self.root).as_posix()))
            tables.append(np.frombuffer(data, _ROW, len(data) // _ROW.itemsize))
        rows = np.concatenate([np.empty(0, _ROW), *tables])
        owners, order = np.repeat(np.arange(len(packs)), list(map(len, tables))), rows["key"].argsort(kind="stable")
        return packs, rows["key"][order], rows[order], owners[order]


def read_record(root: Path, key: str, place: Place) -> bytes | None:
    """Returns None for one that is missing or damaged."""
    try:
        with (root / place.pack).open("rb") as file:
            return _read(file, key, place)
    except OSError:
        return None


def write_record(root: Path, key: str, place: Place, data: bytes) -> None:
    """Processes that do this at once write the same bytes."""
    if len(data) != place.size:
        raise DataError(f"{root / place.pack} cannot be mended. Delete its folder, and run the same command.")
    with writing_to(root), _open_to_write(root / place.pack) as file:
        _write(file, place.offset, _record(key, data))


@contextmanager
def writing_to(cache: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"Cannot write the cache in {cache}: {error.strerror}. "
            "Make room there, or choose another place with data.cache_dir or TTS_TRAINER_CACHE."
        ) from None


def new_name() -> str:
    """Returns a name that no other process has. Later ones sort later."""
    return f"{time.time_ns():016x}{uuid.uuid4().hex[:8]}"


def _open_to_write(path: Path) -> BinaryIO:
    """Makes the file if it is missing, and never empties it."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return path.open("r+b", buffering=0)  # so that a killed process loses nothing


def _write(file: BinaryIO, offset: int, data: bytes) -> None:
    file.seek(offset)
    while data:
        data = data[file.write(data) :]


def _read(file: BinaryIO, key: str, place: Place) -> bytes | None:
    file.seek(place.offset)
    record = file.read(_CHECKSUM.size + min(place.size, PACK_BYTES))
    data = record[_CHECKSUM.size :]
    return data if len(data) == place.size and record[: _CHECKSUM.size] == _checksum(key, data) else None


def _record(key: str, data: bytes) -> bytes:
    return _checksum(key, data) + data


def _checksum(key: str, data: bytes) -> bytes:
    """It covers the key, so that another clip's record is never taken for this one's."""
    return _CHECKSUM.pack(zlib.crc32(data, zlib.crc32(key.encode(errors="surrogatepass"))))


def _number(key: str) -> int:
    return int.from_bytes(hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=8).digest())
