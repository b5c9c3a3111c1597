"""How much memory a stretch of work takes on a device, how much it may take, and keeping it between steps."""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import psutil
import torch

from tts_trainer.data.resources import available_memory

SAMPLE_SECONDS = 0.005
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # glibc's mallopt


class PeakMemory:
    """The most `bytes` in use within the block: by torch's tensors on a GPU, by the whole process on a CPU."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.bytes = device, 0
        self._done = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self.device)
        else:
            self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.device.type == "cuda":
            self.bytes = torch.cuda.max_memory_allocated(self.device)
        else:
            self._done.set()
            self._watcher.join()

    def _watch(self) -> None:
        process = psutil.Process()
        self.bytes = process.memory_info().rss
        while not self._done.wait(SAMPLE_SECONDS):
            self.bytes = max(self.bytes, process.memory_info().rss)


@contextmanager
def host_memory_reused() -> Iterator[None]:
    """Keep freed memory for the next step, as torch does on a GPU. glibc would return it, and fault it in again."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        libc.mallopt(M_MMAP_MAX, 2**16)
        libc.mallopt(M_TRIM_THRESHOLD, 2**26)
        libc.malloc_trim(0)


def memory_within_reach(device: torch.device, local_ranks: int) -> int:
    """What this rank has now and could get, by the measure of `PeakMemory`."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    return psutil.Process().memory_info().rss + available_memory() // local_ranks
