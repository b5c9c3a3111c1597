"""The engine's entry: decide which processes do the work, and start them. Each goes on in `trainer`."""

import gc
import logging
import os
import pickle
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from multiprocessing.spawn import import_main_path
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING

from tts_trainer.config.recipes import stored_config
from tts_trainer.config.resolve import over_stored
from tts_trainer.config.settings import TrainConfig, TrainerSettings
from tts_trainer.console import log_to, show_messages, working_on
from tts_trainer.engine.devices.cluster import Placement, device_count, gpu_count, outer_placement
from tts_trainer.engine.launch.faults import disk_errors_explained, likely_cause, memory_report
from tts_trainer.engine.launch.status import Heartbeat
from tts_trainer.engine.launch.supervisor import Supervisor
from tts_trainer.errors import ConfigError
from tts_trainer.install import preload, require_torch_pair
from tts_trainer.storage.run_folder import RunFolder

if TYPE_CHECKING:
    from lightning.pytorch import Callback

logger = logging.getLogger(__name__)
TRAINING = "tts_trainer.engine.trainer"  # imported late: it is slow, and a supervisor may never need it
LOADING = "loading torch and Lightning"
LAUNCH_KEYS = ("accelerator", "devices", "num_nodes", "strategy", "max_restarts", "stall_seconds", "compile")


def run_training(settings: TrainConfig, callbacks: Sequence["Callback"] = (), as_command: bool = False) -> None:
    """`tasks.train.train` describes the arguments."""
    began, folder = time.time(), RunFolder(settings.run_path)
    settings = _with_stored_launch(settings, folder)
    trainer = settings.trainer
    outer = outer_placement(trainer)
    placement = outer or Placement()
    show_messages(logging.ERROR if placement.rank else logging.INFO)

    with disk_errors_explained(), ExitStack() as stack:
        if placement.rank == 0:
            stack.enter_context(folder.claimed())
            stack.enter_context(log_to(folder.log))
        with working_on(LOADING):
            ranks = device_count(trainer) if outer is None and trainer.strategy == "ddp" else 1
            if settings.cpu_advice and not _has_checkpoint(folder) and _trains_on_cpu(trainer):
                logger.warning("This recipe is meant for a GPU, and the run is on a CPU. %s", settings.cpu_advice)
            supervised = ranks > 1 or (as_command and outer is None and trainer.max_restarts > 0)
            # CPU ranks would compete for the same cores to import the same modules, so they share ours.
            fork = as_command and sys.platform == "linux" and _trains_on_cpu(trainer)
            if fork or (as_command and not supervised):
                preload(TRAINING)
        if supervised:
            script, packed = _script_with_classes(settings, callbacks), pickle.dumps(list(callbacks))
            job = partial(_train_supervised, settings, began, packed, script)
            supervisor = Supervisor(job, ranks, trainer.stall_limit, fork, partial(_split_shards, folder))
            supervisor.run(trainer.max_restarts, record=folder.faults)
        else:
            if as_command and placement.ranks > 1:
                sys.excepthook = _exit_at_once
            _train_here(settings, placement, began, callbacks)


def _with_stored_launch(settings: TrainConfig, folder: RunFolder) -> TrainConfig:
    """These keys are needed before a rank has read the checkpoint, so they come from config.yaml."""
    if _has_checkpoint(folder) and (stored := stored_config(folder.config)):
        trainer = over_stored(settings, stored).trainer
        settings = settings.updated("trainer", **{key: getattr(trainer, key) for key in LAUNCH_KEYS})
    return settings.updated("origin", given=[*settings.origin.given, *(f"trainer.{key}" for key in LAUNCH_KEYS)])


def _split_shards(folder: RunFolder, step: int, splits: int) -> None:
    from tts_trainer.engine.state.adjustments import record_split

    stored = stored_config(folder.config)
    is_teachers = stored and stored["teacher"]["recipe"] and not folder.teacher_speech.exists()
    record_split(folder.teacher if is_teachers else folder.path, step, splits)


def _has_checkpoint(folder: RunFolder) -> bool:
    return any(folder.checkpoints.glob("*.ckpt"))


def _trains_on_cpu(trainer: TrainerSettings) -> bool:
    return trainer.accelerator == "cpu" or (trainer.accelerator == "auto" and not gpu_count())


def _train_supervised(
    settings: TrainConfig,
    began: float,
    packed_callbacks: bytes,
    script: str | None,
    placement: Placement,
    heartbeat: Heartbeat,
) -> None:
    with working_on(LOADING), heartbeat.while_alive():
        preload(TRAINING)
        if script:
            import_main_path(script)
        callbacks = pickle.loads(packed_callbacks)  # only now, since the script may define their classes
    from tts_trainer.engine.trainer import train_rank

    with nullcontext() if placement.rank else log_to(RunFolder(settings.run_path).log):
        train_rank(settings, placement, heartbeat, began, callbacks)


def _train_here(settings: TrainConfig, placement: Placement, began: float, callbacks: Sequence["Callback"]) -> None:
    require_torch_pair()
    from tts_trainer.engine.trainer import train_rank

    while True:
        heartbeat = Heartbeat()
        try:
            train_rank(settings, placement, heartbeat, began, callbacks)
            return
        except (RuntimeError, MemoryError) as error:
            step, clips = heartbeat.status.step, heartbeat.status.clips
            if not heartbeat.status.adjusted or placement.ranks > 1:
                if cause := likely_cause(error):
                    error.add_note(f"{cause} {memory_report()}")
                if step:
                    error.add_note(f"Rank {placement.rank}, step {step}: {', '.join(clips)}")
                raise
        logger.warning("Memory ran out at step %s. Going on from the last good checkpoint, with less memory.", step)
        gc.collect()  # unlike other faults, this one leaves the device usable


def _exit_at_once(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """After a fault, an orderly exit can wait for ever on a dead rank, and the launcher would never restart."""
    try:
        sys.__excepthook__(kind, error, trace)
    finally:
        os._exit(1)


def _script_with_classes(settings: TrainConfig, callbacks: Sequence["Callback"]) -> str | None:
    """Returns the caller's script, if the run uses classes or functions that it defines. The ranks must import it."""
    if "'__main__." not in repr(settings) and b"__main__" not in pickle.dumps(list(callbacks)):
        return None
    script = getattr(sys.modules["__main__"], "__file__", None)
    if script is None:
        raise ConfigError(
            "Ranks cannot import classes from a notebook. Move them to a file, or use trainer.strategy=dp."
        )
    return str(Path(script).resolve())
