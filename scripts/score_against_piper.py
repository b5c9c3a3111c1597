"""Word error rates of one Piper voice, spoken by this package and by Piper's own runtime.

Usage: python scripts/score_against_piper.py VOICE.onnx TEXTS [RECOGNIZER]    TEXTS has one on each line
"""

import sys
from pathlib import Path

import numpy as np
from piper import PiperVoice

from tts_trainer import Voice, load_config
from tts_trainer.evaluation.recognizer import Errors, Recognizer, count_errors

if len(sys.argv) < 3:
    sys.exit(__doc__)
ours, theirs = Voice.load(sys.argv[1]), PiperVoice.load(sys.argv[1])
language = ours.tokenizer.language
recognizer = Recognizer(sys.argv[3] if sys.argv[3:] else load_config().recognizer, language)
speakers = {
    "tts_trainer": ours.synthesize,
    "piper-tts": lambda text: np.concatenate([chunk.audio_float_array for chunk in theirs.synthesize(text)]),
}
for name, speak in speakers.items():
    total = Errors()
    for text in Path(sys.argv[2]).read_text(encoding="utf-8").splitlines():
        total += count_errors(text, recognizer.hear(speak(text), ours.sample_rate), language)
    print(f"{name}: {total.wrong_words} errors in {total.words} words: {total.word_rate:.1%}")
