"""The time that a command may spend on scoring its voice."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tts_trainer.config.settings import ScoringSettings

LEAST_SECONDS = 30  # with less, nothing is scored
EARNED_SECONDS = 10  # before the first scoring, since a run may be stopped long before its end
RECOGNIZER_SECONDS = 180  # with less, the recogniser is left out: it takes most of the time
FEWEST_ROUNDS = 8  # that the allowance must hold, with those of the recordings and the base voice
TYPICAL_CLIP_SECONDS = 3  # for all three judges on a few cores


class Allowance:
    """`share` of the command's expected time. Scorings are spread over it, and one is kept back for the end."""

    def __init__(self, first_step: int, last_step: int, deadline: float | None, share: float | None) -> None:
        self.spent = self.round = 0.0  # seconds in all, and of the latest scoring
        self._first_step, self._last_step, self._deadline, self._share = first_step, last_step, deadline, share
        self._began, self._first_spent = time.time(), 0.0

    @contextmanager
    def spending(self) -> Iterator[None]:
        began = time.time()
        try:
            yield
        finally:
            self.spent += time.time() - began
            self._first_spent = self._first_spent or self.spent

    def total(self, step: int, is_last: bool) -> float:
        if self._share is None:
            return math.inf
        return self._share * self._trained() / (1.0 if is_last else self._progress(step))

    def allows(self, step: int, is_last: bool) -> bool:
        if self._share is None:
            return True
        total = self.total(step, is_last)
        if not self.spent:
            return total >= LEAST_SECONDS and self._share * self._trained() >= EARNED_SECONDS
        spread = (total - self._first_spent - self.round) * self._progress(step)
        return is_last or self.spent + self.round <= self._first_spent + spread

    def _trained(self) -> float:
        return max(time.time() - self._began - self.spent, 1e-6)

    def _progress(self, step: int) -> float:
        by_steps = max(1, step - self._first_step) / max(1, self._last_step - self._first_step)
        by_clock = self._trained() / max(self._deadline - self._began - self.spent, 1e-6) if self._deadline else 0.0
        return min(1.0, max(by_steps, by_clock))


def expected_seconds(settings: ScoringSettings, training_seconds: float, validations: float) -> float:
    """Returns about how long a run will score, before anything has been timed."""
    total = math.inf if settings.share is None else settings.share * training_seconds
    one_round = min(settings.clips * TYPICAL_CLIP_SECONDS, total / FEWEST_ROUNDS)
    return min(total, (validations + 2) * one_round) if total >= LEAST_SECONDS else 0.0
