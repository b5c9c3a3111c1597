"""StyleTTS 2 voices from the original and from Kokoro. `keys` renames weights, and `sizes` describes a model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tts_trainer.published.files import read_torch_file
from tts_trainer.published.styletts2 import kokoro_files
from tts_trainer.published.styletts2.kokoro_files import is_kokoro, read_kokoro
from tts_trainer.published.styletts2.kokoro_files import read_pack as read_pack
from tts_trainer.published.styletts2.reading import read, recognises
from tts_trainer.voice_files import StoredVoice

FORMATS = "StyleTTS 2 with its aligner, PL-BERT and Kokoro"
RELEASE = "Models/*/*.pth"  # within the original's repositories
NESTED_FILES = (RELEASE, "Models/*/*.yml", "onnx/model.onnx", "voices/*.pt", "voices/*.bin")


def from_folder(folder: Path) -> StoredVoice | None:
    if len(found := list(folder.glob(RELEASE))) == 1:
        return from_checkpoint(found[0], read_torch_file(found[0]))
    return kokoro_files.read_repository(folder)


def from_onnx(path: Path) -> StoredVoice | None:
    return read_kokoro(path) if is_kokoro(path) else None


def from_checkpoint(path: Path, contents: Mapping[str, Any]) -> StoredVoice | None:
    if kokoro_files.is_checkpoint(contents):
        return kokoro_files.read_checkpoint(path, contents)
    return read(path, contents) if recognises(contents) else None


def companions(file: str) -> list[str]:
    """Returns patterns for the other files of a repository that reading this one needs."""
    if file.startswith("voices"):
        return [*kokoro_files.MODEL_FILES, "config.json"]
    return [f"{file.removesuffix(Path(file).name)}config*.yml"] if file.endswith(".pth") else []
