"""Timing a run's ordinary steps in each phase, on all its devices, before it begins."""

import time
from dataclasses import replace
from functools import reduce
from itertools import count
from statistics import fmean

from tts_trainer.console import working_on
from tts_trainer.data.loader import LoadedStep
from tts_trainer.data.plan import Shard
from tts_trainer.engine.startup.pace import Pace
from tts_trainer.engine.startup.rehearsal import load, timed_step, undone_afterwards
from tts_trainer.engine.state.run import Run
from tts_trainer.engine.step.graphs.switch import replayed

ROOMY_SCHEDULE = 10**7  # steps, so that no phase ends while it is timed
TYPICAL_STEPS = 200  # of the plan, for the mean work of a step
FEWEST_TIMINGS = 3  # of whole steps. With no time for so many, each device takes one shard
LOOP_SECONDS = 0.002  # what the loader, Lightning and the callbacks add to a step


def measured_pace(run: Run, rough: Pace, seconds: float) -> Pace:
    """Returns the `rough` pace with better times for the steps, in about `seconds`. The run is unchanged."""
    typical = fmean(_work(run, run.plan.step(number).shards) for number in range(TYPICAL_STEPS))
    costs = [phase.share * step for phase, step in zip(run.stepper.timeline.phases, rough.steps, strict=True)]
    steps = []
    with (
        working_on("measuring the speed"),
        undone_afterwards(run, run.group, ROOMY_SCHEDULE) as trial,
        replayed(trial.stepper, run.config.trainer.graphs, run.folder.path),
    ):
        for start, cost, rough_step in zip(trial.stepper.timeline.starts, costs, rough.steps, strict=True):
            allowed = seconds * cost / sum(costs)
            whole_steps = 2 * FEWEST_TIMINGS * rough_step < allowed
            steps.append(LOOP_SECONDS + typical * _seconds_for_work(trial, start, allowed, whole_steps))
    return reduce(Pace.slowest, run.group.gather(replace(rough, steps=tuple(steps), is_rough=False)))


def _seconds_for_work(trial: Run, start: int, allowed: float, whole_steps: bool) -> float:
    group, began = trial.group, time.monotonic()
    warmed: set[tuple[int, int]] = set()
    seconds = work = 0.0
    for number in count():
        planned = trial.plan.step(number)
        shards = planned.shards if whole_steps else planned.shards[: group.ranks * len(trial.stepper.replicas.devices)]
        batches = {index: load(trial, shards[index]) for index in range(group.rank, len(shards), group.ranks)}
        shapes = {(len(shard.indices), shard.frames) for shard in shards}
        if not shapes <= warmed:  # the first use of a shape compiles kernels, or searches for them
            timed_step(trial, LoadedStep(start + number, planned.totals, batches))
            warmed |= shapes
        seconds += timed_step(trial, LoadedStep(start + number + 1, planned.totals, batches))
        work += _work(trial, shards)
        if any(group.gather(time.monotonic() - began > allowed)):
            break
    return seconds / work


def _work(run: Run, shards: tuple[Shard, ...]) -> float:
    """In frames. Whatever its length, a clip also costs a window, which counts as a clip of the mean length."""
    window = float(run.corpus.train.frames.mean())
    return sum(len(shard.indices) * (shard.frames + window) for shard in shards)
