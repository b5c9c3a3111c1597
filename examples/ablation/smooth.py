"""An ablation without a fork: a new loss on VITS's latent, a callback, and a sweep over the loss's weight.

cd examples/ablation
python -m tts_trainer --multirun recipe=smooth.yaml objective.smoothness=0,10
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from tts_trainer.contract import Batch, ShardContext
from tts_trainer.models.vits import Encoding, VitsObjective, Windows
from tts_trainer.nn.layers import length_mask


class SmoothLatent(VitsObjective):
    """VITS, with a penalty on the latent's change from one frame to the next."""

    static = True  # the new loss reads no value on the host, so the pass can still be replayed as a graph

    def __init__(self, smoothness: float, **vits: Any) -> None:
        super().__init__(**vits)
        self.smoothness = smoothness

    def generator_losses(
        self, batch: Batch, context: ShardContext, encoding: Encoding, windows: Windows
    ) -> dict[str, Tensor]:
        losses = super().generator_losses(batch, context, encoding, windows)
        return {**losses, "smoothness": self.smoothness * self.roughness(batch, context, encoding)}

    def validate(self, batch: Batch, context: ShardContext) -> Mapping[str, Tensor]:
        return {**super().validate(batch, context), "roughness": self.roughness(batch, context, self.encode(batch))}

    def roughness(self, batch: Batch, context: ShardContext, encoding: Encoding) -> Tensor:
        changes = encoding.latent.float().diff().square().mean(1, keepdim=True)  # [batch, 1, frames - 1]
        unpadded = length_mask(batch.sample_lengths // self.model.audio.hop_length - 1, changes.shape[2])
        return (changes * unpadded).sum() / context.totals.frames  # of the whole step: the shards are summed


class History(Callback):
    """Writes one validation figure, by step, to history.json in the run folder."""

    def __init__(self, figure: str) -> None:
        self.figure = figure
        self.values: dict[int, float] = {}

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.values[trainer.global_step] = float(trainer.callback_metrics[self.figure])
        if trainer.is_global_zero:
            Path(trainer.default_root_dir, "history.json").write_text(json.dumps(self.values))

    def state_dict(self) -> dict[str, Any]:
        return {"values": self.values}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.values = state["values"]
