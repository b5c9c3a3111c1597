"""A text as the sentences that a model speaks, and the pauses between them."""

import logging
import math
import re
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tts_trainer.errors import DataError, UserError
from tts_trainer.text.tokenizer import NothingToSay
from tts_trainer.text.tokenizer import logger as tokenizer_logger

logger = logging.getLogger(__name__)

MOST_CHARACTERS = 1_000_000  # about 18 hours of English
LONGEST_PAUSE_SECONDS = 60

_DIVIDER = re.compile(r"(<break\b[^<>]{0,80}>)|\n[^\S\n]*\n|\r\r")
_BREAK = re.compile(r"""<break\s+time\s*=\s*["']?(\d+(?:\.\d+)?)\s*(ms|s)["']?\s*/?>""")


class Cue(NamedTuple):
    """A sentence that the model has taken."""

    tokens: list[int]
    pause: float  # before it, in seconds
    share: float  # of the text that is done with it
    paragraph: str | None  # that it begins


class Script:
    """It is tokenised a paragraph at a time, as it is spoken."""

    def __init__(
        self, text: str, tokenize: Callable[[str], list[list[int]]], sentence_pause: float, paragraph_pause: float
    ) -> None:
        if len(text) > MOST_CHARACTERS:
            raise DataError(f"The text has over {MOST_CHARACTERS:,} characters. Speak it in parts, such as by chapter.")
        self.text, self.tokenize = text, tokenize
        self.sentence_pause, self.paragraph_pause = sentence_pause, paragraph_pause
        self.dividers = [(*found.span(), _break_seconds(found[1])) for found in _DIVIDER.finditer(text)]
        self.cues: deque[Cue] = deque()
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
                self.cues.append(
                    Cue(tokens, sum(self.breaks) if self.breaks else usual, share, None if index else paragraph)
                )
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
