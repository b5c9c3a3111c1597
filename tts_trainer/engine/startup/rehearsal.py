"""Before a new run: try what would otherwise fail hours in, and then undo it."""

import logging
import math
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from itertools import product

import torch
from torch import Tensor

from tts_trainer.checkpoint import read_checkpoint, write_checkpoint
from tts_trainer.console import working_on
from tts_trainer.contract import Batch
from tts_trainer.data.loader import LoadedStep
from tts_trainer.data.plan import Shard
from tts_trainer.engine.devices.group import Group
from tts_trainer.engine.launch.faults import GIB, is_out_of_memory, memory_report
from tts_trainer.engine.loop.saving import Saver
from tts_trainer.engine.startup.pace import Pace
from tts_trainer.engine.state.run import Run
from tts_trainer.engine.step.building import build_stepper
from tts_trainer.engine.step.stepper import Stepper
from tts_trainer.errors import ConfigError
from tts_trainer.files import PARTIAL_SUFFIX

logger = logging.getLogger(__name__)


def rehearse(run: Run) -> Pace:
    """Each device takes the largest and the longest shard through every phase. The run is unchanged."""
    with working_on("rehearsing"), undone_afterwards(run) as trial:
        pace = _try_every_part(trial, run.group)
        began = time.monotonic()
        run.group.on_leader(lambda: _try_saving(trial))
        pace = replace(pace, save=pace.save + time.monotonic() - began)
    logger.info("Rehearsed the largest shard in every phase, validation and a save.")
    return reduce(Pace.slowest, run.group.gather(pace))


@contextmanager
def undone_afterwards(run: Run, group: Group | None = None, steps: int | None = None) -> Iterator[Run]:
    """The run with optimisers of its own and a schedule over `steps`.

    With a `group`, it steps as the real run will. Without one, this rank works alone, as a trial of memory.
    """
    real, objective = run.stepper, run.stepper.replicas.primary
    initial = {name: tensor.to("cpu", copy=True) for name, tensor in objective.state_dict().items()}
    stepper = build_stepper(run.config, real.replicas, group or Group(), steps or real.timeline.steps, trial=not group)
    try:
        yield replace(run, stepper=stepper)
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):  # after any other fault the device cannot be used
            _restore(real, initial)
        raise
    _restore(real, initial)


def _restore(stepper: Stepper, weights: Mapping[str, Tensor]) -> None:
    for objective in stepper.replicas.objectives:
        objective.zero_grad()
    stepper.replicas.primary.load_state_dict(weights)


def _try_every_part(trial: Run, group: Group) -> Pace:
    timeline, saver, doing = trial.stepper.timeline, Saver(trial, None, (), None), "validation"
    turns = math.ceil(int(trial.config.batch.shards) / group.ranks / len(trial.stepper.replicas.devices))
    speakers = min(trial.config.log.sample_speakers, len(trial.description.speakers))
    steps, mute = [], []
    try:
        for phase, start in zip(timeline.phases, timeline.starts, strict=True):
            doing = f"phase {phase.name}"
            with working_on(f"rehearsing {doing}"):
                steps.append(turns * take_largest_steps(trial, start))
            if trial.stepper.replicas.primary.model.reason_it_cannot_speak():
                mute.append(phase.name)
        doing, began = "validation", time.monotonic()
        saver.validator.scores(group)
        saver.validator.pictures()
        validated = time.monotonic()
        with _models_hushed():
            saver.speak_samples(min(1, speakers))
        return Pace(tuple(steps), validated - began, speakers * (time.monotonic() - validated), tuple(mute))
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise ConfigError(
            f"Out of memory in the rehearsal of {doing}. {_smaller_shards(trial)} {memory_report()}"
        ) from error


def take_largest_steps(trial: Run, step: int) -> float:
    """With the most clips, and with the longest: some passes run only on those. Returns the last shard's seconds."""
    devices = trial.stepper.replicas.devices
    # On a GPU the peak comes later: with the optimiser's state, and with an earlier shard's gradients.
    shard_counts = (1, 2) if devices[0].type == "cuda" else (1,)
    for planned, shards in product(dict.fromkeys([trial.plan.longest(), trial.plan.largest()]), shard_counts):
        loaded = LoadedStep(
            step, planned.totals, dict.fromkeys(range(shards * len(devices)), load(trial, planned.shards[0]))
        )
        seconds = timed_step(trial, loaded) / shards
    return seconds


def load(run: Run, shard: Shard) -> Batch:
    return shard.pad(run.corpus.train.batch(shard.indices, shard.frames))


def timed_step(trial: Run, loaded: LoadedStep) -> float:
    trial.heartbeat.beat()
    began = time.monotonic()
    for problem in trial.stepper.step(loaded).problems:
        logger.warning("The rehearsal met non-finite values: %s.", problem)
    if (device := trial.stepper.replicas.devices[0]).type == "cuda":
        torch.cuda.synchronize(device)
    return time.monotonic() - began


@contextmanager
def _models_hushed() -> Iterator[None]:
    """What a model says about weights that are about to be thrown away would only mislead."""
    models = logging.getLogger("tts_trainer.models")
    level = models.level
    models.setLevel(logging.ERROR)
    try:
        yield
    finally:
        models.setLevel(level)


def _try_saving(trial: Run) -> None:
    path = trial.folder.checkpoints / f".rehearsal{PARTIAL_SUFFIX}"
    write_checkpoint(path, trial.state_dict())
    try:
        read_checkpoint(path)
        needed = path.stat().st_size * (trial.config.checkpoint.keep + 2)  # with the best, and the one being written
    finally:
        path.unlink()
    if needed > (free := shutil.disk_usage(path.parent).free):
        logger.warning(
            "The checkpoints will need %.1f GiB, and the disk has %.1f GiB free. Free some, or lower checkpoint.keep.",
            *(needed / GIB, free / GIB),
        )


def _smaller_shards(run: Run) -> str:
    limits, seconds = run.corpus.limits, float(run.config.batch.seconds) / 2
    longest = run.corpus.train.frames.max() * limits.hop_length / limits.sample_rate
    advice = (
        f"For the same audio per step, use batch.seconds={seconds:g} batch.shards={2 * int(run.config.batch.shards)}."
    )
    if longest > seconds:
        advice += f" A clip of {longest:.1f} s still needs a shard of its own: data.max_seconds leaves such clips out."
    return advice
