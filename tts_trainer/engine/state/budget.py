"""How long a run takes, and keeping it within `trainer.budget`."""

import math
import time
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from tts_trainer.config.settings import TrainConfig
from tts_trainer.engine.state.allowance import expected_scoring
from tts_trainer.engine.step.optim import Timeline

CHECK_SHARE = 0.05  # of the budget, or of the run's steps, between two looks at the pace
FEWEST_TIMINGS = 5  # of steps, for a look
TOLERANCE = 0.03  # of the budget. Within it, the plan stands
FEWEST_STEPS_BETWEEN_SAVES = 20  # for checkpoint.per_run


@dataclass(frozen=True)
class Pace:
    """How many seconds each part of a run takes."""

    steps: list[float]  # a step of each phase
    validation: float
    save: float  # with the voice and the samples

    def slowest(self, other: "Pace") -> "Pace":
        steps = list(map(max, self.steps, other.steps))
        return Pace(steps, max(self.validation, other.validation), max(self.save, other.save))

    def seconds_for(self, config: TrainConfig, timeline: Timeline, steps: int, done: int = 0) -> float:
        """Returns the estimated time from step `done` to step `steps`, with validation, saves and scoring."""
        spans = [range(max(span.start, done), span.stop) for span in timeline.spans(steps)]
        training = sum(seconds * len(span) for seconds, span in zip(self.steps, spans, strict=True))
        every, minutes, left = steps_between_saves(config, steps), config.checkpoint.every_minutes, steps - done
        saves = 1 + min(
            left - 1, max((left - 1) // every if every else 0, training // (60 * minutes) if minutes else 0)
        )
        interval = config.trainer.validate_every_steps
        validations = 1 + (left - 1) // interval if interval else saves
        scoring = expected_scoring(config, training, left, validations)
        return training + saves * self.save + validations * self.validation + scoring


@dataclass(frozen=True)
class Clock:
    """The time that a run has used. Only time within commands counts, and `began` is when this one started."""

    began: float
    earlier_seconds: float = 0.0

    @property
    def used(self) -> float:
        return self.earlier_seconds + time.time() - self.began

    def state_dict(self) -> dict[str, float]:
        return {**asdict(self), "used": self.used}

    @classmethod
    def from_state(cls, stored: Mapping[str, Any], began: float) -> "Clock":
        is_restart = stored["began"] == began  # within one command, whose clock has run on
        return cls(began, stored["earlier_seconds" if is_restart else "used"])


class Budget:
    """Finds the length that fits what is left of `trainer.budget`, at the run's pace and up to `ceiling` steps."""

    def __init__(self, pace: Pace, ceiling: int, clock: Clock) -> None:
        self.pace, self.ceiling, self.clock = pace, ceiling, clock
        self._phase, self._count, self._seconds = 0, 0, 0.0  # of the steps since the last look

    def state_dict(self) -> dict[str, Any]:
        return {"pace": asdict(self.pace), "ceiling": self.ceiling, **self.clock.state_dict()}

    @classmethod
    def from_state(cls, stored: Mapping[str, Any], began: float) -> "Budget":
        return cls(Pace(**stored["pace"]), stored["ceiling"], Clock.from_state(stored, began))

    def first_length(self, config: TrainConfig, timeline: Timeline) -> int:
        """Returns the most steps that fit, and at least one for each phase."""

        def seconds_for(steps: int) -> float:
            return self.pace.seconds_for(config, Timeline(timeline.phases, config.schedule, steps), steps)

        lengths = range(min(len(timeline.phases), self.ceiling), self.ceiling + 1)
        return lengths[max(0, bisect_right(lengths, self._left(config), key=seconds_for) - 1)]

    def new_length(self, config: TrainConfig, timeline: Timeline, done: int, seconds: float) -> int | None:
        """Notes that the step `done` took `seconds`. Returns another length for the run, if its pace calls for one."""
        phase, whole = bisect_right(timeline.starts, done - 1) - 1, float(config.trainer.budget or math.inf)
        if phase != self._phase:
            self._phase, self._count, self._seconds = phase, 0, 0.0
        self._count, self._seconds = self._count + 1, self._seconds + seconds
        many = max(FEWEST_TIMINGS, CHECK_SHARE * timeline.steps)
        is_due = self._seconds >= CHECK_SHARE * whole or self._count >= many or self.clock.used > whole
        if not is_due or not done < timeline.steps == config.trainer.max_steps:  # else the user has set the length
            return None
        ratio = self._seconds / self._count / self.pace.steps[phase]  # the later phases are taken to change alike
        self._count, self._seconds = 0, 0.0
        self.pace = replace(self.pace, steps=[ratio * step for step in self.pace.steps])

        def seconds_for(steps: int) -> float:
            return self.pace.seconds_for(config, timeline.replanned(done, steps), steps, done)

        if abs(seconds_for(timeline.steps) - self._left(config)) <= TOLERANCE * whole:
            return None
        to_begin = sum(start > done for start in timeline.starts) if timeline.phases[0].steps is None else 0
        lengths = range(min(done + 1 + to_begin, self.ceiling), self.ceiling + 1)
        length = lengths[max(0, bisect_right(lengths, self._left(config), key=seconds_for) - 1)]
        return None if length == timeline.steps else length

    def _left(self, config: TrainConfig) -> float:
        """Rounds to the nearest step, which can take minutes on a CPU."""
        return float(config.trainer.budget or math.inf) - self.clock.used + min(self.pace.steps) / 2


def steps_between_saves(config: TrainConfig, steps: int) -> int | None:
    every, count = config.checkpoint.every_steps, config.checkpoint.per_run
    return min(every or steps, max(FEWEST_STEPS_BETWEEN_SAVES, math.ceil(steps / count))) if count else every


def spoken_time(seconds: float) -> str:
    """Returns a text such as 40 s, 12 min, 3.5 h or 2.1 days."""
    for unit, length, limit in (("s", 1, 100), ("min", 60, 100), ("h", 3600, 48)):
        if (amount := seconds / length) < limit:
            return f"{max(amount, 0.1):.2g} {unit}" if amount < 10 else f"{amount:.0f} {unit}"
    return f"{seconds / 86400:,.1f} days"
