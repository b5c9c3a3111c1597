"""The texts on which an export is tried."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from tts_trainer.text.frontends import is_pronounceable
from tts_trainer.text.languages import code_of, locale_of
from tts_trainer.text.tokenizer import Tokenizer, without_symbols
from tts_trainer.voice import Voice

TRIALS = 8
_ENGLISH = "This voice was made from recordings of a person reading aloud, and now it can say whatever you write."


def stock_phrases(language: str) -> list[str]:
    """Returns the names of countries in a language, four to a phrase."""
    locale = locale_of(language)
    names = list(locale.territories.values()) if locale else []
    phrases = [", ".join(names[start : start + 4]) + "." for start in range(0, len(names), 4)]
    return phrases or [f"{number}." for number in range(50)]


def sample_text(tokenizer: Tokenizer, texts: Sequence[str]) -> str:
    """Returns the one of the first few `texts` that is nearest to a hundred characters, or else a stock one."""
    if texts:
        return min(texts[:TRIALS], key=lambda text: abs(len(text) - 100))
    return _ENGLISH if code_of(tokenizer.language) == "en" else stock_phrases(tokenizer.language)[-1]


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
