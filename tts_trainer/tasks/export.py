"""`export`: write a voice for another runtime, or as a small folder of our own."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tts_trainer.build import parse
from tts_trainer.console import working_on
from tts_trainer.engine.launch.faults import disk_errors_explained
from tts_trainer.errors import UserError, suggest
from tts_trainer.export.formats import FORMATS
from tts_trainer.outputs import ONNX_VOICE, VOICE_FOLDER, Output, check_outputs
from tts_trainer.voice import Voice

logger = logging.getLogger(__name__)


@dataclass
class Request:
    voice: str | None
    format: str
    out: str | None
    allow: list[str] = field(default_factory=list)


def export(config: Mapping[str, Any]) -> None:
    request = parse(Request, config)
    if request.format not in FORMATS:
        raise UserError(f"There is no format {request.format!r}. {suggest(request.format, FORMATS)}")
    if request.voice is None or request.out is None:
        raise UserError("Say what to export and where to, such as voice=runs/mine format=piper out=mine.onnx.")
    chosen = FORMATS[request.format]
    out = Output("out", request.out, VOICE_FOLDER if chosen.is_folder else ONNX_VOICE)
    check_outputs(out, inputs={"voice": request.voice})

    with working_on("exporting"):
        voice = Voice.load(request.voice, allow=request.allow)
        with disk_errors_explained(), out.replacing() as path:
            logger.info("%s", chosen.write(voice, path, request.voice))
