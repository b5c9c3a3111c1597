"""Before a new run: trying what would otherwise fail hours in, measuring its memory and time, and undoing it."""

import logging
import math
import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from statistics import fmean, median

import torch

from tts_trainer.checkpoint import read_checkpoint, write_checkpoint
from tts_trainer.console import log_levels, working_on
from tts_trainer.data.loader import LoadedStep
from tts_trainer.data.plan import Shard, Step
from tts_trainer.engine.devices.group import Group
from tts_trainer.engine.devices.hardware import PeakMemory
from tts_trainer.engine.launch.faults import GIB, is_out_of_memory, memory_report
from tts_trainer.engine.monitoring.samples import sampled_variants, speak_samples
from tts_trainer.engine.monitoring.validation import Validator
from tts_trainer.engine.state.budget import Pace
from tts_trainer.engine.state.run import Run
from tts_trainer.engine.step.building import build_stepper
from tts_trainer.engine.step.optim import Timeline
from tts_trainer.errors import ConfigError
from tts_trainer.files import PARTIAL_SUFFIX, discard

logger = logging.getLogger(__name__)
ROUND_STEPS = 5040  # a trial's step is a multiple of it, so that a pass which runs every few steps does run
TYPICAL_STEPS = 50  # of the plan, for the mean work of a step
LOOP_SECONDS = 0.002  # what the loader, Lightning and the callbacks add to a step


class Rehearsal:
    """Trials on this rank alone. Each round starts from the run's initial weights, which `undo` puts back."""

    def __init__(self, run: Run) -> None:
        self.run, self.device = run, run.stepper.replicas.devices[0]
        self.phase = ""  # of the latest trial
        self.mute: list[str] = []  # the phases after which the voice cannot speak yet
        self._initial = {
            name: item.to("cpu", copy=True) for name, item in run.stepper.replicas.primary.state_dict().items()
        }
        self._trial: Run | None = None  # after a whole round
        self._seconds_for_work: list[float] = []  # by phase, in the latest round

    def peaks(self, steps: Sequence[Step], limits: Sequence[float] | None = None) -> list[float]:
        """Takes each step's one shard through every phase that the run can reach. Returns the most bytes of each.

        It stops when a shard exceeds its limit. One that runs out of memory gets infinity.
        """
        trial, peaks = self._restart(), [0.0] * len(steps)
        # The first step of a phase chooses kernels and creates the optimiser's state, so it misleads. On a CPU,
        # phases of fixed lengths are not worth a second one, since a budget's later plans only move their end.
        timeline = self.run.stepper.timeline
        warm_up = self.device.type == "cuda" or not timeline.phases[0].steps
        for number, phase in enumerate(timeline.phases):
            if not self._can_reach(number):
                break
            self.phase, timings = phase.name, []
            with working_on(f"rehearsing the phase {phase.name}"):
                for turn, index in enumerate([*[0] * warm_up, *range(len(steps))]):
                    step = trial.stepper.timeline.starts[number] + (ROUND_STEPS if turn else 0)
                    seconds, used = self._take(trial, steps[index], step)
                    timings.append(seconds / self._work(steps[index].shards))
                    peaks[index] = max(peaks[index], used)
                    if used == math.inf or (limits and used > limits[index]):
                        return peaks
            self._seconds_for_work.append(median(timings[warm_up:]))
            if trial.stepper.replicas.primary.model.reason_it_cannot_speak():
                self.mute.append(phase.name)
        self._trial = trial
        return peaks

    def pace(self, run: Run) -> Pace:
        """Also tries validation, a sample and a save. `run` has its final batch, and all its ranks call this."""
        if self._trial is None:
            self.peaks([typical(run.plan.fullest())])
        if self._trial is None:
            raise ConfigError(f"Out of memory in the rehearsal of {self.phase}. Lower batch.seconds. {memory_report()}")
        trial = replace(run, stepper=self._trial.stepper)
        with working_on("rehearsing validation and a save"):
            validation, samples = _try_validation(trial), _try_samples(trial)
            began = time.monotonic()
            run.group.on_leader(lambda: _try_saving(trial))
        save, devices = samples + time.monotonic() - began, run.group.ranks * len(run.stepper.replicas.devices)
        work = fmean(self._work(run.plan.step(number).shards[::devices]) for number in range(TYPICAL_STEPS))
        steps = [LOOP_SECONDS + work * seconds for seconds in self._seconds_for_work]
        logger.info("Rehearsed %d phase(s), validation and a save.", len(steps))
        steps += steps[-1:] * (len(run.stepper.timeline.phases) - len(steps))
        return reduce(Pace.slowest, run.group.gather(Pace(steps, validation / devices, save)))

    def undo(self) -> None:
        self._trial = None
        for objective in self.run.stepper.replicas.objectives:
            objective.zero_grad()
        self.run.stepper.replicas.primary.load_state_dict(self._initial)
        torch.cuda.empty_cache()

    def _restart(self) -> Run:
        self.undo()
        self.mute, self._seconds_for_work = [], []
        config, real = self.run.config, self.run.stepper
        stepper = build_stepper(config, real.replicas, Group(), trial=True)
        phases = [replace(phase, steps=2 * ROUND_STEPS) for phase in real.timeline.phases]
        stepper.timeline = Timeline(phases, config.schedule, real.timeline.steps)
        return replace(self.run, stepper=stepper)

    def _can_reach(self, phase: int) -> bool:
        """Only phases of fixed lengths can lie past the end of a run."""
        timeline, budget = self.run.stepper.timeline, self.run.config.trainer.budget
        if timeline.phases[0].steps is None:
            return True
        work, earlier = 2 * float(self.run.corpus.train.frames.mean()), timeline.spans(timeline.starts[phase])
        least = sum(work * seconds * len(span) for seconds, span in zip(self._seconds_for_work, earlier, strict=False))
        steps = max(timeline.steps, self.run.config.trainer.max_steps)
        return timeline.starts[phase] < steps and least < float(budget or math.inf)

    def _take(self, trial: Run, planned: Step, step: int) -> tuple[float, float]:
        """Returns the seconds and the bytes that one shard on each device takes."""
        (shard,), replicas = planned.shards, trial.stepper.replicas
        batch = shard.pad(trial.corpus.train.batch(shard.indices, shard.frames))
        loaded, began = (
            LoadedStep(step, planned.totals, dict.fromkeys(range(len(replicas.devices)), batch)),
            time.monotonic(),
        )
        trial.heartbeat.beat()
        try:
            with PeakMemory(self.device) as peak:
                problems = trial.stepper.step(loaded).problems
                if self.device.type == "cuda":
                    torch.cuda.synchronize(self.device)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            return 0.0, math.inf
        for problem in problems:
            logger.warning("The rehearsal met non-finite values: %s.", problem)
        # In the run, a device's later shards also find the gradients of its first.
        gradients = sum(item.nbytes for item in replicas.primary.parameters() if item.requires_grad)
        return time.monotonic() - began, peak.bytes + gradients

    def _work(self, shards: Sequence[Shard]) -> float:
        """Returns frames. Whatever its length, a clip also costs a window, counted as a clip of the mean length."""
        window = float(self.run.corpus.train.frames.mean())
        return sum(len(shard.indices) * (shard.frames + window) for shard in shards)


