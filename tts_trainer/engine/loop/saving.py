"""When to validate, save and stop. A save compares the replicas, writes the checkpoint, the voice and the samples."""

import logging
import re
import signal
import time
import zlib
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from tts_trainer.console import working_on
from tts_trainer.contract import Objective
from tts_trainer.engine.loop.allowance import Allowance
from tts_trainer.engine.loop.board import Board
from tts_trainer.engine.loop.loggers import Loggers
from tts_trainer.engine.loop.scoring import VoiceScorer
from tts_trainer.engine.loop.validation import VALIDATION, Validator
from tts_trainer.engine.state.run import Run
from tts_trainer.errors import ConfigError, TrainerError, UserError, suggest

logger = logging.getLogger(__name__)
TEXTS_FILE = "texts.txt"


class Saver(Callback):
    """After each step, the ranks agree on whether to validate, save and stop. Nothing saves after an exception.

    It must be the last callback, so that it hears the others' wish to stop and saves their latest state.
    """

    def __init__(self, run: Run, board: Board | Loggers | None, signals: Sequence[int], deadline: float | None) -> None:
        self.run, self.board, self.signals, self.deadline = run, board, signals, deadline
        self.validator = Validator(run.stepper, run.corpus, float(run.config.batch.seconds), run.heartbeat.beat)
        allowance = Allowance(run.step, run.config.trainer.max_steps, deadline, run.config.scoring.share)
        self.scorer = VoiceScorer(run, self.validator, signals, allowance)
        self.stop_signal, self.out_of_time, self.out_of_patience = 0, False, False
        self._trainer: Trainer | None = None
        self._due = False
        self._last_save = time.monotonic()

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """No rank may leave the loop alone, even before its first step."""
        self._trainer = trainer
        trainer.should_stop = any(self.run.group.gather(bool(trainer.should_stop)))

    on_train_start = on_train_epoch_start = on_fit_start

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: object, **__: object) -> None:
        run, every, interval = self.run, self.run.config.checkpoint, self.run.config.trainer.validate_every_steps
        overdue, finished = self._agree(trainer)
        on_step = every.every_steps is not None and run.step % every.every_steps == 0
        self._due = finished or overdue or on_step or run.begins_stage(run.step)
        validating = finished or (self._due if interval is None else run.step % interval == 0)
        trainer.limit_val_batches = float(validating)  # Lightning validates after each step that allows it
        if self._due or self.stop_signal:
            self._require_sound_weights()
            if not validating:
                self._save({}, with_samples=self._wants_samples())

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """EarlyStopping would raise a plain error, which costs the steps since the last save and three restarts."""
        figures = list(trainer.callback_metrics)
        missing = [
            item.monitor for item in trainer.early_stopping_callbacks if item.strict and item.monitor not in figures
        ]
        if missing := [name for theirs in self.run.group.gather(missing) for name in theirs]:
            self.save(review=False)
            raise ConfigError(
                f"EarlyStopping monitors {missing[0]!r}, which is not logged. {suggest(missing[0], figures)}"
            )

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        scores: Mapping[str, float] = getattr(pl_module, "scores", {})
        checked = self._due or self.stop_signal
        _, finished = self._agree(trainer)
        if saved := bool(self._due or finished or self.stop_signal):
            if not checked:
                self._require_sound_weights()
            self._save(scores, with_samples=self._wants_samples(finished))
        elif scores:
            self.run.group.on_leader(lambda: self._log_scores(scores))
            logger.info("Step %d.%s", self.run.step, _validation_figures(scores))
        if not self.stop_signal:  # after the save, so that no fault of a judge can cost a step
            self._score_voice(trainer, saved, finished)

    def save(self, review: bool) -> None:
        """Saves now. A `review` also validates, and writes samples."""
        self._require_sound_weights()
        self._save(self.validator.scores(self.run.group) if review else {}, with_samples=review)

    def publish(self, with_samples: bool) -> None:
        """Writes what follows from a checkpoint, and prunes. A resume does it again, in case a kill came in between."""
        run = self.run
        with run.saved_voice() as voice:
            voice.save(run.folder.voice)
        if with_samples:
            with working_on(f"speaking the samples of step {run.step}"):
                self._write_samples()
        self._prune()

    def speak_samples(self, speakers: int) -> dict[str, np.ndarray]:
        run, waves = self.run, {}
        with self.validator.evaluating(), run.saved_voice() as voice:
            chosen = [] if voice.model.reason_it_cannot_speak() else voice.speakers[:speakers]
            for speaker, stem in zip(chosen, _file_stems(chosen), strict=True):
                for number, text in enumerate(run.corpus.sample_texts, start=1):
                    run.heartbeat.beat()
                    try:
                        waves[f"{stem}_{number}"] = voice.synthesize(text, speaker)
                    except UserError:
                        raise
                    except TrainerError as error:  # its advice is for a finished voice
                        raise self._diverged() from error
        return waves

    def _wants_samples(self, finished: bool = False) -> bool:
        """Whoever pressed Ctrl-C wants to listen. After any other signal, the grace period may be short."""
        return self._due or self.stop_signal == signal.SIGINT or (finished and not self.stop_signal)

    def _score_voice(self, trainer: Trainer, saved: bool, finished: bool) -> None:
        """A step that turns out to be the best, or the last, is saved if it was not."""
        verdict = self.scorer.score(is_last=finished)
        if not verdict.figures:
            return
        self.run.group.on_leader(lambda: self._log_scores(verdict.figures))
        if verdict.should_stop and not finished:
            trainer.should_stop = self.out_of_patience = True
        if saved:
            self.run.group.on_leader(self._prune)
        elif verdict.is_best or verdict.should_stop:
            self._require_sound_weights()
            self._save({}, with_samples=True)

    def _prune(self) -> None:
        run = self.run
        kept = run.checkpoints.prune(run.config.checkpoint.keep, run.ranking(), run.kept_steps)
        numbers = range(1, len(run.corpus.sample_texts) + 1)
        names = {f"{stem}_{number}.wav" for stem in _file_stems(run.description.speakers) for number in numbers}
        run.folder.prune_samples(kept, {TEXTS_FILE, *names})

    def _agree(self, trainer: Trainer) -> tuple[bool, bool]:
        """Whether a save is overdue, and whether the run is over. Any rank's signal or wish to stop counts."""
        run, minutes = self.run, self.run.config.checkpoint.every_minutes
        votes = (
            self.signals[0] if self.signals else 0,
            minutes is not None and time.monotonic() - self._last_save >= 60 * minutes,
            self.deadline is not None and time.time() >= self.deadline,
            bool(trainer.should_stop) and not self.stop_signal,
            run.group.is_leader and run.folder.watch.has_gone(),
        )
        self.stop_signal, overdue, self.out_of_time, asked, gone = map(max, zip(*run.group.gather(votes), strict=True))
        if gone:
            self._save_where_the_folder_went(trainer)
        finished = run.step >= run.config.trainer.max_steps or self.out_of_time or asked
        trainer.should_stop = bool(finished or self.stop_signal)
        return overdue, finished

    def _save(self, scores: Mapping[str, float], with_samples: bool) -> None:
        run, path = self.run, self.run.checkpoints.path_of(self.run.step)
        if scores and np.isfinite(first := next(iter(scores.values()))):
            run.scores[run.step] = first
        with working_on(f"saving step {run.step}"):
            run.group.on_leader(lambda: self._log_scores(scores))
            if self._trainer is not None:
                self._trainer.save_checkpoint(path, weights_only=False)  # which means: with the callbacks' state
            else:
                run.group.on_leader(lambda: run.checkpoints.write(run.step, run.state_dict()))
            logger.info("Saved %s.%s", path, _validation_figures(scores))
            run.heartbeat.beat(saved_step=run.step)
            run.group.on_leader(lambda: self.publish(with_samples))
        self._last_save = time.monotonic()

    def _save_where_the_folder_went(self, trainer: Trainer) -> None:
        run = self.run
        if moved := run.group.gather(run.folder.watch.new_path())[0]:
            self._require_sound_weights()
            path = moved / run.checkpoints.path_of(run.step).relative_to(run.folder.path)
            trainer.save_checkpoint(path, weights_only=False)
        raise run.group.gather(run.folder.watch.error(run.step))[0]

    def _log_scores(self, scores: Mapping[str, float]) -> None:
        if self.board is not None:
            self.board.log_metrics({VALIDATION + name: value for name, value in scores.items()}, self.run.step)
            self.board.save()  # so that the curve reaches every checkpoint

    def _write_samples(self) -> None:
        run, voice, folder = self.run, self.run.voice(), self.run.folder.samples_of(self.run.step)
        waves = self.speak_samples(run.config.log.sample_speakers)
        folder.mkdir(parents=True, exist_ok=True)
        for name, wave in waves.items():
            voice.write(folder / f"{name}.wav", wave)
        if self.board:
            self.board.log_audio(waves, voice.sample_rate, run.step)
            for name, matrix in self.validator.pictures().items():
                self.board.log_picture(name, matrix, run.step)
        (folder / TEXTS_FILE).write_text("".join(f"{text}\n" for text in run.corpus.sample_texts), encoding="utf-8")

    def _diverged(self) -> TrainerError:
        run = self.run
        when, then = "after the rehearsal's updates", ""
        if run.step:
            when, then = (
                f"at step {run.step}",
                f", and delete {run.checkpoints.path_of(run.step)} or use another run_dir",
            )
        return TrainerError(
            f"The model speaks non-finite samples {when}, so training has diverged. Lower optimizer.lr, which is "
            f"{run.config.optimizer.lr:g}{then}."
        )

    def _require_sound_weights(self) -> None:
        run, replicas = self.run, self.run.stepper.replicas
        replicas.spread_weights()
        first, *others = (
            item for theirs in run.group.gather(list(map(_checksums, replicas.objectives))) for item in theirs
        )
        if broken := [name for copy in (first, *others) for name, checksum in copy.items() if checksum is None]:
            raise TrainerError(
                f"At step {run.step}, {broken[0]} and {len(set(broken)) - 1} more tensors are non-finite, so "
                "nothing was saved. Resume from the last checkpoint with a lower optimizer.lr."
            )
        if differing := [name for name in first if any(copy[name] != first[name] for copy in others)]:
            raise TrainerError(
                f"At step {run.step}, the replicas differ in {differing[0]} and {len(differing) - 1} more tensors, so "
                "nothing was saved. Either the hardware is faulty, or the model changes a buffer in its forward "
                "(as BatchNorm does), which belongs in Objective.before_step or after_pass."
            )


def _validation_figures(scores: Mapping[str, float]) -> str:
    figures = ", ".join(f"{name} {value:.3f}" for name, value in scores.items())
    return figures and f" Validation: {figures}."


def _file_stems(speakers: Sequence[str]) -> list[str]:
    """Two names that differ only where a file name cannot are told apart by the speaker's id."""
    stems: dict[str, None] = {}
    for index, speaker in enumerate(speakers):
        stem = re.sub(r"[^\w-]", "_", speaker)[:60]
        while stem in stems:
            stem += f"-{index}"
        stems[stem] = None
    return list(stems)


def _checksums(objective: Objective) -> dict[str, int | None]:
    """None for a tensor with a non-finite value."""
    return {
        name: zlib.crc32(tensor.cpu().flatten().view(torch.uint8).numpy().data) if tensor.isfinite().all() else None
        for name, tensor in objective.state_dict().items()
    }
