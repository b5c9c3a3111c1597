"""`export`: write a voice for another runtime, or as a small folder of our own."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tts_trainer.build import parse
from tts_trainer.console import working_on
from tts_trainer.errors import UserError, suggest
from tts_trainer.export.card import Card
from tts_trainer.export.kokoro import export_kokoro
from tts_trainer.export.origin import NO_LICENCE, Origin, find_origin, licence_in, read_scores
from tts_trainer.export.piper import export_piper
from tts_trainer.export.sherpa import export_sherpa
from tts_trainer.export.styletts2 import export_styletts2
from tts_trainer.export.texts import agreement_with_kokoro
from tts_trainer.export.tracing import Weights
from tts_trainer.outputs import EXPORTS, Output, card_files, check_outputs
from tts_trainer.voice import Voice

logger = logging.getLogger(__name__)

_WITH_LEXICON = ("voice", "sherpa", "onnx")


@dataclass
class Request:
    voice: str | None
    format: str
    out: str | None
    allow: list[str] = field(default_factory=list)
    weights: Weights = "fp32"
    license: str | None = None
    scores: str | None = None
    text: str | None = None
    speaker: str | None = None
    language: str | None = None
    corpus_words: bool = False
    keep_lexicon: bool = True

    def __post_init__(self) -> None:
        if self.text and re.search("[\ud800-\udfff]", self.text):
            raise ValueError(f"text={self.text} has bytes that are not UTF-8. Set your terminal to UTF-8")
        if self.format == "voice" and self.weights != "fp32":
            raise ValueError(
                f"weights={self.weights} is for the ONNX formats. A voice folder keeps its weights exactly"
            )
        if self.license is not None:
            self.license = self.license.lower()
            if not re.fullmatch(r"[a-z0-9][a-z0-9.+-]*", self.license):
                raise ValueError(f"license={self.license} must be one of the hub's names, such as cc-by-4.0 or other")


def export(config: Mapping[str, Any]) -> None:
    request = parse(Request, config)
    if request.format not in EXPORTS:
        raise UserError(f"There is no format {request.format!r}. {suggest(request.format, EXPORTS)}")
    if request.voice is None or request.out is None:
        raise UserError("Say what to export and where to, such as voice=runs/mine format=piper out=mine.onnx.")
    out = Output("out", request.out, EXPORTS[request.format])
    check_outputs(out, inputs={"voice": request.voice})

    with working_on("exporting"):
        voice = _publishable(Voice.load(request.voice, allow=request.allow), request)
        origin = find_origin(request.voice, voice)
        if request.scores:
            origin.facts["scores"] = read_scores(request.scores, voice.description.step)
        card = Card(voice, *_speaker_and_language(voice, origin, request), request.text)
        sample = card.speak_sample()
        readme, audio = card_files(out.path, is_folder=not out.kind.suffixes)
        with out.replacing() as path:
            origin.licence = {"license": request.license} if request.license else origin.licence or licence_in(readme)
            _write(request, path, card, origin.transcripts)
            card.write(readme, audio, sample, origin, request.format, path)
        licence = origin.licence.get("license", NO_LICENCE)
        logger.info("Wrote %s. Its model card is %s, with the licence %s.", path, readme, licence)
        if (entries := len(voice.tokenizer.lexicon)) and request.format in _WITH_LEXICON:
            logger.info("It holds the %d word(s) of the voice's lexicon. keep_lexicon=false leaves them out.", entries)


def _write(request: Request, path: Path, card: Card, transcripts: Mapping[str, list[str]]) -> None:
    """A runtime's export has the card's language as its own. A voice folder keeps the voice's."""
    if request.format == "voice":
        return card.voice.save(path)
    tokenizer, texts = card.voice.tokenizer, transcripts.get(card.language, ())
    description = replace(card.voice.description, tokenizer=tokenizer.in_language(card.language).to_dict())
    voice = Voice(card.voice.model, description)
    if request.format == "kokoro":
        export_kokoro(voice, path, texts, request.weights)
        for language in dict.fromkeys([card.language, *transcripts]):
            logger.info("%s", agreement_with_kokoro(tokenizer.in_language(language), transcripts.get(language, ())))
    elif request.format == "onnx":
        export_styletts2(voice, path, texts, request.weights)
    elif request.format == "sherpa":
        export_sherpa(voice, path, texts, request.weights, request.corpus_words)
    else:
        export_piper(voice, path, texts, request.weights, voice.speaker_id(card.speaker) if card.speaker else 0)
    if request.format in ("piper", "sherpa") and (others := [own for own in transcripts if own != card.language]):
        logger.info(
            "This export reads every text as %s. The voice also learnt %s: export it again with language=%s for that.",
            *(card.language, ", ".join(others), others[0]),
        )


def _publishable(voice: Voice, request: Request) -> Voice:
    """Returns the voice without the path of a default reference recording, and if asked without its lexicon."""
    description = voice.description
    if description.synthesis.get("reference"):
        logger.warning("The voice's synthesis.reference is a file of this machine, so the export does without it.")
        description = replace(description, synthesis=description.synthesis | {"reference": None})
    if not request.keep_lexicon:
        description = replace(description, tokenizer=replace(voice.tokenizer, lexicon={}).to_dict())
    return Voice(voice.model, description)


def _speaker_and_language(voice: Voice, origin: Origin, request: Request) -> tuple[str | None, str]:
    """By default the corpus's main speaker, in their usual language. A fine-tune's first rows are its base's."""
    usual = [name for name in (*origin.languages, voice.description.synthesis.get("speaker")) if name in voice.speakers]
    name = request.speaker if request.speaker is not None else next(iter(usual or voice.speakers), None)
    if name is not None:
        voice.speaker_id(name)  # which refuses an unknown one
    language = request.language or origin.languages.get(name or "", voice.tokenizer.language)
    return name, voice.tokenizer.reader.find_language(language)
