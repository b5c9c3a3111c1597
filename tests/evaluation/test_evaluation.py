import json
import shutil

import numpy as np
import pytest

from tests.support import command
from tts_trainer.evaluation.acoustics import compare, warping_path
from tts_trainer.evaluation.recognizer import count_errors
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
        return espeak.speak(text, "en-us", words_per_minute=pace, pitch=50)

    original = say("Good morning")
    others = [original / 3, say("Good morning", 120), say("Six sheep"), original[1:] - 0.95 * original[:-1]]
    quieter, slower, other_words, brighter = (compare(wave, original, RATE).cepstral_db for wave in others)
    assert quieter < 0.01 < slower < min(other_words, brighter) / 2


def test_evaluate_ranks_a_runs_checkpoints_and_reports_each_speaker(vits_run, spoken_corpus, tmp_path):
    run, data = shutil.copytree(vits_run, tmp_path / "run"), f"data.path={spoken_corpus}"
    settings = ["size=tiny", "batch.seconds=3", "trainer.max_restarts=0", "trainer.devices=1"]
    assert command(data, f"run_dir={run}", *settings, "trainer.max_steps=6") == 0
    assert command("evaluate", f"voice={run}", data, "recognizer=null", "max_clips=6", f"report={tmp_path}/s.json") == 0
    scores = json.loads((tmp_path / "s.json").read_text())
    distortions = [checkpoint["mel_cepstral_distortion_db"] for checkpoint in scores["checkpoints"]]
    assert distortions[0] < distortions[1]
    assert {name: row["clips"] for name, row in scores["speakers"].items()} == {"1": 2, "2": 2, "3": 2}
    assert (tmp_path / "s.html").read_text().count("<audio") == 12


@pytest.mark.download
def test_check_hears_swapped_transcripts(spoken_corpus, tmp_path):
    corpus = shutil.copytree(spoken_corpus, tmp_path / "corpus")
    (corpus / "metadata.csv").write_text("clip21.wav|Good morning.\nclip24.wav|Not today.\nclip25.wav|Thank you.\n")
    listening = ["listen=true", "recognizer=openai/whisper-base", f"report={tmp_path}/r.json"]
    assert command("check", "size=tiny", f"data.path={corpus}", *listening) == 0
    findings = json.loads((tmp_path / "r.json").read_text())["findings"]
    assert {finding["line"] for finding in findings if finding["code"] == "misheard"} == {2, 3}
