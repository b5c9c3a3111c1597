"""Stress marks in Cyrillic, which espeak-ng ignores or stumbles on. The stress is moved in its phonemes instead."""

import unicodedata

import regex

from tts_trainer.text import espeak
from tts_trainer.text.languages import code_of
from tts_trainer.text.marks import ACUTE

_MARKED_WORD = regex.compile(rf"\p{{Cyrl}}+{ACUTE}[\p{{Cyrl}}{ACUTE}]*")
_VOWEL_LETTERS = {"ru": "аеёиоуыэюя", "uk": "аеєиіїоуюя", "be": "аеёіоуыэюя", "bg": "аеиоуъюя"}
_NUCLEUS = regex.compile(r'([ˈˌ]?)(j?)([aɑʌɐeɛiɪoɔɵuʊyəɨɤ]["ː]?)(?!\^)')  # ɪ^ is a soft sign
_ALWAYS_HARD = "жшц"


def with_stress(text: str, language: str, build: str) -> str:
    """Returns the text without stress marks, and with [[IPA]] for each word that espeak-ng would stress otherwise."""
    if code_of(language) not in _VOWEL_LETTERS:
        return _MARKED_WORD.sub(lambda word: word[0].replace(ACUTE, ""), text)
    return _MARKED_WORD.sub(lambda word: _stressed(word[0], language, build), text)


def move_stress(phonemes: str, word: str, target: int, code: str) -> str | None:
    """Returns a word's phonemes stressed on its `target`th vowel, or None if letters and sounds do not pair up."""
    places = [index for index, letter in enumerate(word) if letter in _VOWEL_LETTERS[code]]
    if len(_NUCLEUS.findall(phonemes)) != len(places):
        return None
    numbers = iter(range(len(places)))

    def rewrite(nucleus: regex.Match[str]) -> str:
        number, (_, glide, vowel) = next(numbers), nucleus.groups()
        if code == "ru":
            vowel = _russian_vowel(word, places[number], number - target)
        elif code == "bg":
            vowel = {"ɐ": "a"}.get(vowel, vowel) if number == target else {"a": "ɐ"}.get(vowel, vowel)
        if number != target:
            return glide + vowel
        return f"ˈj{vowel}" if glide and code == "ru" and word[places[number]] in "юя" else f"{glide}ˈ{vowel}"

    return _NUCLEUS.sub(rewrite, phonemes)


def _stressed(marked: str, language: str, build: str) -> str:
    word, code = marked.replace(ACUTE, ""), code_of(language)
    target = sum(letter in _VOWEL_LETTERS[code] for letter in marked.lower().rpartition(ACUTE)[0]) - 1
    phonemes = "".join(espeak.phonemize(word.lower(), language, build))
    stresses = [mark == "ˈ" for mark, _, _ in _NUCLEUS.findall(phonemes)]
    if stresses == [number == target for number in range(len(stresses))]:
        return word
    moved = move_stress(phonemes, word.lower(), target, code)
    return f"[[{unicodedata.normalize('NFD', moved)}]]" if moved else marked  # a mark that is left is reported


def _russian_vowel(word: str, place: int, distance: int) -> str:
    """Returns espeak-ng's symbol for the vowel at `place`, which is `distance` syllables after the stress."""
    letter, before, last = word[place], word[place - 1 : place], place == len(word) - 1
    at_edge = last or not place
    after_consonant = bool(before) and before not in _VOWEL_LETTERS["ru"] + "ьъ"
    hard = bool(before) and before in _ALWAYS_HARD
    if letter == "а":
        return "ɑ" if distance == 0 else "a" if distance == -1 or at_edge else "ʌ"
    if letter == "я":
        return "a" if not after_consonant or distance == -1 else "ɑ" if distance == 0 else "ʌ"
    if letter == "е" and distance:
        return "y" if hard else "ɪ" if at_edge and not after_consonant else "i"
    if letter == "и":
        return "y" if hard else "ɪ" if at_edge else "i"
    if letter == "ю":
        return 'u"' if after_consonant else "u"
    if letter == "о":
        return "ʌ" if distance else "o"
    return {"е": "ɛ" if hard else "e", "ё": "o" if hard else "ɵ", "у": "u", "ы": "y", "э": "ɛ"}[letter]
