"""A voice's symbol table, and the token ids of a text."""

from __future__ import annotations

import logging
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import regex
from babel import Locale

from tts_trainer.build import Resolver, import_class
from tts_trainer.errors import DataError
from tts_trainer.text.earlier import EarlierReader
from tts_trainer.text.frontends import Reading, is_pronounceable
from tts_trainer.text.languages import in_region, locale_of
from tts_trainer.text.lexicon import read_lexicon
from tts_trainer.text.reader import Reader
from tts_trainer.text.settings import REVISION, TARGET, Convention, Frontend, TextSettings

logger = logging.getLogger(__name__)

PAD, BOS, EOS = 0, 1, 2

# The first rows of a table. They stand for padding and boundaries, so a text cannot use them.
_RESERVED = {"piper": "_^$", "blanks": "_", "boundaries": "$", "styletts2": "$", "kokoro": "$", "misaki": "$"}

_SETTINGS = ("language", "convention", "revision", "espeak", "normalize", "region")  # shared with TextSettings

# Where an over-long sentence is cut, best first: after a clause, then after a word.
_CUTS = (re.compile(r"[,;:—…]\s|[，、；：]"), re.compile(r"\s"))


class NothingToSay(DataError):
    """A text has no words."""


@dataclass(frozen=True)
class Tokenizer:
    frontend: str  # a name, or the path of a class of one's own
    language: str
    convention: Convention
    symbols: tuple[str, ...]  # a symbol's position is its id; of duplicates, the last counts
    phonemizer: str | None = None  # the name and version of what made the training phonemes
    revision: int = REVISION
    espeak: str = "bundled"
    lexicon: Mapping[str, str] = field(default_factory=dict, hash=False)
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)  # of a front end of one's own
    normalize: bool = True
    region: str | None = None
    phoneme_map: Mapping[str, list[str]] = field(default_factory=dict, hash=False)  # what the model gets instead
    clusters: tuple[str, ...] = ()  # runs of the front end's symbols that the model gets as one, such as aɪ

    @classmethod
    def new(cls, settings: TextSettings, symbols: Sequence[str] = ()) -> Tokenizer:
        """Returns a tokenizer with a given table, or else with only the reserved symbols and the space."""
        settings = settings.settled()
        if settings.frontend_name not in get_args(Frontend):
            import_class(settings.frontend_name)
        table = tuple(symbols or _RESERVED[settings.convention] + " ")
        shared = {key: getattr(settings, key) for key in _SETTINGS}
        tokenizer = cls(settings.frontend_name, symbols=table, options=settings.frontend_options, **shared)
        tokenizer = tokenizer.with_lexicon(settings.lexicon)
        return replace(tokenizer, phonemizer=tokenizer.reader.version(settings.language))

    @classmethod
    def starting(cls, settings: TextSettings, base: Tokenizer | None) -> Tokenizer:
        """Returns a run's tokenizer. It keeps the table, convention and lexicon of `base`, and what `auto` inherits."""
        if base is None:
            return cls.new(settings)
        settings = replace(settings, convention=base.convention).settled(base.to_dict())
        if settings.frontend == base.frontend and base.options:
            settings = replace(settings, frontend=base.settings.frontend)
        if settings.lexicon and base.lexicon and not Path(settings.lexicon).expanduser().exists():
            logger.warning("The lexicon %s is missing, so the voice's stored copy is used.", settings.lexicon)
            settings = replace(settings, lexicon=None)
        tokenizer = cls.new(settings, base.symbols)
        tokenizer = replace(tokenizer, phoneme_map=base.phoneme_map, clusters=base.clusters)
        return replace(tokenizer, lexicon={**base.lexicon, **tokenizer.lexicon})

    @classmethod
    def from_dict(cls, values: Mapping[str, Any], resolve: Resolver | None = None) -> Tokenizer:
        """Never imports a front end of one's own. `resolve` is asked whether such a class is allowed."""
        try:
            stored = {item.name: values[item.name] for item in fields(cls)}
            stored |= {key: tuple(stored[key]) for key in ("symbols", "clusters")}
            stored |= {key: dict(stored[key]) for key in ("lexicon", "phoneme_map")}
            tokenizer = cls(**stored)
            frontend = tokenizer.settings.frontend_name  # which checks them
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise DataError(f"The voice's symbol table is damaged ({error!r}). Restore it from a copy.") from None
        if resolve and frontend not in get_args(Frontend):
            resolve(frontend)
        return tokenizer

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"symbols": list(self.symbols), "clusters": list(self.clusters)}

    @property
    def settings(self) -> TextSettings:
        """The settings that read as this does, apart from the lexicon, whatever language a corpus is in."""
        frontend = {TARGET: self.frontend, **self.options} if self.options else self.frontend
        return TextSettings(frontend, check_language=False, **{key: getattr(self, key) for key in _SETTINGS})

    @property
    def locale(self) -> Locale | None:
        """The voice's language in its region, if CLDR knows the language."""
        return locale_of(in_region(self.language, self.region))

    @cached_property
    def reader(self) -> Reader:
        return (Reader if self.revision == REVISION else EarlierReader)(self.settings, self.lexicon)

    def in_language(self, language: str) -> Tokenizer:
        """Returns a tokenizer that reads every text as this one does when it is told that language."""
        if (language := self.reader.find_language(language)) == self.language:
            return self
        return replace(self, frontend=self.reader.frontend_for(language), language=language, region=None)

    def with_lexicon(self, lexicon: str | Path | Mapping[str, str] | None) -> Tokenizer:
        """Returns a tokenizer with more entries, from a file or a mapping. They win over those that it has."""
        return replace(self, lexicon={**self.lexicon, **read_lexicon(lexicon)}) if lexicon else self

    def extended(self, symbols: Iterable[str]) -> Tokenizer:
        """With a new row for each symbol that the table lacks. The other rows keep their ids."""
        return replace(self, symbols=self.symbols + tuple(sorted(set(symbols) - set(self.symbols))))

    @property
    def reserved(self) -> tuple[str, ...]:
        return self.symbols[: len(_RESERVED[self.convention])]

    def encode(self, text: str, language: str | None = None) -> list[int]:
        """The tokens of a whole text, as in training."""
        return self.ids(self._known_sentences(text, language, markup=False))

    def sentences(self, text: str, max_tokens: int, language: str | None = None) -> list[list[int]]:
        """The tokens of each sentence of a text of any length. One over `max_tokens` is split further."""
        frame = self.token_count([""])
        most = (max_tokens - frame) // (self.token_count([" "]) - frame)
        if most < 1:
            raise ValueError(f"max_tokens={max_tokens} leaves no room for a symbol")
        sentences = self._known_sentences(text, language, markup=True)
        return [self.ids([piece]) for sentence in sentences for piece in _cut(sentence, most)]

    def transcribe(self, text: str, language: str | None = None) -> Reading:
        """Returns the symbols of a text, whether or not the table has them."""
        return self.reader.read(text, language)

    def spell(self, sentence: Sequence[str]) -> Sequence[str]:
        """Returns a transcribed sentence in this table's symbols. The papers' have ç where Piper has c and a mark."""
        if not isinstance(sentence, str):
            return sentence
        for parts, whole in self._compositions:
            sentence = sentence.replace(parts, whole)
        if not self.phoneme_map and not self.clusters:
            return sentence
        symbols = regex.findall(r"\L<clusters>|.", sentence, clusters=self.clusters) if self.clusters else sentence
        mapped = [given for symbol in symbols for given in self.phoneme_map.get(symbol, [symbol])]
        return mapped if self.clusters else "".join(mapped)

    def ids(self, sentences: Sequence[Sequence[str]]) -> list[int]:
        """The tokens of sentences whose symbols are all in the table."""
        if self.convention == "piper":
            return [token for sentence in sentences for token in (BOS, *self._with_blanks(sentence), EOS)]
        joined = self._joined(sentences)
        if self.convention == "blanks":
            return self._with_blanks(joined)
        return [PAD, *(self._ids[symbol] for symbol in joined), PAD]

    def token_count(self, sentences: Sequence[Sequence[str]]) -> int:
        """The length of `ids(sentences)`, which is known before the table is."""
        if self.convention == "piper":
            return sum(2 * len(sentence) + 3 for sentence in sentences)
        count = len(self._joined(sentences))
        return 2 * count + 1 if self.convention == "blanks" else count + 2

    def _joined(self, sentences: Sequence[Sequence[str]]) -> list[str]:
        return [symbol for sentence in sentences for symbol in (*self._separator, *sentence)][len(self._separator) :]

    def _with_blanks(self, symbols: Sequence[str]) -> list[int]:
        tokens = [PAD] * (2 * len(symbols) + 1)
        tokens[1::2] = map(self._ids.__getitem__, symbols)
        return tokens

    def _known_sentences(self, text: str, language: str | None, markup: bool) -> list[Sequence[str]]:
        reading = self.reader.read(text, language, markup=markup)
        sentences, faults = list(map(self.spell, reading.sentences)), " ".join(f.cause for f in reading.faults)
        unknown = sorted(set().union(*sentences) - self._ids.keys())
        known = [kept for sentence in sentences if is_pronounceable(kept := without_symbols(sentence, unknown))]
        names = ", ".join(map(describe_symbol, unknown))
        if not known and faults:
            raise DataError(f"There is nothing to say in {text[:80]!r}. {faults}")
        if not known:
            cause = f"this voice has none of its symbols ({names})" if unknown else "it has no words"
            message = f"There is nothing to say in {text[:80]!r}: {cause}. Give a text in the voice's language."
            raise DataError(message) if unknown else NothingToSay(message)
        if faults:
            logger.warning("Part of the text is not read right. %s", faults)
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
        letters = self.reader.composing_order(list(self._ids))
        pairs = [(unicodedata.normalize("NFD", letter), letter) for letter in letters]
        return [] if self.convention == "piper" else [(parts, whole) for parts, whole in pairs if parts != whole]


def describe_symbol(symbol: str) -> str:
    return f"{symbol!r} (U+{ord(symbol):04X})" if len(symbol) == 1 else repr(symbol)


def without_symbols(sentence: Sequence[str], unwanted: Collection[str]) -> Sequence[str]:
    kept = [symbol for symbol in sentence if symbol not in unwanted]
    return "".join(kept) if isinstance(sentence, str) else kept


def _cut(sentence: Sequence[str], most: int) -> Iterator[Sequence[str]]:
    """Yields pieces of at most `most` symbols."""
    outline = "".join(symbol if len(symbol) == 1 else "x" for symbol in sentence)  # a character for each symbol
    start = 0
    while start < len(outline):
        end = len(outline)
        if end - start > most:
            window = start + most // 3, start + most + 1
            ends = ([match.end() for match in cut.finditer(outline, *window)] for cut in _CUTS)
            end = next((found[-1] for found in ends if found), start + most)
            piece = sentence[start : start + min(most, len(outline[start:end].rstrip()))]
        else:
            piece = sentence[start:]
        if is_pronounceable(piece):
            yield piece
        start = end
        while outline[start : start + 1].isspace():
            start += 1
