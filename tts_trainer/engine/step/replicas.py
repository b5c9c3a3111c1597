"""Running shards on the devices of one process: one device with ddp, and a replica and a thread for each with dp."""

import copy
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from tts_trainer.contract import Batch, Objective, ShardContext, Totals
from tts_trainer.data.guard import check_batch
from tts_trainer.engine.devices.hardware import Precision
from tts_trainer.nn.gpu import GpuLayers
from tts_trainer.randomness import seeded

T = TypeVar("T")


@dataclass(frozen=True)
class Draw:
    """What a shard's randomness is a function of, beside the shard's index."""

    seed: int
    step: int
    stream: int  # 0 for validation, then one for each pass


class Replicas:
    """The first replica is the objective itself. It alone is optimised, and the others copy it."""

    def __init__(
        self, objective: Objective, devices: Sequence[torch.device], precision: Precision, tables: Mapping[str, int]
    ) -> None:
        self.devices, self.precision, self.tables = list(devices), precision, tables
        copies = [objective, *(copy.deepcopy(objective) for _ in devices[1:])]
        self.objectives = [item.to(device, precision.weights) for item, device in zip(copies, devices, strict=True)]
        self.gpu_layers: dict[torch.nn.Module, GpuLayers] = {}  # by replica, if the run uses them
        # Listed once, since a walk through the modules takes milliseconds.
        self._parameters = [list(item.parameters()) for item in self.objectives]
        self._parts = {item: _parameters_by_part(item) for item in self.objectives}
        # A device keeps its thread, since torch caches cuDNN's plans by thread. CPU replicas get one between them:
        # they share a random generator, so they must take turns.
        setup = partial(torch.set_num_threads, torch.get_num_threads())
        self._threads = {device: ThreadPoolExecutor(1, initializer=setup) for device in devices}

    @property
    def primary(self) -> Objective:
        return self.objectives[0]

    def map(
        self,
        work: Callable[[Objective, Batch, ShardContext], T],
        shards: Sequence[int],
        load: Callable[[int], Batch],
        draw: Draw,
        totals: Totals,
    ) -> dict[int, T]:
        """Guard, move and seed each shard, and `work` on it under autocast."""

        def run_share(replica: int) -> dict[int, T]:
            device, results = self.devices[replica], {}
            if device.type == "cuda":
                torch.cuda.set_device(device)  # each thread has its own current device
            for shard in shards[replica :: len(self.devices)]:
                batch = load(shard)
                check_batch(batch, **self.tables)
                rng = np.random.default_rng([draw.seed, draw.step, draw.stream, shard])
                with seeded(device, int(rng.integers(2**63))), self.precision.autocast(device):
                    moved = batch.to(device, self.precision.weights)
                    results[shard] = work(self.objectives[replica], moved, ShardContext(draw.step, totals, rng))
            return results

        if len(self.devices) == 1:
            return run_share(0)
        jobs = [  # torch keeps the compiler's settings in the context
            self._threads[device].submit(copy_context().run, run_share, replica)
            for replica, device in enumerate(self.devices)
        ]
        wait(jobs)  # for all of them, even if one fails
        shares = [job.result() for job in jobs]
        return {shard: result for share in shares for shard, result in share.items()}

    def collect_gradients(self) -> None:
        """Add the other replicas' gradients to the first's."""
        for parameters in self._parameters[1:]:
            for own, other in zip(self._parameters[0], parameters, strict=True):
                if other.grad is not None:
                    gradient, other.grad = other.grad.to(own.device), None
                    own.grad = gradient if own.grad is None else own.grad.add_(gradient)

    @torch.no_grad()
    def spread_weights(self) -> None:
        for replica in self.objectives[1:]:
            for own, other in zip(_tensors(self.primary), _tensors(replica), strict=True):
                other.copy_(own, non_blocking=True)

    def enter_phase(self, phase: str) -> None:
        for objective in self.objectives:
            objective.train()
            objective.enter_phase(phase)

    def train_only(self, parts: Iterable[str], frozen: Collection[Tensor] = ()) -> None:
        """All other weights compute no gradients, nor do the `frozen` parameters of the first replica."""
        wanted = {parameter for part in parts for parameter in self._parts[self.primary][part]} - set(frozen)
        for copies in zip(*self._parameters, strict=True):
            for parameter in copies:
                parameter.requires_grad_(copies[0] in wanted)

    def trained(self, objective: Objective, updates: Mapping[str, Sequence[str]]) -> dict[str, list[Tensor]]:
        """Returns the parameters of one replica that a pass with these `updates` trains, by group."""
        parts = self._parts[objective]
        return {
            group: [item for part, members in parts.items() if part in names for item in members if item.requires_grad]
            for group, names in updates.items()
        }


def _parameters_by_part(objective: Objective) -> dict[str, list[Tensor]]:
    groups = objective.parameter_groups().values()
    return {name: list(part.parameters()) for group in groups for name, part in group.items()}


def _tensors(objective: Objective) -> Iterable[Tensor]:
    return chain(objective.parameters(), objective.buffers())
