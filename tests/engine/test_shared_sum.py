"""In real processes."""

import os

import pytest
import torch
from torch import multiprocessing

from tts_trainer.engine import shared_sum
from tts_trainer.engine.cluster import Placement
from tts_trainer.engine.group import join_group

pytestmark = pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="needs Linux")
SHAPES = [(), (3, 5), (0,), (700, 9), (1,), (256,)]


def gradients(rank):
    generator = torch.Generator().manual_seed(rank)
    return [torch.randn(shape[::-1], generator=generator).t() for shape in SHAPES]


def sum_on_a_rank(rank, ranks, folder, apart):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    shared_sum.SLOT_BYTES = 1024
    if apart and rank == 1:  # as in a container of its own, where that path is some other file
        os.readlink = lambda _: "/memfd:another"
    placement = Placement("torchrun", rank, ranks, rank, ranks, f"file://{folder}/rendezvous")
    with join_group(placement, torch.device("cpu"), 60) as group:
        parameters = [torch.zeros(shape, requires_grad=True) for shape in SHAPES]
        for parameter, gradient in zip(parameters, gradients(rank), strict=True):
            parameter.grad = gradient
        if rank == 1:
            parameters[1].grad = None
        group.sum_gradients(parameters)
        torch.save((group.shared_sum is not None, [item.grad for item in parameters]), folder / str(rank))


@pytest.mark.parametrize(("ranks", "apart"), [(3, False), (2, True)])
def test_every_rank_gets_the_sum_in_the_order_of_the_ranks(ranks, apart, tmp_path):
    multiprocessing.spawn(sum_on_a_rank, (ranks, tmp_path, apart), ranks)
    given = [gradients(rank) for rank in range(ranks)]
    given[1][1].zero_()
    for rank in range(ranks):
        shared, sums = torch.load(tmp_path / str(rank))
        assert shared == (not apart)
        assert all(torch.equal(found, sum(terms)) for found, *terms in zip(sums, *given, strict=True))
