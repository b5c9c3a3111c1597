#!/usr/bin/env python3
"""Train on one device, and print each phase's time for a step and peak memory.

Usage: scripts/measure_phases.py RECIPE [OVERRIDE...]    with a small trainer.max_steps and a new run_dir

On a GPU the memory is what torch allocated there. On a CPU it is the whole process's.
"""

import sys
import time
from collections import defaultdict
from unittest.mock import patch

from tts_trainer import load_config, train
from tts_trainer.data.loader import LoadedStep
from tts_trainer.engine.devices.memory import PeakMemory
from tts_trainer.engine.step.stepper import Outcome, Stepper


def main(recipe: str, overrides: list[str]) -> None:
    plain_step = Stepper.step
    seconds: dict[str, list[float]] = defaultdict(list)
    peaks: dict[str, int] = defaultdict(int)

    def measured_step(stepper: Stepper, loaded: LoadedStep) -> Outcome:
        phase, start = stepper.timeline.phase_at(loaded.step).name, time.perf_counter()
        with PeakMemory(stepper.replicas.devices[0]) as peak:
            outcome = plain_step(stepper, loaded)
        seconds[phase].append(time.perf_counter() - start)
        peaks[phase] = max(peaks[phase], peak.bytes)
        return outcome

    with patch.object(Stepper, "step", measured_step):
        train(load_config(recipe, [*overrides, "trainer.devices=1", "trainer.rehearse=false"]))
    print("| Phase | Steps | Seconds a step | Peak GiB |\n| --- | --- | --- | --- |")
    for phase, times in seconds.items():
        print(f"| `{phase}` | {len(times)} | {sum(times) / len(times):.1f} | {peaks[phase] / 2**30:.1f} |")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2:])
