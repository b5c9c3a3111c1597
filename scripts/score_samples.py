"""A recogniser's word error rate on the last samples of a run: python scripts/score_samples.py RUN [RECOGNIZER]"""

import sys
from pathlib import Path

import soundfile

from tts_trainer import Voice, load_config
from tts_trainer.evaluation.recognizer import Errors, Recognizer, count_errors

run = Path(sys.argv[1])
language = Voice.load(run).tokenizer.language
recognizer = Recognizer(sys.argv[2] if sys.argv[2:] else load_config().recognizer, language)
folder = max(run.glob("samples/step_*"))
texts = (folder / "texts.txt").read_text(encoding="utf-8").splitlines()

total = Errors()
for path in sorted(folder.glob("*.wav")):
    text = texts[int(path.stem.rpartition("_")[2]) - 1]
    heard = recognizer.hear(*soundfile.read(path, dtype="float32"))
    total += count_errors(text, heard, language)
    print(f"{path.name}: {text} -> {heard}")
print(f"{total.wrong_words} errors in {total.words} words: {total.word_rate:.1%}")
