"""Plays exports in the runtimes that they are for, and scores what comes out.

    python scripts/score_exports.py sentences.txt mine.onnx mine_int8.onnx mine_sherpa

The text file has an English sentence on each line. An .onnx file is played by piper-tts, and a folder by the installed
sherpa-onnx. The noise is off, so that the differences are those of the files and the runtimes.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

import numpy as np

from tts_trainer.evaluation.naturalness import Naturalness
from tts_trainer.evaluation.recognizer import Errors, Recognizer, count_errors

Player = Callable[[str], tuple[np.ndarray, int]]


def in_piper(path: Path) -> Player:
    from piper import PiperVoice, SynthesisConfig

    voice, quiet = PiperVoice.load(path), SynthesisConfig(noise_scale=0, noise_w_scale=0, normalize_audio=False)
    rate = voice.config.sample_rate
    return lambda text: (np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text, quiet)]), rate)


def in_sherpa(folder: Path) -> Player:
    import sherpa_onnx as sherpa

    reading = {"data_dir": "espeak-ng-data"} if sherpa.__version__.startswith("1.") else {"lexicon": "lexicon.txt"}
    files = {
        key: str(folder / name) for key, name in {"model": "model.onnx", "tokens": "tokens.txt", **reading}.items()
    }
    vits = sherpa.OfflineTtsVitsModelConfig(**files, noise_scale=0, noise_scale_w=0)
    tts = sherpa.OfflineTts(sherpa.OfflineTtsConfig(sherpa.OfflineTtsModelConfig(vits), silence_scale=1))
    return lambda text: (np.array(tts.generate(text).samples, np.float32), tts.sample_rate)


def main(sentences: Path, *exports: Path) -> None:
    texts = sentences.read_text(encoding="utf-8").splitlines()
    recognizer, naturalness = Recognizer("openai/whisper-base", "en"), Naturalness()
    for path in exports:
        play, model = (in_sherpa(path), path / "model.onnx") if path.is_dir() else (in_piper(path), path)
        errors, scores = Errors(), []
        for text in texts:
            speech = play(text)
            errors += count_errors(text, recognizer.hear(*speech), "en")
            scores.append(naturalness.score(*speech))
        print(
            f"{path}: {model.stat().st_size / 1e6:.1f} MB, {errors.wrong_words} of {errors.words} words misheard, "
            f"naturalness {fmean(scores):.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:])) if len(sys.argv) > 2 else sys.exit(__doc__)
