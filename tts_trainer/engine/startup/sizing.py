"""`batch.seconds=auto`: rehearse ever larger shards, and keep the largest whose memory fits."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace

import torch

from tts_trainer.data.plan import StepPlan
from tts_trainer.engine.devices.memory import PeakMemory, memory_within_reach
from tts_trainer.engine.launch.faults import GIB, is_out_of_memory, memory_report
from tts_trainer.engine.startup.rehearsal import take_largest_steps, undone_afterwards
from tts_trainer.engine.state.run import Run
from tts_trainer.errors import ConfigError

logger = logging.getLogger(__name__)

# Of the memory within reach. A GPU's rest is for fragments and NCCL; a host's is for workers, saves and others.
USABLE_SHARE = {"cuda": 0.8, "cpu": 0.5}
FEWEST_STEPS_A_PASS = 4  # so that the steps of a small corpus still differ
GROWTH = 2.0  # at most, from one trial to the next
CLOSE_ENOUGH = 1.1


def fit_shard_seconds(run: Run, local_ranks: int) -> float:
    """The same on every rank: what the smallest device can take."""
    clips, devices, shards = run.corpus.train, run.stepper.replicas.devices, int(run.config.batch.shards)
    longest = math.ceil(clips.frames.max() * clips.limits.hop_length / clips.limits.sample_rate)
    budget = USABLE_SHARE[devices[0].type] * min(memory_within_reach(device, local_ranks) for device in devices)

    def peak_at(seconds: int) -> float:
        plan = StepPlan(clips, seed=run.config.seed, shard_seconds=seconds, shards=shards)
        try:
            with undone_afterwards(replace(run, plan=plan)) as trial, PeakMemory(devices[0]) as peak:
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

    most = int(clips.seconds / shards / FEWEST_STEPS_A_PASS)
    seconds = min(run.group.gather(largest_fitting(peak_at, budget, longest, most)))
    if not seconds:
        raise ConfigError(
            f"batch.seconds=auto found that even the longest clip alone, of {longest} s, needs over "
            f"{budget / GIB:.1f} GiB. Lower data.max_seconds, or choose a smaller size. {memory_report()}"
        )
    logger.info("Chose batch.seconds=%d, which this run keeps.", seconds)
    return float(seconds)


def largest_fitting(peak_at: Callable[[int], float], budget: float, least: int, most: int) -> int:
    """A size from `least` to `most` that was tried and fitted, or 0. Each trial extends the line of the last two."""
    best, best_peak, size, too_large = 0, 0.0, least, math.inf
    while size >= best * CLOSE_ENOUGH:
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
