"""`data.extras`: a corpus's further columns and per-clip arrays, from their cells to `batch.extras`."""

import json
import math
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from tts_trainer.contract import SPEAKER_EMBEDDING, InputLimits
from tts_trainer.data.check.findings import Findings, Row, quote
from tts_trainer.data.folder import progress
from tts_trainer.errors import ConfigError, DataError

_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")  # 1,000 may be either number, so it is none


class Array(NamedTuple):
    """A clip's array. The check copies it into the packs, and reads it again only if that copy is lost."""

    source: str  # a .npy file, or a JSON list
    checksum: int
    row_shape: tuple[int, ...]  # after the first axis; of a condition's vector, with it
    floating: bool

    @classmethod
    def of(cls, source: str, is_vector: bool = True) -> "Array":
        values = _read_array(source)
        shape = values.shape if is_vector else values.shape[1:]
        return cls(source, zlib.crc32(values.tobytes()), shape, is_vector or values.dtype.kind == "f")

    def load(self) -> np.ndarray:
        try:
            values = _read_array(self.source)
            if zlib.crc32(values.tobytes()) == self.checksum:
                return values.astype(np.float32 if self.floating else np.int64)
        except ValueError as error:
            raise DataError(f"{self.source} can no longer be used. {error} Restore it.") from None
        raise DataError(f"{self.source} has changed since it was checked. Restore it, or run the command again.")


class Computed(Array):
    """An array that follows from the audio. It is left out of checksums, since another machine rounds it otherwise."""


def resolve_extras(rows: Sequence[Row], names: Sequence[str], limits: InputLimits, findings: Findings) -> None:
    """Turns the rows' cells into numbers, labels or arrays, each decided over all rows. A misfit is excluded."""
    derived = {"pitch": limits.pitch_hop, "reference_waves": limits.references, "extra_tokens": limits.extra_texts}
    for name in names:
        if derived.get(name) or name == "reference" or (name.endswith("_lengths") and name[:-8] in names):
            raise ConfigError(f"data.extras has {name!r}, which this recipe's batches have already. Rename it.")
        usable = [row for row in rows if row.audio and not row.excluded]
        cells = [(row.extras or {}).get(name) or _array_beside(row, name) for row in usable]
        if name == SPEAKER_EMBEDDING and name in limits.conditions:
            if any(cells):
                raise ConfigError(f"The condition {name} is computed from the audio. Give your column another name.")
            continue
        if usable and not any(cells):
            key = "The list of conditions" if name in limits.conditions else "data.extras"
            raise ConfigError(
                f"{key} has {name!r}, but the corpus has no column of that name, and no arrays such as "
                f"{_array_places(usable[0], name)[0]}. In a list without a header, name the column in data.columns."
                + (" To do without, set model.conditions=[], or in evaluate conditions=[]." * (key != "data.extras"))
            )
        for row, value in zip(usable, _values(name, usable, cells, name in limits.conditions), strict=True):
            if isinstance(value, ValueError):
                findings.on_row(row, "bad_extra", f"Its {name} cannot be used. {value}")
            else:
                row.extras = {**(row.extras or {}), name: value}


def label_tables(
    extras: Iterable[Mapping[str, Any] | None], known: Mapping[str, list[str]], conditions: Collection[str] = ()
) -> dict[str, list[str]]:
    """Returns the table of each extra that holds names. Those of `known` keep their ids.

    A condition's first name is its default: "neutral", or else the commonest.
    """
    tables, counts = dict(known), defaultdict[str, Counter[str]](Counter)
    for name, value in (item for one in extras for item in (one or {}).items() if isinstance(item[1], str)):
        counts[name][value] += 1
    for name, count in sorted(counts.items()):
        _, _, default = min((label.lower() != "neutral", -clips, label) for label, clips in count.items())
        first = known.get(name) or ([default] if name in conditions else [])
        tables[name] = list(dict.fromkeys([*first, *sorted(count)]))
    return tables


def extras_checksum(extras: Mapping[str, Any] | None) -> int:
    """Returns a checksum of the values, wherever their files lie. It is 0 without any."""
    given = (item for item in (extras or {}).items() if not isinstance(item[1], Computed))
    values = sorted((name, value[1:] if isinstance(value, Array) else value) for name, value in given)
    return zlib.crc32(ascii(values).encode()) if values else 0


