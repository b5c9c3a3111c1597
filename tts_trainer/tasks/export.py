"""`export`: write a voice for another runtime, or as a small folder of our own."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch

from tts_trainer.build import parse
from tts_trainer.engine.launch.faults import disk_errors_explained
from tts_trainer.errors import TrainerError, UserError
from tts_trainer.export.piper import export_piper
from tts_trainer.export.styletts2 import export_styletts2
from tts_trainer.voice import Voice

logger = logging.getLogger(__name__)


@dataclass
class Request:
    voice: str | None
    format: Literal["piper", "onnx", "voice"]
    out: str | None


def export(config: Mapping[str, Any]) -> None:
    request = parse(Request, config)
    if request.voice is None or request.out is None:
        raise UserError("Say what to export and where to, such as voice=runs/mine format=piper out=mine.onnx.")
    out = Path(request.out).expanduser()
    if request.format != "voice" and (out.suffix != ".onnx" or out.is_dir()):
        raise UserError(f"out={request.out} must name an .onnx file. Its .onnx.json is written beside it.")
    if request.format == "voice" and out.is_file():
        raise UserError(f"out={request.out} must name a folder.")
    if out.resolve() == Path(request.voice).expanduser().resolve():
        raise UserError("The export would overwrite its own source. Choose another out.")

    voice = Voice.load(request.voice)
    with disk_errors_explained():
        if request.format == "piper":
            difference = export_piper(voice, out)
            logger.info("Wrote %s and %s.json. Its samples are within %.1e of the model's.", out, out.name, difference)
        elif request.format == "onnx":
            difference = export_styletts2(voice, out)
            logger.info("Wrote %s and %s.json. Its spectra are within %.1e of the model's.", out, out.name, difference)
        else:
            _export_folder(voice, out)
            logger.info("Wrote %s, and read the same voice back.", out)


def _export_folder(voice: Voice, folder: Path) -> None:
    voice.save(folder)
    copy = Voice.load(folder)
    weights, read_back = voice.weights(), copy.weights()
    if copy.description != voice.description or not all(torch.equal(weights[key], read_back[key]) for key in weights):
        raise TrainerError(f"The voice in {folder} does not read back as it was written. Check the disk.")
