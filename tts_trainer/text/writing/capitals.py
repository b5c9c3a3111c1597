"""Text in capitals, in which espeak-ng would take IT and US for abbreviations."""

from collections.abc import Callable

import regex

from tts_trainer.text.marks import lower

_WORD = regex.compile(r"(?<![\p{L}\p{N}])\p{Lu}[\p{Lu}\p{M}'’]*(?![\p{L}\p{N}$])")
_RUN = regex.compile(r"\b(?:\p{Lu}[\p{Lu}\p{M}'’]*[ -]){2,}\p{Lu}[\p{Lu}\p{M}'’]*\b")
_ROMAN = regex.compile(r"(?=..)X{0,3}(?:IX|IV|V?I{0,3})")
_WITHIN_A_SENTENCE = regex.compile(r"(?<=[\p{L}\p{N},;:][^\p{L}\p{N}.!?\n]+)(?!I['’])\p{Lu}(?=[\p{Ll}'’])")


def in_ordinary_case(text: str, language: str, expand: Callable[[str], str]) -> str:
    """Lowers a text that is all in capitals, or a run of three such words, and applies `expand` to it.

    `expand` finds names and months by their first capital, so each word keeps that until it has run.
    """

    def titled(found: regex.Match[str]) -> str:
        word = found[0]
        if word == "A" and not found.string.startswith(".", found.end()):
            return "a"
        if word in ("US", "IT") and found.string.endswith("THE ", 0, found.start()):
            return word
        numeral = _ROMAN.fullmatch(word) and (word != "VI" or language.startswith("en"))  # a pronoun in several
        return word if numeral else word[0] + lower(word[1:], language)

    def lowered(titled_text: str) -> str:
        return _WITHIN_A_SENTENCE.sub(lambda letter: lower(letter[0], language), titled_text)

    def run(found: regex.Match[str]) -> str:
        has_words = len(regex.findall(r"\p{L}{2,}", found[0])) > 1 and regex.search(r"\p{L}{3}", found[0])
        return lowered(_WORD.sub(titled, found[0])) if has_words else found[0]

    if text.isupper() and not regex.search(r"\p{Lo}", text) and len(regex.findall(r"\p{L}+", text)) > 1:
        return lowered(expand(_WORD.sub(titled, text)))
    return expand(_RUN.sub(run, text))
