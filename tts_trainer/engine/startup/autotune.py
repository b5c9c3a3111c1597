"""Fitting a new run to its machine: the GPUs that its step fills, shards that fit in memory, and its length."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from tts_trainer.config.settings import TrainConfig
from tts_trainer.data.corpus import Corpus
from tts_trainer.data.plan import Step
from tts_trainer.engine.devices.hardware import PeakMemory, memory_within_reach
from tts_trainer.engine.launch.faults import GIB, memory_report
from tts_trainer.engine.startup.rehearsal import Rehearsal, typical
from tts_trainer.engine.state import adjustments
from tts_trainer.engine.state.budget import Budget, Clock, Pace, spoken_time
from tts_trainer.engine.state.run import Run
from tts_trainer.engine.step.building import build_stepper, plan_steps
from tts_trainer.errors import ConfigError

logger = logging.getLogger(__name__)

# Of the memory within reach. A GPU's rest is for fragments and NCCL; a host's is for workers, saves and others.
USABLE_SHARE = {"cuda": 0.8, "cpu": 0.5}
UTMOST_SHARE = 0.95  # for a shard that cannot shrink, or whose size the user gave
FEWEST_STEPS_AN_EPOCH = 4  # so that the steps of a small corpus still differ
STEPS_AN_EPOCH_TO_GROW = 40  # about as many as the VITS paper's batch makes of LJSpeech
LARGEST_CPU_SHARD = 12  # seconds. Larger ones are no faster there
GROWTH = 4.0  # at most, from one trial to the next
CLOSE_ENOUGH = 1.1
MOST_STEPS = 10**8


def with_step_for(config: TrainConfig, corpus: Corpus, devices: int, are_gpus: bool) -> tuple[TrainConfig, int]:
    """Returns the config of a new run with the audio in its step, and how many of the devices that step fills.

    The recipe's step shrinks for a small corpus, and grows for many GPUs. A step that the user gave stays.
    """
    batch, origin, audio = config.batch, config.origin, corpus.train.seconds
    if (step := batch.step_seconds) is None:
        return config.updated("batch", shards=devices) if batch.shards == "auto" else config, devices
    can_idle = batch.shards == "auto" and (are_gpus or origin.names("batch.device_seconds"))
    if not origin.names("batch.step_seconds"):
        step = min(step, math.ceil(audio / FEWEST_STEPS_AN_EPOCH))
        most = min(batch.max_step_seconds or 0, audio / STEPS_AN_EPOCH_TO_GROW, devices * batch.device_seconds)
        if can_idle and (grown := most // batch.device_seconds * batch.device_seconds) > step:
            logger.info("To fill more of the %d GPUs, a step grows from %g s of audio to %g s.", devices, step, grown)
            step = grown
    filled = min(devices, max(1, int(step // batch.device_seconds))) if can_idle else devices
    if filled < devices:
        logger.info(
            "A step of %g s of audio fills %d of the %d GPUs, and more would be no faster. batch.shards=%d uses all.",
            *(step, filled, devices, devices),
        )
    return config.updated("batch", step_seconds=float(step)), filled


def tuned(run: Run, devices: int, local_ranks: int, clock: Clock) -> tuple[Run, Pace | None, list[str]]:
    """Settles a new run's batch and length, alike on every rank, for the `devices` that share its step.

    Returns it with its pace if it was rehearsed, and the phases in which its voice cannot speak.
    """
    trainer = run.config.trainer
    if trainer.budget and trainer.schedule_steps != "auto" and run.config.origin.names("trainer.budget"):
        raise ConfigError("trainer.budget chooses trainer.schedule_steps. Give one of them.")
    has_budget = bool(trainer.budget) and trainer.schedule_steps == "auto"
    if not (trainer.rehearse or has_budget or run.config.batch.seconds == "auto"):
        return _with_length(with_batch(run, devices, float(run.config.batch.seconds)), None), None, []
    rehearsal = Rehearsal(run)
    run = _with_batch_that_fits(run, rehearsal, devices, local_ranks)
    pace = rehearsal.pace(run) if trainer.rehearse or has_budget else None
    rehearsal.undo()
    budget = Budget(pace, _most_steps(run), clock) if pace and has_budget else None
    return _with_length(run, budget), pace, rehearsal.mute


def with_batch(run: Run, devices: int, seconds: float) -> Run:
    """Cuts the step into shards of at most `seconds`, unless the config gives their size or number."""
    batch, step = run.config.batch, run.config.batch.step_seconds or seconds * devices
    shards = batch.shards
    if batch.seconds != "auto":
        seconds, shards = batch.seconds, max(1, round(step / batch.seconds)) if shards == "auto" else shards
    elif batch.step_seconds:
        shards = devices * math.ceil(step / devices / seconds) if shards == "auto" else shards  # as many on each
        seconds = min(seconds, math.ceil(100 * step / shards) / 100)
    config = run.config.updated("batch", seconds=float(seconds), shards=shards)
    return replace(run, config=config, plan=plan_steps(config, run.corpus))


def _with_batch_that_fits(run: Run, rehearsal: Rehearsal, devices: int, local_ranks: int) -> Run:
    batch, memory = run.config.batch, _ShardMemory(run, rehearsal, local_ranks)
    if batch.seconds == "auto":
        step = batch.step_seconds or run.corpus.train.seconds / FEWEST_STEPS_AN_EPOCH
        most = math.ceil(step / (devices if batch.shards == "auto" else batch.shards))
        most = min(most, LARGEST_CPU_SHARD) if rehearsal.device.type == "cpu" and batch.step_seconds else most
        return with_batch(run, devices, min(run.group.gather(memory.largest_seconds(most))))
    if (splits := max(run.group.gather(memory.fewest_splits(batch.seconds)))) != batch.splits:
        logger.warning(
            "Shards of %g s do not fit in memory, so each is cut into %d (batch.splits). Steps keep their clips.",
            *(batch.seconds, splits),
        )
        change = 0, "batch.splits", batch.splits, splits, "the rehearsal"
        run.group.on_leader(lambda: adjustments.record(run.folder.path, *change))
    return with_batch(replace(run, config=run.config.updated("batch", splits=splits)), devices, batch.seconds)


class _ShardMemory:
    """Finds what fits by trying the fullest shard of every length class, since any of them may be the costliest."""

    def __init__(self, run: Run, rehearsal: Rehearsal, local_ranks: int) -> None:
        self.run, self.rehearsal, self.on_cpu = run, rehearsal, rehearsal.device.type == "cpu"
        self.reach = min(memory_within_reach(device, local_ranks) for device in run.stepper.replicas.devices)
        self.allowed = USABLE_SHARE[rehearsal.device.type] * self.reach
        if run.config.trainer.graphs is True and not self.on_cpu:
            self.allowed /= 2  # the graphs' pool keeps one shard's activations while validation makes another's
        limits = run.corpus.limits
        self.frame_seconds = limits.hop_length / limits.sample_rate
        self.longest = float(run.corpus.train.frames.max()) * self.frame_seconds

    def largest_seconds(self, most: int) -> float:
        if self._surely_fits(self._fullest(most), self.allowed):
            return most
        first = most if most <= GROWTH * self.longest and not self.on_cpu else min(math.ceil(self.longest), most)
        while not (seconds := largest_fitting(self._peak_at, self.allowed, first, most)):
            if first == 1 or all(step.totals.clips == 1 for step in self._fullest(first)):
                raise self._too_long(f"In the phase {self.rehearsal.phase}, even the longest clip alone")
            first, most = first // 2, first - 1
        return seconds

    def fewest_splits(self, seconds: float) -> int:
        splits, utmost = self.run.config.batch.splits, UTMOST_SHARE * self.reach
        while not self._surely_fits(steps := self._fullest(seconds, splits), self.allowed):
            if max(self.rehearsal.peaks(steps, [utmost] * len(steps))) <= utmost:
                break
            if all(step.totals.clips == 1 for step in steps):
                raise self._too_long(f"In the phase {self.rehearsal.phase}, even the longest clip alone")
            splits *= 2
        return splits

    def _fullest(self, seconds: float, splits: int | None = None) -> list[Step]:
        splits = splits or self.run.config.batch.splits
        return plan_steps(self.run.config.updated("batch", seconds=seconds, splits=splits), self.run.corpus).fullest()

    def _surely_fits(self, steps: Sequence[Step], allowed: float) -> bool:
        """On a CPU, trials are slow and running out kills the process. So most shards are only predicted."""
        if not self.on_cpu:
            return False
        with PeakMemory(self.rehearsal.device) as idle:
            tried = typical(steps)
        (peak,) = self.rehearsal.peaks([tried])
        growth = max(0, peak - idle.bytes) / (tried.totals.clips * tried.shards[0].frames)  # for each frame
        if peak < math.inf and idle.bytes + growth * steps[-1].shards[0].frames > self.reach:
            raise self._too_long("By what shorter clips took, the longest clip alone")
        can_shrink = [step.totals.clips * step.shards[0].frames for step in steps if step.totals.clips > 1]
        return peak < math.inf and idle.bytes + growth * max(can_shrink, default=0) <= allowed

    def _peak_at(self, seconds: int) -> float:
        steps = self._fullest(seconds)
        limits = [self.allowed if step.totals.clips > 1 else UTMOST_SHARE * self.reach for step in steps]
        peaks = self.rehearsal.peaks(steps, limits)
        if max(peaks) < math.inf:
            logger.info(
                "Shards of %d s need %.1f GiB, of %.1f GiB within reach.", seconds, max(peaks) / GIB, self.reach / GIB
            )
        return self.allowed * max(peak / limit for peak, limit in zip(peaks, limits, strict=True))

    def _too_long(self, clip: str) -> ConfigError:
        return ConfigError(
            f"{clip}, of {self.longest:.1f} s, needs more than the {self.reach / GIB:.1f} GiB within reach. Lower "
            f"data.max_seconds, or choose a smaller size. {memory_report()}"
        )


def largest_fitting(peak_at: Callable[[int], float], budget: float, least: int, most: int) -> int:
    """Returns a size from `least` to `most` that was tried and fitted, or 0.

    Each trial is where the line through the last two predicts the budget.
    """
    best, best_peak, size, too_large = 0, 0.0, least, math.inf
    while size >= best * CLOSE_ENOUGH or best < size == most:
        if (peak := peak_at(size)) > budget:
            if not best:
                return 0
            too_large, size = size, (best + size) // 2
        else:
            slope = (peak - best_peak) / (size - best)
            reach = size + (budget - peak) / slope if slope > 0 else math.inf
            best, best_peak = size, peak
            size = int(min(reach, GROWTH * size, (size + too_large) / 2, most))
    return best


def _most_steps(run: Run) -> int:
    """Returns the fewest steps that any of the user's limits allows or, without one, any of the recipe's."""
    trainer, origin = run.config.trainer, run.config.origin
    limits = {"trainer.max_steps": trainer.max_steps}
    if trainer.max_epochs:
        limits["trainer.max_epochs"] = math.ceil(trainer.max_epochs * run.plan.steps_per_epoch)
    fills = trainer.budget and trainer.fill_budget  # it then gives way only to a limit on the command line
    if own := [steps for key, steps in limits.items() if (key in origin.given if fills else origin.names(key))]:
        return min(own)
    if trainer.schedule_steps != "auto" or (origin.whole and not trainer.budget):
        return trainer.max_steps
    return MOST_STEPS if fills else min(limits.values())


def _with_length(run: Run, budget: Budget | None) -> Run:
    config, trainer, steps = run.config, run.config.trainer, _most_steps(run)
    if budget:
        timeline = run.stepper.timeline
        steps = min(run.group.gather(budget.first_length(config, timeline)))
        needed = budget.clock.used + budget.pace.seconds_for(config, timeline.replanned(0, steps), steps)
        if steps <= len(timeline.phases) and needed > float(trainer.budget or 0):
            logger.warning(
                "trainer.budget is too short: the start and one step in each phase take %s.", spoken_time(needed)
            )
    config = config.updated(
        "origin", replaced_steps=trainer.max_steps if budget or steps != trainer.max_steps else None
    )
    schedule_steps = steps if trainer.schedule_steps == "auto" else trainer.schedule_steps
    config = config.updated("trainer", max_steps=steps, schedule_steps=schedule_steps)
    return replace(run, config=config, stepper=build_stepper(config, run.stepper.replicas, run.group), budget=budget)
