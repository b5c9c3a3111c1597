"""Training a prepared run to its end, or to a signal."""

import logging
import signal
from collections.abc import Sequence
from contextlib import ExitStack

from lightning.pytorch import Callback

from tts_trainer.data.loader import step_loader
from tts_trainer.data.workers import WorkerBudget
from tts_trainer.engine.launch.signals import noted_signals
from tts_trainer.engine.loop.board import Board, quiet_writer_thread
from tts_trainer.engine.loop.module import run_loop
from tts_trainer.engine.loop.profiling import Tracer
from tts_trainer.engine.loop.progress import Reporter
from tts_trainer.engine.loop.saving import Saver
from tts_trainer.engine.startup.summary import log_end
from tts_trainer.engine.state.run import Run
from tts_trainer.errors import Stopped

logger = logging.getLogger(__name__)


def fit(run: Run, workers: WorkerBudget, deadline: float | None, extra_callbacks: Sequence[Callback] = ()) -> None:
    group, done = run.group, run.step >= run.config.trainer.max_steps
    board = Board(run.folder.tensorboard, run.step) if group.is_leader else None
    with ExitStack() as stack:
        signals = stack.enter_context(noted_signals(impatient=group.ranks == 1 and run.heartbeat.path is None))
        stack.enter_context(quiet_writer_thread())
        saver = Saver(run, board, signals.received, deadline)
        callbacks: list[Callback] = [*extra_callbacks, saver]
        if board is not None:
            callbacks.insert(0, reporter := Reporter(run, board))
            stack.callback(reporter.close)
        if run.config.trainer.profile_steps:
            callbacks.insert(0, Tracer(run))
        if run.step:
            unheard = done and not (run.folder.samples_of(run.step) / "texts.txt").exists()
            group.on_leader(lambda: saver.publish(with_samples=unheard))
        if not done:
            loader = step_loader(
                run.corpus.train,
                run.plan,
                first_step=run.step,
                rank=group.rank,
                ranks=group.ranks,
                workers=workers.per_rank,
                pin_memory=run.stepper.replicas.devices[0].type == "cuda",
            )
            run_loop(run, loader, board, callbacks)
        # A launcher answers the first rank's exit with SIGTERM to the rest, which would hide why they stopped.
        signals.ignore_afterwards = group.ranks > 1 and bool(saver.stop_signal)
    if saver.stop_signal:
        name = signal.Signals(saver.stop_signal).name
        logger.info("Stopped by %s at step %d. Repeat the command to resume.", name, run.step)
        raise Stopped(saver.stop_signal)
    log_end(run)
