"""`synthesize`: speak a text or a list of them, or convert a recording."""

import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tts_trainer.audio.io import pipe_pieces, write_pieces
from tts_trainer.build import parse
from tts_trainer.console import working_on
from tts_trainer.encoding import decode_text
from tts_trainer.engine.launch.signals import Signals, noted_signals
from tts_trainer.errors import Stopped, UserError
from tts_trainer.files import user_path
from tts_trainer.outputs import AUDIO, TEST_SET, TIMINGS, Output, check_outputs
from tts_trainer.speaking.script import MOST_CHARACTERS
from tts_trainer.speaking.timings import Word, write_timings
from tts_trainer.tasks.speak_list import TextList, speak_list
from tts_trainer.voice import PARAGRAPH_PAUSE_SECONDS, SENTENCE_PAUSE_SECONDS, Progress, Voice, choose_device

logger = logging.getLogger(__name__)
PIPE = "-"
LARGEST_BATCH = 256
_TEXT_DEFAULTS = {  # of the keys that do not apply to a recording
    "speed": 1,
    "markdown": True,
    "sentence_pause": SENTENCE_PAUSE_SECONDS,
    "paragraph_pause": PARAGRAPH_PAUSE_SECONDS,
    **dict.fromkeys(["language", "lexicon", "normalize", "loudness", "timings"]),
}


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
    allow: list[str]
    language: str | None
    lexicon: str | None
    normalize: bool | None
    sentence_pause: float
    paragraph_pause: float
    loudness: float | None
    timings: str | None
    markdown: bool
    data: TextList
    batch_size: int | None

    def __post_init__(self) -> None:
        if self.batch_size is not None and not 1 <= self.batch_size <= LARGEST_BATCH:
            raise ValueError(f"batch_size must be from 1 to {LARGEST_BATCH}, not {self.batch_size}")

    def for_texts(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in (*_TEXT_DEFAULTS, "speaker", "seed") if key != "timings"}


def synthesize(config: Mapping[str, Any]) -> None:
    keys = {field.name for field in fields(Request)}
    request = parse(Request, {key: value for key, value in config.items() if key in keys})
    options = {key: value for key, value in config.items() if key not in keys and value is not None}
    if request.voice is None:
        raise UserError("Say which voice to use, such as voice=runs/mine.")
    if sum(given is not None for given in (request.text, request.text_file, request.data.path, request.source)) != 1:
        raise UserError('Give exactly one of text="...", text_file=FILE, data.path=LIST and source=RECORDING.')
    for_text = [key for key, usual in _TEXT_DEFAULTS.items() if getattr(request, key) != usual]
    if request.source is not None and (unused := [*for_text, *options]):
        raise UserError(f"Voice conversion keeps the recording's pace and takes no options. Remove {unused[0]}.")
    inputs = {key: config.get(key) for key in ("voice", "text_file", "source", "reference", "lexicon")}
    if request.data.path is not None:
        if request.timings or request.out == PIPE or Path(request.out).suffix.lower() in AUDIO.suffixes:
            raise UserError("data.path gives a file for each text. Name a folder, as in out=spoken, and no timings.")
        check_outputs(out := Output("out", request.out, TEST_SET), inputs=inputs)
        voice = Voice.load(request.voice, choose_device(request.device), request.allow)
        return speak_list(voice, request.data, out, request.for_texts() | options, request.batch_size)
    if request.out == PIPE and sys.stdout.isatty():
        raise UserError("out=- would write audio to the terminal. Pipe it into a player, or name a file.")
    out = Output("out", None if request.out == PIPE else request.out, AUDIO)
    timings = Output("timings", request.timings, TIMINGS)
    check_outputs(out, timings, inputs=inputs)
    contents = None if request.text_file is None else _read(request.text_file)

    pipe: BinaryIO | None = sys.stdout.buffer if request.out == PIPE else None
    with redirect_stdout(sys.stderr if pipe else sys.stdout), working_on("speaking") as activity:

        def progress(share: float) -> None:
            activity.what = f"speaking, with {share:.0%} done"

        voice = Voice.load(request.voice, choose_device(request.device), request.allow)
        language = request.language or voice.tokenizer.language
        text = request.text if contents is None else _decode(contents, request.text_file, language)
        if text and re.search("[\udc80-\udcff]", text):  # Python's stand-ins for the bytes that it could not decode
            text = _decode(os.fsencode(text), "text", language)
        with _word_times(timings) as on_word:
            pieces = _pieces(voice, request, text, options | {"on_word": on_word}, progress)
            if pipe:
                pipe_pieces(pipe, pieces, voice.sample_rate)
            else:
                with out.replacing() as path, noted_signals(abort_on_second_ctrl_c=True) as signals:
                    samples = write_pieces(path, _until(signals, pieces), voice.sample_rate)
                    logger.info("Wrote %s (%.1f s).", request.out, samples / voice.sample_rate)
                    if signals.received:
                        logger.warning("Stopped while %s.", activity.what)
                        raise Stopped(signals.received[0])


def _until(signals: Signals, pieces: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    for piece in pieces:
        yield piece
        if signals.received:
            return


@contextmanager
def _word_times(timings: Output) -> Iterator[Callable[[Word], None] | None]:
    """Collects the words that are spoken in the block, and writes them even if it is stopped."""
    if timings.given is None:
        yield None
        return
    words: list[Word] = []
    with timings.replacing() as path:
        try:
            yield words.append
        finally:
            if words:
                write_timings(path, words)
                logger.info("Wrote the times of %d word(s) to %s.", len(words), timings.given)


def _pieces(
    voice: Voice, request: Request, text: str | None, options: Mapping[str, Any], progress: Progress
) -> Iterator[np.ndarray]:
    if request.source is not None:
        speakers = request.source_speaker, request.speaker
        return voice.stream_conversion(request.source, *speakers, seed=request.seed, progress=progress)
    return voice.stream(text or "", progress=progress, **request.for_texts(), **options)


def _read(name: str) -> bytes:
    most = 4 * MOST_CHARACTERS + 4  # no encoding takes more
    try:
        with nullcontext(sys.stdin.buffer) if name == PIPE else user_path(name, "text_file").open("rb") as file:
            contents = file.read(most + 1)
    except OSError as error:
        raise UserError(f"text_file {name} cannot be read: {error.strerror}.") from error
    if len(contents) > most:
        raise UserError(f"text_file {name} has over {MOST_CHARACTERS:,} characters. Speak it in parts.")
    return contents


def _decode(contents: bytes, name: str | None, language: str) -> str:
    text, guess = decode_text(contents, name, language=language)
    if guess:
        logger.warning("%s is not UTF-8, and was read as %s.", name, guess)
    return text
