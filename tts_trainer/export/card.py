"""An export's model card, in the Hugging Face hub's format, and its sample. The words are in templates/card.jinja."""

import logging
import os
import re
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from urllib.parse import quote

import numpy as np
import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from tts_trainer.audio.io import write_pieces
from tts_trainer.console import quoted
from tts_trainer.contract import LANGUAGE
from tts_trainer.data.check.findings import printable
from tts_trainer.data.report.summary import duration
from tts_trainer.errors import UserError, escape_controls
from tts_trainer.evaluation.ratings import FIGURES, MEASUREMENTS, shown
from tts_trainer.export.kokoro import MODEL_FILE
from tts_trainer.export.origin import CARD_KEY, NO_LICENCE, SCORED, Origin
from tts_trainer.export.texts import known_symbols, kokoro_reads_text, sample_text
from tts_trainer.files import write_text
from tts_trainer.text import espeak
from tts_trainer.text.languages import code_of, locale_of
from tts_trainer.voice import Voice

logger = logging.getLogger(__name__)


def _plain(text: object) -> str:
    """Returns Markdown that shows a text as it is."""
    return re.sub(r"[\\`*_\[\]<>|#!~&$]", r"\\\g<0>", printable(" ".join(str(text).split())))


_TEMPLATES = Environment(loader=PackageLoader(__package__), trim_blocks=True, undefined=StrictUndefined)
_TEMPLATES.filters |= {"plain": _plain, "shell": quoted, "python": repr, "duration": duration, "shown": shown}
_TEMPLATES.globals |= {"espeak": espeak, "known_symbols": known_symbols, "kokoro_reads_text": kokoro_reads_text}


@dataclass
class Card:
    voice: Voice
    speaker: str | None  # of the sample and the commands
    language: str  # likewise
    text: str | None  # of the sample, if it is not the stock one

    def speak_sample(self) -> np.ndarray | None:
        """A voice that cannot say the stock text is exported without a sample."""
        try:
            if not self.text and self.voice.tokenizer.frontend == "phonemes":  # it may have learnt any notation
                raise UserError("The voice takes phonemes.")
            return self.voice.synthesize(self.text or sample_text(self.language), self.speaker, language=self.language)
        except UserError as error:
            if self.text:
                raise
            logger.warning("The model card has no sample. Give it one with text=. %s", error)
            return None

    def write(self, path: Path, audio: Path, sample: np.ndarray | None, origin: Origin, format: str, out: Path) -> None:
        """Writes the card to `path` and the sample to `audio`, for the export at `out`."""
        facts = origin.facts | {"speaker": self.speaker, "language": self.language}
        languages = list(dict.fromkeys([self.language, *origin.facts.get("languages", ())]))
        codes = (locale.language if (locale := locale_of(language)) else code_of(language) for language in languages)
        metadata = {
            "license": NO_LICENCE,
            **origin.licence,
            "language": list(dict.fromkeys(codes)),
            "pipeline_tag": "text-to-speech",
            "tags": [CARD_KEY, self.voice.description.family],
            **({"base_model": facts["base_model"]} if "base_model" in facts else {}),
            CARD_KEY: facts,
        }
        variants = self.voice.description.variants(with_languages=format == "kokoro")
        own = [name for name, variant in variants.items() if variant.speaker == self.speaker]
        in_language = (name for name in own if variants[name].conditions.get(LANGUAGE) == self.language)
        body = _TEMPLATES.get_template("card.jinja").render(
            vars(self),
            tokenizer=self.voice.tokenizer.in_language(self.language),
            stock_text=sample_text(self.language),
            audio=sample is not None and (audio.name, quote(os.fsencode(audio.name))),
            origin=origin,
            variants=list(variants),
            variant=next(chain(in_language, own), None),
            other_languages=languages[1:],
            headings={name: heading for name, (heading, _) in (FIGURES | MEASUREMENTS).items()} | SCORED,
            format=format,
            out=out,
            kokoro_model=MODEL_FILE if (out / MODEL_FILE).exists() else "kokoro-v1.0.onnx",
        )
        if sample is None:
            audio.unlink(missing_ok=True)
        else:
            write_pieces(audio, [sample], self.voice.sample_rate)
        header = yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True)
        write_text(path, escape_controls(f"---\n{header}---\n\n{body}\n"))