def batch_extras(extras: Sequence[Mapping[str, Any]]) -> dict[str, torch.Tensor]:
    """Numbers and ids become [batch]. Arrays are padded along their first axis, and get `<name>_lengths`."""
    tensors = {}
    for name, first in extras[0].items():
        if isinstance(first, np.ndarray):
            arrays = [torch.from_numpy(one[name]) for one in extras]
            tensors[name] = torch.nn.utils.rnn.pad_sequence(arrays, batch_first=True)
            tensors[f"{name}_lengths"] = torch.tensor([len(array) for array in arrays])
        else:
            kind = torch.float32 if isinstance(first, float) else torch.int64
            tensors[name] = torch.tensor([one[name] for one in extras], dtype=kind)
    return tensors


def _values(name: str, rows: Sequence[Row], cells: Sequence[str], is_condition: bool) -> list[Any]:
    """Returns a value for each cell, or a ValueError that says what is wrong. A condition's whole numbers are names."""
    filled = [cell for cell in cells if cell]
    values: Sequence[Any] = cells
    if 2 * sum(cell.startswith("[") or cell.lower().endswith(".npy") for cell in filled) > len(filled):
        values = _arrays(name, rows, cells, is_condition)
    elif 2 * len(numbers := [cell for cell in filled if _number(cell) is not None]) > len(filled):
        whole = all(re.fullmatch(r"[+-]?[0-9]{1,18}", cell) for cell in numbers)
        if not (whole and is_condition):
            values = [
                ValueError(f"{quote(cell)} is not a number.") if number is None else int(cell) if whole else number
                for cell, number in zip(cells, map(_number, cells), strict=True)
            ]
    return [value if cell else ValueError("It has no value.") for cell, value in zip(cells, values, strict=True)]


def _number(cell: str) -> float | None:
    try:
        number = float(cell if _THOUSANDS.fullmatch(cell) else cell.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) and abs(number) < 3e38 else None


def _arrays(name: str, rows: Sequence[Row], cells: Sequence[str], are_vectors: bool) -> list[Array | ValueError]:
    arrays: list[Array | ValueError] = []
    with progress(f"Reading {name}", len(cells)) as advance:
        for row, cell in zip(rows, cells, strict=True):
            source = cell if cell.startswith("[") else str(Path(row.file).parent / cell.replace("\\", "/"))
            try:
                arrays.append(Array.of(source, are_vectors))
            except ValueError as error:
                arrays.append(ValueError(f"{quote(source, 200)}: {error}"))
            advance()
    sound = [array for array in arrays if isinstance(array, Array)]
    shapes, floating = Counter(array.row_shape for array in sound), any(array.floating for array in sound)
    usual = max(shapes, key=lambda shape: (shapes[shape], shape), default=())

    def fitted(array: Array) -> Array | ValueError:
        if array.row_shape == usual:
            return array._replace(floating=floating)
        its = "Its" if are_vectors else "After its first axis its"
        return ValueError(f"{its} shape is {list(array.row_shape)}, and the others' {list(usual)}.")

    return [fitted(array) if isinstance(array, Array) else array for array in arrays]


def _read_array(source: str) -> np.ndarray:
    try:
        values = np.atleast_1d(json.loads(source) if source.startswith("[") else np.load(source, allow_pickle=False))
    except (OSError, EOFError, ValueError, RecursionError) as error:
        raise ValueError(f"{getattr(error, 'strerror', None) or 'It is not an array of numbers'}.") from None
    if values.dtype.kind not in "biuf" or not values.size or not np.isfinite(values).all():
        raise ValueError("It must hold finite numbers.")
    return values


def _array_places(row: Row, name: str) -> list[Path]:
    assert row.audio
    clip = Path(row.audio.path)
    folders = (clip.parent, clip.parent.parent)
    return [clip.parent / f"{clip.stem}.{name}.npy", *(folder / name / f"{clip.stem}.npy" for folder in folders)]


def _array_beside(row: Row, name: str) -> str:
    return next((str(path) for path in _array_places(row, name) if path.exists()), "")
