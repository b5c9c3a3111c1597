"""A whole step on the `meta` device, where whatever would make the host wait for a GPU raises instead."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.support import step_of, stepper_on
from tts_trainer.engine.step import stepper


class OneDevice(TorchDispatchMode):
    """Fails on an operation that mixes devices, which `meta` itself mostly allows."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [item for item in tree_leaves((args, kwargs)) if isinstance(item, torch.Tensor) and item.ndim]
        assert len({tensor.device for tensor in tensors}) < 2, f"{function} mixes devices"
        return function(*args, **(kwargs or {}))


def waits_in_each_phase(objective, batch, monkeypatch):
    """Take a step of each phase, and count the one wait that the engine makes in each pass."""
    waits = {}

    def to_host(tables, device):
        waits[phase.name] = waits.get(phase.name, 0) + 1
        return [dict.fromkeys(table, 1.0) for table in tables]

    monkeypatch.setattr(stepper, "_to_host", to_host)
    engine = stepper_on(objective, torch.device("meta"))
    for phase, start in zip(engine.timeline.phases, engine.timeline.starts, strict=True):  # noqa: B007 - to_host reads it
        with OneDevice():
            engine.step(step_of(objective, batch, start))
    return waits
