"""A text as words, in any script: where a clip may end, and what is compared with what was heard."""

from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from itertools import pairwise
from unicodedata import normalize as decompose

import regex

from tts_trainer.evaluation.recognizer import normalize
from tts_trainer.text.languages import code_of
from tts_trainer.text.writing import in_words
from tts_trainer.text.writing.abbreviations import inner_stops

_UNSPACED = r"[\p{Hani}\p{Hira}\p{Kana}\p{Thai}\p{Laoo}\p{Khmr}\p{Mymr}\p{Tibt}]"  # there, each letter is a word
_OPENING = r"(?:[\p{Ps}\p{Pi}¿¡]{0,3})"
_WORD_START = regex.compile(
    r"(?<=\n[^\S\n]{0,80})(?=[-–—«»\"„“][^\S\n])"  # the dash or the mark that opens a line of dialogue
    r"|(?<=\s)(?<!(?:^|\n)[^\S\n]{0,80}[-–—«»\"„“] |\s«\s)(?=«\s|[^\s\w]{0,5}\w)"
    r"|(?<=\w(?:—|--))(?=\w)"
    rf"|(?<=[^\s\p{{Ps}}\p{{Pi}}])(?={_OPENING}(?=\p{{L}}){_UNSPACED})"
    rf"|(?<={_UNSPACED}[。！？，、]?)(?={_OPENING}[\p{{L}}\p{{N}}])"
)
_SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}…\u037e][^\w,;]*$|\n\s*\n[^\w]*$")
_CLAUSE_END = regex.compile(r"(?:[\p{Terminal_Punctuation}\p{Pe}–—\n]|-[-\s])\W*$")


class Ending(IntEnum):
    NONE = 0
    CLAUSE = 1
    SENTENCE = 2


@dataclass(frozen=True, slots=True)
class Word:
    text: str  # with the marks and the space after it, so that the words joined are the text
    letters: str  # as it is said, without case, marks or digits
    ending: Ending


def split_words(text: str, language: str) -> list[Word]:
    if not regex.search(r"\w", text):
        return []
    starts = [found.start() for found in _WORD_START.finditer(text, pos=regex.search(r"\w", text).end())]
    abbreviated, words = set(inner_stops(text, language)), []
    for start, end in pairwise([0, *starts, len(text)]):
        written = text[start:end]
        if _SENTENCE_END.search(written):
            ending = Ending.NONE if start + written.rfind(".") in abbreviated else Ending.SENTENCE
        else:
            ending = Ending.CLAUSE if _CLAUSE_END.search(written) else Ending.NONE
        words.append(Word(written, _letters(written.strip(), language), ending))
    return words


def text_of(words: list[Word]) -> str:
    return " ".join("".join(word.text for word in words).split())


def letters_of(words: list[Word]) -> str:
    return "".join(word.letters for word in words)


@lru_cache(2**15)
def _letters(word: str, language: str) -> str:
    said = regex.sub(r"[][()<>]", "", word)
    if regex.search(r"\p{N}", said):
        said = in_words(said, language)
    if code_of(language) != "en":  # English's normaliser would turn the words back into digits
        said = normalize(said, language)
    return regex.sub(r"[^\p{L}\p{N}]", "", decompose("NFKD", said.casefold()))
