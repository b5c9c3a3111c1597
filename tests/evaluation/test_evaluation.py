import json
import shutil
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest

from tests.speech import synthetic
from tests.support import command
from tts_trainer.evaluation.acoustics import Distances, compare, warping_path
from tts_trainer.evaluation.ratings import Rating
from tts_trainer.evaluation.recognizer import WHISPER_TOKENS, Recognizer, count_errors
from tts_trainer.evaluation.report import Result, verdict
from tts_trainer.evaluation.scoring import Reference, Trial, summarize
from tts_trainer.text import espeak

RATE = espeak.SAMPLE_RATE


def buzz(hertz, seconds=0.5):
    time = np.arange(int(seconds * RATE)) / RATE
    return (
        sum(np.sin(2 * np.pi * hertz * harmonic * time) / harmonic for harmonic in range(1, 9)).astype(np.float32) / 4
    )


def test_errors_are_counted_after_normalising():
    assert count_errors("It's twenty-one, Mr. Bell!", "it is 21 mister bell", "en-us").wrong_words == 0
    assert count_errors("(As it was.)", "As it is (music)", "en-us").word_rate == 1 / 3
    errors = count_errors("Das ist gut.", "das Fest gut so", "de")
    assert (errors.wrong_words, errors.words, errors.wrong_characters, errors.characters) == (2, 3, 5, 11)


@pytest.mark.parametrize(
    ("transcript", "heard", "language", "wrong"),
    [
        ("The grey colour of the theatre", "the gray color of the theater", "en-gb", (0, 6)),
        ("मेरा नाम काला है।", "मेरा नाम किला है", "hi", (1, 4)),
        ("[RU]Это з+амок.[RU]", "это замок", "ru", (0, 2)),
        ("كَتَبَ الوَلَدُ", "كتب الولد", "ar", (0, 2)),
        ("IŞIK", "ışık", "tr", (0, 1)),
    ],
)
def test_only_what_is_said_otherwise_counts_as_an_error(transcript, heard, language, wrong):
    errors = count_errors(transcript, heard, language)
    assert (errors.wrong_words, errors.words) == wrong


def test_a_language_without_spaces_is_ranked_by_characters():
    def figures(language, text, heard):
        rating = Rating(errors=count_errors(text, heard, language))
        trial = Trial(Reference("a.wav", "ann", text, buzz(200)), buzz(200), 1.0, Distances(0, 0, 0, 0), rating)
        return summarize([trial], SimpleNamespace(sample_rate=RATE, tokenizer=SimpleNamespace(language=language)))

    assert figures("cmn", "我来了，他走了。", "我來了 她走了")["error_rate"] == 1 / 6
    assert figures("de", "Ich komme.", "ich kommen")["error_rate"] == 1 / 2


@pytest.mark.parametrize(
    ("voice", "base", "expected", "is_good"),
    [
        ((4.3, "a b"), None, "anna comes near the recordings in naturalness and word errors.", True),
        (
            (4.3, "a c"),
            (3, "a c"),
            "better than the base voice. It comes near the recordings in naturalness, and",
            False,
        ),
        ((4.3, "a c"), None, "falls short of them in word errors (50.0% against 0.0%).", False),
        ((4.3, "a b"), (4.8, "a b"), "anna scores worse than the base voice. It comes near", False),
        ((3, "a b"), (3.01, "a b"), "level with the base voice", False),
        ((3, "c d"), None, "anna falls short of the recordings in naturalness (3.00 against 4.50) and word", False),
        ((None, None), (None, None), "No model has scored", False),
    ],
)
def test_the_verdict_compares_a_voice_with_its_base_and_the_recordings(voice, base, expected, is_good):
    def rating(naturalness, heard):
        return Rating(naturalness, None, heard, heard and count_errors("a b", heard, "de"))

    def result(scores):
        reference = Reference("a.wav", "ann", "a b", buzz(200), rating=rating(4.5, "a b"))
        trials = [Trial(reference, buzz(200), 1.0, Distances(0, 0, 0, 0), rating(*scores))] * 3
        return Result.of("anna", SimpleNamespace(sample_rate=RATE, tokenizer=SimpleNamespace(language="de")), trials)

    found = verdict([result(voice)], base and result(base))
    assert (expected in found.text, found.is_good) == (True, is_good)


class Whisper:
    """Stands for the pipeline: it says 30 tokens a second, up to the cap."""

    class Tokens(list):
        tokenize = staticmethod(str.split)

    feature_extractor, tokenizer = SimpleNamespace(sampling_rate=RATE), Tokens("ab")
    model = SimpleNamespace(
        config=SimpleNamespace(model_type="whisper", decoder_start_token_id=1),
        generation_config=SimpleNamespace(lang_to_id=["<|zh|>", "<|no|>", "<|hi|>"], no_timestamps_token_id=2),
        float=lambda: None,
    )

    def __call__(self, wave, generate_kwargs, return_timestamps):
        count = min(round(30 * np.count_nonzero(wave) / RATE), generate_kwargs["max_new_tokens"])
        return {"text": f"{generate_kwargs['language']} " * count}


@pytest.mark.parametrize(("language", "seconds", "code"), [("cmn", 2, "zh"), ("nb", 0.5, "no"), ("hi", 20, "hi")])
def test_whisper_gets_its_own_code_and_is_not_cut_short(language, seconds, code, monkeypatch):
    import_module("transformers.pipelines")  # which replaces the module that the next line patches
    monkeypatch.setattr("transformers.pipeline", lambda *_, **__: Whisper())
    heard = Recognizer("whisper", language).hear(np.ones(int(seconds * RATE), np.float32), RATE).split()
    assert heard == [code] * int(30 * seconds)
    assert seconds < 20 or len(heard) > WHISPER_TOKENS


def test_the_warping_path_is_the_cheapest():
    costs = np.random.default_rng(0).random((5, 7))

    def cheapest(row, column):
        moves = [(row - down, column - right) for down, right in ((1, 1), (1, 0), (0, 1))]
        return costs[row, column] + min((cheapest(*move) for move in moves if min(move) >= 0), default=0)

    assert costs[warping_path(costs)].sum() == pytest.approx(cheapest(4, 6))


def test_pitch_error_is_in_cents():
    distances = compare(buzz(220), buzz(196, seconds=0.8), RATE)
    assert (distances.pitch_cents, distances.pitch_hz) == (pytest.approx(200, abs=5), pytest.approx(220, abs=1))


def test_distortion_ignores_level_and_mostly_pace_but_not_words_or_timbre():
    def say(text, pace=150):
        return synthetic(text, words_per_minute=pace)

    original = say("Good morning")
    others = [original / 3, say("Good morning", 120), say("Six sheep"), original[1:] - 0.95 * original[:-1]]
    quieter, slower, other_words, brighter = (compare(wave, original, RATE).cepstral_db for wave in others)
    assert quieter < 0.01 < slower < min(other_words, brighter) / 2


@pytest.mark.download
def test_check_hears_swapped_transcripts(spoken_corpus, tmp_path):
    corpus = shutil.copytree(spoken_corpus, tmp_path / "corpus")
    (corpus / "metadata.csv").write_text("clip21.wav|Good morning.\nclip24.wav|Not today.\nclip25.wav|Thank you.\n")
    listening = ["listen=true", "recognizer=openai/whisper-base", f"report={tmp_path}/r.json"]
    assert command("check", "size=tiny", f"data.path={corpus}", *listening) == 0
    findings = json.loads((tmp_path / "r.json").read_text())["findings"]
    assert {finding["line"] for finding in findings if finding["code"] == "misheard"} == {2, 3}
