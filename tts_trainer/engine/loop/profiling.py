"""`trainer.profile_steps`: a trace of some steps, for Perfetto or chrome://tracing."""

import logging

from lightning.pytorch import Callback, LightningModule, Trainer
from torch.profiler import profile

from tts_trainer.engine.state.run import Run

logger = logging.getLogger(__name__)
WARMUP_STEPS = 5


class Tracer(Callback):
    """It leaves out a command's first steps, unless the run is too short for that."""

    def __init__(self, run: Run) -> None:
        steps, last = run.config.trainer.profile_steps, run.config.trainer.max_steps
        self.run, self.first = run, max(run.step, min(run.step + WARMUP_STEPS, last - steps))
        self.end = min(self.first + steps, last)
        self._profile: profile | None = None

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: object, **__: object) -> None:
        if self.run.step == self.first:
            self._profile = profile(record_shapes=True)
            self._profile.start()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: object, **__: object) -> None:
        if self.run.step == self.end:
            self.close()

    def close(self) -> None:
        if self._profile is None:
            return
        finished, self._profile = self._profile, None
        path = self.run.folder.trace_of(self.first + 1, self.run.group.rank)
        path.parent.mkdir(exist_ok=True)
        with self.run.heartbeat.while_alive():
            finished.stop()
            finished.export_chrome_trace(str(path))
        logger.info("Wrote a trace of steps %d to %d to %s.", self.first + 1, self.run.step, path)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.close()
