"""Phases and the learning rate, as functions of the step alone."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from tts_trainer.config.settings import ScheduleSettings
from tts_trainer.contract import Phase
from tts_trainer.engine.step.schedules import build_curve


class Timeline:
    """Spreads the phases over `steps`, at least one each. Past the end, the last phase and the last rate go on."""

    def __init__(self, phases: Sequence[Phase], schedule: ScheduleSettings, steps: int) -> None:
        self.phases, self.schedule, self.steps = list(phases), schedule, steps
        self._curve = build_curve(schedule)
        ends = list(accumulate(phase.share for phase in phases))
        self.starts = [0]
        for index, end in enumerate(ends[:-1], start=1):
            latest = steps - (len(phases) - index)
            self.starts.append(max(self.starts[-1] + 1, min(round(steps * end / ends[-1]), latest)))
        if phases[0].steps is not None:  # a short run then ends before the later ones
            self.starts = [0, *accumulate(phase.steps or 1 for phase in phases[:-1])]

    def phase_at(self, step: int) -> Phase:
        return self.phases[bisect_right(self.starts, step) - 1]

    def begins_phase(self, step: int) -> bool:
        return step in self.starts

    def still_recovering(self, steps_done: int) -> list[Phase]:
        """Returns the phases that recover missing weights and have not ended."""
        ends = [*self.starts[1:], max(self.steps, self.starts[-1] + 1)]
        return [phase for phase, end in zip(self.phases, ends, strict=True) if phase.recovers and steps_done < end]

    def rate_factor(self, step: int) -> float:
        warmup = min(1.0, (step + 1) / max(1.0, self.schedule.warmup * self.steps))
        return warmup * self._curve(min(step, self.steps), self.steps)
