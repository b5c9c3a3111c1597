"""Clips that lie inside a tar or a Parquet file, and are read there.

Such a clip's path is `shard.tar@1536/name.flac`. The number is the offset of a member, or the row of a table.
"""

import re
import tarfile
import threading
from collections.abc import Iterator
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any

import soundfile

from tts_trainer.audio.io import AUDIO_SUFFIXES, CONTAINER_SUFFIXES
from tts_trainer.audio.repair import AudioFault
from tts_trainer.errors import DataError
from tts_trainer.install import require_extra

Item = tuple[int, dict[str, Any] | str]  # a line, and its object or else what is wrong with it

PACKED_PATH = re.compile(r"(.*?\.(tar|parquet))@(\d+)/(.*)", re.IGNORECASE | re.DOTALL)
_ROWS_AT_ONCE, _ROWS_KEPT = 32, 128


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
                raise ValueError("it has changed since it was listed")
            return data.read()
    except (OSError, ValueError, LookupError, StopIteration, tarfile.TarError) as error:
        raise AudioFault("unreadable_audio", f"It cannot be read from {file}: {error}.") from None


def parquet_items(path: Path, most_rows: int) -> Iterator[Item]:
    """Yields the rows, numbered from 1, without reading their audio. Its path is `audio_file`, which ranks first."""
    pyarrow = require_extra("pyarrow", "parquet")
    try:
        with _open_parquet(path) as table:
            if table.metadata.num_rows > most_rows:
                raise DataError(f"{path} has more than {most_rows:,} rows, which is the limit. Train on a part of it.")
            leaves = _audio_leaves(table)
            audio, leaf = next(iter(leaves.items()), ("", ""))
            wanted = [name for name in table.schema_arrow.names if name not in leaves]
            wanted += [f"{audio}.path"] * any(column.path == f"{audio}.path" for column in table.schema)
            number = 0
            for group in range(table.num_row_groups):
                inside = _has_audio(table, group, leaf)
                for batch in table.iter_batches(4096, [group], wanted, use_threads=False):
                    for row in batch.to_pylist():
                        number += 1
                        if next(inside):
                            name = re.split(r"[/\\]", (row.pop(audio, None) or {}).get("path") or "clip")[-1][-50:]
                            name = re.sub(r"[^\w.-]", "_", name)
                            suffix = (
                                ""
                                if name.lower().endswith(AUDIO_SUFFIXES + CONTAINER_SUFFIXES)
                                and not leaf.endswith(".array")
                                else ".wav"
                            )
                            row["audio_file"] = f"{path}@{number}/{number}_{name}{suffix}"
                        yield number, row
    except (pyarrow.ArrowException, OSError) as error:
        raise DataError(f"{path} is not a whole Parquet table: {error} Download it again, with Git LFS.") from None


def _open_parquet(path: Path) -> Any:
    return require_extra("pyarrow.parquet", "parquet").ParquetFile(path, buffer_size=2**20, pre_buffer=False)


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
        self.table, self.lock = _open_parquet(path), threading.Lock()
        self.kept: dict[int, Any] = {}
        self.ahead, self.rows = range(0), iter(())  # what is left of the current row group

    def read(self, row: int) -> bytes:
        with self.lock:
            if row not in self.kept and row not in self.ahead:
                self._start_group(row)
            while row not in self.kept:
                index, self.ahead = self.ahead[0], self.ahead[1:]
                self.kept[index] = next(self.rows)
                if len(self.kept) > _ROWS_KEPT:
                    del self.kept[next(iter(self.kept))]
            audio = self.kept[row].as_py() or b""
        if isinstance(audio, bytes) or "bytes" in audio:
            return audio if isinstance(audio, bytes) else audio["bytes"] or b""
        soundfile.write(buffer := BytesIO(), audio["array"], audio["sampling_rate"], "FLOAT", format="AU")
        return buffer.getvalue()  # not WAV, whose float form holds the time of writing and so changes its digest

    def _start_group(self, row: int) -> None:
        group, first = 0, 0
        while row >= (end := first + self.table.metadata.row_group(group).num_rows):
            group, first = group + 1, end
        batches = self.table.iter_batches(_ROWS_AT_ONCE, [group], list(_audio_leaves(self.table))[:1], False)
        self.ahead, self.rows = range(first, end), (value for batch in batches for value in batch.column(0))


@lru_cache(4)
def _audio_of(path: Path, version: object) -> _ParquetAudio:
    return _ParquetAudio(path)
