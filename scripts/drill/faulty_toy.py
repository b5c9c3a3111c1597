"""The toy family, with the faults of sabotage.py and some that only a model can cause."""

import time
from collections.abc import Sequence
from typing import Any

from sabotage import begin_step
from toy import Hummer, HummerObjective

from tts_trainer.contract import Batch, Losses, Pass, ShardContext


class FaultyObjective(HummerObjective):
    def __init__(self, model: Hummer) -> None:
        super().__init__(model)
        self.beginning, self.kind = False, None

    def before_step(self, phase: str) -> None:
        self.beginning = True  # the start-up summary asks for passes too

    def passes(self, phase: str, step: int) -> Sequence[Pass]:
        if self.beginning:
            self.beginning, self.kind = False, begin_step(step + 1)
            if self.kind == "hang_in_samples":
                self.model.synthesize = lambda *_, **__: time.sleep(3600)
        return super().passes(phase, step)

    def losses(self, batch: Batch, context: ShardContext, criticised: bool) -> Losses:
        losses = super().losses(batch, context, criticised)
        if self.kind == "nan" and self.training:
            losses.groups["generator"]["mel"] *= float("nan")
        return losses

    def after_pass(self, name: str, statistics: Any) -> None:
        if self.kind in ("drift", "nan_weight"):
            self.critic.bias.data += 1e-6 if self.kind == "drift" else float("nan")
