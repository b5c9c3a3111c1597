#!/usr/bin/env python3
"""Score a voice that was trained on the demo corpus, beside espeak-ng, on sentences that the corpus lacks.

Usage: scripts/measure_demo.py VOICE FOLDER [--recognizer NAME] [--tuning]

FOLDER receives the clips of both, and spectrograms.png.
"""

import argparse
from itertools import cycle
from pathlib import Path

import numpy as np
import soxr
from matplotlib.figure import Figure

from tts_trainer import Voice
from tts_trainer.audio.pitch import track_pitch
from tts_trainer.data.demo import VOICES, _framed_sentences, _rows, _spoken
from tts_trainer.evaluation.naturalness import Naturalness
from tts_trainer.evaluation.recognizer import Errors, Recognizer, count_errors
from tts_trainer.text import espeak

RATE = 16000


def unheard_sentences(tuning: bool) -> list[str]:
    """One half of them is for choosing settings, and the other for reporting."""
    heard = {text for _, _, text in _rows()}
    return [text for text in _framed_sentences() if text not in heard][tuning::2]


def draw(rows: dict[str, list[np.ndarray]], path: Path) -> None:
    figure = Figure(figsize=(3 * len(VOICES), 2.4 * len(rows)), layout="constrained")
    for axes, (title, waves) in zip(figure.subplots(len(rows), len(VOICES), sharey=True), rows.items(), strict=True):
        for plot, speaker, wave in zip(axes, VOICES, waves, strict=False):
            plot.specgram(wave + 1e-6, NFFT=1024, Fs=RATE, noverlap=960, cmap="magma", vmin=-100, vmax=-30)
            plot.set(title=f"{speaker}: {title}", ylim=(0, 5000))
    figure.supxlabel("seconds")
    figure.supylabel("hertz")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("voice")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--recognizer", help="also count the misheard words, such as by openai/whisper-small")
    parser.add_argument("--tuning", action="store_true", help="use the other half of the sentences")
    given = parser.parse_args()
    voice, lines = Voice.load(given.voice), list(zip(unheard_sentences(given.tuning), cycle(VOICES)))
    speech = {
        "espeak-ng": [soxr.resample(_spoken(*line), espeak.SAMPLE_RATE, RATE) for line in lines],
        "the voice": [soxr.resample(voice.synthesize(*line), voice.sample_rate, RATE) for line in lines],
    }
    judge = Naturalness()
    recognizer = Recognizer(given.recognizer, "en-us") if given.recognizer else None
    for title, waves in speech.items():
        (folder := given.folder / title.replace(" ", "_")).mkdir(parents=True, exist_ok=True)
        for number, (wave, (_, speaker)) in enumerate(zip(waves, lines, strict=True)):
            voice.write(folder / f"{speaker}_{number:02}.wav", wave)
        scores = np.array([judge.score(wave, RATE) for wave in waves])
        print(f"{title}: naturalness {scores.mean():.2f} ± {scores.std() / len(scores) ** 0.5:.2f} of {len(scores)}")
        for index, speaker in enumerate(VOICES):
            pitch = np.concatenate([track_pitch(wave, RATE, RATE // 100) for wave in waves[index :: len(VOICES)]])
            low, median, high = np.percentile(pitch[pitch > 0], [10, 50, 90]) if pitch.any() else (0, 0, 0)
            own = scores[index :: len(VOICES)].mean()
            print(f"  {speaker}: {own:.2f}; pitch {median:.0f} Hz, with 80% from {low:.0f} to {high:.0f}")
        if recognizer:
            heard = [recognizer.hear(wave, RATE) for wave in waves]
            errors = sum((count_errors(a, b, "en-us") for (a, _), b in zip(lines, heard, strict=True)), Errors())
            print(f"  {errors.wrong_words} of {errors.words} words misheard")
    draw(speech, given.folder / "spectrograms.png")


if __name__ == "__main__":
    main()
