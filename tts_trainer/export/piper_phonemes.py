"""Whether Piper's runtime, with its own espeak-ng and none of our rewriting, reads text as a voice was trained to."""

import json
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from tts_trainer.install import installed_version
from tts_trainer.text import espeak
from tts_trainer.text.languages import locale_of
from tts_trainer.text.tokenizer import Tokenizer

MOST_TEXTS = 500


def corpus_texts(location: Path) -> list[str]:
    """Returns transcripts from the corpus report of the run that holds a voice, or none if it lies elsewhere."""
    location = location.expanduser()
    for folder in (location, *location.parents[:2]):
        try:
            utterances = json.loads((folder / "corpus_report.json").read_text(encoding="utf-8"))["utterances"]
            texts = list(dict.fromkeys(str(utterance["text"]) for utterance in utterances))
        except (OSError, ValueError, KeyError, TypeError):
            continue
        return texts[:: len(texts) // MOST_TEXTS + 1]
    return []


def describe_agreement(tokenizer: Tokenizer, texts: Sequence[str]) -> str:
    if tokenizer.frontend == "characters":
        return "Piper takes the letters of a text as they are."
    if tokenizer.frontend != "espeak":
        return (
            f"Piper does not have the front end {tokenizer.frontend}, so give it symbols in place of text: "
            "those of voice.tokenizer.transcribe(text).sentences."
        )
    if not find_spec("piper"):
        return "To learn whether Piper reads text as this voice was trained to, install piper-tts and export again."
    what, texts = ("transcripts", texts) if texts else ("stock phrases", _stock_phrases(tokenizer.language))
    differing = differences(tokenizer, texts)
    alike = len(texts) - len(differing)
    message = (
        f"piper-tts {installed_version('piper-tts')} reads {alike} of {len(texts)} {what} "
        f"({alike / len(texts):.0%}) as this voice does."
    )
    if not differing:
        return message
    text, ours, theirs = min(differing, key=lambda difference: len(difference[0]))
    advice = (
        "It has no lexicon and does not write out money, dates or abbreviations, so give it those in words."
        if tokenizer.espeak == "piper"
        else "To match its espeak-ng, train or fine-tune with text.espeak=piper."
    )
    return f"{message} For {text[:80]!r} it has {theirs[:120]!r}, and the voice {ours[:120]!r}. {advice}"


def differences(tokenizer: Tokenizer, texts: Sequence[str]) -> list[tuple[str, str, str]]:
    """Returns each text that the runtime reads otherwise, with our symbols and the runtime's."""
    from piper.phonemize_espeak import EspeakPhonemizer

    runtime, voice = EspeakPhonemizer(), espeak.voice_file(tokenizer.language, tokenizer.espeak)
    ours = [" | ".join(tokenizer.transcribe(text).sentences) for text in texts]
    theirs = [" | ".join(map("".join, runtime.phonemize(voice, text))) for text in texts]
    return [found for found in zip(texts, ours, theirs, strict=True) if found[1] != found[2]]


def _stock_phrases(language: str) -> list[str]:
    """Returns the names of countries in a language, four to a phrase."""
    locale = locale_of(language)
    names = list(locale.territories.values()) if locale else []
    phrases = [", ".join(names[start : start + 4]) + "." for start in range(0, len(names), 4)]
    return phrases or [f"{number}." for number in range(50)]
