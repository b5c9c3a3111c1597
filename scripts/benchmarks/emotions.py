"""Whether a voice's emotions rank in pitch and speaking rate as its recordings do.

python scripts/benchmarks/emotions.py split NEMO SPEAKER FOLDER
python scripts/benchmarks/emotions.py score FOLDER/held_out.csv [VOICE [KOKORO_EXPORT]]
"""

import csv
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from tts_trainer import Voice
from tts_trainer.audio.io import read_audio
from tts_trainer.audio.pitch import track_pitch

RATE, HOP = 24_000, 240
SPEECH_DECIBELS = 30  # below a clip's loudest frame
Row = dict[str, str]


def split(nemo: str, speaker: str, folder: str) -> None:
    """Holds out every sixth of nEMO's 90 sentences, in all emotions."""
    with Path(nemo, "data.tsv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["speaker_id"].strip() == speaker]
    held_out = sorted({row["normalized_text"] for row in rows})[::6]
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in "train", "held_out":
        with Path(folder, f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["audio", "speaker", "emotion", "text"])
            for row in rows:
                if (row["normalized_text"] in held_out) == (name == "held_out"):
                    audio = Path(nemo, "samples", row["file_id"]).absolute()
                    writer.writerow([audio, speaker, row["emotion"], row["raw_text"]])


def figures(rows: list[Row], speak: Callable[[Row], np.ndarray]) -> dict[str, np.ndarray]:
    """Returns each emotion's mean pitch in hertz, and its letters a second from the first sound to the last."""
    clips = defaultdict(list)
    for row in rows:
        wave = speak(row)
        power = np.square(wave[: len(wave) // HOP * HOP]).reshape(-1, HOP).mean(1)
        loud, pitch = np.flatnonzero(power > power.max() / 10 ** (SPEECH_DECIBELS / 10)), track_pitch(wave, RATE, HOP)
        seconds = (loud[-1] - loud[0] + 1) * HOP / RATE
        clips[row["emotion"]].append((pitch[pitch > 0].mean(), sum(map(str.isalpha, row["text"])) / seconds))
    return {emotion: np.mean(clips[emotion], axis=0) for emotion in sorted(clips)}


def score(manifest: str, voice: str = "", export: str = "") -> None:
    with Path(manifest).open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    sources = {"recordings": lambda row: read_audio(Path(row["audio"]), RATE)}
    if voice:
        here = Voice.load(voice)
        sources["here"] = lambda row: here.synthesize(row["text"], row["speaker"], emotion=row["emotion"])
    if export:
        from kokoro_onnx import Kokoro
        from onnxruntime import InferenceSession, SessionOptions

        options = SessionOptions()
        options.intra_op_num_threads = 1
        there = Kokoro.from_session(InferenceSession(f"{export}/model.onnx", options), f"{export}/voices.bin")
        sources["kokoro-onnx"] = lambda row: there.create(row["text"], "{speaker}_{emotion}".format(**row), lang="pl")[
            0
        ]
    recorded = None
    for name, speak in sources.items():
        found = figures(rows, speak)
        values = np.array(list(found.values()))
        recorded = values if recorded is None else recorded
        for column, what in enumerate(["pitch", "rate"]):
            shown = "  ".join(f"{emotion} {pair[column]:.2f}" for emotion, pair in found.items())
            print(f"{name} {what}: {shown}  Spearman {spearmanr(recorded[:, column], values[:, column])[0]:.2f}")


if __name__ == "__main__":
    {"split": split, "score": score}[sys.argv[1]](*sys.argv[2:])
