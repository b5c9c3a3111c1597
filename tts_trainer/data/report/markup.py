"""Self-contained HTML pages, in which names and transcripts stay text."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

import numpy as np

from tts_trainer.audio.io import encode_audio
from tts_trainer.data.report.tally import printable


class Html(str):
    """Markup. Any other string is escaped on its way into the page."""


def document(title: str, *content: str) -> str:
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    return (
        f'<!doctype html><html lang="en"><head><meta charset="utf-8">{tag("title", title)}'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<style>{style}</style></head>{tag('body', *content)}</html>\n"
    )


def player(wave: np.ndarray, sample_rate: int) -> Html:
    source = base64.b64encode(encode_audio(wave, sample_rate, ".flac")).decode()
    return Html(f'<audio controls preload="metadata" src="data:audio/flac;base64,{source}"></audio>')


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Html:
    head = tag("tr", *(tag("th", name) for name in header))
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("div", tag("table", head, *body), kind="scroll")


def tag(name: str, *content: str, kind: str = "", attributes: str = "") -> Html:
    opening = f'{name} class="{kind}"' if kind else name
    return Html(f"<{opening}{attributes}>{''.join(map(as_markup, content))}</{name}>")


def as_markup(content: str) -> str:
    return content if isinstance(content, Html) else escape(printable(content))
