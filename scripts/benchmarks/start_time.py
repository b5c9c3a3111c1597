#!/usr/bin/env python3
"""Measure the CPU seconds that the README's two fine-tunes take before their first step, with a warm cache.

Each start is the real command on one thread, and all its processes count. Words such as size=tiny are passed on to it.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parent
RECIPES = {
    "vits_finetune": [
        "init_from=rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        "++choices.teacher=none",  # whose whole work would come before that step
    ],
    "kokoro_finetune": [],
}


def seconds_to_first_step(tree: Path, cache: Path, overrides: Sequence[str]) -> float:
    """Starts a new run with the package in `tree`, and ends it when it is about to take its first step."""
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(tree), str(HERE)]),
        "OMP_NUM_THREADS": "1",
        "TTS_TRAINER_CACHE": str(cache),
    }
    with tempfile.TemporaryDirectory() as scratch:
        hold = "+callbacks.hold._target_=speed.first_step.Hold"
        command = [sys.executable, "-P", "-m", "tts_trainer", *overrides, f"run_dir={scratch}/run", hold]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8", "errors": "replace"}
        with psutil.Popen(command, env=environment, **pipes) as run:
            said = []
            for line in run.stdout:
                if line == "Held before the first step.\n":
                    return end_and_count([run, *run.children(recursive=True)])
                said.append(line)
    sys.exit(f"{''.join(said)}\nerror: The run ended before its first step.")


def end_and_count(processes: Sequence[psutil.Process]) -> float:
    """Kills the processes. Returns their CPU seconds, with those of their children that have ended."""
    seconds = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--data", required=True, help="a corpus")
    parser.add_argument("--tree", type=Path, default=HERE.parents[1], help="the checkout to measure")
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES), help="either or both")
    parser.add_argument("--budget", default="60m", help="for trainer.budget")
    parser.add_argument("--cache", type=Path, help="keeps the cache, so that a later call needs no start to warm it")
    options, overrides = parser.parse_known_args()
    if not (options.tree / "tts_trainer").is_dir():
        parser.error(f"{options.tree} is not a checkout: it has no folder tts_trainer")
    with tempfile.TemporaryDirectory() as scratch:
        cache, tree = (options.cache or Path(scratch)).resolve(), options.tree.resolve()
        for recipe in options.recipes:
            keys = [f"recipe={recipe}", *RECIPES[recipe], f"data.path={options.data}"]
            keys += [f"trainer.budget={options.budget}", *overrides]
            stamp, warmed_by = cache / f"warmed_by_{recipe}.txt", " ".join([str(tree), *keys])
            if not stamp.exists() or stamp.read_text(encoding="utf-8") != warmed_by:
                print(f"{recipe}, first start: {seconds_to_first_step(tree, cache, keys):.1f} CPU seconds", flush=True)
                stamp.write_text(warmed_by, encoding="utf-8")
            print(f"{recipe}, warm cache: {seconds_to_first_step(tree, cache, keys):.1f} CPU seconds", flush=True)


if __name__ == "__main__":
    main()
