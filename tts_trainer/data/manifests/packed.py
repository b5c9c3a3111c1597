"""Clips that lie inside a tar or a Parquet file, and are read there.

Such a clip's path is `shard.tar@1536/name.flac`. The number is the offset of a member, or the row of a table.
"""

import re
import tarfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any

import soundfile

from tts_trainer.audio.repair import AudioFault
from tts_trainer.data.manifests.listing import Item
from tts_trainer.data.manifests.locating import has_audio_suffix
from tts_trainer.errors import DataError
from tts_trainer.install import require_extra

Member = tuple[str, int, str | None]  # its name, its offset and, if it is a short text, its bytes as Latin-1

PACKED_PATH = re.compile(r"(.*?\.(tar|parquet))@(\d+)/(.*)", re.IGNORECASE | re.DOTALL)
_ROWS_AT_ONCE, _ROWS_KEPT = 32, 128
_TEXT_SUFFIXES = (".json", ".txt", ".lab", ".text", ".transcript")
_MOST_TEXT_BYTES, _MOST_LABEL_BYTES, _MOST_PADDING_BYTES = 2**20, 512, 2**20


def file_of(path: str) -> str:
    """Returns the file on disk that holds a clip."""
    return found[1] if "@" in path and (found := PACKED_PATH.fullmatch(path)) else path


def read_packed(path: str) -> bytes | None:
    """Returns the bytes of a clip inside another file, and None for a clip that is a file of its own."""
    if not ("@" in path and (found := PACKED_PATH.fullmatch(path))):
        return None
    file, position = Path(found[1]), int(found[3])
    try:
        if found[2].lower() == "parquet":
            status = file.stat()
            return _audio_of(file, (status.st_size, status.st_mtime_ns, status.st_ctime_ns)).read(position - 1)
        with file.open("rb") as raw:
            raw.seek(position)
            tar = tarfile.TarFile(fileobj=raw, encoding="utf-8")
            member = tar.next()
            if not (
                member and member.isfile() and member.name.endswith(found[4]) and (data := tar.extractfile(member))
            ):
                raise ValueError("it is a link, or the tar has changed since it was listed")
            return data.read()
    except (OSError, ValueError, LookupError, StopIteration, tarfile.TarError, DataError) as error:
        raise AudioFault("unreadable_audio", f"It cannot be read from {file}: {error}.") from None


def scan_tar(path: Path) -> list[Member]:
    """Returns a tar's members without reading its audio."""
    members, offset = list[Member](), 0
    with path.open("rb") as file, suppress(tarfile.TarError):
        tar = tarfile.TarFile(fileobj=file, encoding="utf-8")
        for member in tar:
            name, offset, text = member.name.removeprefix("./"), member.offset, None
            if member.isdir() or name.rpartition("/")[2].startswith("."):
                continue
            most = _MOST_TEXT_BYTES if name.lower().endswith(_TEXT_SUFFIXES) else _MOST_LABEL_BYTES
            if member.isfile() and member.size <= most and not has_audio_suffix(name):
                file.seek(member.offset_data)
                text = file.read(member.size).decode("latin-1")
            members.append((name, offset, text))
        file.seek(offset := tar.offset)  # `tarfile` takes a damaged header for the end, which has only zeros
        if 512 <= len(end := file.read(_MOST_PADDING_BYTES)) < _MOST_PADDING_BYTES and not end.strip(b"\0"):
            return members
    if not (members or offset):
        raise DataError(
            f"{path} is not a plain tar. A compressed one cannot be read in place: decompress it to a .tar, as gunzip "
            "does, or unpack it. Otherwise download it again, with Git LFS."
        )
    raise DataError(f"{path} is cut short or damaged near byte {offset:,}. Copy or download it again, or leave it out.")


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    pyarrow, parquet = require_extra("pyarrow", "parquet"), require_extra("pyarrow.parquet", "parquet")
    try:
        with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as table:
            yield table
    except (pyarrow.ArrowException, OSError) as error:
        raise DataError(f"{path} is not a whole Parquet table: {error} Download it again, with Git LFS.") from None


