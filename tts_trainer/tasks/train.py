"""`train`: decide which processes do the work, and start them."""

import logging
import os
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from multiprocessing.spawn import import_main_path
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig

from tts_trainer.build import parse
from tts_trainer.config.compose import to_plain
from tts_trainer.config.settings import TrainConfig, TrainerSettings
from tts_trainer.console import log_to, show_messages
from tts_trainer.engine.devices.cluster import Placement, device_count, gpu_count, outer_placement
from tts_trainer.engine.launch.faults import disk_errors_explained, likely_cause, memory_report
from tts_trainer.engine.launch.status import Heartbeat
from tts_trainer.engine.launch.supervisor import Supervisor
from tts_trainer.engine.state.run_folder import RunFolder
from tts_trainer.errors import ConfigError
from tts_trainer.install import preload, require_torch_pair

if TYPE_CHECKING:
    from lightning.pytorch import Callback

TRAINING = "tts_trainer.engine.startup.assembly"  # imported late: it is slow, and a supervisor may never need it


def train(
    config: DictConfig | Mapping[str, Any], *, callbacks: Sequence["Callback"] = (), as_command: bool = False
) -> Path:
    """Train, or resume, the run that `config` describes, and return its folder.

    One device, `dp`, and a rank of torchrun or srun work in this process. Several ranks get processes of their
    own, which are restarted after a fault. A signal saves, and then raises `errors.Stopped`. `as_command` says that
    this process exists only to train: one device then gets restarts too. Every rank runs the Lightning `callbacks`,
    which must pickle if the ranks have processes of their own.
    """
    settings = parse(TrainConfig, to_plain(config))
    trainer, folder = settings.trainer, RunFolder(settings.run_path)
    deadline = None if trainer.max_time is None else time.time() + float(trainer.max_time)
    outer = outer_placement(trainer)
    placement = outer or Placement()
    ranks = device_count(trainer) if outer is None and trainer.strategy == "ddp" else 1
    if ranks > 1 and any(type(callback).__module__ == "__main__" for callback in callbacks):
        raise ConfigError("Ranks cannot import a callback from your script. Move its class to a module of its own.")
    show_messages(logging.ERROR if placement.rank else logging.INFO)

    with disk_errors_explained(), ExitStack() as stack:
        if placement.rank == 0:
            stack.enter_context(folder.claimed())
            stack.enter_context(log_to(folder.log))
        if ranks > 1 or (as_command and outer is None and trainer.max_restarts):
            job = partial(_train_supervised, settings, deadline, callbacks, _script_with_classes(settings))
            supervisor = Supervisor(job, ranks, trainer.stall_seconds, fork=as_command and _ready_to_fork(trainer))
            supervisor.run(trainer.max_restarts, record=folder.faults)
        else:
            if as_command:
                preload(TRAINING)
            if as_command and placement.ranks > 1:
                sys.excepthook = _exit_at_once
            _train_here(settings, placement, deadline, callbacks)
    return folder.path


def _ready_to_fork(trainer: TrainerSettings) -> bool:
    """CPU ranks would compete for the same cores to import the same modules, so they share ours. CUDA forbids that."""
    if sys.platform != "linux" or (trainer.accelerator != "cpu" and gpu_count()):
        return False
    preload(TRAINING)
    return True


def _train_supervised(
    settings: TrainConfig,
    deadline: float | None,
    callbacks: Sequence["Callback"],
    script: str | None,
    placement: Placement,
    heartbeat: Heartbeat,
) -> None:
    with heartbeat.while_alive():
        preload(TRAINING)
        if script:
            import_main_path(script)
    from tts_trainer.engine.startup.assembly import train_rank

    with nullcontext() if placement.rank else log_to(RunFolder(settings.run_path).log):
        train_rank(settings, placement, heartbeat, deadline, callbacks)


def _train_here(
    settings: TrainConfig, placement: Placement, deadline: float | None, callbacks: Sequence["Callback"]
) -> None:
    require_torch_pair()
    from tts_trainer.engine.startup.assembly import train_rank

    heartbeat = Heartbeat()
    try:
        train_rank(settings, placement, heartbeat, deadline, callbacks)
    except (RuntimeError, MemoryError) as error:
        if cause := likely_cause(error):
            error.add_note(f"{cause} {memory_report()}")
        if heartbeat.status.step:
            error.add_note(f"Rank {placement.rank}, step {heartbeat.status.step}: {', '.join(heartbeat.status.clips)}")
        raise


def _exit_at_once(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """After a fault, an orderly exit can wait for ever on a dead rank, and the launcher would never restart."""
    try:
        sys.__excepthook__(kind, error, trace)
    finally:
        os._exit(1)


def _script_with_classes(settings: TrainConfig) -> str | None:
    """The caller's script, if the config names classes that it defines: the ranks must then import it too."""
    if "'__main__." not in repr([settings.model, settings.objective]):
        return None
    script = getattr(sys.modules["__main__"], "__file__", None)
    if script is None:
        raise ConfigError(
            "Ranks cannot import classes from a notebook. Move them to a file, or use trainer.strategy=dp."
        )
    return str(Path(script).resolve())
