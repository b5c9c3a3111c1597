"""Self-contained HTML pages, in which names and transcripts stay text, and the sounds on them."""

import base64
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tts_trainer.audio.io import decode, encode_audio, open_audio
from tts_trainer.audio.repair import AudioFault, repair
from tts_trainer.data.check.findings import Source, printable
from tts_trainer.data.manifests.packed import read_packed


def _as_text(value: Any) -> Any:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


PAGES = Environment(
    loader=PackageLoader(__package__), autoescape=True, finalize=_as_text, trim_blocks=True, undefined=StrictUndefined
)
PAGES.filters |= {"thousands": "{:,}".format, "file_name": lambda path: Path(path or "").name}


def render(template: str, title: str, **values: Any) -> str:
    """Fills a file of templates/. Every value is escaped, unless it is `Markup`."""
    return PAGES.get_template(template).render(title=title, player=player, **values) + "\n"


def player(wave: np.ndarray, sample_rate: int) -> Markup:
    source = base64.b64encode(encode_audio(wave, sample_rate, ".flac")).decode()
    return Markup(f'<audio controls preload="metadata" src="data:audio/flac;base64,{source}"></audio>')


def opening_of(source: Source, sample_rate: int, seconds: float) -> np.ndarray | None:
    """Returns the clip's first seconds, or None if it cannot be decoded."""
    try:
        with open_audio(source.path, read_packed(source.path)) as file:
            end = min(source.end or np.inf, source.start + seconds, file.frames / file.samplerate)
            if not 0 <= source.start < end:
                return None
            samples = decode(file, int(source.start * file.samplerate), int((end - source.start) * file.samplerate))
            return repair(samples, file.samplerate, sample_rate).wave
    except (AudioFault, ValueError):
        return None
