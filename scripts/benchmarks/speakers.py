#!/usr/bin/env python3
"""Let people take turns in one recording, run `prepare` on it, and score who speaks. See docs/preparing.md.

Usage: scripts/benchmarks/speakers.py FOLDER CLIPS... [--minutes 10] [--seed 0] [--music FILE] [KEY=VALUE...]

Each CLIPS is a folder with the clips of one person. With recognizer=null, each clip gets a subtitle without a label.
With --music, that file plays under the fifth tenth of the recording, 12 dB below the speech.
"""

import argparse
import csv
import json
import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tts_trainer.audio.io import read_audio, write_audio
from tts_trainer.cli import main as command
from tts_trainer.data.manifests.corrections import Cut
from tts_trainer.data.manifests.locating import has_audio_suffix

RATE, FRAME, NOISE = 16_000, 160, 10 ** (-60 / 20)
FOREIGN_SECONDS = 0.05  # of another person's speech make a clip one with both
Said = tuple[int, float, float]  # by whom, from when and until when


def trimmed(path: Path) -> np.ndarray:
    """Without the edges that are 32 dB below its peak, and at -26 dBFS, so that no level tells the speakers apart."""
    wave = read_audio(path, RATE)
    levels = wave[: len(wave) // FRAME * FRAME].reshape(-1, FRAME).std(axis=1)
    first, *_, last = np.flatnonzero(levels > levels.max() / 40)
    wave = wave[first * FRAME : (last + 1) * FRAME]
    return wave * (0.05 / wave.std())


def conversation(people: Sequence[list[np.ndarray]], seconds: float, seed: int = 0) -> tuple[np.ndarray, list[Said]]:
    """Turns of 1 to 3 clips, with pauses of 0.1 to 1 s of which half are under 0.32 s. No clip is used twice."""
    rng, waiting, waves, said, position, person = np.random.default_rng(seed), list(map(list, people)), [], [], 0, 0
    while position < seconds * RATE and waiting[person]:
        for _ in range(min(rng.integers(1, 4), len(waiting[person]))):
            wave, pause = waiting[person].pop(), round(10 ** rng.uniform(-1, 0) * RATE)
            waves.append(np.pad(wave, (pause, 0)))
            said.append((person, (position + pause) / RATE, (position := position + len(waves[-1])) / RATE))
        person = (person + 1) % len(people)
    whole = np.concatenate([*waves, np.zeros(RATE // 2)])
    return whole + rng.normal(0, NOISE, len(whole)), said


def add_music(wave: np.ndarray, file: Path) -> tuple[float, float]:
    """Adds the middle of the file, and returns the seconds between which it plays."""
    start, end, music = len(wave) * 4 // 10, len(wave) // 2, read_audio(file, RATE)
    music = np.resize(music[max(0, len(music) - (end - start)) // 2 :], end - start)
    wave[start:end] += music * (0.0125 / music.std())
    return start / RATE, end / RATE


def score(
    clips: Sequence[tuple[Any, float, float]], said: Sequence[Said], music: tuple[float, float]
) -> dict[str, float]:
    """Each of `clips` is a speaker's name, a start and an end. A person's right name is the one they have most."""
    people, spans = np.array([one[0] for one in said]), np.array([one[1:] for one in said])
    held = [np.bincount(people, np.diff(spans.clip(start, end))[:, 0]) for _, start, end in clips]
    seconds = Counter[tuple[Any, int]]()
    for (name, _, _), own in zip(clips, held, strict=True):
        seconds.update({(name, person): time for person, time in enumerate(own)})
    clean = np.diff(spans).sum() - np.diff(spans.clip(*music)).sum()
    over_music = [np.diff(spans.clip(start, end).clip(*music)).sum() for _, start, end in clips]
    right: dict[Any, int] = {}
    for (name, person), _ in seconds.most_common():
        if name not in right and person not in right.values():
            right[name] = person
    return {
        "minutes": round(said[-1][2] / 60, 1),
        "changes": int(np.count_nonzero(np.diff(people))),
        "speakers": len({name for name, _, _ in clips}),
        "clips": len(clips),
        "clean_kept": round(float((seconds.total() - sum(over_music)) / clean), 4),
        "right": round(float(sum(seconds[pair] for pair in right.items()) / seconds.total()), 4),
        "clips_with_both": sum(int((own > FOREIGN_SECONDS).sum() > 1) for own in held),
        "clips_with_music": sum(start < music[1] and end > music[0] for _, start, end in clips),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("words", nargs="+")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--music", type=Path)
    options = parser.parse_intermixed_args()
    keys, folders = ([word for word in options.words if ("=" in word) == wanted] for wanted in (True, False))
    people = [[trimmed(path) for path in sorted(Path(one).iterdir()) if has_audio_suffix(path.name)] for one in folders]
    for clips in people:
        random.Random(options.seed).shuffle(clips)
    wave, said = conversation(people, 60 * options.minutes, options.seed)
    music = add_music(wave, options.music) if options.music else (0, 0)
    write_audio(talk := options.folder / "talk.flac", wave, RATE)
    if "recognizer=null" in keys:
        times = ([f"00:{time // 60:02.0f}:{time % 60:06.3f}" for time in span] for _, *span in said)
        talk.with_suffix(".srt").write_text("".join(f"{a} --> {b}\nLine {n}.\n\n" for n, (a, b) in enumerate(times)))
    command(["prepare", f"source={talk}", f"out={options.folder / 'corpus'}", *keys])
    with (options.folder / "corpus/metadata.csv").open(encoding="utf-8-sig") as file:
        cuts = [(row["speaker"], Cut.of(row["audio"])) for row in csv.DictReader(file)]
    print("==", json.dumps(score([(name, cut.start / 1000, cut.end / 1000) for name, cut in cuts], said, music)))


if __name__ == "__main__":
    main()
