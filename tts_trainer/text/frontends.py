"""From a text to its symbols, sentence by sentence. A symbol is one NFD code point."""

import re
import unicodedata
from typing import NamedTuple

from tts_trainer.text import espeak
from tts_trainer.text.settings import Frontend

# Letters and marks of the IPA that next to no spelling uses. ə, ɛ, ɔ, ŋ and ð are all in some alphabet.
_ONLY_IPA = re.compile("[ˈˌːɪʊɹɐɑɒʌɜɚɝɾʃʒɡᵻʁɕʑʂʐɫʎɯʰʲ]")
_CAPITAL = re.compile("[A-Z]")
_LANGUAGE_FLAG = re.compile(r"\(([a-z]{2,3}(?:-[a-z0-9]+)*)\)")
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
_SENTENCE_BREAK = re.compile(r"(?<=[.!?।؟])\s+|(?<=[.!?][\"”’'»)])\s+|(?<=[。！？])(?![。！？」』”）])|\n\s*\n")


class Transcription(NamedTuple):
    sentences: list[str]
    switches: list[str]  # the languages whose flags, such as (en), were taken out


def transcribe(text: str, frontend: Frontend, language: str) -> Transcription:
    """With espeak, a text that is IPA already is kept: phonemising it again would spell out its letters."""
    text = _CONTROL.sub(" ", _INVISIBLE.sub("", text))
    if frontend == "characters":
        return Transcription(_split(text.lower()), [])
    if frontend == "phonemes" or is_phonemes(text):
        return Transcription(_split(_LANGUAGE_FLAG.sub("", text)), _switches(text, language))
    flagged = espeak.phonemize(unicodedata.normalize("NFC", text), language)
    sentences = [unicodedata.normalize("NFD", _LANGUAGE_FLAG.sub("", sentence)) for sentence in flagged]
    return Transcription([s for s in sentences if is_pronounceable(s)], _switches("".join(flagged), language))


def has_phonemes(text: str) -> bool:
    return _ONLY_IPA.search(text) is not None


def is_phonemes(text: str) -> bool:
    """Whether all of a text is IPA, rather than a sentence that quotes some."""
    return has_phonemes(text) and not _CAPITAL.search(text)


def is_pronounceable(symbols: str) -> bool:
    return any(symbol.isalnum() and symbol not in "ˈˌː" for symbol in symbols)


def _split(text: str) -> list[str]:
    sentences: list[str] = []
    for piece in _SENTENCE_BREAK.split(unicodedata.normalize("NFD", text)):
        piece = " ".join(piece.split())
        if is_pronounceable(piece):
            sentences.append(piece)
        elif piece and sentences:  # spaced-off punctuation, as in StyleTTS 2's lists
            sentences[-1] += f" {piece}"
    return sentences


def _switches(phonemes: str, language: str) -> list[str]:
    flags = list(dict.fromkeys(_LANGUAGE_FLAG.findall(phonemes)))
    return [flag for flag in flags if flag != language] or flags
