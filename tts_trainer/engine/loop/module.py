"""The one LightningModule, and the Trainer that loops over the steps and calls the callbacks."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from tts_trainer.console import log_levels, working_on
from tts_trainer.data.loader import LoadedStep
from tts_trainer.engine.loop.callbacks import overridden_hooks
from tts_trainer.engine.loop.changes import CallbackChanges
from tts_trainer.engine.loop.strategy import EngineStrategy, RunCheckpointIO
from tts_trainer.engine.monitoring.validation import VALIDATION, Rounds, Validator
from tts_trainer.engine.state.run import Run
from tts_trainer.engine.step.replicas import LOSS
from tts_trainer.engine.step.stepper import StepHooks
from tts_trainer.errors import ConfigError

CHANGES = "callback_changes"  # a key of the checkpoint
# The start-up summary says what Lightning would, and its advice on workers ignores memory. Callbacks may speak.
LIGHTNING_LEVELS = {
    **dict.fromkeys(["lightning.pytorch", "lightning.fabric"], logging.WARNING),
    "lightning.pytorch.callbacks": logging.INFO,
}


class TrainingModule(LightningModule):
    """A Lightning batch is a whole step. `objective` holds the networks, and `scores` the latest validation."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.run, self.objective = run, run.stepper.replicas.primary
        self.validator = Validator(run)
        self.scores: dict[str, float] = {}
        self.changes: CallbackChanges | None = None
        self._shard_scores: dict[int, dict[str, float]] = {}

    def install_hooks(self, callbacks: Sequence[Callback]) -> None:
        """Installs the optimizer hooks that the callbacks override. This package's own callbacks need none."""
        stored = self.run.callback_state.get(CHANGES, {})  # they outlast the callback that made them
        if not any(stored.values()) and all(type(item).__module__.startswith(f"{__package__}.") for item in callbacks):
            return
        self.changes = CallbackChanges(self.run.stepper, stored)
        self.changes.prepare(self.run.step)
        wanted = {name for callback in callbacks for name in overridden_hooks(callback)}
        self.run.stepper.hooks = StepHooks(
            before_backward=self._before_backward if "on_before_backward" in wanted else None,
            after_reduction=self._after_reduction
            if {"on_after_backward", "on_before_optimizer_step"} & wanted
            else None,
            after_update=self._after_update if "on_before_zero_grad" in wanted else None,
        )

    def configure_optimizers(self) -> list[Optimizer]:
        return [optimizer for group in self.run.stepper.optimizers.values() for optimizer in group.optimizers]

    def transfer_batch_to_device(self, batch: LoadedStep, device: torch.device, dataloader_idx: int) -> LoadedStep:
        """The last hook before the callbacks see a step. Each shard is guarded and moved when its turn comes."""
        if self.changes is not None and self.trainer.training:
            self.changes.prepare(batch.step)
        return batch

    def training_step(self, loaded: LoadedStep, _: int) -> dict[str, Any]:
        run, clips = self.run, [clip for batch in loaded.batches.values() for clip in batch.clips]
        run.heartbeat.beat(step=loaded.step + 1, clips=clips)
        if run.begins_stage(loaded.step):
            run.close_stage()
        if self.changes is not None:
            self.changes.apply_freezes()
        with working_on(f"training step {loaded.step + 1} of {run.config.trainer.max_steps}"):
            outcome = run.stepper.step(loaded)
        if self.changes is not None:
            self.changes.show_freezes()
        run.step = loaded.step + 1
        optimizers: Any = self.optimizers()
        (optimizers[0] if isinstance(optimizers, list) else optimizers).step(count_only=True)
        run.stepper.skips.note(run.step, outcome.problems, run.config.trainer.max_skips)
        self._publish(outcome.metrics)
        loss = sum(value for name, value in outcome.metrics.items() if name.startswith(LOSS))
        return {"metrics": outcome.metrics, "loss": torch.tensor(loss if outcome.metrics else torch.nan)}

    def val_dataloader(self) -> Rounds:
        return Rounds(self.validator, self.run.group)

    def on_validation_model_zero_grad(self) -> None:
        """The stepper leaves no gradients behind."""

    def validation_step(self, loaded: LoadedStep, index: int) -> dict[Any, dict[str, float]]:
        with working_on(f"validating at step {self.run.step}"):
            found = self.validator.score_shards(loaded)
            self._shard_scores = self._shard_scores | found if index else found
            if index + 1 == self.trainer.num_val_batches[0]:
                self.scores = self.validator.add_up(self._shard_scores, self.run.group)
                self._publish({VALIDATION + name: value for name, value in self.scores.items()})
        return found

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.changes is not None:
            checkpoint[CHANGES] = self.changes.state_dict()

    def _publish(self, figures: Mapping[str, float]) -> None:
        """They are summed over the ranks and on the host, so `self.log` would only copy them back to the device."""
        values = torch.tensor(list(figures.values()), dtype=torch.float64).unbind()
        self.trainer.callback_metrics.update(zip(figures, values, strict=True))

    def _before_backward(self, loss: torch.Tensor) -> None:
        self._call("on_before_backward", loss)

    def _after_reduction(self, optimizers: Sequence[Optimizer]) -> None:
        self._call("on_after_backward")
        for optimizer in optimizers:
            self._call("on_before_optimizer_step", optimizer)

    def _after_update(self, optimizers: Sequence[Optimizer]) -> None:
        for optimizer in optimizers:
            self._call("on_before_zero_grad", optimizer)

    def _call(self, hook: str, *arguments: object) -> None:
        for callback in self.trainer.callbacks:  # type: ignore[attr-defined]
            getattr(callback, hook)(self.trainer, self, *arguments)


