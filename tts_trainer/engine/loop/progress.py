"""Progress for people: a bar on a terminal, plain lines elsewhere, and curves in the loggers."""

import logging
import time
from collections import defaultdict
from datetime import timedelta
from statistics import fmean
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, ProgressColumn, Task, TimeRemainingColumn
from rich.text import Text

from tts_trainer.console import console, current_activity
from tts_trainer.data.loader import LoadedStep
from tts_trainer.data.resources import MemoryWatch
from tts_trainer.engine.loop.loggers import Loggers
from tts_trainer.engine.state.run import Run
from tts_trainer.engine.step.replicas import LOSS

logger = logging.getLogger(__name__)
MOST_SECONDS_BETWEEN_REPORTS = 60
STILL_SECONDS = 3


class _Status(ProgressColumn):
    """The latest figures or, while the bar stands still, what is being done and for how long."""

    def render(self, task: Task) -> Text:
        waited = time.monotonic() - task.fields["moved"]
        return Text(f"{current_activity()} ({waited:.0f} s)" if waited > STILL_SECONDS else task.description)


class Reporter(Callback):
    """Each figure is the mean since the last report, over the steps that had it."""

    def __init__(self, run: Run, loggers: Loggers) -> None:
        self.run, self.loggers, self.memory = run, loggers, MemoryWatch()
        columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), _Status()
        self.has_bar = console.is_terminal
        self.bar = Progress(*columns, console=console, speed_estimate_period=300, disable=not self.has_bar)
        self.task = self.bar.add_task(
            "", total=run.config.trainer.max_steps, completed=run.step, moved=time.monotonic()
        )
        self._first_step = run.step
        self._values: dict[str, list[float]] = defaultdict(list)
        self._steps, self._audio_seconds = 0, 0.0
        self._since = time.monotonic()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.has_bar:
            self.bar.start()
        self._since = time.monotonic()

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: LoadedStep, batch_idx: int
    ) -> None:
        timeline = self.run.stepper.timeline
        if len(timeline.phases) > 1 and (timeline.begins_phase(batch.step) or batch.step == self._first_step):
            logger.info("Phase %s, from step %d.", timeline.phase_at(batch.step).name, batch.step + 1)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: LoadedStep, batch_idx: int
    ) -> None:
        run, limits = self.run, self.run.corpus.limits
        for name, value in outputs["metrics"].items():
            self._values[name].append(value)
        self._steps += 1
        self._audio_seconds += batch.totals.frames * limits.hop_length / limits.sample_rate
        self.bar.update(self.task, completed=run.step, total=run.config.trainer.max_steps, moved=time.monotonic())
        if (
            run.step % run.config.log.every_steps == 0
            or run.step in (self._first_step + 1, run.config.trainer.max_steps)
            or time.monotonic() - self._since > MOST_SECONDS_BETWEEN_REPORTS
        ):
            self._report()

    def close(self) -> None:
        if self.has_bar:
            self.bar.stop()

    def _report(self) -> None:
        run, seconds = self.run, max(time.monotonic() - self._since, 1e-9)
        means = {name: fmean(values) for name, values in self._values.items()}
        step_rate, audio_rate = self._steps / seconds, self._audio_seconds / seconds
        figures = {
            "throughput/steps_per_second": step_rate,
            "throughput/audio_seconds_per_second": audio_rate,
            "skipped/non_finite": run.stepper.skips.non_finite,
            "skipped/overflows": run.stepper.skips.overflows,
        }
        for name, optimizer in run.stepper.optimizers.items():
            figures[f"learning_rate/{name}"] = optimizer.param_groups[0]["lr"]
            if optimizer.scale.growth_interval:
                figures[f"loss_scale/{name}"] = optimizer.scale.value
        if not run.folder.watch.has_gone():  # the Coordinator is about to stop the run
            self.loggers.log_metrics(means | figures, run.step)

        losses = [f"{name.removeprefix(LOSS)} {value:.3f}" for name, value in means.items() if name.startswith(LOSS)]
        speed = f"{step_rate:.2f} steps/s, {audio_rate:.1f} s of audio/s"
        if self.has_bar:
            self.bar.update(self.task, description=f"{speed} | {', '.join(losses[:2])}")
        else:
            total = run.config.trainer.max_steps
            left = timedelta(seconds=round((total - run.step) / step_rate))
            parts = f"step {run.step}/{total}", ", ".join(losses), speed, f"{left} left"
            logger.info("%s", " | ".join(filter(None, parts)))
        self.memory.check()
        self._values.clear()
        self._steps, self._audio_seconds, self._since = 0, 0.0, time.monotonic()
