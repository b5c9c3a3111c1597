"""The Lightning side: one module, and a Trainer that loops over the steps and calls the callbacks.

Each rank's Trainer sees one device. Its distributed strategies would add a broadcast and a host wait to every
step, and the engine already owns the reduction, the step counter, the data position, the write and the signals.
"""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils.data import DataLoader

from tts_trainer.data.loader import LoadedStep
from tts_trainer.engine.loop.board import Board
from tts_trainer.engine.state.run import Run


class TrainingModule(LightningModule):
    def __init__(self, run: Run) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.run, self.objective = run, run.stepper.replicas.primary

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        return [group.optimizer for group in self.run.stepper.optimizers.values()]

    def transfer_batch_to_device(self, batch: LoadedStep, device: torch.device, dataloader_idx: int) -> LoadedStep:
        return batch  # each shard is guarded and moved when its turn comes

    def training_step(self, loaded: LoadedStep, _: int) -> dict[str, Any]:
        run = self.run
        run.heartbeat.beat(
            step=loaded.step + 1, clips=[clip for batch in loaded.batches.values() for clip in batch.clips]
        )
        timeline = run.stepper.timeline
        if timeline.begins_phase(loaded.step) and timeline.phase_at(loaded.step).fresh_optimizers:
            run.scores.clear()  # a new stage learns something else, so the earlier scores do not compare
        outcome = run.stepper.step(loaded)
        run.step = loaded.step + 1
        run.stepper.skips.note(run.step, outcome.problems, run.config.trainer.max_skips)
        return {"metrics": outcome.metrics}


class _RankStrategy(SingleDeviceStrategy):
    def teardown(self) -> None:
        """Leave the weights where they are: after a device's fault, moving them would raise another error."""


def run_loop(run: Run, loader: DataLoader[Any], board: Board | None, callbacks: Sequence[Callback]) -> None:
    """Train until a callback asks to stop."""
    device = run.stepper.replicas.devices[0]
    with _quiet_lightning():
        trainer = Trainer(
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,
            strategy=_RankStrategy(device),
            plugins=[LightningEnvironment()],  # or it would take a SLURM allocation for its own to manage
            max_epochs=-1,
            logger=board or False,
            callbacks=list(callbacks),
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            use_distributed_sampler=False,
        )
        # Its SIGTERM handler leaves the loop without a save, and exits with 0.
        trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
        trainer.fit(TrainingModule(run), loader)


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """The start-up summary already says what Lightning would, and its advice on workers ignores memory."""
    loggers = {logger: logger.level for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric"))}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"lightning\.")
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in loggers.items():
                logger.setLevel(level)
