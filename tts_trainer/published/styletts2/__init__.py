"""StyleTTS 2 voices from the original, PL-BERT and Kokoro. `keys` renames weights, and `reading` describes a model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tts_trainer.published.styletts2.reading import is_kokoro, read, read_kokoro, recognises
from tts_trainer.voice_files import StoredVoice

FORMATS = "StyleTTS 2, PL-BERT and Kokoro"


def from_folder(folder: Path) -> StoredVoice | None:
    """None of these is published as a folder."""
    return None


def from_onnx(path: Path) -> StoredVoice | None:
    return read_kokoro(path) if is_kokoro(path) else None


def from_checkpoint(path: Path, contents: Mapping[str, Any]) -> StoredVoice | None:
    return read(path, contents) if recognises(contents) else None
