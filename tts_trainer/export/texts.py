"""The texts on which an export is tried, and whether a runtime reads them as the voice was trained to."""

from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from itertools import chain, islice
from typing import Any

from babel.lists import format_list

from tts_trainer.install import installed_version
from tts_trainer.text import espeak
from tts_trainer.text.frontends import is_pronounceable
from tts_trainer.text.languages import code_of, locale_of
from tts_trainer.text.tokenizer import Tokenizer, without_symbols
from tts_trainer.voice import Voice

TRIALS = 8  # sentences that are spoken
MOST_TEXTS = 500  # that are read
_ENGLISH = "This voice learnt from recordings, and can now say whatever you write."
_CONTINENTS = ("002", "019", "142", "150", "009")  # as CLDR numbers them
_IN_WORDS = "It has no lexicon: give it money, dates and abbreviations in words, and foreign words respelt."
GIVE_SYMBOLS = "give it symbols in place of text: those of voice.tokenizer.transcribe(text).sentences."

Difference = tuple[str, str, str]  # a text, the voice's symbols for it, and the runtime's
Comparison = Callable[[Tokenizer, Sequence[str]], list[Difference]]


def stock_phrases(language: str) -> list[str]:
    """Returns the names of countries in a language, four to a phrase."""
    locale = locale_of(language)
    names = list(locale.territories.values()) if locale else []
    phrases = [", ".join(names[start : start + 4]) + "." for start in range(0, len(names), 4)]
    return phrases or [f"{number}." for number in range(50)]


def sample_text(language: str) -> str:
    """Returns a text in that language that anyone may see. In any but English it lists the continents."""
    if code_of(language) == "en":
        return _ENGLISH
    if (locale := locale_of(language)) and all(code in locale.territories for code in _CONTINENTS):
        return format_list([locale.territories[code] for code in _CONTINENTS], locale=locale) + "."
    return stock_phrases(language)[-1]


def trial_tokens(voice: Voice, texts: Sequence[str]) -> list[list[int]]:
    """Returns the tokens of a few sentences, or of the symbol table if the voice can say none of them."""
    tokenizer = voice.tokenizer
    symbols = tokenizer.symbols[len(tokenizer.reserved) :]

    def sentences() -> Iterator[Sequence[str]]:
        for text in chain(texts, stock_phrases(tokenizer.language)):
            for sentence in map(tokenizer.spell, tokenizer.transcribe(text).sentences):
                yield without_symbols(sentence, set(sentence).difference(symbols))

    chosen = list(islice(filter(is_pronounceable, sentences()), TRIALS)) or [symbols]
    return [tokenizer.ids([sentence])[: voice.model.max_tokens] for sentence in chosen]


def agreement_with_piper(tokenizer: Tokenizer, texts: Sequence[str]) -> str:
    if tokenizer.frontend == "characters":
        return "Piper takes the letters of a text as they are."
    if tokenizer.frontend != "espeak":
        return f"Piper does not have the front end {tokenizer.frontend}, so {GIVE_SYMBOLS}"
    return _agreement("piper-tts", "piper", differences_in_piper, tokenizer, texts)


def agreement_with_kokoro(tokenizer: Tokenizer, texts: Sequence[str]) -> str:
    if not kokoro_reads_text(tokenizer):
        return f"kokoro-onnx does not read text as this voice does, so set is_phonemes=True and {GIVE_SYMBOLS}"
    if not find_spec("kokoro_onnx"):
        return "To learn whether kokoro-onnx reads text as this voice was trained to, install it and export again."
    return _agreement("kokoro-onnx", "bundled", differences_in_kokoro, tokenizer, texts)


def kokoro_reads_text(tokenizer: Tokenizer) -> bool:
    """Whether the voice learnt the symbols that kokoro-onnx makes of a text, which are espeak-ng's own."""
    return (tokenizer.frontend, tokenizer.convention) == ("espeak", "kokoro")


def piper_phonemizer(voice: str, **config: Any) -> Callable[[str], list[list[str]]]:
    """Returns the runtime's own reader. All of a process's `PiperVoice`s share one initialisation of espeak-ng."""
    from piper import PhonemeType, PiperConfig, PiperVoice

    settings = PiperConfig(0, 1, espeak.SAMPLE_RATE, voice, {}, PhonemeType.ESPEAK, **config)
    data = espeak.data_folder("piper")  # on Windows, its own default fails on accents
    return PiperVoice(None, settings, data, use_tashkeel=False).phonemize


def differences_in_piper(tokenizer: Tokenizer, texts: Sequence[str]) -> list[Difference]:
    phonemize = piper_phonemizer(espeak.voice_file(tokenizer.language, tokenizer.espeak))
    ours = [" | ".join(tokenizer.transcribe(text).sentences) for text in texts]
    theirs = [" | ".join(map("".join, phonemize(text))) for text in texts]
    return [found for found in zip(texts, ours, theirs, strict=True) if found[1] != found[2]]


def differences_in_kokoro(tokenizer: Tokenizer, texts: Sequence[str]) -> list[Difference]:
    from kokoro_onnx.tokenizer import Tokenizer as Runtime

    runtime = Runtime(vocab={symbol: row for row, symbol in enumerate(tokenizer.symbols)})
    language = espeak.language_name(tokenizer.language, tokenizer.espeak)
    ours = [known_symbols(tokenizer, text) for text in texts]
    theirs = [" ".join(runtime.phonemize(text, language).split()) for text in texts]
    return [found for found in zip(texts, ours, theirs, strict=True) if found[1] != found[2]]


def known_symbols(tokenizer: Tokenizer, text: str) -> str:
    """Returns the symbols that the model gets for a text, with a space between its sentences."""
    said = " ".join("".join(tokenizer.spell(sentence)) for sentence in tokenizer.transcribe(text).sentences)
    return " ".join("".join(symbol for symbol in said if symbol in tokenizer.symbols).split())


def _agreement(package: str, build: str, differences: Comparison, tokenizer: Tokenizer, texts: Sequence[str]) -> str:
    """Says what share of the texts, or else of stock phrases, a runtime with that espeak-ng reads as the voice does."""
    texts = texts[:: len(texts) // MOST_TEXTS + 1]
    what, texts = ("transcripts", texts) if texts else ("stock phrases", stock_phrases(tokenizer.language))
    differing = differences(tokenizer, texts)
    alike = len(texts) - len(differing)
    message = (
        f"In {tokenizer.language}, {package} {installed_version(package)} reads {alike} of {len(texts)} {what} "
        f"({100 * alike // len(texts)}%) as this voice does."
    )
    if not differing:
        return message
    advice = _IN_WORDS if tokenizer.espeak == build else f"To match its espeak-ng, fine-tune with text.espeak={build}."
    text, ours, theirs = min(differing, key=lambda difference: len(difference[0]))
    return f"{message} For {text[:80]!r} it has {theirs[:120]!r}, and the voice {ours[:120]!r}. {advice}"
