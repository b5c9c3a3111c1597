"""What a speech recogniser hears, and how far that is from a transcript."""

import re
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import soxr
import torch

from tts_trainer.errors import UserError
from tts_trainer.install import require_extra

MARGIN_SECONDS = 0.2  # recognisers miss a word that begins with the clip
WHISPER_WINDOW_SECONDS = 30


@dataclass(frozen=True)
class Errors:
    """Counts, so that a sum over clips weighs each by its length."""

    wrong_words: int = 0
    words: int = 0
    wrong_characters: int = 0
    characters: int = 0

    def __add__(self, other: "Errors") -> "Errors":
        return Errors(*(own + theirs for own, theirs in zip(astuple(self), astuple(other), strict=True)))

    @property
    def word_rate(self) -> float:
        return self.wrong_words / max(1, self.words)

    @property
    def character_rate(self) -> float:
        return self.wrong_characters / max(1, self.characters)


def count_errors(transcript: str, heard: str, language: str) -> Errors:
    """After Whisper's normalisation, which evens out case, punctuation and, in English, numbers and contractions."""
    from transformers.models.whisper.english_normalizer import BasicTextNormalizer, EnglishTextNormalizer

    jiwer = require_extra("jiwer", "evaluate")
    normalize = EnglishTextNormalizer({}) if language.startswith("en") else BasicTextNormalizer()
    spoken = re.sub(r"[][()]", " ", transcript)  # the normaliser takes what is in brackets for a remark, and drops it
    expected, actual = (" ".join(normalize(text).split()) for text in (spoken, heard))
    if not expected:
        return Errors(len(actual.split()), 0, len(actual), 0)
    counts = (jiwer.process_words(expected, actual), jiwer.process_characters(expected, actual))
    words, characters = (count.substitutions + count.deletions + count.insertions for count in counts)
    return Errors(words, len(expected.split()), characters, len(expected))


class Recognizer:
    """Whisper, or any other recogniser that transformers has, from a Hugging Face id or a folder."""

    def __init__(self, name: str, language: str, device: torch.device | str | None = None) -> None:
        from transformers import logging, pipeline

        require_extra("jiwer", "evaluate")
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            device = device or ("cuda:0" if torch.cuda.is_available() else "cpu")
            self._pipeline: Any = pipeline("automatic-speech-recognition", name, device=device, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise UserError(f"recognizer={name} cannot be loaded: {str(error).splitlines()[0]}") from error
        self._language = language.partition("-")[0].partition("+")[0]

    def hear(self, wave: np.ndarray, sample_rate: int) -> str:
        rate = self._pipeline.feature_extractor.sampling_rate
        wave = np.pad(soxr.resample(wave, sample_rate, rate), round(MARGIN_SECONDS * rate))
        return str(self._pipeline(wave, **self._options(len(wave) / rate))["text"]).strip()

    def _options(self, seconds: float) -> dict[str, Any]:
        model = self._pipeline.model
        if model.config.model_type != "whisper":
            return {}
        most_tokens = min(400, 10 + round(12 * seconds))  # it may loop on bad audio
        decoding: dict[str, Any] = {"num_beams": 1, "max_new_tokens": most_tokens}
        if f"<|{self._language}|>" in getattr(model.generation_config, "lang_to_id", ()):
            decoding["language"] = self._language
        return {"generate_kwargs": decoding, "return_timestamps": seconds > WHISPER_WINDOW_SECONDS}
