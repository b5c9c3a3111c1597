"""Where the ranks of a job find each other, and wait for each other through work that has no time limit."""

import os
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch.distributed as dist

from tts_trainer.engine.devices.cluster import Placement
from tts_trainer.engine.launch.status import in_background
from tts_trainer.errors import Stopped, TrainerError
from tts_trainer.files import c_path

T = TypeVar("T")
FIRST_CONTACT_SECONDS = 90


class Meeting:
    """That of several ranks. `store` holds the keys of this start alone."""

    def __init__(self, placement: Placement, timeout_seconds: float) -> None:
        if placement.launcher == "slurm":
            from lightning.fabric.plugins.environments import SLURMEnvironment

            # `srun -n4` does not set it, and Lightning refuses to go on without it.
            os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(placement.local_ranks))
            slurm = SLURMEnvironment(auto_requeue=False)
            os.environ.update(MASTER_ADDR=slurm.main_address, MASTER_PORT=str(slurm.main_port))
        patience = timedelta(seconds=max(timeout_seconds, FIRST_CONTACT_SECONDS))  # ranks start at different speeds
        store: dist.Store
        if placement.meeting_folder:  # a file:// address fails on spaces under Linux, and on accents under Windows
            store = dist.FileStore(cast(str, c_path(placement.meeting_folder) + b"/store"), placement.ranks)
        else:
            store, _, _ = next(dist.rendezvous("env://", placement.rank, placement.ranks, timeout=patience))
        store.set_timeout(patience)
        self.store = dist.PrefixStore(_agree_on_attempt(store, placement, patience), store)
        self._rank, self._ranks, self._patience = placement.rank, placement.ranks, patience.total_seconds()
        self.is_leader, self._round = not placement.rank, 0

    def leader_first(self, work: Callable[[Any], T], word: Callable[[T], object]) -> T:
        """The leader works, and then the others do, who are given the leader's `word` on its result.

        It returns when all have finished, however long that takes. A stop or a known failure reaches all.
        """
        done, failure, self._round = threading.Event(), None, self._round + 1
        in_background(lambda: self._show_life(done))
        try:
            try:
                told = self._wait_for([0])[0] if self._rank else None
                result = work(told)
            except (TrainerError, Stopped) as error:
                failure = error
            self.store.set(f"finished/{self._round}/{self._rank}", cast(str, pickle.dumps(failure or word(result))))
            if failure and self._rank:
                raise failure
            self._wait_for(range(self._ranks))  # a leader that has failed waits too, since it may hold the store
            return result
        finally:
            done.set()

    def _show_life(self, done: threading.Event) -> None:
        with suppress(dist.DistError):
            while not done.wait(1):
                self.store.add(f"alive/{self._rank}", 1)

    def _wait_for(self, ranks: Sequence[int]) -> list[Any]:
        for rank in ranks:
            beats, due = -1, 0.0
            while not self.store.check([f"finished/{self._round}/{rank}"]):
                if time.monotonic() > due:
                    if beats == (beats := self.store.add(f"alive/{rank}", 0)):
                        raise dist.DistStoreError(f"Rank {rank} has given no sign of life for {self._patience:g} s.")
                    due = time.monotonic() + self._patience
                time.sleep(0.05)
        words = [pickle.loads(self.store.get(f"finished/{self._round}/{rank}")) for rank in ranks]
        if failure := next((one for one in words if isinstance(one, TrainerError | Stopped)), None):
            raise failure
        return words


def _agree_on_attempt(store: dist.Store, placement: Placement, patience: timedelta) -> str:
    """Returns a fresh key prefix. torchrun's store outlives a restart, and still holds the dead ranks' addresses."""
    token = uuid.uuid4().hex
    if placement.rank:
        store.set(f"waiting/{placement.rank}", token)
        attempt = store.get(f"answer/{token}").decode()
        store.set(f"{attempt}/joined/{placement.rank}", "")
        return attempt
    deadline, missing = time.monotonic() + patience.total_seconds(), list(range(1, placement.ranks))
    while missing := [rank for rank in missing if not store.check([f"{token}/joined/{rank}"])]:
        if time.monotonic() > deadline:
            raise dist.DistStoreError(f"Timed out at the rendezvous, waiting for ranks {missing}.")
        for rank in missing:
            if store.check([f"waiting/{rank}"]):
                store.set(f"answer/{store.get(f'waiting/{rank}').decode()}", token)
        time.sleep(0.02)
    return token
