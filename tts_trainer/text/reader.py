"""From a text to its symbols: the steps that all front ends share, and the choice of one for each language."""

import sys
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, get_args

import regex

from tts_trainer.build import parse
from tts_trainer.errors import ConfigError, DataError, suggest
from tts_trainer.install import installed_version
from tts_trainer.text import espeak, japanese, mandarin, punctuation
from tts_trainer.text.frontends import (
    Reading,
    TextFrontend,
    is_phonemes,
    is_pronounceable,
    split_sentences,
    transcribe,
    without_controls,
)
from tts_trainer.text.languages import code_of, find_language
from tts_trainer.text.lexicon import HELD, LANGUAGE_TAG, MARKUP, Lexicon, Pronunciations
from tts_trainer.text.marks import canonical, lower, plain_letters
from tts_trainer.text.phonemes import read_with_espeak
from tts_trainer.text.settings import PHONETIC, Frontend, TextSettings, default_frontend
from tts_trainer.text.stress import with_stress
from tts_trainer.text.writing import in_words
from tts_trainer.text.writing.abbreviations import inner_stops

_STOP = "\U0010fffd"  # a full stop that ends no sentence, while sentences are split


class Reader:
    """Reads texts as settled `settings` say, with the entries of a lexicon."""

    def __init__(self, settings: TextSettings, lexicon: Mapping[str, str]) -> None:
        self.frontend, self.language, self.build = settings.frontend_name, settings.language, settings.espeak
        self.revision, self._options = int(settings.revision), settings.frontend_options
        self._published = settings.convention if settings.convention in punctuation.CONVENTIONS else None
        self._lexicon, self._has_lexicon = Lexicon(lexicon), bool(lexicon)

    def read(self, text: str, language: str | None = None, *, markup: bool = False) -> Reading:
        """`markup` makes revision 1 take [[IPA]] too, as it may at synthesis."""
        language = self.find_language(language) if language else self.language
        text, frontend = regex.sub(HELD, " ", without_controls(text)), self._frontend_for(language)
        old = self.revision == 1 and frontend in ("espeak", "characters", "phonemes")
        fixable = not old or markup or self._has_lexicon
        if frontend == "phonemes" or (frontend == "espeak" and is_phonemes(MARKUP.sub(" ", text) if fixable else text)):
            text = text if old else MARKUP.sub(r"\1", LANGUAGE_TAG.sub(r"\2", text))
            return Reading(*transcribe(text, "phonemes", language), [])
        whole = Reading([], [], [])
        for own_language, span in [(language, text)] if old else self._spans(text, language):
            sentences, switches, faults = self._read_span(span, own_language, old, fixable)
            if whole.sentences and sentences and not _ends_sentence(whole.sentences[-1]):
                whole.sentences[-1] = _joined(whole.sentences[-1], sentences.pop(0))
            whole = Reading(whole.sentences + sentences, whole.switches + switches, whole.faults + faults)
        return whole

    def find_language(self, marked: str) -> str:
        """Returns the name under which a language is read. Raises DataError if nothing here reads it."""
        if marked == self.language or self.frontend not in PHONETIC:
            return marked
        if not (found := find_language(marked, self.language, self.build)):
            raise DataError(f"There is no language {marked!r}. {suggest(marked, espeak.languages(self.build), 0)}")
        if found != self.language:
            self.version(found)
        return found

    def version(self, language: str) -> str | None:
        """Returns the name and version of what reads a language, once it is known to be installed and able to."""
        frontend = self._frontend_for(language)
        if frontend == "espeak":
            (espeak.check_language if self.revision == 1 else espeak.require_usable)(language, self.build)
            return espeak.version(self.build)
        if frontend in PHONETIC:
            return japanese.version() if frontend == "japanese" else mandarin.version()
        return None if frontend in get_args(Frontend) else self._own.version

    def cache_key(self, language: str) -> tuple[Any, ...] | None:
        """Returns all that a reading depends on besides the lexicon, or None if that is not known."""
        version = self.version(language)
        if self.frontend not in get_args(Frontend) and version is None:
            return None
        libraries = [installed_version(name) for name in ("babel", "unicode-rbnf")]
        libraries += [self._published] if self._published else []
        return self._frontend_for(language), self._options, language, self.revision, self.build, version, libraries

    def _frontend_for(self, language: str) -> str:
        other = self.frontend in PHONETIC and code_of(language) != code_of(self.language)
        return default_frontend(language) if other else self.frontend

    def _spans(self, text: str, language: str) -> Iterator[tuple[str, str]]:
        """Yields the stretches of a text with their languages. A tag such as [EN] opens one, or closes its own."""
        tag, current, start = None, language, 0
        for found in LANGUAGE_TAG.finditer(text):
            named = find_language(found[1], language, self.build) if self.frontend in PHONETIC else found[1].lower()
            if named and (self.frontend in PHONETIC or text.count(f"[{found[1]}]") > 1):
                yield current, text[start : found.start()] + found[2]
                tag, current = (None, language) if found[1] == tag else (found[1], self.find_language(named))
                start = found.end()
        yield current, text[start:]

    def _read_span(self, text: str, language: str, old: bool, fixable: bool) -> Reading:
        frontend, fixed = self._frontend_for(language), Pronunciations()
        text = unicodedata.normalize("NFC", text) if old else canonical(text)
        if fixable:
            text = fixed.hold(self._lexicon.apply(fixed.hold(text)))
        if frontend == "characters":
            return Reading(_characters(text, language, fixed, old), [], [])
        if frontend not in PHONETIC:
            return Reading(self._own_sentences(text, language, fixed), [], [])
        published = self._published if frontend == "espeak" else None  # its runtimes leave numbers to espeak-ng
        if not old and not published:
            text = in_words(plain_letters(text), language)
            text = fixed.hold(with_stress(text, language, self.build) if frontend == "espeak" else text)
        if published:
            read = partial(read_with_espeak, language=language, build=self.build, fixed=fixed, revision=1)
            reading = punctuation.read_between_marks(text, language, published, read)
        elif frontend == "espeak":
            reading = read_with_espeak(text, language, self.build, fixed, self.revision)
        elif frontend == "japanese":
            reading = japanese.read_japanese(text, fixed)
        else:
            reading = mandarin.read_mandarin(text, self.build, fixed)
        sentences = (unicodedata.normalize("NFD", "".join(sentence)) for sentence in reading.sentences)
        return reading._replace(sentences=list(filter(is_pronounceable, sentences)))

    def _own_sentences(self, text: str, language: str, fixed: Pronunciations) -> list[Sequence[str]]:
        """The symbols within [[...]] are separated by spaces."""
        sentences: list[Sequence[str]] = []
        for index, piece in enumerate(regex.split(f"({HELD})", text)):
            if not piece.strip():
                continue
            found = [fixed.of(piece).split()] if index % 2 else self._own.sentences(piece, language)
            if isinstance(found, str) or not all(isinstance(s, str) and s for symbols in found for s in symbols):
                raise ConfigError(f"{self.frontend}.sentences must return a list of lists of symbols, not {found!r}.")
            more: list[Sequence[str]] = [list(symbols) for symbols in found if symbols]
            if sentences and more and not _ends_sentence(sentences[-1]):
                sentences[-1] = [*sentences[-1], *more.pop(0)]
            sentences += more
        return sentences

    @cached_property
    def _own(self) -> TextFrontend:
        """The class must be imported already, since its name may come from a file."""
        module, _, name = self.frontend.rpartition(".")
        kind = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        if not (isinstance(kind, type) and issubclass(kind, TextFrontend)):
            raise ConfigError(
                f"The front end {self.frontend} must be a subclass of tts_trainer.text.frontends.TextFrontend, "
                "and be imported before a voice that uses it."
            )
        return parse(kind, self._options, "text.frontend")


def _characters(text: str, language: str, fixed: Pronunciations, old: bool) -> list[Sequence[str]]:
    if old:
        return list(split_sentences(fixed.restore(text.lower())))
    letters = list(text)
    for index in inner_stops(text, language):
        letters[index] = _STOP
    sentences = split_sentences(fixed.restore(lower("".join(letters), language)))
    return [sentence.replace(_STOP, ".") for sentence in sentences]


def _ends_sentence(symbols: Sequence[str]) -> bool:
    return symbols[-1] in tuple(".!?。！？")


def _joined(first: Sequence[str], second: Sequence[str]) -> Sequence[str]:
    return f"{first.rstrip()} {second}" if isinstance(first, str) else [*first, *second]
