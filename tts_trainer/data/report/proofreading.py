"""A page on which clips are heard, corrected and dropped. It needs no server, and plays the clips from beside it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from tts_trainer.data.manifests.layouts import PROOFREAD_LIST as SAVED_LIST
from tts_trainer.data.report.markup import render
from tts_trainer.errors import UserError
from tts_trainer.files import write_text


class ProofClip(NamedTuple):
    audio: str  # relative to the page, with forward slashes
    text: str
    seconds: float
    speaker: str = ""
    doubt: float = 0.0  # the highest comes first
    note: str = ""  # why it is doubtful
    dropped: bool = False  # until the user takes it in
    language: str = ""


def write_proofreading_page(path: Path, clips: Sequence[ProofClip], notes: Sequence[str] = ()) -> Path:
    """The saved list has `clips` in the order given. `notes` are shown above them."""
    items = [clip._asdict() | {"url": f"./{quote(os.fsencode(clip.audio))}"} for clip in clips]
    page = render("proofreading.html", "Proofreading", clips=items, notes=notes, saved_list=SAVED_LIST)
    try:
        write_text(path, page, durable=False)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
    return path
