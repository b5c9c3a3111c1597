#!/usr/bin/env python3
"""Put music, noise and a room behind real speech, and count what the check finds. See docs/checking.md.

Usage: scripts/benchmarks/background.py MUSIC_FOLDER CLIPS... [--clips 50]

Each CLIPS is a folder with the clips of one person.
"""

import argparse
import random
from collections import defaultdict
from pathlib import Path

import numpy as np
import soundfile
import soxr
from scipy.signal import fftconvolve

from tts_trainer.audio.io import read_audio
from tts_trainer.audio.levels import measure_levels
from tts_trainer.data.manifests.locating import has_audio_suffix

RATE = 22_050
rng = np.random.default_rng(0)


def audio_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if has_audio_suffix(path.name))


def music(tracks: list[Path], samples: int) -> np.ndarray:
    """A stretch from the middle half of a track."""
    with soundfile.SoundFile(tracks[rng.integers(len(tracks))]) as file:
        file.seek(rng.integers(file.frames // 4, 3 * file.frames // 4))
        piece = file.read(samples * file.samplerate // RATE, always_2d=True).mean(axis=1)
        return np.resize(soxr.resample(piece, file.samplerate, RATE), samples)


def pink_noise(samples: int) -> np.ndarray:
    hertz = np.fft.rfftfreq(samples, 1 / RATE).clip(100)
    return np.fft.irfft(np.fft.rfft(rng.normal(size=samples)) / np.sqrt(hertz), samples)


def hum(samples: int) -> np.ndarray:
    angles = 2 * np.pi * rng.choice([50, 60]) * np.arange(samples) / RATE
    return np.sum([rng.random() / number * np.sin(number * angles) for number in range(1, 20)], axis=0)


def echoes(wave: np.ndarray) -> np.ndarray:
    """Those of a room in which a sound falls by 60 dB in half a second."""
    return fftconvolve(wave, rng.normal(size=RATE // 2) * np.logspace(0, -3, RATE // 2))[: len(wave)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("music", type=Path)
    parser.add_argument("people", nargs="+", type=Path)
    parser.add_argument("--clips", type=int, default=50)
    options = parser.parse_args()
    tracks, found = audio_in(options.music), defaultdict(lambda: defaultdict(list))
    for person in options.people:
        for path in random.Random(0).sample(audio_in(person), options.clips):
            size = len(wave := read_audio(path, RATE))
            cases = [("nothing", wave, np.inf), ("pink noise", pink_noise(size), 20), ("hum", hum(size), 20)]
            cases += [("a room", echoes(wave), 5), ("music", tune := music(tracks, size), 12), ("music", tune, 20)]
            for name, behind, decibels in cases:
                mixed = wave + behind * (wave.std() / behind.std() * 10 ** (-decibels / 20))
                found[f"{name}, {decibels} dB down"][person].append(measure_levels(np.float32(mixed), RATE))
    for name, people in found.items():
        clips = [levels for own in people.values() for levels in own]
        decays = [float(np.median([one.decay for one in own if one.decay])) for own in people.values()]
        counts = f"{sum(one.has_music for one in clips)} with music, {sum(one.is_noisy for one in clips)} noisy"
        print(f"{name}: of {len(clips)} clips, {counts}. Each person's decay: {np.round(decays, 2)}")


if __name__ == "__main__":
    main()
