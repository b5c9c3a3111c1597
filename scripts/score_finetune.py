"""Scores a fine-tune on sentences that it has not seen, beside the recordings and its base voice, and as exported.

python scripts/score_finetune.py METADATA SPEAKER FOLDER [--minutes 2]    writes FOLDER/train.csv
python scripts/score_finetune.py METADATA SPEAKER FOLDER --voice RUN --base VOICE

METADATA has the columns file_name, speaker and text, as 80 Excerpts does. Every eighth sentence is held out.
A VITS voice is exported to piper-tts, and a Kokoro to kokoro-onnx. FOLDER gets each set of clips, and spectrograms.png.
"""

import argparse
import csv
from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from kokoro_onnx import Kokoro
from matplotlib.figure import Figure
from piper import PiperVoice, SynthesisConfig

from tts_trainer import Voice
from tts_trainer.audio.io import read_audio, write_audio
from tts_trainer.audio.pitch import track_pitch
from tts_trainer.evaluation.naturalness import Naturalness
from tts_trainer.evaluation.recognizer import Errors, Recognizer, count_errors
from tts_trainer.evaluation.speakers import SpeakerEncoder, centroid
from tts_trainer.export.kokoro import MODEL_FILE, PACKS_FILE, export_kokoro
from tts_trainer.export.piper import export_piper

SETS = ("recordings", "base", "voice", "exported")
PUBLISHED_KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"
HELD_OUT_EVERY, REFERENCE_CLIPS, SECONDS_SHOWN = 8, 20, 4
Row = dict[str, str]


def split(metadata: Path, speaker: str) -> tuple[list[Row], list[Row]]:
    """The speaker's rows for training, and the held-out ones."""
    with metadata.open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["speaker"] == speaker]
    if len(rows) < HELD_OUT_EVERY:
        raise SystemExit(f"{metadata} has {len(rows)} rows of the speaker {speaker}, which is too few.")
    rows = [row | {"file_name": str(metadata.resolve().parent / row["file_name"])} for row in rows]
    held_out = rows[HELD_OUT_EVERY - 1 :: HELD_OUT_EVERY]
    return [row for row in rows if row not in held_out], held_out


def write_list(rows: Sequence[Row], minutes: float, path: Path) -> None:
    ends = accumulate(soundfile.info(row["file_name"]).duration for row in rows)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row for row, end in zip(rows, ends, strict=True) if end <= 60 * minutes)


def in_piper(voice: Voice, speaker: str, texts: Sequence[str], folder: Path) -> list[np.ndarray]:
    export_piper(voice, path := folder / "voice.onnx")
    runtime = PiperVoice.load(path)
    options = SynthesisConfig(speaker_id=voice.speaker_id(speaker) if len(voice.speakers) > 1 else None)
    return [np.concatenate([part.audio_float_array for part in runtime.synthesize(text, options)]) for text in texts]


def in_kokoro_onnx(voice: Voice, speaker: str, texts: Sequence[str], folder: Path) -> list[np.ndarray]:
    model = hf_hub_download(*PUBLISHED_KOKORO) if export_kokoro(voice, folder) is None else folder / MODEL_FILE
    runtime = Kokoro(str(model), str(folder / PACKS_FILE))
    waves = (runtime.create(text, speaker)[0] for text in texts)
    return [wave / max(1, np.abs(wave).max()) for wave in waves]


def draw(waves: Mapping[str, np.ndarray], rate: int, path: Path) -> None:
    figure = Figure(figsize=(14, 3 * len(waves)), layout="constrained")
    for axes, (name, wave) in zip(figure.subplots(len(waves), squeeze=False)[:, 0], waves.items(), strict=True):
        shown = 0.05 * wave[: SECONDS_SHOWN * rate] / wave.std() + 1e-7
        axes.specgram(shown, NFFT=1024, Fs=rate, noverlap=896, vmin=-115, vmax=-40, cmap="magma")
        axes.set(title=name, xlim=(0, SECONDS_SHOWN), ylabel="Hz")
    figure.savefig(path, dpi=80)


def mean_and_error(values: Sequence[float], digits: int) -> str:
    return f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=1) / len(values) ** 0.5:.{digits}f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("metadata", type=Path)
    parser.add_argument("speaker")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=float("inf"), help="of speech in train.csv, at most")
    parser.add_argument("--voice")
    parser.add_argument("--base")
    parser.add_argument("--recognizer", default="openai/whisper-small")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--heard", nargs="*", choices=SETS, default=SETS, help="the sets that it transcribes")
    options = parser.parse_args()
    (train, held_out), folder = split(options.metadata, options.speaker), options.folder
    folder.mkdir(parents=True, exist_ok=True)
    if not options.voice:
        write_list(train, options.minutes, folder / "train.csv")
        return

    voice, texts = Voice.load(options.voice), [row["text"] for row in held_out]
    who = options.speaker if options.speaker in voice.speakers else voice.speakers[0]
    rate, language = voice.sample_rate, voice.tokenizer.language
    sets = {}
    if "recordings" in options.sets:
        sets["recordings"] = [read_audio(row["file_name"], rate) for row in held_out]
    if "base" in options.sets and options.base:
        base = Voice.load(options.base)
        sets["base"] = [soxr.resample(base.synthesize(text), base.sample_rate, rate) for text in texts]
    if "voice" in options.sets:
        sets["voice"] = [voice.synthesize(text, who) for text in texts]
    if "exported" in options.sets:
        play = in_piper if voice.description.family == "vits" else in_kokoro_onnx
        sets["exported"] = play(voice, who, texts, folder)
    for name, waves in sets.items():
        (folder / name).mkdir(exist_ok=True)
        for number, wave in enumerate(waves, start=1):
            write_audio(folder / name / f"{number:02d}.wav", wave, rate)
    draw({name: waves[0] for name, waves in sets.items()}, rate, folder / "spectrograms.png")

    quality, encoder = Naturalness(), SpeakerEncoder("resemblyzer")
    recognizer = Recognizer(options.recognizer, language) if options.heard else None
    speaker = centroid([encoder.embed(read_audio(row["file_name"], rate), rate) for row in train[:REFERENCE_CLIPS]])
    print("| | Naturalness | Likeness | Median pitch | Wrong words |\n| --- | --: | --: | --: | --: |")
    for name, waves in sets.items():
        naturalness = mean_and_error([quality.score(wave, rate) for wave in waves], 2)
        likeness = mean_and_error([encoder.embed(wave, rate) @ speaker for wave in waves], 3)
        pitch, words = np.concatenate([track_pitch(wave, rate, 256) for wave in waves]), ""
        if recognizer and name in options.heard:
            heard = (recognizer.hear(wave, rate) for wave in waves)
            errors = sum((count_errors(*pair, language) for pair in zip(texts, heard, strict=True)), Errors())
            words = f"{errors.word_rate:.1%} of {errors.words}"
        print(f"| {name} | {naturalness} | {likeness} | {np.median(pitch[pitch > 0]):.0f} Hz | {words} |", flush=True)


if __name__ == "__main__":
    main()
