"""Ranks that wait for their leader before they have a process group."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch.distributed as dist

from tts_trainer.engine.devices import meeting
from tts_trainer.engine.devices.cluster import Placement
from tts_trainer.errors import DataError

PATIENCE = 2.5


@pytest.fixture
def ranks(tmp_path, monkeypatch):
    """Runs `work` on two ranks, and returns their futures."""
    monkeypatch.setattr(meeting, "FIRST_CONTACT_SECONDS", PATIENCE)

    def run(work):
        def rank(number):
            return meeting.Meeting(Placement("supervisor", number, 2, number, 2, tmp_path), 0).leader_first(work, str)

        with ThreadPoolExecutor(2) as pool:
            return [pool.submit(rank, number) for number in range(2)]

    return run


@pytest.mark.long
def test_a_rank_waits_beyond_the_time_out_for_a_leader_that_lives(ranks):
    futures = ranks(lambda told: f"told {told}" if told else time.sleep(2.5 * PATIENCE) or "found")
    assert [future.result() for future in futures] == ["found", "told found"]


@pytest.mark.long
def test_it_does_not_wait_for_one_that_has_died(ranks):
    assert isinstance(error := ranks(lambda told: 1 / 0)[1].exception(), dist.DistStoreError)
    assert "Rank 0 has given no sign of life" in str(error)


@pytest.mark.parametrize("failing", [0, 1])
def test_a_refusal_on_either_rank_reaches_both(ranks, failing):
    def work(told):
        if bool(told) == failing:
            raise DataError("No corpus.")
        return "found"

    assert [repr(future.exception()) for future in ranks(work)] == [repr(DataError("No corpus."))] * 2
