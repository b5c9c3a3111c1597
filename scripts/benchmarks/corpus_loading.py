#!/usr/bin/env python3
"""Measure a first check, a first start and resumes on generated corpora of several sizes. Needs Linux.

Each is the real command on the toy family, forked from this process so that no import counts. The clips are tiny, so
this shows the cost of a row. A million of them take 8 GB in a temporary folder.
"""

import argparse
import gc
import multiprocessing
import os
import random
import resource
import string
import sys
import tempfile
import time
import wave
from contextlib import redirect_stdout, suppress
from pathlib import Path

import psutil
import torch
from lightning.pytorch import Callback

from tts_trainer import cli

TOY = Path(__file__).resolve().parents[2] / "examples" / "toy_family"
SETTINGS = [
    *(f"--config-dir={TOY}", "recipe=toy", "text.frontend=characters", "text.language=en-us", "data.workers=0"),
    *("batch.seconds=1", "batch.shards=8", "trainer.schedule_steps=10", "trainer.rehearse=false"),
    *("audio.hop_length=32", "+callbacks.clock._target_=corpus_loading.Clock"),
]


class Clock(Callback):
    """Notes when each rank begins its step, and the CPU seconds that it has taken until then."""

    def on_train_batch_start(self, *_: object) -> None:
        with Path("clock").open("a") as file:
            print(time.time(), time.process_time(), file=file)


def make_corpus(folder: Path, rows: int) -> None:
    """A hundred speakers, and in each row three letters over about an eighth of a second of another noise."""
    draws, lines = random.Random(rows), []
    for index in range(rows):
        if not index % 10_000:
            (folder / f"{index // 10_000}").mkdir(parents=True, exist_ok=True)
        with wave.open(f"{folder}/{(name := f'{index // 10_000}/{index}.wav')}", "wb") as file:
            file.setparams((1, 2, 8000, 0, "NONE", ""))
            file.writeframes(draws.randbytes(2 * draws.randrange(900, 1200)))
        lines.append(f"{name}|speaker{index % 100}|{''.join(draws.choices(string.ascii_lowercase, k=3))}\n")
    (folder / "metadata.csv").write_text(f"audio|speaker|text\n{''.join(lines)}", encoding="utf-8")
    time.sleep(2)  # fresher files are always read again


def command(*words: str, one_cpu: bool = False) -> None:
    if one_cpu:
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    with Path("output").open("a") as output, redirect_stdout(output):
        cli.main([*words, *SETTINGS])


def private_megabytes(process: psutil.Process) -> float:
    """Without mapped files, which all ranks of a node share."""
    with suppress(psutil.Error):
        memory = process.memory_info()
        return (memory.rss - memory.shared) / 1e6
    return 0.0


def measure(title: str, *words: str, one_cpu: bool = False) -> None:
    (clock := Path("clock")).write_text("")
    libraries, peak, began = private_megabytes(psutil.Process()), 0.0, time.time()
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    child = multiprocessing.get_context("fork").Process(target=command, args=words, kwargs={"one_cpu": one_cpu})
    child.start()
    while child.is_alive():
        with suppress(psutil.Error):
            process = psutil.Process(child.pid)
            peak = max(peak, *map(private_megabytes, process.children() or [process]))
        child.join(0.1)
    if child.exitcode:
        sys.exit(f"{title} failed:\n{Path('output').read_text()}")
    seconds = f"{sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before:.1f} CPU s"
    if ranks := [tuple(map(float, line.split())) for line in clock.read_text().splitlines()]:
        times, cpu = zip(*ranks, strict=True)
        seconds = f"{max(times) - began:.1f} s to its step, CPU s by rank {[round(one, 1) for one in sorted(cpu)]}"
    print(f"  {title}: {seconds}, and at most {peak - libraries:,.0f} MB a process beyond the libraries", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--corpora", type=Path, help="a folder that keeps the generated corpora for a later call")
    arguments = parser.parse_args()
    kept = arguments.corpora and arguments.corpora.resolve()
    os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")  # neither a thread pool nor CUDA survives a fork
    torch.set_num_threads(1)
    sys.path.append(str(TOY))
    for rows in (0, *arguments.rows):
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            if not ((corpus := Path(kept or scratch, f"{rows}_clips")) / "metadata.csv").exists():
                make_corpus(corpus, rows or 400)
            run = [f"data.path={corpus}", "data.cache_dir=cache", "run_dir=run"]
            if not rows:  # here, for the imports
                command("check", *run)
                command(*run, "trainer.max_steps=1", "trainer.max_restarts=0")
                gc.freeze()
                continue
            print(f"{rows:,} clips", flush=True)
            measure("First check, on one CPU", "check", *run, one_cpu=True)
            measure("First start", *run, "trainer.max_steps=1")
            for step, ranks in enumerate([1, 8, 1, 8], start=2):
                measure(f"Resume of {ranks} rank(s)", *run, f"trainer.max_steps={step}", f"trainer.devices={ranks}")
            files = [path.stat().st_size for path in Path("cache").rglob("*") if path.is_file()]
            print(f"  The cache has {len(files)} files, of {sum(files) / 1e6:,.0f} MB", flush=True)


if __name__ == "__main__":
    main()
