"""How long a run takes, from the times that its rehearsal measured."""

from dataclasses import dataclass, replace

from tts_trainer.contract import Phase
from tts_trainer.engine.loop.allowance import expected_seconds
from tts_trainer.engine.state.run import Run
from tts_trainer.engine.step.timeline import Timeline


@dataclass(frozen=True)
class Pace:
    """In seconds."""

    steps: tuple[float, ...]  # a step of each phase
    validation: float
    save: float  # with the voice and the samples
    mute_phases: tuple[str, ...] = ()  # after which the voice cannot speak yet
    is_rough: bool = True  # the steps were timed on the largest shard, at its first use

    def slowest(self, other: "Pace") -> "Pace":
        steps = tuple(map(max, self.steps, other.steps))
        return replace(
            self, steps=steps, validation=max(self.validation, other.validation), save=max(self.save, other.save)
        )

    def seconds_for(self, run: Run, steps: int) -> float:
        """Of a whole run of that many steps, with its validations and saves."""
        trainer, every = run.config.trainer, run.config.checkpoint
        spread = steps if trainer.schedule_steps == "auto" else trainer.schedule_steps
        spans = phase_spans(Timeline(run.stepper.timeline.phases, run.config.schedule, spread), steps)
        training = sum(seconds * len(span) for seconds, (_, span) in zip(self.steps, spans, strict=True))
        by_count = (steps - 1) // every.every_steps if every.every_steps else 0
        by_clock = training // (60 * every.every_minutes) if every.every_minutes else 0
        saves = 1 + min(steps - 1, max(by_count, by_clock))
        validations = 1 + (steps - 1) // trainer.validate_every_steps if trainer.validate_every_steps else saves
        scoring = expected_seconds(run.config.scoring, training, validations)
        return training + saves * self.save + validations * self.validation + scoring


def phase_spans(timeline: Timeline, steps: int) -> list[tuple[Phase, range]]:
    """Each phase with its steps in a run of that length, counted from 0. A phase past the end has none."""
    ends = [*timeline.starts[1:], steps]
    spans = [range(start, min(end, steps)) for start, end in zip(timeline.starts, ends, strict=True)]
    return list(zip(timeline.phases, spans, strict=True))


def spoken_time(seconds: float) -> str:
    """Such as 40 s, 12 min, 3.5 h or 2.1 days."""
    for unit, length, limit in (("s", 1, 100), ("min", 60, 100), ("h", 3600, 48)):
        if (amount := seconds / length) < limit:
            return f"{max(amount, 0.1):.2g} {unit}" if amount < 10 else f"{amount:.0f} {unit}"
    return f"{seconds / 86400:,.1f} days"
