"""Before a new run: try what would otherwise fail hours in, and then undo it."""

import logging
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import product

from torch import Tensor

from tts_trainer.checkpoint import read_checkpoint, write_checkpoint
from tts_trainer.data.loader import LoadedStep
from tts_trainer.engine.devices.group import Group
from tts_trainer.engine.launch.faults import GIB, is_out_of_memory, memory_report
from tts_trainer.engine.loop.saving import Saver
from tts_trainer.engine.state.run import Run
from tts_trainer.engine.step.building import build_stepper
from tts_trainer.engine.step.stepper import Stepper
from tts_trainer.errors import ConfigError
from tts_trainer.files import PARTIAL_SUFFIX

logger = logging.getLogger(__name__)


def rehearse(run: Run) -> None:
    """Each device takes the largest and the longest shard through every phase. The run is unchanged."""
    with undone_afterwards(run) as trial:
        _try_every_part(trial, run.group)
        run.group.on_leader(lambda: _try_saving(trial))
    logger.info("Rehearsed the largest shard in every phase, validation and a save.")


@contextmanager
def undone_afterwards(run: Run) -> Iterator[Run]:
    """The run with optimisers of its own, on this rank alone."""
    real, objective = run.stepper, run.stepper.replicas.primary
    initial = {name: tensor.to("cpu", copy=True) for name, tensor in objective.state_dict().items()}
    stepper = build_stepper(run.config, real.replicas, Group(), real.timeline.steps, trial=True)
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


def _try_every_part(trial: Run, group: Group) -> None:
    timeline, saver, doing = trial.stepper.timeline, Saver(trial, None, (), None), "validation"
    try:
        for phase, start in zip(timeline.phases, timeline.starts, strict=True):
            doing = f"phase {phase.name}"
            take_largest_steps(trial, start)
        doing = "validation"
        saver.validator.scores(group)
        saver.validator.pictures()
        with _models_hushed():
            saver.speak_samples(min(1, trial.config.log.sample_speakers))
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise ConfigError(
            f"Out of memory in the rehearsal of {doing}. {_smaller_shards(trial)} {memory_report()}"
        ) from error


def take_largest_steps(trial: Run, step: int) -> None:
    """With the most clips, and with the longest: some passes run only on those."""
    devices = trial.stepper.replicas.devices
    # On a GPU the peak comes later: with the optimiser's state, and with an earlier shard's gradients.
    shard_counts = (1, 2) if devices[0].type == "cuda" else (1,)
    for planned, shards in product(dict.fromkeys([trial.plan.largest(), trial.plan.longest()]), shard_counts):
        trial.heartbeat.beat()
        batch = trial.corpus.train.batch(planned.shards[0].indices, planned.shards[0].frames)
        loaded = LoadedStep(step, planned.totals, dict.fromkeys(range(shards * len(devices)), batch))
        for problem in trial.stepper.step(loaded).problems:
            logger.warning("The rehearsal met non-finite values: %s.", problem)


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
