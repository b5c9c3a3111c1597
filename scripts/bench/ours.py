"""Our real training loop, loader included, held between its steps. Its arguments are config overrides."""

import sys
import time
from typing import Any

import torch
from bench.turns import answer, next_clips, peak_bytes, settle
from lightning.pytorch import Callback, Trainer
from torch.utils.flop_counter import register_flop_formula

from tts_trainer import load_config, train
from tts_trainer.data.loader import LoadedStep
from tts_trainer.engine.loop.module import TrainingModule
from tts_trainer.nn import cpu  # noqa: F401, it defines the operator


@register_flop_formula(torch.ops.tts_trainer.multiply_into)
def _product_flops(out: torch.Size, left: torch.Size, *_: Any, **__: Any) -> int:
    return 2 * out.numel() * left[2]


class Turns(Callback):
    """A turn runs from the end of one step to the end of the next. Other ranks wait for the first in a collective."""

    def on_train_start(self, trainer: Trainer, module: TrainingModule) -> None:
        if module.run.group.is_leader:
            next_clips(lambda: None)
        self.released = time.perf_counter()

    def on_train_batch_start(self, *_: Any) -> None:
        self.waited = time.perf_counter() - self.released

    def on_train_batch_end(self, trainer: Trainer, module: TrainingModule, _: Any, step: LoadedStep, __: int) -> None:
        run, device = module.run, module.run.stepper.replicas.devices[0]
        settle(device)
        seconds, batches = time.perf_counter() - self.released, step.batches.values()
        if not run.group.is_leader:
            return
        if run.stepper.skips.non_finite:
            sys.exit("An update was skipped, so its time would flatter us.")
        answer(
            seconds=seconds,
            waited=self.waited,
            clips=[clip for batch in batches for clip in batch.clips],
            samples=step.totals.frames * run.corpus.limits.hop_length,
            padded_samples=sum(batch.waves.numel() for batch in batches),
            peak_bytes=peak_bytes(device),
        )
        next_clips(lambda: run.stepper.step(step))
        self.released = time.perf_counter()


def main() -> None:
    train(load_config(overrides=sys.argv[1:]), callbacks=[Turns()])
