"""The batch of a new run: the largest shard whose memory fits, and as many shards as make the recipe's step."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace

import torch

from tts_trainer.config.settings import TrainConfig
from tts_trainer.console import working_on
from tts_trainer.data.corpus import Corpus
from tts_trainer.data.plan import StepPlan
from tts_trainer.engine.devices.memory import PeakMemory, memory_within_reach
from tts_trainer.engine.launch.faults import GIB, is_out_of_memory, memory_report
from tts_trainer.engine.startup.rehearsal import take_largest_steps, undone_afterwards
from tts_trainer.engine.state.run import Run
from tts_trainer.engine.step.building import plan_steps
from tts_trainer.errors import ConfigError

logger = logging.getLogger(__name__)

# Of the memory within reach. A GPU's rest is for fragments and NCCL; a host's is for workers, saves and others.
USABLE_SHARE = {"cuda": 0.8, "cpu": 0.5}
FEWEST_STEPS_AN_EPOCH = 4  # so that the steps of a small corpus still differ
LARGEST_CPU_SHARD = 12  # seconds. Trying larger ones would take minutes of the run
GROWTH = 2.0  # at most, from one trial to the next
CLOSE_ENOUGH = 1.1


def smallest_plan(config: TrainConfig, corpus: Corpus) -> StepPlan:
    """One clip a step, until the batch is chosen."""
    return plan_steps(config, corpus, seconds=1e-3, shards=1)


def with_chosen_batch(run: Run, local_ranks: int, measure: bool = True) -> Run:
    """Settles `auto` in `batch.seconds` and `batch.shards`. Without `measure`, a shard holds the longest clip."""
    seconds, shards, step = run.config.batch.seconds, run.config.batch.shards, _step_seconds(run)
    devices = run.stepper.replicas.devices
    sharing = run.group.ranks * len(devices) if shards == "auto" else shards
    if seconds == "auto" and not measure:
        seconds = _longest(run)
    if seconds == "auto" and step is None:
        seconds = fit_shard_seconds(run, local_ranks)
    elif seconds == "auto" and step is not None:
        most = min(step / sharing, LARGEST_CPU_SHARD if devices[0].type == "cpu" else math.inf)
        fitting = fit_shard_seconds(run, local_ranks, math.ceil(most))
        if shards == "auto":  # the same number on each device
            shards = sharing * math.ceil(step / sharing / fitting)
        seconds = min(fitting, math.ceil(100 * step / shards) / 100)
    if shards == "auto":
        shards = max(1, round(step / float(seconds))) if step else sharing
    config = replace(run.config, batch=replace(run.config.batch, seconds=float(seconds), shards=shards))
    return replace(run, config=config, plan=plan_steps(config, run.corpus, float(seconds), shards))


def _step_seconds(run: Run) -> float | None:
    """The user's, or the recipe's as far as the corpus has room for it."""
    step = run.config.batch.step_seconds
    if step is None or run.config.origin.names("batch.step_seconds"):
        return step
    return min(step, math.ceil(run.corpus.train.seconds / FEWEST_STEPS_AN_EPOCH))


def _longest(run: Run) -> int:
    clips = run.corpus.train
    return math.ceil(clips.frames.max() * clips.limits.hop_length / clips.limits.sample_rate)


def fit_shard_seconds(run: Run, local_ranks: int, most: int | None = None) -> float:
    """The same on every rank: what the smallest device can take, from the longest clip up to `most`."""
    devices, longest = run.stepper.replicas.devices, _longest(run)
    budget = USABLE_SHARE[devices[0].type] * min(memory_within_reach(device, local_ranks) for device in devices)
    if run.config.trainer.graphs is True and devices[0].type == "cuda":
        budget /= 2  # the graphs' pool keeps one shard's activations while validation makes another's

    def peak_at(seconds: int) -> float:
        plan = plan_steps(run.config, run.corpus, seconds, shards=1)
        try:
            with (
                working_on(f"trying shards of {seconds} s"),
                undone_afterwards(replace(run, plan=plan)) as trial,
                PeakMemory(devices[0]) as peak,
            ):
                for start in trial.stepper.timeline.starts:
                    take_largest_steps(trial, start)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            return math.inf
        finally:
            torch.cuda.empty_cache()
        logger.info("Shards of %d s need %.1f GiB, of the %.1f GiB allowed.", seconds, peak.bytes / GIB, budget / GIB)
        return peak.bytes

    most = most or int(run.corpus.train.seconds / int(run.config.batch.shards) / FEWEST_STEPS_AN_EPOCH)
    seconds = min(run.group.gather(largest_fitting(peak_at, budget, longest, most)))
    if not seconds:
        raise ConfigError(
            f"batch.seconds=auto found that even the longest clip alone, of {longest} s, needs over "
            f"{budget / GIB:.1f} GiB. Lower data.max_seconds, or choose a smaller size. {memory_report()}"
        )
    return float(seconds)


def largest_fitting(peak_at: Callable[[int], float], budget: float, least: int, most: int) -> int:
    """A size from `least` to `most` that was tried and fitted, or 0. Each trial extends the line of the last two."""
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
