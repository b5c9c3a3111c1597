#!/usr/bin/env python3
"""Train on one device, and print each phase's time for a step and peak memory.

Usage: scripts/measure_phases.py RECIPE [OVERRIDE...]    with a small trainer.max_steps and a new run_dir

On a GPU the memory is what torch allocated there. On a CPU it is the whole process's, read 100 times a second.
"""

import sys
import threading
import time
from collections import defaultdict
from unittest.mock import patch

import psutil
import torch

from tts_trainer import load_config, train
from tts_trainer.data.loader import LoadedStep
from tts_trainer.engine.stepper import Outcome, Stepper


def main(recipe: str, overrides: list[str]) -> None:
    process, plain_step = psutil.Process(), Stepper.step
    seconds: dict[str, list[float]] = defaultdict(list)
    peaks: dict[str, int] = defaultdict(int)

    def measured_step(stepper: Stepper, loaded: LoadedStep) -> Outcome:
        phase, done = stepper.timeline.phase_at(loaded.step).name, threading.Event()
        on_gpu = stepper.replicas.devices[0].type == "cuda"

        def watch() -> None:
            while not done.wait(0.01):
                peaks[phase] = max(peaks[phase], process.memory_info().rss)

        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        else:
            threading.Thread(target=watch, daemon=True).start()
        start = time.perf_counter()
        try:
            return plain_step(stepper, loaded)
        finally:
            done.set()
            seconds[phase].append(time.perf_counter() - start)
            if on_gpu:
                peaks[phase] = max(peaks[phase], torch.cuda.max_memory_allocated())

    with patch.object(Stepper, "step", measured_step):
        train(load_config(recipe, [*overrides, "trainer.devices=1", "trainer.rehearse=false"]))
    print("| Phase | Steps | Seconds a step | Peak GiB |\n| --- | --- | --- | --- |")
    for phase, times in seconds.items():
        print(f"| `{phase}` | {len(times)} | {sum(times) / len(times):.1f} | {peaks[phase] / 2**30:.1f} |")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2:])
