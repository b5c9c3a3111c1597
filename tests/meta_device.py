"""A whole step on the `meta` device, where whatever would make the host wait for a GPU raises instead."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.support import settings_of
from tts_trainer.contract import ShardContext
from tts_trainer.data.loader import LoadedStep
from tts_trainer.engine import stepper
from tts_trainer.engine.group import Group
from tts_trainer.engine.hardware import Precision
from tts_trainer.engine.optimizers import build_optimizers
from tts_trainer.engine.replicas import Replicas
from tts_trainer.engine.timeline import Timeline


class OneDevice(TorchDispatchMode):
    """Fails on an operation that mixes devices, which `meta` itself mostly allows."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [item for item in tree_leaves((args, kwargs)) if isinstance(item, torch.Tensor) and item.ndim]
        assert len({tensor.device for tensor in tensors}) < 2, f"{function} mixes devices"
        return function(*args, **(kwargs or {}))


def waits_in_each_phase(objective, batch, monkeypatch):
    """Take a step of each phase, and count the one wait that the engine makes in each pass."""
    config, waits = settings_of("vits_ms"), {}

    def to_host(tables, device):
        waits[phase.name] = waits.get(phase.name, 0) + 1
        return [dict.fromkeys(table, 1.0) for table in tables]

    monkeypatch.setattr(stepper, "_to_host", to_host)
    replicas = Replicas(objective, [torch.device("meta")], Precision("fp32"), {"symbol_count": 99, "speaker_count": 9})
    timeline = Timeline(objective.phases(), config.schedule, 100)
    engine = stepper.Stepper(replicas, build_optimizers(objective, config.optimizer, "fp32"), Group(), timeline, 0, [])
    totals = ShardContext.alone(batch, objective.limits().hop_length).totals
    for phase, start in zip(timeline.phases, timeline.starts, strict=True):  # noqa: B007 - to_host reads it
        with OneDevice():
            engine.step(LoadedStep(start, totals, {0: batch}))
    return waits
