"""One shard's part in a pass: a forward, then a backward for each parameter group."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.profiler import record_function

from tts_trainer.contract import Batch, Objective, Pass, ShardContext
from tts_trainer.nn.gpu import GpuLayers
from tts_trainer.precision import full_precision

LOSS, STATISTIC = "loss/", "statistic/"


class Stage(NamedTuple):
    """A backward has ended, so its group's gradients can be summed while the next one runs."""

    group: str | None  # None if the shard had no loss to follow
    values: Mapping[str, Tensor]  # the shard's losses and statistics


@dataclass(frozen=True)
class ShardWork:
    objective: Objective
    phase: str
    current: Pass
    trained: Mapping[str, Sequence[Tensor]]  # by group
    scales: Mapping[str, float | Tensor]  # of each group's loss
    before_backward: Callable[[Tensor], None] | None = None
    layers: GpuLayers | None = None

    def stages(self, batch: Batch, context: ShardContext) -> Generator[Stage, None, None]:
        """Adds to the parameters' gradients. Each group's loss reaches that group's parameters only."""
        with self.layers.applied() if self.layers else nullcontext():
            yield from self._stages(batch, context)

    def _stages(self, batch: Batch, context: ShardContext) -> Generator[Stage, None, None]:
        with record_function(f"forward of {self.current.name}"):
            losses = self.current.compute(batch, context)
        values = {LOSS + name: term.detach() for terms in losses.groups.values() for name, term in terms.items()}
        values |= {STATISTIC + name: value.detach() for name, value in losses.statistics.items()}
        groups = [
            group
            for group, terms in losses.groups.items()
            if self.trained.get(group) and any(term.requires_grad for term in terms.values())
        ]
        # The first group, the generator, goes last: it crosses the most, and only the last backward frees as it goes.
        for group in reversed(groups):
            with full_precision(batch.waves.device), record_function("backward"):
                loss = torch.stack(list(losses.groups[group].values())).sum()
                if self.before_backward is not None:
                    self.before_backward(loss)
                (loss * self.scales[group]).backward(inputs=self.trained[group], retain_graph=group != groups[0])
            yield Stage(group, values)
        if not groups:
            yield Stage(None, values)
