"""The ranks of a job, and the few things that they do together. One rank has no process group."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from tts_trainer.engine.devices.cluster import Placement
from tts_trainer.engine.devices.hardware import describe_device
from tts_trainer.engine.devices.meeting import FIRST_CONTACT_SECONDS, Meeting
from tts_trainer.engine.devices.shared_sum import SharedSum
from tts_trainer.engine.launch.faults import disk_errors_explained
from tts_trainer.engine.launch.status import in_background
from tts_trainer.errors import TrainerError

T = TypeVar("T")
BUCKET_ELEMENTS = 32 * 2**20


class Group:
    """Tensors travel by NCCL on CUDA. Decisions travel by gloo, so that they never wait for a device."""

    def __init__(self, rank: int = 0, ranks: int = 1, host_group: Any = None) -> None:
        self.rank, self.ranks, self._host_group = rank, ranks, host_group
        self.shared_sum: SharedSum | None = None
        self.hardware = [""] * ranks  # by rank. Only ranks with equal entries compute the same bits

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    @property
    def sums_in_background(self) -> bool:
        return self.ranks > 1 and self.shared_sum is None

    def gather(self, value: T) -> list[T]:
        """Returns every rank's value, on every rank."""
        if self.ranks == 1:
            return [value]
        values: list[Any] = [None] * self.ranks
        dist.all_gather_object(values, value, group=self._host_group)
        return values

    def on_leader(self, action: Callable[[], object]) -> None:
        """The leader acts while the others wait. If it fails for a reason that is understood, so do they."""
        failure = None
        if self.is_leader:
            try:
                with disk_errors_explained():
                    action()
            except TrainerError as error:
                failure = error
        if agreed := self.gather(failure)[0]:
            raise agreed

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite the tensors with the leader's."""
        for tensor in tensors if self.ranks > 1 else ():
            dist.broadcast(tensor, src=0)

    def first_alike(self, rank: int) -> int:
        """Returns the lowest rank with the same hardware, whose weights this rank's must equal bit for bit."""
        return self.hardware.index(self.hardware[rank])

    def level_unlike(self, tensors: Iterable[Tensor]) -> None:
        """Gives every rank the leader's values if their hardware differs, so that their rounding cannot add up."""
        if len(set(self.hardware)) > 1:
            self.broadcast(tensors)

    def sum_gradients(self, parameters: Sequence[Tensor]) -> None:
        """Sum over the ranks, in a few flat buckets. A missing gradient counts as zero."""
        if self.ranks == 1:
            return
        if self.shared_sum is not None:
            self.shared_sum.add_up(list(_separate_gradients(parameters)))
            return
        for reduction in self.start_sums(parameters):
            reduction.wait()

    def start_sums(self, parameters: Sequence[Tensor]) -> list[Any]:
        """Starts what `sum_gradients` does. The gradients are summed once each returned object's `wait` has run."""
        reductions = []
        for bucket in _buckets(parameters):
            flat = torch.cat([_contiguous_gradient(item).view(-1) for item in bucket])
            for item, piece in zip(bucket, flat.split([item.numel() for item in bucket]), strict=True):
                item.grad = piece.view(item.shape)
            reductions.append(dist.all_reduce(flat, async_op=True))
        return reductions


def _contiguous_gradient(parameter: Tensor) -> Tensor:
    parameter.grad = parameter.new_zeros(parameter.shape) if parameter.grad is None else parameter.grad.contiguous()
    return parameter.grad


def _separate_gradients(parameters: Sequence[Tensor]) -> Iterator[Tensor]:
    """Yields gradients that share no memory, since autograd may have given two parameters views of one."""
    storages = set()
    for parameter in dict.fromkeys(parameters):
        gradient = _contiguous_gradient(parameter)
        if (storage := gradient.untyped_storage().data_ptr()) in storages:
            gradient = parameter.grad = gradient.clone()
        storages.add(storage)
        yield gradient


def _buckets(parameters: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    bucket: list[Tensor] = []
    size = 0
    for parameter in parameters:
        bucket.append(parameter)
        size += parameter.numel()
        if size >= BUCKET_ELEMENTS:
            yield bucket
            bucket, size = [], 0
    if bucket:
        yield bucket


@contextmanager
def join_group(
    placement: Placement, device: torch.device, timeout_seconds: float, meeting: Meeting | None = None
) -> Iterator[Group]:
    if placement.ranks == 1:
        yield Group()
        return
    if placement.launcher == "supervisor" and sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # the host's own name need not resolve

    # The supervisor must notice a stall first. A timeout would blame a healthy rank, which only waited.
    timeout = timedelta(seconds=timeout_seconds * (2 if placement.launcher == "supervisor" else 1))
    nccl = device.type == "cuda" and dist.is_nccl_available()
    dist.init_process_group(
        "nccl" if nccl else "gloo",
        store=(meeting or Meeting(placement, timeout_seconds)).store,
        rank=placement.rank,
        world_size=placement.ranks,
        timeout=timeout,
    )
    host_group = dist.new_group(backend="gloo", timeout=timeout) if nccl else None
    _first_reduction(device, placement.ranks, min(timeout_seconds, FIRST_CONTACT_SECONDS))
    group = Group(placement.rank, placement.ranks, host_group)
    kernels = torch.__version__, torch.backends.cpu.get_cpu_capability()
    group.hardware = group.gather(" ".join([describe_device(device), *kernels]))
    if device.type == "cpu" and sys.platform == "linux" and placement.local_ranks == placement.ranks:
        group.shared_sum = SharedSum.connect(group.rank, group.ranks, group.gather)
    try:
        yield group
    except (TrainerError, SystemExit):
        if not nccl:
            dist.destroy_process_group()
        raise
    dist.destroy_process_group()  # not after a fault, when it would wait for a dead rank


def _first_reduction(device: torch.device, ranks: int, seconds: float) -> None:
    """Find a broken link between the devices now, and quickly. NCCL connects inside the call, with no time limit."""

    def reduce() -> bool:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        dist.all_reduce(probe := torch.ones(1024, device=device))
        return bool(probe.eq(ranks).all())

    outcome = in_background(reduce)
    if not wait([outcome], seconds).done:
        raise dist.DistBackendError(f"The first all-reduce timed out after {seconds:g} s.")
    if not outcome.result():
        raise TrainerError("A test all-reduce gave a wrong sum. On GPUs, try NCCL_P2P_DISABLE=1.")