def typical(steps: Sequence[Step]) -> Step:
    """Returns the middle one of a plan's length classes, or of two the shorter."""
    return steps[(len(steps) - 1) // 2]


def _try_validation(trial: Run) -> float:
    """Scores one shard, and returns the seconds that all would take. A CPU takes the shortest clips, to save time."""
    validator = Validator(trial)
    if validator.plan is None:
        return 0.0
    began, on_cpu = time.monotonic(), trial.stepper.replicas.devices[0].type == "cpu"
    index = len(validator.plan.shards) - 1 if on_cpu else 0
    validator.score_shards(LoadedStep(0, validator.plan.totals, {index: validator.load(index)}))
    seconds = time.monotonic() - began
    validator.pictures(index)
    return seconds * len(validator.plan.shards)


def _try_samples(trial: Run) -> float:
    speakers, began = len(sampled_variants(trial)), time.monotonic()
    with log_levels({"tts_trainer.models": logging.ERROR}):  # a warning about these weights would only mislead
        speak_samples(trial, most=1)
    return speakers * len(trial.corpus.sample_texts) * (time.monotonic() - began)


def _try_saving(trial: Run) -> None:
    path = trial.folder.checkpoints / f".rehearsal{PARTIAL_SUFFIX}"
    write_checkpoint(path, trial.state_dict())
    try:
        read_checkpoint(path)
        needed = path.stat().st_size * (trial.config.checkpoint.keep + 2)  # with the best, and the one being written
    finally:
        discard(path)
    if needed > (free := shutil.disk_usage(path.parent).free):
        logger.warning(
            "The checkpoints will need %.1f GiB, and the disk has %.1f GiB free. Free some, or lower checkpoint.keep.",
            *(needed / GIB, free / GIB),
        )
