"""Whether Piper's runtime, with its own espeak-ng and none of our rewriting, reads text as a voice was trained to."""

from collections.abc import Sequence
from importlib.util import find_spec

from tts_trainer.export.texts import stock_phrases
from tts_trainer.install import installed_version
from tts_trainer.text import espeak
from tts_trainer.text.tokenizer import Tokenizer

MOST_TEXTS = 500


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
    texts = texts[:: len(texts) // MOST_TEXTS + 1]
    what, texts = ("transcripts", texts) if texts else ("stock phrases", stock_phrases(tokenizer.language))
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
