"""Sums between the CPU ranks of one Linux machine, through memory that they share, in place of gloo's sockets."""

import logging
import mmap
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

logger = logging.getLogger(__name__)
SLOT_BYTES = 2**24  # each slotful costs a barrier, of nearly a millisecond


class SharedSum:
    """Each rank has two slots and writes them in turn, so one barrier a round keeps writers from readers."""

    def __init__(self, rank: int, memory: mmap.mmap) -> None:
        self.rank = rank
        self._turns = list(torch.frombuffer(memory, dtype=torch.uint8).view(2, -1, SLOT_BYTES))

    @classmethod
    def connect(cls, rank: int, ranks: int, gather: Callable[[Any], list[Any]]) -> "SharedSum | None":
        """All ranks get one, or none does. The memory is in no folder, so a killed job leaves nothing behind."""
        name, size, path, memory, problem = uuid.uuid4().hex, 2 * ranks * SLOT_BYTES, "", None, None
        with ExitStack() as stack:
            if rank == 0:
                try:
                    stack.callback(os.close, descriptor := os.memfd_create(name))
                    os.posix_fallocate(descriptor, 0, size)
                    path = f"/proc/{os.getpid()}/fd/{descriptor}"
                except (OSError, AttributeError) as error:  # Python may have been built without them
                    problem = str(error)
            path, name = gather((path, name))[0]
            try:
                memory = _open(Path(path), name, size)
            except OSError as error:
                problem = problem or str(error)
            problems = list(filter(None, gather(problem)))
        if problems and rank == 0:
            logger.info("The ranks cannot share memory (%s), so gloo carries the gradients.", problems[0])
        return None if problems or memory is None else cls(rank, memory)

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """In place, and in the order of the ranks, so that all get the same bits. Each is contiguous, and its own."""
        for pieces in _rounds(tensors):
            sizes = [len(piece) for piece in pieces]
            slots = self._turns[0].view(pieces[0].dtype)[:, : sum(sizes)]
            self._turns.reverse()
            torch.cat(pieces, out=slots[self.rank])
            dist.barrier()
            # a + b has the bits of b + a, so ranks 0 and 1 start from their own values. The others start from rank 0's.
            first = self.rank if self.rank <= 1 else 0
            if first != self.rank:
                torch._foreach_copy_(pieces, slots[first].split(sizes))
            for slot in (*slots[:first], *slots[first + 1 :]):
                torch._foreach_add_(pieces, slot.split(sizes))


def _open(path: Path, name: str, size: int) -> mmap.mmap:
    if name not in path.readlink().name:  # in another container, the path is another process's
        raise FileNotFoundError(f"{path} is not the first rank's")
    with path.open("r+b") as file:
        return mmap.mmap(file.fileno(), size)


def _rounds(tensors: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """Flat views of one dtype that fit a slot together."""
    pieces: list[Tensor] = []
    used = 0
    for tensor in tensors:
        for piece in tensor.view(-1).split(SLOT_BYTES // tensor.itemsize):
            if pieces and (used + piece.nbytes > SLOT_BYTES or piece.dtype != pieces[0].dtype):
                yield pieces
                pieces, used = [], 0
            pieces.append(piece)
            used += piece.nbytes
    if pieces:
        yield pieces
