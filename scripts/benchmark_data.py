#!/usr/bin/env python3
"""Time the corpus check and the cache on generated corpora, each start in a new process.

The full run writes about 2.5 GB to a temporary folder. It exits with 1 if a target is missed.
"""

import argparse
import multiprocessing
import os
import random
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soxr

from tts_trainer import load_config
from tts_trainer.audio.io import encode_audio
from tts_trainer.contract import InputLimits
from tts_trainer.data import demo
from tts_trainer.data.corpus import prepare_corpus
from tts_trainer.data.plan import StepPlan
from tts_trainer.data.resources import allowed_cpus
from tts_trainer.data.settings import DataSettings
from tts_trainer.text import espeak
from tts_trainer.text.settings import TextSettings

WORDS = sorted({word.strip(",.!?").lower() for sentence in demo.COMMON for word in sentence.split()})
SPEECH = InputLimits(22_050, 256, multi_speaker=True, min_frames=32)
# The cost of a row does not depend on its audio, so the large corpora have whole sentences over 0.4 s of noise.
# The tiny hop gives those enough frames.
ROWS_ONLY = InputLimits(8_000, 8, multi_speaker=True)


class Start(NamedTuple):
    seconds: float
    audio_seconds: float
    peak_gb: float


def write_speech(path: Path, text: str) -> None:
    wave = espeak.speak(text, "en-us", words_per_minute=165, pitch=50)
    path.write_bytes(encode_audio(soxr.resample(0.7 * wave, espeak.SAMPLE_RATE, 48_000), 48_000, ".flac"))


def write_noise(path: Path, text: str) -> None:
    wave = np.random.default_rng(int(path.stem)).uniform(-0.3, 0.3, 3_200)
    path.write_bytes(encode_audio(wave, 8_000, ".wav"))


def make_corpus(folder: Path, rows: int, suffix: str, write: Callable[[Path, str], None]) -> Path:
    """Ten speakers, and a different sentence of LJSpeech's usual length in each row."""
    (folder / "wavs").mkdir(parents=True)
    rng, lines = random.Random(0), []
    for index in range(rows):
        text = " ".join(rng.choices(WORDS, k=18)).capitalize() + "."
        write(folder / "wavs" / f"{index}{suffix}", text)
        lines.append(f"wavs/{index}{suffix}|speaker{index % 10}|{text}\n")
    (folder / "metadata.csv").write_text("".join(lines), encoding="utf-8")
    evict(folder)
    time.sleep(2)  # fresher files are always read again
    return folder


def start(folder: Path, rows: int, limits: InputLimits) -> Start:
    """All that a training does with its corpus before the first step, reports included."""
    config = load_config("vits_ms", [f"data.path={folder}", f"data.cache_dir={folder}-cache"])
    data, text = DataSettings(**config.data), TextSettings(**config.text)
    began = time.perf_counter()
    corpus = prepare_corpus(data, text, limits, report_dir=Path(f"{folder}-run"))
    StepPlan(corpus.train, seed=0, shard_seconds=60, shards=4).step(0)
    seconds = time.perf_counter() - began
    if len(corpus.train) + len(corpus.validation) != rows:
        raise RuntimeError(f"rows were excluded from {folder}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Start(seconds, corpus.train.seconds + corpus.validation.seconds, peak / 1e9)


def evict(folder: Path) -> None:
    """Make a first start read from the disk at any size. Otherwise only the small corpus would still be in memory."""
    if hasattr(os, "posix_fadvise"):
        os.sync()
        for path in (folder / "wavs").iterdir():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(title: str, folder: Path, rows: int, limits: InputLimits) -> Start:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        result = process.submit(start, folder, rows, limits).result()
    print(f"{title}, {rows:,} rows: {result.seconds:.2f} s, peak memory {result.peak_gb:.2f} GB", flush=True)
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=500, help="48 kHz FLAC clips for the first check's speed")
    parser.add_argument("--rows", type=int, default=13_000, help="rows of the smaller list; the larger has ten times")
    arguments = parser.parse_args()
    print(f"{allowed_cpus()} CPUs")
    with tempfile.TemporaryDirectory() as scratch:
        folder = make_corpus(Path(scratch, "speech"), arguments.clips, ".flac", write_speech)
        speech = measure("first check of speech", folder, arguments.clips, SPEECH)
        starts = []
        for rows in (arguments.rows, 10 * arguments.rows):
            folder = make_corpus(Path(scratch, f"rows{rows}"), rows, ".wav", write_noise)
            starts += [measure(title, folder, rows, ROWS_ONLY) for title in ("first start", "second start")]
    first, second, large_first, large_second = starts

    speed, peak = speech.audio_seconds / speech.seconds, max(large_first.peak_gb, large_second.peak_gb)
    growth = max(large_first.seconds / first.seconds, large_second.seconds / second.seconds)
    verdicts = {
        f"first check: {speed:,.0f} s of audio a second (target: 300 or more)": speed >= 300,
        f"second start: {second.seconds:.2f} s (target: under 5)": second.seconds < 5,
        f"ten times the rows: {growth:.1f} times the time (target: 10, with a fifth for noise)": growth <= 12,
        f"ten times the rows: {peak:.2f} GB, with the libraries (target: under 2)": peak < 2,
    }
    for verdict, met in verdicts.items():
        print(f"{'met   ' if met else 'MISSED'} {verdict}")
    return 0 if all(verdicts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