def parquet_items(path: Path) -> Iterator[Item]:
    """Yields the rows, numbered from 1, without reading their audio. Its path is `audio_file`, which ranks first."""
    with open_parquet(path) as table:
        leaves, groups = _audio_leaves(table), range(table.num_row_groups)
        audio, leaf = next(iter(leaves.items()), ("", ""))
        wanted = [name for name in table.schema_arrow.names if name not in leaves]
        wanted += [column.path for column in table.schema if column.path == f"{audio}.path"]
        rows = (row for batch in table.iter_batches(4096, None, wanted, False) for row in batch.to_pylist())
        inside = (has for group in groups for has in _has_audio(table, group, leaf))
        for number, (row, is_inside) in enumerate(zip(rows, inside, strict=True), 1):
            if is_inside:
                name = re.split(r"[/\\]", (row.pop(audio, None) or {}).get("path") or "clip")[-1][-50:]
                name = re.sub(r"[^\w.-]", "_", name) + ".wav" * (leaf.endswith(".array") or not has_audio_suffix(name))
                row["audio_file"] = f"{path}@{number}/{number}_{name}"
            yield number, row


def _audio_leaves(table: Any) -> dict[str, str]:
    """Returns the columns that hold files or samples, `audio` first, each with the path of the field that does."""
    leaves = {}
    for field in sorted(table.schema_arrow, key=lambda field: field.name != "audio"):
        parts = [part.name for part in field.type] if str(field.type).startswith("struct") else []
        if str(field.type) in ("binary", "large_binary"):
            leaves[field.name] = field.name
        elif "bytes" in parts or {"array", "sampling_rate"} <= set(parts):
            leaves[field.name] = f"{field.name}.{'bytes' if 'bytes' in parts else 'array'}"
    return leaves


def _has_audio(table: Any, group: int, leaf: str) -> Iterator[bool]:
    """Yields for each row of a group whether its audio is inside. The footer tells, unless only some rows' is."""
    footer = table.metadata.row_group(group)
    columns = (footer.column(index) for index in range(footer.num_columns))
    counts = next((one.statistics for one in columns if f"{one.path_in_schema}.".startswith(f"{leaf}.")), None)
    if not leaf or (counts and counts.has_null_count and not counts.null_count):
        yield from [bool(leaf)] * footer.num_rows
        return
    for batch in table.iter_batches(_ROWS_AT_ONCE, [group], [leaf], use_threads=False):
        values = batch.column(0) if leaf in batch.schema.names else batch.column(0).flatten()[0]
        yield from values.is_valid().to_pylist()


class _ParquetAudio:
    """A cursor on a table's audio. It keeps the last rows, for threads that ask a little out of order."""

    def __init__(self, path: Path) -> None:
        self.path, self.lock, self.kept = path, threading.Lock(), dict[int, Any]()
        self.ahead, self.rows = range(0), iter(list[Any]())  # what is left of the current row group

    def read(self, row: int) -> bytes:
        with self.lock:
            if row not in self.kept and row not in self.ahead:
                self.rows = self._group_of(row)
            ahead, self.ahead = self.ahead, range(0)  # so that a failure starts the group again
            while row not in self.kept:
                index, self.kept[index], end = next(self.rows)
                ahead = range(index + 1, end)
                if len(self.kept) > _ROWS_KEPT:
                    del self.kept[next(iter(self.kept))]
            audio, self.ahead = self.kept[row].as_py() or b"", ahead
        if isinstance(audio, bytes) or "bytes" in audio:
            return audio if isinstance(audio, bytes) else audio["bytes"] or b""
        soundfile.write(buffer := BytesIO(), audio["array"], audio["sampling_rate"], "FLOAT", format="AU")
        return buffer.getvalue()  # not WAV, whose float form holds the time of writing and so changes its digest

    def _group_of(self, row: int) -> Iterator[tuple[int, Any, int]]:
        """Yields the index and the audio of each row in the same group, and the group's end."""
        with open_parquet(self.path) as table:
            group, first = 0, 0
            while row >= (end := first + table.metadata.row_group(group).num_rows):
                group, first = group + 1, end
            batches = table.iter_batches(_ROWS_AT_ONCE, [group], list(_audio_leaves(table))[:1], False)
            for index, audio in enumerate((audio for batch in batches for audio in batch.column(0)), first):
                yield index, audio, end


@lru_cache(4)
def _audio_of(path: Path, version: object) -> _ParquetAudio:
    return _ParquetAudio(path)
