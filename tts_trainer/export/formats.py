"""The formats of `export`. Each writes a voice, compares the result with the model, and returns a line to report."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

from tts_trainer.errors import TrainerError
from tts_trainer.export.piper import export_piper
from tts_trainer.export.piper_phonemes import corpus_texts
from tts_trainer.export.styletts2 import export_styletts2
from tts_trainer.voice import Voice
from tts_trainer.voice_files import DESCRIPTION_FILE, read_voice


class Format(NamedTuple):
    write: Callable[[Voice, Path, str], str]  # a voice, where to, and where it was loaded from
    is_folder: bool = False  # else FILE.onnx and FILE.onnx.json


def _piper(voice: Voice, path: Path, source: str) -> str:
    difference = export_piper(voice, path, corpus_texts(Path(source)))
    return f"Wrote {path} and {path.name}.json. Its samples are within {difference:.1e} of the model's."


def _styletts2(voice: Voice, path: Path, source: str) -> str:
    difference = export_styletts2(voice, path)
    return f"Wrote {path} and {path.name}.json. Its spectra are within {difference:.1e} of the model's."


def _folder(voice: Voice, folder: Path, source: str) -> str:
    voice.save(folder)
    copy, weights = read_voice(folder / DESCRIPTION_FILE), voice.weights()
    read_back = copy.model_weights()
    if copy.description != voice.description or not all(torch.equal(weights[key], read_back[key]) for key in weights):
        raise TrainerError(f"The voice in {folder} does not read back as it was written. Check the disk.")
    return f"Wrote {folder}, and read the same voice back."


FORMATS = {"piper": Format(_piper), "onnx": Format(_styletts2), "voice": Format(_folder, is_folder=True)}
