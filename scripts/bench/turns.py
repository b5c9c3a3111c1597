"""Trainers run in processes of their own and take turns, a step each, so that a machine's moods hit all alike.

An order is a line of JSON on the trainer's standard input, and its answer a marked line on its standard output.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import psutil
import torch
from torch.utils.flop_counter import FlopCounterMode

MARK = "answer: "


class Contender:
    def __init__(self, name: str, command: Sequence[object], threads: int, folder: Path) -> None:
        self.name, self.log = name, folder / f"{name}.log"
        environment = os.environ | {"OMP_NUM_THREADS": str(threads), "PYTHONPATH": str(Path(__file__).parents[1])}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(list(map(str, command)), env=environment, stderr=log, text=True, **pipes)

    def step(self, clips: Sequence[str] = ()) -> dict[str, Any]:
        """A peer is told its clips. Our trainer follows its own plan."""
        return self._ask({"clips": list(clips)})

    def count_flops(self) -> int:
        """Of the last step, which is repeated for this."""
        return self._ask({"count": True})["flops"]

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()

    def _ask(self, order: dict[str, Any]) -> dict[str, Any]:
        if self.process.poll() is None:
            print(json.dumps(order), file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            if line.startswith(MARK):
                return json.loads(line.removeprefix(MARK))
        sys.exit(f"{self.name} ended with status {self.process.wait()}:\n{self.log.read_text()[-3000:]}")


def next_clips(repeat_step: Callable[[], object]) -> list[str]:
    """In a trainer: wait until it is told to take a step."""
    for line in sys.stdin:
        order = json.loads(line)
        if "clips" in order:
            return order["clips"]
        with FlopCounterMode(display=False) as counter:
            repeat_step()
        answer(flops=counter.get_total_flops())
    os._exit(1)  # the benchmark has gone


def answer(**values: object) -> None:
    print(f"\n{MARK}{json.dumps(values)}", flush=True)


def settle(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def peak_bytes(device: torch.device) -> int:
    """Since the start: of torch's tensors on a GPU, and of the whole process on a CPU."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "linux":  # getrusage would include the peak of the process that started this one
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    memory = psutil.Process().memory_info()
    return getattr(memory, "peak_wset", memory.rss)
