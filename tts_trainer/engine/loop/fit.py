"""Training a prepared run to its end, to a signal, or until a callback stops it."""

import logging
import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from lightning.pytorch import Callback

from tts_trainer.console import working_on
from tts_trainer.data.loader import step_loader
from tts_trainer.data.workers import WorkerBudget
from tts_trainer.engine.launch.signals import noted_signals
from tts_trainer.engine.loop.board import quiet_writer_thread
from tts_trainer.engine.loop.callbacks import build_callbacks, warn_of_unused_hooks
from tts_trainer.engine.loop.closing import log_end
from tts_trainer.engine.loop.loggers import Loggers
from tts_trainer.engine.loop.module import run_loop
from tts_trainer.engine.loop.profiling import Tracer
from tts_trainer.engine.loop.progress import Reporter
from tts_trainer.engine.loop.saving import TEXTS_FILE, Saver
from tts_trainer.engine.state.run import Run
from tts_trainer.engine.state.run_folder import FolderWatch
from tts_trainer.engine.state.scoreboard import Scoreboard
from tts_trainer.errors import Stopped, UserError

logger = logging.getLogger(__name__)


def fit(run: Run, workers: WorkerBudget, deadline: float | None, extra_callbacks: Sequence[Callback] = ()) -> None:
    group, done = run.group, run.step >= run.config.trainer.max_steps
    callbacks = build_callbacks(run.config, extra_callbacks)
    warn_of_unused_hooks(callbacks)
    with ExitStack() as stack:
        unsupervised = group.ranks == 1 and run.heartbeat.path is None
        signals = stack.enter_context(noted_signals(abort_on_second_ctrl_c=unsupervised))
        stack.enter_context(quiet_writer_thread())
        stack.enter_context(_moves_explained(run.folder.watch))
        activity = stack.enter_context(working_on("opening the loggers and the last save"))
        loggers = Loggers.of(run)
        stack.callback(loggers.close)
        saver = Saver(run, loggers, signals.received, deadline)
        callbacks.append(saver)
        if group.is_leader:
            callbacks.insert(0, reporter := Reporter(run, loggers))
            stack.callback(reporter.close)
            run.scoreboard = Scoreboard.read(run.folder.scores, run.step)
        if run.config.trainer.profile_steps:
            callbacks.insert(0, Tracer(run))
        if run.step:
            unheard = done and not (run.folder.samples_of(run.step) / TEXTS_FILE).exists()
            group.on_leader(lambda: saver.publish(with_samples=unheard))
        if not done:
            activity.what = "preparing the next step: its data, the callbacks and the other ranks"
            loader = step_loader(
                run.corpus.train,
                run.plan,
                first_step=run.step,
                rank=group.rank,
                ranks=group.ranks,
                workers=workers.per_rank,
                pin_memory=run.stepper.replicas.devices[0].type == "cuda",
            )
            run_loop(run, loader, loggers, callbacks)
        # A launcher answers the first rank's exit with SIGTERM to the rest, which would hide why they stopped.
        signals.ignore_afterwards = group.ranks > 1 and bool(saver.stop_signal)
    if saver.stop_signal:
        name = signal.Signals(saver.stop_signal).name
        logger.info("Stopped by %s at step %d. Repeat the command to resume.", name, run.step)
        if any((samples := run.folder.samples_of(run.step)).glob("*.wav")):
            logger.info("Listen: %s", samples)
        raise Stopped(saver.stop_signal)
    if run.step:
        stopped = "Stopped early" if saver.out_of_patience else "Stopped by a callback"
        log_end(run, "Out of time" if saver.out_of_time else stopped)
    else:
        logger.info("Stopped by a callback before the first step, so there is nothing to save.")


@contextmanager
def _moves_explained(watch: FolderWatch) -> Iterator[None]:
    """When the run folder has gone, any write may fail first, and so may closing a logger after the Saver's message."""
    try:
        yield
    except Exception as error:
        if not watch.has_gone():
            raise
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, UserError):
            cause = cause.__context__
        raise cause or watch.error() from None
