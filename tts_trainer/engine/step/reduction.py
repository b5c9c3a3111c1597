"""Summing a pass's gradients over the ranks, partly while the last backward still runs."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from tts_trainer.engine.devices.group import Group


class Reduction:
    """Every group but the first is summed as soon as this rank's last shard has given it its gradient.

    All ranks start the same sums in the same order, whether or not their shards had a loss for the group.
    """

    def __init__(self, group: Group, trained: Mapping[str, Sequence[Tensor]]) -> None:
        self._group, self._trained = group, trained
        self._early = list(trained)[:0:-1] if group.sums_in_background else []  # in the order of the backwards
        self._had_gradient: dict[Tensor, bool] = {}  # of the parameters whose sums have started
        self._running: list[Any] = []

    def note_complete(self, name: str | None) -> None:
        """This rank will add nothing more to the gradients of the group `name`."""
        if self._early and name == self._early[0]:
            parameters = self._trained[self._early.pop(0)]
            self._had_gradient |= {parameter: parameter.grad is not None for parameter in parameters}
            self._running += self._group.start_sums(parameters)

    def finish(self) -> None:
        """A parameter that no rank used keeps `grad=None`."""
        if self._group.ranks == 1:
            return
        while self._early:
            self.note_complete(self._early[0])
        parameters = [parameter for members in self._trained.values() for parameter in members]
        flags = self._group.gather(bytes(self._had_gradient.get(item, item.grad is not None) for item in parameters))
        remaining = []
        for parameter, *used in zip(parameters, *flags, strict=True):
            if not any(used):
                parameter.grad = None
            elif parameter not in self._had_gradient:
                remaining.append(parameter)
        self._group.sum_gradients(remaining)
        for running in self._running:
            running.wait()
