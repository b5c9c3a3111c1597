"""When each word of a text is spoken, from the durations of its tokens."""

import html
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import pairwise
from operator import methodcaller
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from praatio import textgrid

from tts_trainer.errors import UserError
from tts_trainer.files import atomic_write, write_text
from tts_trainer.speaking.script import Cue, Manner
from tts_trainer.text.frontends import without_controls
from tts_trainer.text.tokenizer import Tokenizer

VTT_HEADER = "WEBVTT - word times by tts_trainer"
_WORD = re.compile(
    r"(?:\[\[[^][]{1,200}\]\]|[^\s。！？，、；：])+[。！？，、；：]*"
)  # or a clause, where there are no spaces
_STRESS = ("ˈ", "ˌ")  # each belongs to the phone after it
_SRT_MARKS = str.maketrans("<>{}\\", "＜＞｛｝＼")  # players obey these, and SRT has no way to escape them


class Word(NamedTuple):
    word: str  # as it is written
    start: float  # in seconds
    end: float


class WordTimer:
    """Finds the words of a passage in its sentences.

    A front end joins, splits and expands words. So each is also read alone, and those symbols are aligned with the
    sentence's by edit distance.
    """

    def __init__(self, tokenizer: Tokenizer, language: str | None) -> None:
        self.tokenizer, self.language = tokenizer, language
        self._alone = lru_cache(maxsize=2**14)(self._read_alone)
        self._words: Iterator[tuple[int, str]] = iter(())
        self._expected: list[tuple[str, int, str]] = []  # symbols not yet heard, with their word's number and text

    def words(self, cue: Cue, edges: np.ndarray) -> list[Word]:
        """Call it for each sentence in turn. `edges` are the times at which its tokens begin, and then its end."""
        if cue.passage is not None:
            self._words, self._expected = enumerate(found[0] for found in _WORD.finditer(cue.passage)), []
        spans = _spans(self.tokenizer, cue.tokens, edges)
        heard = [span.word for span in spans]
        while len(self._expected) < 2 * len(heard) and (numbered := next(self._words, None)):
            self._expected += [(symbol, *numbered) for symbol in self._alone(numbered[1])]
        if not self._expected:
            return []
        matches = _align(heard, [symbol for symbol, *_ in self._expected])
        found: dict[int, Word] = {}
        for span, match in zip(spans, matches, strict=True):
            if any(map(str.isalnum, span.word)):
                _, number, word = self._expected[match]
                found[number] = Word(word, found.get(number, span).start, span.end)
        del self._expected[: matches[-1] + 1]
        return list(found.values())

    def _read_alone(self, word: str) -> list[str]:
        try:
            sentences = self.tokenizer.reader.read(word, self.language, markup=True).sentences
        except UserError:  # such as half of a tag
            sentences = []
        symbols = [symbol for sentence in sentences for symbol in self.tokenizer.spell(sentence)]
        return [*symbols, " "] if symbols else []


def _spans(tokenizer: Tokenizer, tokens: Sequence[int], edges: np.ndarray) -> list[Word]:
    """Returns each symbol with its times. A blank belongs to the symbol before it."""
    places = [place for place, token in enumerate(tokens) if token >= len(tokenizer.reserved)]
    times = pairwise(round(float(edges[place]), 3) for place in [*places, places[-1] + 1])
    return [Word(tokenizer.symbols[tokens[place]], *span) for place, span in zip(places, times, strict=True)]


def _align(heard: Sequence[str], expected: Sequence[str]) -> list[int]:
    """Returns the place in `expected` of each heard symbol. `expected` may go on past the last."""
    steps, others = np.arange(len(expected) + 1), np.array(expected)
    costs = np.tile(steps, (len(heard) + 1, 1))
    for row, symbol in enumerate(heard, start=1):
        above = costs[row - 1]
        direct = np.r_[row, np.minimum(above[:-1] + (others != symbol), above[1:] + 1)]
        costs[row] = np.minimum.accumulate(direct - steps) + steps
    row, column, places = len(heard), int(np.flatnonzero(costs[-1] == costs[-1].min())[-1]), []
    while row:
        if column and costs[row, column] == costs[row - 1, column - 1] + (heard[row - 1] != expected[column - 1]):
            row, column = row - 1, column - 1
            places.append(column)
        elif costs[row, column] == costs[row - 1, column] + 1:
            row -= 1  # an added symbol after a space, such as a stress mark, begins the next word
            places.append(min(column, len(expected) - 1) if not column or expected[column - 1] == " " else column - 1)
        else:
            column -= 1
    return places[::-1]


def write_timings(path: Path, words: Sequence[Word]) -> None:
    """As JSON, or as subtitles with a cue for each word, by the suffix."""
    suffix = path.suffix.lower()
    words = [word._replace(word=" ".join(without_controls(word.word).split())) for word in words]
    if suffix == ".json":
        rows = ",\n".join(json.dumps(word._asdict(), ensure_ascii=False) for word in words)
        text = f'{{"words": [\n{rows}\n]}}\n'
    else:
        web = suffix == ".vtt"
        plain = partial(html.escape, quote=False) if web else methodcaller("translate", _SRT_MARKS)
        text = f"{VTT_HEADER}\n\n" * web + "".join(
            f"{number}\n{_clock(start, web)} --> {_clock(end, web)}\n{plain(word)}\n\n"
            for number, (word, start, end) in enumerate(words, start=1)
        )
    try:
        write_text(path, text, durable=False)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def write_textgrid(
    path: Path,
    tokenizer: Tokenizer,
    text: str,
    language: str | None,
    tokens: list[int],
    edges: np.ndarray,
    span: tuple[float, float],
) -> None:
    """Writes the tiers `words` and `phones`, given the times at which the tokens begin, and then the last one's end."""
    words = WordTimer(tokenizer, language).words(Cue(tokens, Manner(), 0, 1, text), edges)
    phones: list[Word] = []
    for symbol, start, end in _spans(tokenizer, tokens, edges):
        is_modifier = symbol not in _STRESS and unicodedata.category(symbol[0]) in ("Lm", "Mn", "Sk")
        if phones and phones[-1].end == start and (is_modifier or phones[-1].word in _STRESS):
            phones[-1] = Word(phones[-1].word + symbol, phones[-1].start, end)
        elif any(map(str.isalnum, symbol)):
            phones.append(Word(symbol, start, end))
    grid = textgrid.Textgrid(first := round(span[0], 3), last := round(span[1], 3))
    for name, items in ("words", words), ("phones", phones):
        intervals = [(start, end, without_controls(label)) for label, start, end in items if start < end]
        grid.addTier(textgrid.IntervalTier(name, intervals, first, last))
    with TemporaryDirectory() as folder, atomic_write(path, durable=False) as file:
        grid.save(str(draft := Path(folder) / "draft"), "long_textgrid", includeBlankSpaces=True)
        file.write(draft.read_bytes())


def _clock(seconds: float, web: bool) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{'.' if web else ','}{milliseconds:03}"
