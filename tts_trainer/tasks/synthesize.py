"""`synthesize`: speak a text, or convert a recording."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch

from tts_trainer.build import parse
from tts_trainer.errors import UserError
from tts_trainer.voice import Voice

logger = logging.getLogger(__name__)


@dataclass
class Request:
    voice: str | None
    text: str | None
    text_file: str | None
    source: str | None
    source_speaker: str | None
    speaker: str | None
    out: str
    speed: float
    seed: int | None
    device: str


def synthesize(config: Mapping[str, Any]) -> None:
    keys = {field.name for field in fields(Request)}
    request = parse(Request, {key: value for key, value in config.items() if key in keys})
    options = {key: value for key, value in config.items() if key not in keys and value is not None}
    if request.voice is None:
        raise UserError("Say which voice to use, such as voice=runs/vits_ms.")
    if sum(given is not None for given in (request.text, request.text_file, request.source)) != 1:
        raise UserError('Give exactly one of text="...", text_file=FILE and source=RECORDING.')

    voice = Voice.load(request.voice, choose_device(request.device))
    if request.source is None:
        text = _read_text(Path(request.text_file).expanduser()) if request.text_file else request.text or ""
        wave = voice.synthesize(text, request.speaker, speed=request.speed, seed=request.seed, **options)
    else:
        if request.speed != 1 or options:
            raise UserError("Voice conversion keeps the recording's pace and takes no options. Remove them.")
        wave = voice.convert(request.source, request.source_speaker, request.speaker, seed=request.seed)
    voice.write(request.out, wave)
    logger.info("Wrote %s (%.1f s).", request.out, len(wave) / voice.sample_rate)


def choose_device(name: str) -> torch.device:
    available = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    chosen = {"auto": available[:2][-1], "cuda": "cuda:0"}.get(name, name)
    if chosen not in available:
        raise UserError(f"There is no device {name!r} here. Choose from: {', '.join(available)}.")
    return torch.device(chosen)


def _read_text(path: Path) -> str:
    try:
        contents = path.read_bytes()
        return contents.decode("utf-16" if contents.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except OSError as error:
        raise UserError(f"text_file {path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = contents.count(b"\n", 0, error.start) + 1
        raise UserError(f"Line {line} of {path} is not UTF-8. Save the file as UTF-8.") from error
