#!/usr/bin/env python3
"""Play exports in the runtimes that they are for, and score what comes out.

An .onnx file is played by piper-tts, a folder with voices.bin by kokoro-onnx, and any other folder by sherpa-onnx.
The noise of VITS is off, so that the differences are those of the files and the runtimes.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
from huggingface_hub import hf_hub_download

from tts_trainer.audio.io import read_audio
from tts_trainer.evaluation.naturalness import SAMPLE_RATE, Naturalness
from tts_trainer.evaluation.recognizer import Errors, Recognizer, count_errors
from tts_trainer.evaluation.speakers import SpeakerEncoder, centroid

Player = Callable[[str], tuple[np.ndarray, int]]  # from a text to samples and their rate


def in_piper(path: Path) -> Player:
    from piper import PiperVoice, SynthesisConfig

    voice, quiet = PiperVoice.load(path), SynthesisConfig(noise_scale=0, noise_w_scale=0, normalize_audio=False)
    rate = voice.config.sample_rate
    return lambda text: (np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text, quiet)]), rate)


def in_kokoro_onnx(folder: Path, language: str) -> Player:
    from kokoro_onnx import Kokoro

    model = folder / "model.onnx"
    if not model.exists():  # only the styles were trained
        model = Path(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    runtime = Kokoro(str(model), str(folder / "voices.bin"))
    return lambda text: runtime.create(text, runtime.get_voices()[0], lang=language)


def in_sherpa(folder: Path) -> Player:
    import sherpa_onnx as sherpa

    reading = {"data_dir": "espeak-ng-data"} if sherpa.__version__.startswith("1.") else {"lexicon": "lexicon.txt"}
    files = {
        key: str(folder / name) for key, name in {"model": "model.onnx", "tokens": "tokens.txt", **reading}.items()
    }
    vits = sherpa.OfflineTtsVitsModelConfig(**files, noise_scale=0, noise_scale_w=0)
    tts = sherpa.OfflineTts(sherpa.OfflineTtsConfig(sherpa.OfflineTtsModelConfig(vits), silence_scale=1))
    return lambda text: (np.array(tts.generate(text).samples, np.float32), tts.sample_rate)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", type=Path, help="a file with a sentence on each line")
    parser.add_argument("exports", type=Path, nargs="+")
    parser.add_argument("--recognizer", default="openai/whisper-base")
    parser.add_argument("--language", default="en-us")
    parser.add_argument("--like", type=Path, nargs="+", default=[], help="recordings to measure the likeness to")
    options = parser.parse_args()
    texts = [line for line in options.sentences.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    recognizer, naturalness = Recognizer(options.recognizer, options.language), Naturalness()
    encoder, kokoro = SpeakerEncoder(), partial(in_kokoro_onnx, language=options.language)
    recordings = [encoder.embed(read_audio(path, SAMPLE_RATE), SAMPLE_RATE) for path in options.like]
    for path in options.exports:
        runtime = in_piper if path.is_file() else kokoro if (path / "voices.bin").exists() else in_sherpa
        play, errors, scores, likeness = runtime(path), Errors(), [], []
        for text in texts:
            speech = play(text)
            errors += count_errors(text, recognizer.hear(*speech), options.language)
            scores.append(naturalness.score(*speech))
            likeness += [encoder.embed(*speech) @ centroid(recordings)] if recordings else []
        misheard = (
            f"{errors.wrong_words} of {errors.words} words and {errors.character_rate:.1%} of characters misheard"
        )
        alike = f", likeness {fmean(likeness):.3f}" if likeness else ""
        print(f"{path}: {misheard}, naturalness {fmean(scores):.2f}{alike}", flush=True)


if __name__ == "__main__":
    main()
