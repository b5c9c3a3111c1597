"""Everyday writing as the words that a reader says: money, numbers, dates, units, abbreviations and capitals."""

import regex

from tts_trainer.text.languages import code_of
from tts_trainer.text.writing import chinese, english, european
from tts_trainer.text.writing.abbreviations import expand_abbreviations
from tts_trainer.text.writing.amounts import expand_money, expand_units
from tts_trainer.text.writing.capitals import in_ordinary_case
from tts_trainer.text.writing.numbers import Numbers


def in_words(text: str, language: str) -> str:
    text = regex.sub(r"\.(?: \.){2,}", "…", text)
    return in_ordinary_case(text, language, lambda cased: _expand(cased, language))


def _expand(text: str, language: str) -> str:
    code, numbers = code_of(language), Numbers.of(language)
    if code == "en":
        text = english.expand_roman_numerals(text, numbers)
    text = expand_abbreviations(text, language)
    if not regex.search(r"\p{N}", text):
        return text
    if code == "en":
        return english.expand_numbers(text, numbers)
    if code in ("cmn", "zh"):
        return chinese.expand_numbers(expand_units(expand_money(text, numbers), numbers), numbers)
    text = expand_money(european.with_plain_amounts(text, numbers) if numbers.has_words else text, numbers)
    if code == "ja":
        return expand_units(text, numbers)
    return european.expand_numbers(text, numbers) if numbers.has_words else text
