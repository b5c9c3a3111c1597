"""An index: one file of named arrays and a header. It is written once, and mapped into memory by all who read it."""

import json
import mmap
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tts_trainer.data.packs import writing_to
from tts_trainer.files import atomic_write

_TRAILER = struct.Struct("<QI")  # the size and the checksum of the header, which follows the arrays


class DamagedIndex(RuntimeError):
    """A new start checks the corpus again."""


class IndexWriter:
    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.header: dict[str, Any] = {"arrays": {}}

    def add(self, name: str, values: np.ndarray) -> None:
        self.add_pieces(name, [values.tobytes()], values.dtype.str)

    def add_pieces(self, name: str, pieces: Iterable[bytes], dtype: str = "u1") -> None:
        self.file.write(bytes(-self.file.tell() % 8))
        start, checksum = self.file.tell(), 0
        for piece in pieces:
            self.file.write(piece)
            checksum = zlib.crc32(piece, checksum)
        self.header["arrays"][name] = dtype, start, self.file.tell(), checksum


@contextmanager
def write_index(path: Path) -> Iterator[IndexWriter]:
    with writing_to(path.parent), atomic_write(path, durable=False) as file:
        yield (writer := IndexWriter(file))
        header = json.dumps(writer.header).encode()
        file.write(header + _TRAILER.pack(len(header), zlib.crc32(header)))


class Index:
    """`owner` is kept alive with it. A copy in another process maps the file anew."""

    def __init__(self, path: Path, owner: object = None) -> None:
        self.path, self._owner = path, owner
        try:
            with path.open("rb") as file:
                self._bytes = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            size, checksum = _TRAILER.unpack(self._bytes[-_TRAILER.size :])
            header = bytes(self._bytes[: -_TRAILER.size][-size:]) if size < len(self._bytes) else b""
            self.header: dict[str, Any] = json.loads(header if zlib.crc32(header) == checksum else b"")
        except (ValueError, struct.error):
            raise self.damaged() from None

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self.path,)

    def mapped(self, name: str) -> np.ndarray:
        """Returns an array that is read from the disk as it is used, and is not verified."""
        dtype, start, end, _ = self.header["arrays"][name]
        return np.frombuffer(self._bytes[start:end], dtype)

    def copy(self, name: str) -> np.ndarray:
        """Returns a verified array, which later damage to the file cannot reach."""
        return self._verified(name, self.mapped(name).copy())

    def verify(self) -> None:
        for name in self.header["arrays"]:
            self._verified(name, self.mapped(name))

    def damaged(self) -> DamagedIndex:
        """Removes the file, so that no later start takes it, and returns the error to raise."""
        with suppress(OSError):  # Windows keeps a mapped file, but a newer one will come before it
            self.path.unlink()
        return DamagedIndex(f"The index {self.path} is damaged, so the corpus will be checked again.")

    def _verified(self, name: str, values: np.ndarray) -> np.ndarray:
        if zlib.crc32(values.data) != self.header["arrays"][name][-1]:
            raise self.damaged()
        return values