def run_loop(run: Run, loader: DataLoader[Any], loggers: Sequence[Logger], callbacks: Sequence[Callback]) -> None:
    """Trains until `trainer.max_steps`, or until a callback asks to stop."""
    module = TrainingModule(run)
    with _trainer(run, loggers, callbacks) as (trainer, checkpoint):
        module.install_hooks(callbacks)
        trainer.limit_val_batches = 0  # the Coordinator turns validation on for the steps that need it
        try:
            trainer.fit(module, loader, ckpt_path=checkpoint)
        finally:
            run.stepper.hooks = StepHooks()


def run_validation(run: Run, callbacks: Sequence[Callback]) -> dict[str, float]:
    module = TrainingModule(run)
    with _trainer(run, [], callbacks) as (trainer, checkpoint):
        if checkpoint:  # `validate` restores no counters of training
            loops = trainer.strategy.load_checkpoint(checkpoint)["loops"]
            trainer.fit_loop.load_state_dict(loops["fit_loop"])
        trainer.validate(module, ckpt_path=checkpoint, verbose=False)
    return module.scores


@contextmanager
def _trainer(
    run: Run, loggers: Sequence[Logger], callbacks: Sequence[Callback]
) -> Iterator[tuple[Trainer, str | None]]:
    """A Trainer, and the path through which it resumes."""
    with log_levels(LIGHTNING_LEVELS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"lightning\.")
        strategy = EngineStrategy(run)
        try:
            trainer = Trainer(
                accelerator=strategy.root_device.type,
                devices=1,
                strategy=strategy,
                max_epochs=-1,
                max_steps=run.config.trainer.max_steps,
                val_check_interval=1,
                check_val_every_n_epoch=None,
                num_sanity_val_steps=0,
                inference_mode=False,  # a tensor that validation caches must serve in training too
                log_every_n_steps=run.config.log.every_steps,
                logger=loggers or False,
                callbacks=list(callbacks),
                default_root_dir=run.folder.path,
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                enable_autolog_hparams=False,
                use_distributed_sampler=False,
            )
            assert isinstance(strategy.checkpoint_io, RunCheckpointIO)
            strategy.checkpoint_io.trainer = trainer
            yield trainer, str(run.checkpoints.path_of(run.step)) if run.step else None
        except MisconfigurationException as error:
            raise ConfigError(f"Lightning refuses a callback or a logger: {error}") from error
        except SystemExit as stop:  # Lightning turns a KeyboardInterrupt into exit status 1
            if isinstance(stop.__context__, KeyboardInterrupt):
                raise stop.__context__ from None
            raise
