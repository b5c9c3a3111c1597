"""A save: compare the replicas, validate, write the checkpoint, refresh the voice and the samples, then prune."""

import logging
import re
import shutil
import time
import zlib
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from tts_trainer.contract import Objective
from tts_trainer.engine.loop.board import Board
from tts_trainer.engine.loop.validation import Validator
from tts_trainer.engine.state.run import Run
from tts_trainer.errors import TrainerError

logger = logging.getLogger(__name__)


class Saver(Callback):
    """After each step, the ranks agree on whether to save and whether to stop. Nothing saves after an exception."""

    def __init__(self, run: Run, board: Board | None, signals: Sequence[int], deadline: float | None) -> None:
        self.run, self.board, self.signals, self.deadline = run, board, signals, deadline
        self.validator = Validator(run.stepper, run.corpus, float(run.config.batch.seconds), run.heartbeat.beat)
        self.stop_signal = 0
        self._last_save = time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: object, **__: object) -> None:
        run, every = self.run, self.run.config.checkpoint
        overdue = every.every_minutes is not None and time.monotonic() - self._last_save >= 60 * every.every_minutes
        out_of_time = self.deadline is not None and time.time() >= self.deadline
        votes = run.group.gather((self.signals[0] if self.signals else 0, overdue, out_of_time))
        self.stop_signal, overdue, out_of_time = (max(column) for column in zip(*votes, strict=True))

        finished = run.step >= run.config.trainer.max_steps or out_of_time
        due = finished or overdue or (every.every_steps is not None and run.step % every.every_steps == 0)
        if due or self.stop_signal:
            self.save(review=bool(due))  # a signal's grace period may be short
        trainer.should_stop = bool(finished or self.stop_signal)

    def save(self, review: bool) -> None:
        run = self.run
        self._require_sound_weights()
        scores = self.validator.scores(run.group) if review else {}
        if scores and np.isfinite(first := next(iter(scores.values()))):
            run.scores[run.step] = first
        run.group.on_leader(lambda: self._write(scores))
        run.heartbeat.beat(saved_step=run.step)
        run.group.on_leader(lambda: self.publish(review))
        self._last_save = time.monotonic()

    def publish(self, with_samples: bool) -> None:
        """What follows from a checkpoint. A resume does it again, in case a kill came in between."""
        run = self.run
        with run.saved_voice() as voice:
            voice.save(run.folder.voice)
        if with_samples:
            self._write_samples()
        kept = run.checkpoints.prune(run.config.checkpoint.keep, run.scores)
        folders = sorted(run.folder.samples.glob("step_*"))
        for folder in set(folders[:-1]) - {run.folder.samples_of(step) for step in kept}:
            shutil.rmtree(folder)

    def speak_samples(self, speakers: int) -> dict[str, np.ndarray]:
        waves = {}
        with self.validator.evaluating(), self.run.saved_voice() as voice:
            for speaker in [] if voice.model.reason_it_cannot_speak() else voice.speakers[:speakers]:
                stem = re.sub(r"[^\w-]", "_", speaker)[:60]
                if f"{stem}_1" in waves:  # two names that differ only where a file name cannot
                    stem += f"-{voice.speaker_id(speaker)}"
                for number, text in enumerate(self.run.corpus.sample_texts, start=1):
                    self.run.heartbeat.beat()
                    waves[f"{stem}_{number}"] = voice.synthesize(text, speaker)
        return waves

    def _write(self, scores: Mapping[str, float]) -> None:
        run = self.run
        if self.board is not None:
            self.board.log_metrics({f"validation/{name}": value for name, value in scores.items()}, run.step)
            self.board.save()  # so that the curve reaches every checkpoint
        run.checkpoints.write(run.step, run.state_dict())
        figures = ", ".join(f"{name} {value:.3f}" for name, value in scores.items())
        best = " (the best so far)" if run.scores and min(run.scores, key=run.scores.__getitem__) == run.step else ""
        logger.info("Saved %s.%s", run.checkpoints.path_of(run.step), figures and f" Validation: {figures}{best}.")

    def _write_samples(self) -> None:
        run, voice, folder = self.run, self.run.voice(), self.run.folder.samples_of(self.run.step)
        waves = self.speak_samples(run.config.log.sample_speakers)
        folder.mkdir(parents=True, exist_ok=True)
        for name, wave in waves.items():
            voice.write(folder / f"{name}.wav", wave)
        if self.board is not None:
            self.board.log_audio(waves, voice.sample_rate, run.step)
            for name, matrix in self.validator.pictures().items():
                self.board.log_picture(name, matrix, run.step)
        (folder / "texts.txt").write_text("".join(f"{text}\n" for text in run.corpus.sample_texts), encoding="utf-8")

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


def _checksums(objective: Objective) -> dict[str, int | None]:
    """None for a tensor with a non-finite value."""
    return {
        name: zlib.crc32(tensor.cpu().flatten().view(torch.uint8).numpy().data) if tensor.isfinite().all() else None
        for name, tensor in objective.state_dict().items()
    }
