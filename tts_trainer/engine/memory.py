"""How much memory a stretch of work takes on a device, and how much it may take."""

import threading
from typing import Self

import psutil
import torch

from tts_trainer.data.resources import available_memory

SAMPLE_SECONDS = 0.005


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


def memory_within_reach(device: torch.device, local_ranks: int) -> int:
    """What this rank has now and could get, by the measure of `PeakMemory`."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    return psutil.Process().memory_info().rss + available_memory() // local_ranks
