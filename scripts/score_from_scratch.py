"""Scores voices that were trained from scratch on held-out sentences, and plots their errors against their compute.

python scripts/score_from_scratch.py HELD_OUT FOLDER --voice RECIPE MINUTES VOICE [--voice ...]

HELD_OUT is a Festvox list in the folder that has wav/. FOLDER gets errors.png and spectrograms.png.
"""

import argparse
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import soxr
from matplotlib.figure import Figure
from score_finetune import draw, mean_and_error

from tts_trainer import Voice
from tts_trainer.audio.io import read_audio
from tts_trainer.evaluation.naturalness import Naturalness
from tts_trainer.evaluation.recognizer import Errors, Recognizer, count_errors

RATE = 16_000


def plot(curves: dict[str, list[tuple[float, float]]], recorded: float, path: Path) -> None:
    axes = (figure := Figure(figsize=(7, 3.5), layout="constrained")).subplots()
    for recipe, points in curves.items():
        axes.semilogx(*zip(*sorted(points), strict=True), "o-", label=recipe)
    axes.axhline(recorded, color="grey", linestyle=":", label="the recordings")
    axes.set(xlabel="Minutes of one core", ylabel="Wrong characters, %", ylim=0)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.legend()
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("held_out", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--voice", nargs=3, action="append", required=True)
    parser.add_argument("--language", default="ru")
    parser.add_argument("--recognizer", default="openai/whisper-small")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    rows = re.findall(r'\( *(\S+) +"(.*)" *\)', options.held_out.read_text(encoding="utf-8"))
    quality, recognizer = Naturalness(), Recognizer(options.recognizer, options.language)
    first_waves, curves = {}, defaultdict(list)

    def score(title: str, waves: list[np.ndarray]) -> float:
        first_waves[title] = waves[0]
        pairs = ((text, recognizer.hear(wave, RATE)) for (_, text), wave in zip(rows, waves, strict=True))
        rate = sum((count_errors(*pair, options.language) for pair in pairs), Errors()).character_rate
        print(f"| {title} | {mean_and_error([quality.score(w, RATE) for w in waves], 2)} | {rate:.1%} |", flush=True)
        return 100 * rate

    print("| | Naturalness | Wrong characters |\n| --- | --: | --: |")
    recorded = score("recordings", [read_audio(options.held_out.parent / f"wav/{name}.wav", RATE) for name, _ in rows])
    for recipe, minutes, path in options.voice:
        voice = Voice.load(path)
        waves = [soxr.resample(voice.synthesize(text), voice.sample_rate, RATE) for _, text in rows]
        curves[recipe].append((float(minutes), score(f"{recipe}, {minutes} min", waves)))
    plot(curves, recorded, options.folder / "errors.png")
    draw(first_waves, RATE, options.folder / "spectrograms.png")


if __name__ == "__main__":
    main()
