"""A voice's symbol table, and the token ids of a text."""

from __future__ import annotations

import logging
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from tts_trainer.errors import DataError
from tts_trainer.text import espeak
from tts_trainer.text.frontends import Transcription, is_pronounceable, transcribe
from tts_trainer.text.settings import Convention, Frontend, TextSettings

logger = logging.getLogger(__name__)

PAD, BOS, EOS = 0, 1, 2

# The first rows of a table. They stand for padding and boundaries, so a text cannot use them.
_RESERVED = {"piper": "_^$", "blanks": "_", "boundaries": "$"}

# Where an over-long sentence is cut, best first: after a clause, then after a word.
_CUTS = (re.compile(r"[,;:—…]\s|[，、；：]"), re.compile(r"\s"))


@dataclass(frozen=True)
class Tokenizer:
    frontend: Frontend
    language: str
    convention: Convention
    symbols: tuple[str, ...]  # a symbol's position is its id; of duplicates, the last counts
    phonemizer: str | None = None  # the name and version of what made the training phonemes

    @classmethod
    def new(cls, settings: TextSettings, symbols: Sequence[str] = ()) -> Tokenizer:
        """A tokenizer with a given table, or else with only the reserved symbols and the space."""
        phonemizer = None
        if settings.frontend == "espeak":
            espeak.check_language(settings.language)
            phonemizer = espeak.version()
        table = tuple(symbols or _RESERVED[settings.convention] + " ")
        return cls(settings.frontend, settings.language, settings.convention, table, phonemizer)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Tokenizer:
        try:
            settings = TextSettings(values["frontend"], values["language"], values["convention"])
            return cls(**asdict(settings), symbols=tuple(values["symbols"]), phonemizer=values.get("phonemizer"))
        except (KeyError, TypeError, AttributeError) as error:
            raise DataError(f"The voice's symbol table is damaged ({error!r}). Restore it from a copy.") from None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"symbols": list(self.symbols)}

    def extended(self, symbols: Iterable[str]) -> Tokenizer:
        """With a new row for each symbol that the table lacks. The other rows keep their ids."""
        return replace(self, symbols=self.symbols + tuple(sorted(set(symbols) - set(self.symbols))))

    @property
    def reserved(self) -> tuple[str, ...]:
        return self.symbols[: len(_RESERVED[self.convention])]

    def encode(self, text: str) -> list[int]:
        """The tokens of a whole text, as in training."""
        return self.ids(self._known_sentences(text))

    def sentences(self, text: str, max_tokens: int) -> list[list[int]]:
        """The tokens of each sentence of a text of any length. One over `max_tokens` is split further."""
        frame = self.token_count([""])
        most = (max_tokens - frame) // (self.token_count([" "]) - frame)
        if most < 1:
            raise ValueError(f"max_tokens={max_tokens} leaves no room for a symbol")
        return [self.ids([piece]) for sentence in self._known_sentences(text) for piece in _cut(sentence, most)]

    def transcribe(self, text: str) -> Transcription:
        """The symbols of a text, whether or not the table has them."""
        return transcribe(text, self.frontend, self.language)

    def spell(self, sentence: str) -> str:
        """A transcribed sentence as this table writes it. The papers' tables have ç where Piper feeds c and a mark."""
        for parts, whole in self._compositions:
            sentence = sentence.replace(parts, whole)
        return sentence

    def ids(self, sentences: Sequence[str]) -> list[int]:
        """The tokens of sentences whose symbols are all in the table."""
        if self.convention == "piper":
            return [token for sentence in sentences for token in (BOS, *self._with_blanks(sentence), EOS)]
        joined = self._separator.join(sentences)
        if self.convention == "blanks":
            return self._with_blanks(joined)
        return [PAD, *(self._ids[symbol] for symbol in joined), PAD]

    def token_count(self, sentences: Sequence[str]) -> int:
        """The length of `ids(sentences)`, which is known before the table is."""
        if self.convention == "piper":
            return sum(2 * len(sentence) + 3 for sentence in sentences)
        count = len(self._separator.join(sentences))
        return 2 * count + 1 if self.convention == "blanks" else count + 2

    def _with_blanks(self, symbols: str) -> list[int]:
        tokens = [PAD] * (2 * len(symbols) + 1)
        tokens[1::2] = map(self._ids.__getitem__, symbols)
        return tokens

    def _known_sentences(self, text: str) -> list[str]:
        sentences = [self.spell(sentence) for sentence in self.transcribe(text).sentences]
        unknown = sorted(set().union(*sentences) - self._ids.keys())
        dropped = dict.fromkeys(map(ord, unknown))
        known = [kept for sentence in sentences if is_pronounceable(kept := sentence.translate(dropped))]
        names = ", ".join(map(describe_symbol, unknown))
        if not known:
            cause = f"this voice has none of its symbols ({names})" if unknown else "it has no words"
            raise DataError(f"There is nothing to say in {text[:80]!r}: {cause}. Give a text in the voice's language.")
        if unknown:
            logger.warning("Left out symbols that this voice was not trained on: %s.", names)
        return known

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {symbol: index for index, symbol in enumerate(self.symbols) if index >= len(self.reserved)}

    @cached_property
    def _separator(self) -> str:
        return " " if " " in self._ids else ""

    @cached_property
    def _compositions(self) -> list[tuple[str, str]]:
        pairs = [(unicodedata.normalize("NFD", symbol), symbol) for symbol in self._ids]
        return [] if self.convention == "piper" else [(parts, whole) for parts, whole in pairs if parts != whole]


def describe_symbol(symbol: str) -> str:
    return f"{symbol!r} (U+{ord(symbol):04X})"


def _cut(sentence: str, most: int) -> Iterator[str]:
    """Pieces of at most `most` symbols."""
    while len(sentence) > most:
        ends = ([match.end() for match in cut.finditer(sentence, most // 3, most + 1)] for cut in _CUTS)
        end = next((found[-1] for found in ends if found), most)
        piece, sentence = sentence[:end].rstrip()[:most], sentence[end:].lstrip()
        if is_pronounceable(piece):
            yield piece
    if is_pronounceable(sentence):
        yield sentence
