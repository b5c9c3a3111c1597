"""Reading other projects' files safely."""

import json
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from tts_trainer.checkpoint import DamagedCheckpoint
from tts_trainer.errors import UserError


class Inert:
    """Stands in for whatever class or function a pickle names, such as the path in an old Piper checkpoint."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _plain_dict(*factory: object) -> dict[Any, Any]:
    return {}


def read_torch_file(path: Path) -> dict[str, Any]:
    return contents if isinstance(contents := load_tensors(path), dict) else {}


def load_tensors(path: Path) -> Any:
    """Returns a torch file's tensors and plain values. A `defaultdict` becomes a `dict`."""
    try:
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
        stand_ins = [(_plain_dict if name == "collections.defaultdict" else Inert, name) for name in named]
        with torch.serialization.safe_globals([*stand_ins]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, pickle.UnpicklingError, EOFError, ValueError, IndexError, KeyError) as error:
        raise DamagedCheckpoint(f"{path} is damaged, or does not load as tensors and plain values.") from error


def read_json(*candidates: Path) -> dict[str, Any]:
    """The first of the files that exists, or nothing."""
    for path in candidates:
        if path.is_file():
            try:
                return dict(json.loads(path.read_text(encoding="utf-8-sig")))
            except (ValueError, TypeError) as error:
                raise UserError(f"{path} is not a JSON object: {error}") from error
    return {}
