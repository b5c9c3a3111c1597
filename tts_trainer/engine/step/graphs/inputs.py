"""What a static pass reads, split into tensors, which a replay overwrites, and a shape, which selects the graph."""

from collections.abc import Hashable, Mapping
from dataclasses import astuple, dataclass, replace
from typing import Any, NoReturn

import torch
from torch import Tensor

from tts_trainer.contract import Batch, ShardContext, Static, Totals


class NotStatic(RuntimeError):
    """A pass that was declared static does something that a graph cannot repeat."""


class _Withheld:
    """Stands in for host data, which a graph would freeze at the values of its first shard."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> NoReturn:
        raise NotStatic(f"it reads {self._name} outside its Static.draw")


@dataclass(frozen=True)
class Inputs:
    batch: Batch
    drawn: Mapping[str, Any]
    numbers: Tensor  # float64: the step, the four totals, then each group's loss scale
    groups: tuple[str, ...]

    @classmethod
    def of(cls, static: Static, batch: Batch, context: ShardContext, scales: Mapping[str, Any]) -> "Inputs":
        """Calls the pass's `draw`."""
        drawn = context.drawn(static.draw, batch)
        extras = {name: item for name, item in batch.extras.items() if name not in static.unread_extras}
        numbers = torch.tensor([context.step, *astuple(context.totals), *scales.values()], dtype=torch.float64)
        return cls(replace(batch, extras=extras), drawn, numbers, tuple(scales))

    def shape(self) -> Hashable:
        sizes = tuple((name, tuple(item.shape), item.dtype) for name, item in self._tensors().items())
        choices = tuple((name, item) for name, item in sorted(self.drawn.items()) if not isinstance(item, Tensor))
        return sizes, choices, self.batch.fewest_frames, self.groups

    def buffers(self) -> "Inputs":
        """Returns a copy that keeps its place on the device, and has none of the host's data."""
        host: Any = _Withheld("batch.host")
        batch = replace(self.batch._map(Tensor.clone), clips=("",) * len(self.batch), _host=host)
        drawn = {name: item.clone() if isinstance(item, Tensor) else item for name, item in self.drawn.items()}
        return Inputs(batch, drawn, self.numbers.to(batch.waves.device, copy=True), self.groups)

    def overwrite(self, source: "Inputs") -> None:
        for own, new in zip(self._tensors().values(), source._tensors().values(), strict=True):
            own.copy_(new, non_blocking=True)

    def context(self) -> ShardContext:
        step, *totals = self._scalars()[:5]
        rng: Any = _Withheld("context.rng")
        return ShardContext(step, Totals(*totals), rng, self.drawn)

    def scales(self) -> dict[str, Tensor]:
        return dict(zip(self.groups, self._scalars()[5:], strict=True))

    def _scalars(self) -> list[Any]:
        return list(self.numbers.unbind())

    def _tensors(self) -> dict[tuple[str, str], Tensor]:
        sources = {"batch": vars(self.batch), "extras": self.batch.extras, "drawn": self.drawn, "own": vars(self)}
        return {
            (source, name): items[name]
            for source, items in sources.items()
            for name in sorted(items)
            if isinstance(items[name], Tensor)
        }
