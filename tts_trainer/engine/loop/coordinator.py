"""Between two steps, the ranks agree whether to plan again, validate, save, score and stop."""

import logging
import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from lightning.pytorch import Callback, LightningModule, Trainer

from tts_trainer.console import working_on
from tts_trainer.engine.loop.loggers import Loggers
from tts_trainer.engine.monitoring.alignment import AlignmentWatch
from tts_trainer.engine.monitoring.samples import TEXTS_FILE, prune_samples, write_samples
from tts_trainer.engine.monitoring.scoring import VoiceScorer
from tts_trainer.engine.monitoring.validation import VALIDATION, Validator
from tts_trainer.engine.state import adjustments
from tts_trainer.engine.state.budget import steps_between_saves
from tts_trainer.engine.state.run import Run
from tts_trainer.engine.state.saving import require_sound_weights, step_for_voice, write_run_voice
from tts_trainer.errors import ConfigError, suggest

logger = logging.getLogger(__name__)


class Coordinator(Callback):
    """It must be the last callback, so that it hears the others' wish to stop and saves their latest state.

    Nothing is saved after an exception.
    """

    def __init__(self, run: Run, loggers: Loggers, signals: Sequence[int], deadline: float | None) -> None:
        self.run, self.loggers, self.signals, self.deadline = run, loggers, signals, deadline
        self.scorer, self.alignment = VoiceScorer(run, signals, deadline), AlignmentWatch(run)
        self.stop_signal, self.out_of_time, self.out_of_patience = 0, False, False
        self.voice_step = 0  # whose weights are in voice/. Only the leader knows it
        self._due = self._replanned = self._ends_phase = False
        self._last_save = self._idle_since = self._review_began = time.monotonic()

    def finish_last_save(self) -> None:
        """On a resume, does again what follows a checkpoint, in case a signal or a kill came in between."""
        run = self.run
        finished = run.step >= run.config.trainer.max_steps
        if finished and run.group.gather(bool(run.scoreboard.steps) and run.step not in run.scoreboard.steps)[0]:
            self._log_scores(self.scorer.score(is_last=True).figures)
        unheard = finished and not (run.folder.samples_of(run.step) / TEXTS_FILE).exists()
        run.group.on_leader(lambda: self._publish(with_samples=unheard))

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """No rank may leave the loop alone, even before its first step."""
        trainer.should_stop = any(self.run.group.gather(bool(trainer.should_stop)))
        self._idle_since = time.monotonic()

    on_train_start = on_train_epoch_start = on_fit_start

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: object, **__: object) -> None:
        run, timeline, length = self.run, self.run.stepper.timeline, None
        if run.budget and run.group.is_leader:
            length = run.budget.new_length(run.config, timeline, run.step, time.monotonic() - self._idle_since)
        self._replanned = False
        overdue, finished = self._agree(trainer, length)

        every, interval = steps_between_saves(run.config, timeline.steps), run.config.trainer.validate_every_steps
        ends_phase = bool(run.config.checkpoint.per_run) and timeline.begins_phase(run.step)
        self._ends_phase = ends_phase and not run.keeps_the_sound(timeline.phase_at(run.step - 1), run.step - 1)
        on_step = every is not None and run.step % every == 0
        self._due = finished or overdue or on_step or self._ends_phase or run.begins_stage(run.step)
        validating = finished or (self._due if interval is None else run.step % interval == 0)
        trainer.limit_val_batches = float(validating)  # Lightning validates after each step that allows it
        if not validating and (self._due or self.stop_signal or self._replanned or ends_phase):
            self._save(trainer, {}, with_samples=self._wants_samples())
        elif self._due or self.stop_signal:
            require_sound_weights(run)  # or validation would fail on them, with a worse message
        if not self.stop_signal:
            self.alignment.after_step(finished)
        self._idle_since = self._review_began = time.monotonic()

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """EarlyStopping would raise a plain error, which costs the steps since the last save and three restarts."""
        figures = list(trainer.callback_metrics)
        missing = [
            item.monitor for item in trainer.early_stopping_callbacks if item.strict and item.monitor not in figures
        ]
        if missing := [name for theirs in self.run.group.gather(missing) for name in theirs]:
            self._save(trainer, {}, with_samples=False)
            raise ConfigError(
                f"EarlyStopping monitors {missing[0]!r}, which is not logged. {suggest(missing[0], figures)}"
            )

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        run, validated = self.run, time.monotonic()
        scores: Mapping[str, float] = getattr(pl_module, "scores", {})
        _, finished = self._agree(trainer)
        self._log_scores(scores)
        if saved := bool(self._due or finished or self.stop_signal or self._replanned):
            self._save(trainer, scores, with_samples=self._wants_samples(finished))
        elif scores:
            logger.info("Step %d.%s", run.step, _validation_figures(scores))
        if run.budget and self._due:
            seconds = {"validation": validated - self._review_began, "save": time.monotonic() - validated}
            run.budget.pace = replace(run.budget.pace, **seconds)  # type: ignore[arg-type]
        if not self.stop_signal:  # the save comes first, so that a crash in scoring loses no progress
            self._score_voice(trainer, saved, finished)
        self._idle_since = time.monotonic()

    def _agree(self, trainer: Trainer, length: int | None = None) -> tuple[bool, bool]:
        """Returns whether a save is overdue, and whether the run is over. Any rank's signal or wish to stop counts."""
        run, minutes = self.run, self.run.config.checkpoint.every_minutes
        votes = (
            self.signals[0] if self.signals else 0,
            minutes is not None and time.monotonic() - self._last_save >= 60 * minutes,
            self.deadline is not None and time.time() >= self.deadline,
            bool(trainer.should_stop) and not self.stop_signal,
            run.group.is_leader and run.folder.watch.has_gone(),
            length or 0,
        )
        agreed = map(max, zip(*run.group.gather(votes), strict=True))
        self.stop_signal, overdue, self.out_of_time, asked, gone, length = agreed
        if gone:
            self._save_where_the_folder_went(trainer)
        if length:
            self._replan(trainer, length)
        finished = run.step >= run.config.trainer.max_steps or self.out_of_time or asked
        trainer.should_stop = bool(finished or self.stop_signal)
        return overdue, finished

    def _replan(self, trainer: Trainer, length: int) -> None:
        """A save follows before the next step, so that a resume takes the same steps."""
        run, before = self.run, self.run.config.trainer.max_steps
        logger.info("To keep to trainer.budget at this pace, the run now ends at step %d and not %d.", length, before)
        change = run.step, "trainer.max_steps", before, length, "trainer.budget"
        run.group.on_leader(lambda: adjustments.record(run.folder.path, *change))
        run.replan(length)
        trainer.fit_loop.epoch_loop.max_steps = self.scorer.allowance.last_step = length
        self._replanned = True

    def _wants_samples(self, finished: bool = False) -> bool:
        """Whoever pressed Ctrl-C wants to listen. After any other signal, the grace period may be short."""
        return self._due or self.stop_signal == signal.SIGINT or (finished and not self.stop_signal)

    def _save(self, trainer: Trainer, scores: Mapping[str, float], with_samples: bool) -> None:
        run, path = self.run, self.run.checkpoints.path_of(self.run.step)
        require_sound_weights(run)
        if scores and np.isfinite(first := next(iter(scores.values()))):
            run.scores[run.step] = first
        with working_on(f"saving step {run.step}"):
            self._log_scores({})
            trainer.save_checkpoint(path, weights_only=False)  # which means: with the callbacks' state
            logger.info("Saved %s.%s", path, _validation_figures(scores))
            run.heartbeat.beat(saved_step=run.step)
            if self._replanned:
                run.write_config()
            run.group.on_leader(lambda: self._publish(with_samples))
        self._last_save = time.monotonic()

    def _publish(self, with_samples: bool, unjudged: bool = False) -> None:
        """Writes the voice and the samples that follow from a checkpoint, and then prunes."""
        run = self.run
        if (step := step_for_voice(run, unjudged)) != self.voice_step:
            self.voice_step = write_run_voice(run, step)
        if with_samples:
            with working_on(f"speaking the samples of step {run.step}"):
                self.loggers.log_audio(write_samples(run), run.corpus.limits.sample_rate, run.step)
                for name, matrix in Validator(run).pictures().items() if self.loggers else ():
                    self.loggers.log_picture(name, matrix, run.step)
        prune_samples(run, run.checkpoints.prune(run.config.checkpoint.keep, run.ranking(), run.kept_steps))

    def _score_voice(self, trainer: Trainer, saved: bool, finished: bool) -> None:
        """A step that turns out to be the best, or the last, is saved if it was not."""
        verdict = self.scorer.score(is_last=finished, ends_phase=self._ends_phase)
        self._log_scores(verdict.figures)
        if verdict.should_stop and not finished:
            trainer.should_stop = self.out_of_patience = True
        if not saved and (verdict.is_best or verdict.should_stop):
            self._save(trainer, {}, with_samples=True)
        elif saved and (verdict.figures or verdict.was_cut_short):
            self.run.group.on_leader(lambda: self._publish(False, unjudged=finished and verdict.was_cut_short))
        if verdict.was_cut_short:
            self._agree(trainer)

    def _save_where_the_folder_went(self, trainer: Trainer) -> None:
        run = self.run
        if moved := run.group.gather(run.folder.watch.new_path())[0]:
            require_sound_weights(run)
            path = moved / run.checkpoints.path_of(run.step).relative_to(run.folder.path)
            trainer.save_checkpoint(path, weights_only=False)
        raise run.group.gather(run.folder.watch.error(run.step))[0]

    def _log_scores(self, scores: Mapping[str, float]) -> None:
        def log() -> None:
            self.loggers.log_metrics({VALIDATION + name: value for name, value in scores.items()}, self.run.step)
            self.loggers.save()  # so that the curves reach every checkpoint

        self.run.group.on_leader(log)


def _validation_figures(scores: Mapping[str, float]) -> str:
    figures = ", ".join(f"{name} {value:.3f}" for name, value in scores.items())
    return figures and f" Validation: {figures}."
