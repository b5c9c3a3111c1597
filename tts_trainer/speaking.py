"""What synthesis does around a model: pauses within a text, loudness, and a long recording in windows."""

import logging
import math
import re
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

from tts_trainer.audio.io import decode, open_audio
from tts_trainer.audio.repair import AudioFault, repair
from tts_trainer.errors import DataError, UserError
from tts_trainer.text.tokenizer import NothingToSay
from tts_trainer.text.tokenizer import logger as tokenizer_logger

logger = logging.getLogger(__name__)

MOST_CHARACTERS = 1_000_000  # about 18 hours of English
LONGEST_PAUSE_SECONDS = 60
LONGEST_RECORDING_SECONDS = 3600
WINDOW_SECONDS, MARGIN_SECONDS = 20, 3  # whole seconds fall on a sample at any rate
SEAM_SECONDS = 0.02

_DIVIDER = re.compile(r"(<break\b[^<>]{0,80}>)|\n[^\S\n]*\n|\r\r")
_BREAK = re.compile(r"""<break\s+time\s*=\s*["']?(\d+(?:\.\d+)?)\s*(ms|s)["']?\s*/?>""")


class Script:
    """A text as sentences and the pauses between them. It is tokenised a paragraph at a time, as it is spoken."""

    def __init__(
        self, text: str, tokenize: Callable[[str], list[list[int]]], sentence_pause: float, paragraph_pause: float
    ) -> None:
        if len(text) > MOST_CHARACTERS:
            raise DataError(f"The text has over {MOST_CHARACTERS:,} characters. Speak it in parts, such as by chapter.")
        self.text, self.tokenize = text, tokenize
        self.sentence_pause, self.paragraph_pause = sentence_pause, paragraph_pause
        self.dividers = [(*found.span(), _break_seconds(found[1])) for found in _DIVIDER.finditer(text)]
        self.cues: deque[tuple[float, float]] = deque()  # for each sentence given: the pause before, the share done
        self.breaks: list[float] = []  # the seconds of each <break> since the last sentence
        self._warnings: set[str] = set()

    def sentences(self) -> Iterator[list[int]]:
        start, begun, wordless, unreadable = 0, False, None, []
        for end, following, break_seconds in [*self.dividers, (len(self.text), 0, None)]:
            paragraph = self.text[start:end]
            try:
                found = self._tokenize_warning_once(paragraph)
            except NothingToSay as error:  # such as a row of dots
                found, wordless = [], error
            except DataError as error:
                found = []
                unreadable.append(error)
            for index, tokens in enumerate(found):
                usual = self.sentence_pause if index else self.paragraph_pause * begun
                share = (start + len(paragraph) * (index + 1) / len(found)) / len(self.text)
                self.cues.append((sum(self.breaks) if self.breaks else usual, share))
                self.breaks.clear()
                yield tokens
            self.breaks += [] if break_seconds is None else [break_seconds]
            start, begun = following, begun or bool(found)
        if not begun and (fault := unreadable[0] if unreadable else wordless):
            raise fault
        if unreadable:
            logger.warning("Left out %d paragraph(s) that cannot be read. %s", len(unreadable), unreadable[0])

    def _tokenize_warning_once(self, paragraph: str) -> list[list[int]]:
        """A book would otherwise repeat the same warning for each paragraph."""

        def is_new(record: logging.LogRecord) -> bool:
            known = record.getMessage() in self._warnings
            self._warnings.add(record.getMessage())
            return not known

        tokenizer_logger.addFilter(is_new)
        try:
            return self.tokenize(paragraph)
        finally:
            tokenizer_logger.removeFilter(is_new)


def _break_seconds(tag: str | None) -> float | None:
    if tag is None:
        return None
    found = _BREAK.fullmatch(tag)
    seconds = float(found[1]) / (1000 if found[2] == "ms" else 1) if found else math.inf
    if seconds > LONGEST_PAUSE_SECONDS:
        raise UserError(f'{tag} is no pause. Write <break time="500ms"/>, with at most {LONGEST_PAUSE_SECONDS}s.')
    return seconds


def gain_for_loudness(wave: np.ndarray, sample_rate: int, target: float) -> float:
    """Returns the factor that brings a wave to `target` LUFS (ITU-R BS.1770), or 1 for silence."""
    from torchaudio.functional import loudness

    peak = float(np.abs(wave).max(initial=0))
    if not peak:
        return 1.0
    filled = np.resize(wave, max(len(wave), sample_rate // 2))  # the measure needs 0.4 s
    scale = 0.25 / peak  # torchaudio's filters clip at 1, and the standard ignores what is very quiet
    measured = float(loudness(torch.from_numpy(filled * scale)[None], sample_rate))
    return scale * 10 ** ((target - measured) / 20) if math.isfinite(measured) else 1.0


def converted_in_windows(
    path: Path, sample_rate: int, convert: Callable[[np.ndarray], np.ndarray], progress: Callable[[float], None]
) -> Iterator[np.ndarray]:
    """Converts windows that overlap by two margins, and fades from one to the next where the recording is quietest."""
    margin, seam = MARGIN_SECONDS * sample_rate, round(SEAM_SECONDS * sample_rate)
    held = None  # the previous window, from where this one begins
    for wave, share in _windows(path, sample_rate):
        converted = convert(wave) if wave.any() else wave
        if held is not None:
            middle = wave[margin // 2 :][: margin // seam * seam].reshape(-1, seam)
            cut = margin // 2 + seam * int(np.square(middle).sum(1).argmin())
            share_of_new = ((np.arange(len(held), dtype=np.float32) - cut) / seam).clip(0, 1)
            converted[: len(held)] += (held - converted[: len(held)]) * (1 - share_of_new)
        progress(share)
        end = len(converted) if share == 1 else WINDOW_SECONDS * sample_rate
        held = converted[end : end + 2 * margin - margin // 4]
        yield converted[:end]


def _windows(path: Path, sample_rate: int) -> Iterator[tuple[np.ndarray, float]]:
    """Each with the share of the recording that has been read."""
    try:
        with open_audio(str(path)) as file:
            rate, heard = file.samplerate, False
            if (seconds := file.frames / rate) > LONGEST_RECORDING_SECONDS:
                most = LONGEST_RECORDING_SECONDS // 60
                raise AudioFault("too_long", f"It lasts {seconds / 60:.0f} minutes. Cut it into pieces of {most}.")
            overlap = 2 * MARGIN_SECONDS * rate
            for start in range(0, max(1, file.frames - overlap), WINDOW_SECONDS * rate):
                end = min(file.frames, start + WINDOW_SECONDS * rate + overlap)
                samples = decode(file, start, end - start)
                try:
                    wave, heard = repair(samples, rate, sample_rate).wave, True
                except AudioFault as fault:
                    if fault.code != "silent_audio" or (end == file.frames and not heard):
                        raise
                    wave = np.zeros(len(samples) * sample_rate // rate, np.float32)
                yield wave, end / file.frames
    except AudioFault as fault:
        raise DataError(f"Cannot use the recording {path}. {fault}") from None
