"""The published models that rate a clip. Any of them may be missing."""

from collections import defaultdict
from collections.abc import Callable
from typing import Protocol, TypeVar

import numpy as np
import torch

from tts_trainer.errors import UserError
from tts_trainer.evaluation.naturalness import Dnsmos, Naturalness
from tts_trainer.evaluation.ratings import Rating
from tts_trainer.evaluation.recognizer import Recognizer, count_errors
from tts_trainer.randomness import seeded
from tts_trainer.speaking.embeddings import SpeakerEncoder, centroid

T = TypeVar("T")


class Line(Protocol):
    """A recording's name, and who says what in it."""

    @property
    def name(self) -> str: ...
    @property
    def speaker(self) -> str: ...
    @property
    def text(self) -> str: ...
    @property
    def language(self) -> str | None: ...


class Judges:
    """None or False leaves a model out. `missing` says, by the config's key, why one that was wanted is not there.

    They compute in float32, even within a caller's autocast, so that a score does not depend on a run's precision.
    """

    def __init__(
        self,
        recognizer: str | None,
        naturalness: bool,
        speaker_encoder: str | None,
        language: str,
        device: torch.device | str = "cpu",
        dnsmos: bool = False,
    ) -> None:
        self.language, self.device = language, torch.device(device)
        self.missing: dict[str, str] = {}
        self._recordings: dict[str, dict[str, np.ndarray]] = defaultdict(dict)  # embeddings, by speaker and name
        self.naturalness = self.encoder = self.recognizer = None
        self.dnsmos = self._load("dnsmos", "DNSMOS is", Dnsmos) if dnsmos else None
        if naturalness:
            self.naturalness = self._load("naturalness", "Naturalness is", lambda: Naturalness(device))
        if speaker_encoder:
            self.encoder = self._load("speaker_encoder", "Likeness is", lambda: SpeakerEncoder(speaker_encoder, device))
        if recognizer:
            self.recognizer = self._load("recognizer", "Errors are", lambda: Recognizer(recognizer, language, device))

    def to(self, device: torch.device | str) -> None:
        """Moves the models. The enrolled recordings stay on the host."""
        self.device = torch.device(device)
        for judge in (self.naturalness, self.encoder, self.recognizer):
            if judge:
                judge.to(device)

    def enrol(self, line: Line, wave: np.ndarray, sample_rate: int) -> None:
        """Adds a recording to those that likeness to its speaker is measured against."""
        if self.encoder:
            with torch.autocast(self.device.type, enabled=False):
                self._recordings[line.speaker][line.name] = self.encoder.embed(wave, sample_rate)

    def rate(self, line: Line, wave: np.ndarray, sample_rate: int) -> Rating:
        """Likeness is to the speaker's other recordings, so that it compares alike for a recording and a voice."""
        others = [embedding for name, embedding in self._recordings[line.speaker].items() if name != line.name]
        with torch.autocast(self.device.type, enabled=False):
            heard = self.recognizer.hear(wave, sample_rate, line.language) if self.recognizer else None
            return Rating(
                self.naturalness.score(wave, sample_rate) if self.naturalness else None,
                float(self.encoder.embed(wave, sample_rate) @ centroid(others)) if self.encoder and others else None,
                heard,
                None if heard is None else count_errors(line.text, heard, line.language or self.language),
                self.dnsmos.score(wave, sample_rate) if self.dnsmos else None,
            )

    def _load(self, key: str, subject: str, load: Callable[[], T]) -> T | None:
        try:
            with seeded(torch.device("cpu"), 0):
                return load()
        except UserError as error:
            self.missing[key] = f"{subject} not scored. {error}"
            return None
