"""How a teacher reads a short text: after a carrier sentence, which is then cut off."""

from types import SimpleNamespace

import numpy as np
import pytest

from tts_trainer import Voice
from tts_trainer.engine.startup import teacher
from tts_trainer.evaluation.recognizer import Recognizer, count_errors
from tts_trainer.speaking.timings import Word

CARRIER = "The boats came in at dawn today"


class Humming:
    """Hums 0.3 s for each word, a little before its time. The carrier's words are the soft ones."""

    sample_rate, tokenizer = 8000, SimpleNamespace(symbols=":")

    def synthesize(self, text, speaker, seed, markdown, on_word=lambda word: None):
        wave, time = np.zeros(8 * self.sample_rate, np.float32), 0.2
        for word in text.split():
            start, level = round((time - 0.05) * self.sample_rate), 0.1 if word.strip(":") in CARRIER else 0.5
            wave[start : start + 2400] = level * np.tile([1, -1], 1200)
            on_word(Word(word, time, time + 0.3))
            time += 0.4 if word.endswith(":") else 0.3
        return wave


def test_the_carrier_is_the_shortest_plain_statement():
    others = ["Yes.", "Is it raining outside now?", "We sold 12 of them in May.", "Dr. Lee is not in, I fear."]
    assert teacher._carrier([f"{CARRIER} as well.", *others, f"{CARRIER}."]) == CARRIER
    assert teacher._carrier(others) == ""
    assert teacher._carrier(["आज सुबह नावें किनारे पर आ गईं।"]) == "आज सुबह नावें किनारे पर आ गईं"


@pytest.mark.parametrize("text", ["Help.", "Note: two words"])
def test_all_of_a_short_text_is_kept_and_none_of_the_carrier(text):
    levels = np.abs(teacher._say(Humming(), text, CARRIER, None, 0))
    assert (levels == 0.5).sum() == np.count_nonzero(levels) == 2400 * len(text.split())
    assert 0.2 <= levels.argmax() / Humming.sample_rate <= 0.3


def test_a_teacher_without_a_colon_reads_the_text_alone():
    voice = Humming()
    voice.tokenizer = SimpleNamespace(symbols=".")
    assert np.array_equal(teacher._say(voice, "Help.", CARRIER, None, 0), voice.synthesize("Help.", None, 0, False))


@pytest.mark.download
def test_kokoro_is_heard_to_say_the_word_and_nothing_else():
    voice = Voice.load("onnx-community/Kokoro-82M-v1.0-ONNX/onnx/model.onnx")
    recognizer = Recognizer("openai/whisper-base", "en")
    for word in "Storm.", "drum", "Shelf.":
        heard = recognizer.hear(teacher._say(voice, word, CARRIER, None, 0), voice.sample_rate)
        assert count_errors(word, heard, "en").wrong_words == 0
