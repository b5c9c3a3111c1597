"""Checkpoint files: tensors and plain values only, written atomically, and verified when read."""

import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from tts_trainer.errors import UserError
from tts_trainer.files import atomic_write
from tts_trainer.storage.migration import FORMAT_VERSION, migrated_checkpoint

FORMAT = "tts_trainer.checkpoint"


class DamagedCheckpoint(UserError):
    """A file that is not a whole checkpoint."""


def write_checkpoint(path: Path, contents: Mapping[str, Any]) -> None:
    with atomic_write(path) as file:
        try:
            torch.save({"format": FORMAT, "format_version": FORMAT_VERSION, **contents}, file)
        except RuntimeError as error:  # torch's writer buries the system's error, such as a full disk, under its own
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


def verify_checkpoint(path: Path) -> None:
    """Check every record against its checksum, which `torch.load` does not."""
    with path.open("rb") as file:  # a file that cannot be opened is not thereby damaged
        try:
            bad_record = zipfile.ZipFile(file).testzip()
        except Exception as error:  # a damaged archive makes zipfile raise errors of many kinds
            raise DamagedCheckpoint(f"{path} is cut short, or is not a checkpoint ({error}).") from error
    if bad_record is not None:
        raise DamagedCheckpoint(f"{path} is damaged: its record {bad_record} fails its checksum.")


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    verify_checkpoint(path := Path(path))
    try:
        contents = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, pickle.UnpicklingError, EOFError) as error:
        raise DamagedCheckpoint(f"{path} does not load as tensors and plain values.") from error
    if not isinstance(contents, dict) or contents.get("format") != FORMAT:
        raise DamagedCheckpoint(f"{path} is not a checkpoint of this trainer.")
    return migrated_checkpoint(contents, path)
