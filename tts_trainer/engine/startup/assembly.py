"""One rank's part in `train`: find where the run begins, build it, settle its batch and length, and fit it."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from tts_trainer.config.settings import TrainConfig
from tts_trainer.console import working_on
from tts_trainer.data.workers import WorkerBudget, worker_budget
from tts_trainer.engine.devices.cluster import Placement
from tts_trainer.engine.launch.status import Heartbeat
from tts_trainer.engine.loop.callbacks import require_workable
from tts_trainer.engine.loop.fit import fit
from tts_trainer.engine.startup.beginning import find_beginning
from tts_trainer.engine.startup.building import built_run
from tts_trainer.engine.startup.choices import with_choices
from tts_trainer.engine.startup.length import with_chosen_length
from tts_trainer.engine.startup.summary import log_length, log_start
from tts_trainer.engine.state.checkpoints import Latest
from tts_trainer.engine.state.run import Run
from tts_trainer.engine.step.compiling import compiled
from tts_trainer.engine.step.graphs.switch import replayed

if TYPE_CHECKING:
    from lightning.pytorch import Callback

logger = logging.getLogger(__name__)


def train_rank(
    config: TrainConfig,
    placement: Placement,
    heartbeat: Heartbeat,
    deadline: float | None,
    callbacks: Sequence["Callback"] = (),
    began: float | None = None,
) -> None:
    """`deadline` and `began`, which is when the command started, are values of `time.time()`."""
    began = began or time.time()
    with ExitStack() as stack:
        with working_on("preparing the run"), heartbeat.while_alive():  # a first check of a corpus may take hours
            beginning = find_beginning(with_choices(config))
            require_workable(beginning.config, callbacks)
            run = stack.enter_context(built_run(beginning, placement, heartbeat))
            run.group.on_leader(lambda: _open_folder(run, beginning.latest))
            workers = _workers(run, placement)
        if run.step < run.config.trainer.max_steps:
            log_start(run, workers)
            if run.config.trainer.compile:
                stack.enter_context(compiled(run.stepper.replicas.objectives, heartbeat))
            run, pace = with_chosen_length(run, began) if run.step == 0 else (run, None)
            run.group.on_leader(lambda: run.folder.write_config(asdict(run.config)))
            log_length(run, pace)
        with replayed(run.stepper, run.config.trainer.graphs, run.folder.path):
            fit(run, workers, deadline, callbacks)


@contextmanager
def opened_run(config: TrainConfig) -> Iterator[Run]:
    """The run at its latest checkpoint, or at init_from, on one device of this process. Nothing is written."""
    beginning = find_beginning(config)
    here = replace(beginning.config.trainer, accelerator=config.trainer.accelerator, strategy="ddp")
    beginning.config = replace(beginning.config, trainer=here)
    with built_run(beginning, Placement(), Heartbeat(), for_training=False) as run:
        yield run


def _workers(run: Run, placement: Placement) -> WorkerBudget:
    return worker_budget(
        run.config.data.workers,
        local_ranks=placement.local_ranks,
        corpus=run.corpus,
        shard_seconds=float(run.config.batch.seconds),
        shards_per_rank=math.ceil(int(run.config.batch.shards) / placement.ranks),
    )


def _open_folder(run: Run, latest: Latest) -> None:
    for path, reason in latest.damaged.items():
        run.checkpoints.set_aside(path, reason)
    run.folder.remove_partial_files()
    if latest.path is not None:
        logger.info("Resuming from %s, after step %d.", latest.path, run.step)
