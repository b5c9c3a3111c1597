from dataclasses import replace

import numpy as np
import soundfile

from tests.data_layer.corpora import LIMITS, prepare
from tts_trainer.data.demo import demo_corpus
from tts_trainer.data.settings import cache_folder

PANGRAMS = (
    "The beige hue on the waters of the lake impressed all, including the French queen, before she heard that "
    "symphony again, just as young Arthur wanted. Hello, it's me! Could a boy cut through the mouth?"
)


def test_the_demo_corpus_is_clean_and_covers_english(caplog):
    corpus = prepare(None, replace(LIMITS, sample_rate=22_050, hop_length=256), max_excluded=0)
    assert (corpus.description, corpus.speakers) == ("the demo corpus", ("anna", "ben", "clara", "david"))
    assert 9 < (corpus.train.seconds + corpus.validation.seconds) / 60 < 11
    assert len(corpus.sample_texts) == 3
    corpus.tokenizer.encode(PANGRAMS)
    assert not caplog.records


def test_a_single_speaker_recipe_gets_one_voice():
    assert prepare(None, replace(LIMITS, multi_speaker=False)).speakers == ("anna",)


def test_the_voices_differ_in_pitch():
    def pitch(name):
        wave, rate = soundfile.read(demo_corpus() / name / f"{name}_002.wav")
        frames = [frame for frame in wave[: len(wave) // 1024 * 1024].reshape(-1, 1024) if frame.std() > 0.05]
        lags = [70 + np.correlate(frame, frame, "full")[1023 + 70 : 1023 + 400].argmax() for frame in frames]
        return rate / np.median(lags)

    pitches = sorted(map(pitch, ("anna", "ben", "clara", "david")))
    assert min(np.divide(pitches[1:], pitches[:-1])) > 1.1


def test_a_damaged_demo_corpus_is_made_again_bit_for_bit():
    folder = demo_corpus(cache_folder())
    before = {path: path.read_bytes() for path in folder.rglob("*.wav")}
    (folder / "ben/ben_050.wav").write_bytes(b"")
    assert demo_corpus() == folder
    assert {path: path.read_bytes() for path in folder.rglob("*.wav")} == before
