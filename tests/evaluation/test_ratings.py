"""Uncertainty, merit and ties, against scipy and against simulation."""

import numpy as np
import pytest
from scipy import stats

from tts_trainer.evaluation.judges import Judges
from tts_trainer.evaluation.ratings import Rating, clearly_above, figures_of, margin, merits, paired_test, places
from tts_trainer.evaluation.recognizer import Errors
from tts_trainer.evaluation.report import marked_words
from tts_trainer.evaluation.scoring import Reference


@pytest.mark.parametrize("count", [2, 3, 4, 5, 6, 12, 100])
def test_the_margin_is_students(count):
    values = np.random.default_rng(count).normal(size=count)
    low, high = stats.ttest_1samp(values, 0).confidence_interval(0.95)
    assert margin(values.tolist()) == pytest.approx((high - low) / 2, rel=0.005)


def test_an_error_rates_interval_holds_the_true_rate_19_times_in_20():
    rng, held = np.random.default_rng(0), 0
    for _ in range(400):
        lengths = rng.integers(3, 40, size=30).tolist()
        figures = figures_of([Rating(errors=Errors(int(rng.binomial(size, 0.2)), size)) for size in lengths])
        held += abs(figures["word_error_rate"] - 0.2) <= figures["word_error_rate_margin"]
    assert 0.91 < held / 400 < 0.98


def test_two_voices_with_one_error_rate_differ_by_chance_once_in_20():
    rng, differed = np.random.default_rng(0), 0
    for _ in range(400):
        sizes, hardness = rng.integers(3, 40, size=30), rng.uniform(0, 0.6, size=30)
        first, second = (list(zip(rng.binomial(sizes, hardness).tolist(), sizes.tolist(), strict=True)) for _ in "ab")
        differed += paired_test(first, second)["p"] < 0.05
    assert 0.02 < differed / 400 < 0.09
    assert paired_test([(3.0, 1)], [(2.0, 1)]) == {"difference": 1, "margin": None, "p": None}


def test_one_clip_has_no_margin_and_a_missing_judge_no_figure():
    figures = figures_of([Rating(naturalness=4.0)])
    assert {name: value for name, value in figures.items() if value is not None} == {"naturalness": 4.0}


def test_a_small_steady_gain_is_clear_although_the_sentences_differ_by_more():
    sentences = np.array([2.0, 4.5, 3.1, 3.8, 2.6, 4.1])
    assert clearly_above(sentences + np.array([0.2, 0.25, 0.18, 0.2, 0.22, 0.15]), sentences)
    assert not clearly_above(sentences + np.array([0.9, -0.5, 0.8, -0.4, 0.7, -0.3]), sentences)
    assert not clearly_above(sentences + 0.01, sentences)
    assert places([sentences - 1, sentences, sentences + 0.01, sentences - 1]) == [3, 1, 1, 3]


def test_merit_counts_only_what_every_voice_was_judged_on():
    garbled, unheard = Rating(4.0, 0.8, errors=Errors(0, 0, 30, 10)), Rating(3.0, 0.9)
    assert merits([[garbled], [unheard]]) == [[8.0], [7.5]]
    assert merits([[garbled]]) == [[3.0]]


def test_a_recording_is_not_compared_with_itself():
    judges = Judges(None, False, None, "en")
    judges.encoder = type("Encoder", (), {"embed": lambda self, wave, rate: wave})()
    first, second = (Reference(f"{axis}.wav", "ann", "Hello.", np.eye(2)[axis], None) for axis in (0, 1))
    judges.enrol(first, first.wave, 1)
    assert judges.rate(first, first.wave, 1).likeness is None
    judges.enrol(second, second.wave, 1)
    assert judges.rate(first, first.wave, 1).likeness == 0


@pytest.mark.parametrize(
    ("transcript", "heard", "language", "marked"),
    [
        (
            "The grey cat sat.",
            "the gray hat sat down",
            "en",
            "the gray <del>cat</del> <mark>hat</mark> sat <mark>down</mark>",
        ),
        ("我来了。", "她來了", "cmn", "<del>我</del> <mark>她</mark> 来了"),
        ("Guten Tag!", "", "de", "<del>guten tag</del>"),
    ],
)
def test_misheard_words_are_marked_and_other_spellings_are_not(transcript, heard, language, marked):
    assert " ".join(marked_words(transcript, heard, language)) == marked
