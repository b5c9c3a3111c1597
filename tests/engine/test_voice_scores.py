"""Scoring the voice during a run: the best checkpoint, the early stop, the advice and the time that it takes."""

import json
import os
import re
import signal
import sys
from types import SimpleNamespace

import pytest
import torch
from toy import HummerObjective

from tests.engine.conftest import TOY
from tests.support import command, settings_of
from tts_trainer.checkpoint import read_checkpoint
from tts_trainer.engine.monitoring import closing, panel
from tts_trainer.engine.state import allowance
from tts_trainer.engine.state.allowance import Allowance
from tts_trainer.engine.state.scoreboard import Standings
from tts_trainer.errors import Stopped
from tts_trainer.evaluation import judges
from tts_trainer.evaluation.recognizer import count_errors
from tts_trainer.voice_files import read_voice

QUICK = ["trainer.rehearse=false", "checkpoint={every_steps:1,keep:1}", "data.validation_share=0.3", "logger=csv"]
SCORED = [*QUICK, "scoring={clips:4,share:null}", "recognizer=null", "speaker_encoder=null"]
PEAKED = [2.0, 3.0, 3.6, 3.58, 3.0, 2.5]


def scripted(levels, **more):
    options = "".join(f",{key}:{value}" for key, value in more.items())
    return f"++callbacks.judge={{_target_:tests.engine.scripted.Scripted,levels:{levels}{options}}}"


def kept(folder):
    return sorted(int(path.stem[-8:]) for path in (folder / "checkpoints").glob("*.ckpt"))


def weights(folder, step=6):
    return read_checkpoint(folder / f"checkpoints/step_{step:08}.ckpt")["state_dict"]


def flat(said):
    return " ".join(said.split())


def test_the_best_follows_the_voice_and_not_the_loss_and_the_weights_are_the_same(train_toy, run_dir, tmp_path):
    said = flat(train_toy(*SCORED, scripted(PEAKED)))
    assert kept(run_dir) == [3, 6]
    assert re.findall(r"The voice at step (\d): naturalness \S+ ± \S+ \((.*?)\)", said) == [
        *[("2", "the best so far"), ("3", "the best so far"), ("4", "a tie with step 3")],
        *[("5", "worse than step 3"), ("6", "worse than step 3")],
    ]
    assert "Recordings: naturalness 4.50" in said
    assert "Over-trained: step 3 sounds better than step 6." in said
    assert "The run's voice is that of step 3, which scored best." in said
    assert "validation/naturalness" in next(run_dir.glob("csv/**/*.csv")).read_text()

    said = train_toy(*QUICK, "scoring.clips=0", f"run_dir={tmp_path / 'plain'}")
    assert (kept(tmp_path / "plain"), "best so far" in said) == ([6], False)  # the loss fell at every step
    torch.testing.assert_close(weights(run_dir), weights(tmp_path / "plain"), rtol=0, atol=0)


@pytest.mark.parametrize(("restore", "levels", "step"), [(True, PEAKED, 3), (True, [3] * 6, 6), (False, PEAKED, 6)])
def test_an_over_trained_run_can_leave_its_best_voice_and_does_so_again(train_toy, run_dir, restore, levels, step):
    for _ in ("trains", "has finished"):
        train_toy(*SCORED, scripted(levels), f"scoring.restore_best={restore}")
        left, wanted = (read_voice(run_dir / name) for name in ("", f"checkpoints/step_{step:08}.ckpt"))
        assert left.description.step == step
        torch.testing.assert_close(left.model_weights(), wanted.model_weights(), rtol=0, atol=0)
    assert 6 in kept(run_dir)


def voice_step(run_dir):
    return read_voice(run_dir).description.step


def test_a_signal_in_the_last_scoring_leaves_the_best_and_a_repeat_finishes_it(train_toy, run_dir, monkeypatch):
    with pytest.raises(Stopped):
        train_toy(*SCORED, scripted([2, 3, 3.6, 3.58, 3.58, 1], signal_at=6))
    assert voice_step(run_dir) == 3
    monkeypatch.setattr(judges, "Naturalness", lambda device: SimpleNamespace(score=lambda wave, rate: 1.0))
    train_toy(*SCORED)
    assert "6" in json.loads((run_dir / "voice_scores.json").read_text())["steps"]
    assert voice_step(run_dir) == 3


def test_a_few_further_steps_and_init_from_keep_to_the_best(train_toy, run_dir, tmp_path):
    train_toy(*SCORED, scripted(PEAKED))
    train_toy(*SCORED, "scoring.clips=0", "trainer.max_steps=7")
    assert voice_step(run_dir) == 3
    said = train_toy(f"init_from={run_dir}", f"run_dir={tmp_path / 'next'}", "optimizer.lr=0", "trainer.max_steps=1")
    assert "is that of step 3" in said
    torch.testing.assert_close(weights(tmp_path / "next", 1), weights(run_dir, 3), rtol=0, atol=0)

    os.truncate(run_dir / "checkpoints/step_00000003.ckpt", 1000)
    said = train_toy(f"init_from={run_dir}", f"run_dir={tmp_path / 'cut'}", "optimizer.lr=0", "trainer.max_steps=1")
    assert "is cut short" in said
    torch.testing.assert_close(read_voice(tmp_path / "cut").weights, read_voice(run_dir).weights, rtol=0, atol=0)


def test_the_best_is_never_a_step_from_before_the_corpus_changed(train_toy, run_dir):
    levels = scripted([*PEAKED, 2.5, 2.5])
    train_toy(*SCORED, levels, "data.speakers=[1,2]")
    for steps in (7, 8):
        train_toy(*SCORED, levels, "data.speakers=[1,2,3]", "data.accept_changes=true", f"trainer.max_steps={steps}")
        assert (voice_step(run_dir), read_voice(run_dir).description.speakers) == (steps, ["1", "2", "3"])
    assert 3 in kept(run_dir)


def test_the_best_is_never_a_step_from_before_a_word_was_corrected(train_toy, run_dir, tmp_path):
    (lexicon := tmp_path / "words.txt").write_text("good\tgood\n")
    keys = *SCORED, scripted([*PEAKED, 2.5]), f"text.lexicon={lexicon}"
    train_toy(*keys)
    lexicon.write_text("good\tgoad\n")
    train_toy(*keys, "data.accept_changes=true", "trainer.max_steps=7")
    assert (voice_step(run_dir), read_voice(run_dir).description.tokenizer["lexicon"]) == (7, {"good": "goad"})


def test_a_fine_tune_samples_and_suggests_the_users_speaker(train_toy, run_dir, tmp_path):
    train_toy("data.speakers=[1,2]", "trainer.max_steps=1", f"run_dir={tmp_path / 'base'}")
    said = train_toy("data.speakers=[3]", "trainer.max_steps=1", f"init_from={tmp_path / 'base'}")
    assert "speaker=3 " in said
    assert {path.name[0] for path in run_dir.glob("samples/*/*.wav")} == {"3"}


def test_a_fast_device_scores_a_fine_tune_as_often_as_a_slow_one(monkeypatch):
    monkeypatch.setattr(allowance, "time", SimpleNamespace(time=lambda: 0.0))
    fine_tune, other = (Allowance(0, 1000, None, settings_of(name)) for name in ("kokoro_finetune", "vits_ms"))
    assert fine_tune.allows(125, False) and not other.allows(125, False)


def test_a_fall_that_four_clips_cannot_make_clear_still_counts():
    standings = Standings({1: [3.9, 3.1, 3.6, 3.2], 2: [3.0, 3.2, 2.9, 3.3]})
    assert standings.fell
    assert not standings.is_better(1, 2)
    assert not Standings({1: [3.0] * 4, 2: [2.96] * 4}).fell
    assert [Standings({1: [3.0], 2: [last]}).fell for last in (2.6, 2.0)] == [False, True]
    assert Standings({1: [4.2, 4.0, 4.1], 2: [3.78, 3.6, 3.66]}).fell  # small, but clear


def test_the_best_outlives_a_resume_without_the_judges_which_says_what_is_missing(train_toy, run_dir, monkeypatch):
    train_toy(*SCORED, scripted(PEAKED), "trainer={max_steps:4,schedule_steps:6}")
    monkeypatch.setitem(sys.modules, "distillmos", None)
    said = flat(train_toy(*SCORED, "++callbacks.judge=null"))
    assert said.count('pip install ".[evaluate]"') == 1
    assert kept(run_dir) == [3, 6]


def test_patience_stops_the_run_and_a_best_step_between_saves_is_saved(train_toy, run_dir):
    rarely = ["checkpoint.every_steps=100", "trainer={validate_every_steps:1,max_steps:9,schedule_steps:2}"]
    said = flat(train_toy(*SCORED, scripted([*PEAKED, 5, 5, 5]), "scoring.patience=2", *rarely))
    assert "has not clearly improved since step 3" in said
    assert "Stopped early at step 5" in said
    assert kept(run_dir) == [3, 5]


def test_the_base_voice_is_scored_once_and_validate_scores_alone(train_toy, run_dir, tmp_path, monkeypatch, capsys):
    train_toy(*QUICK, f"run_dir={tmp_path / 'base'}", "trainer.max_steps=1")
    settings = [*SCORED, scripted([2, 3, 4]), f"init_from={tmp_path / 'base'}", "trainer.schedule_steps=3"]
    said = flat(train_toy(*settings, "trainer.max_steps=2") + train_toy(*settings, "trainer.max_steps=3"))
    assert said.count("Base voice: naturalness 2.0") == 1
    assert "Still improving: step 3 sounds better than step 2" in said
    before = (run_dir / "voice_scores.json").read_text()
    assert list(json.loads(before)["steps"]) == ["1", "2", "3"]

    monkeypatch.setattr(judges, "Naturalness", lambda device: SimpleNamespace(score=lambda wave, rate: 3.25))
    assert command("validate", f"--config-dir={TOY}", f"run_dir={run_dir}") == 0
    assert re.search(r"validation/naturalness +3.25", capsys.readouterr().out)
    assert (run_dir / "voice_scores.json").read_text() == before


def test_a_voice_that_levels_off_on_little_speech_is_short_of_it(train_toy, monkeypatch):
    monkeypatch.setattr(closing, "MANY_EPOCHS", 0.1)
    assert "Short of speech" in train_toy(*SCORED, scripted([3, 3, 3]), "trainer.max_steps=3")


def test_a_judges_fault_and_a_damaged_scoreboard_cost_no_step(train_toy, run_dir):
    run_dir.mkdir()
    (run_dir / "voice_scores.json").write_text("mine")
    said = flat(train_toy(*SCORED, scripted(PEAKED, fault_at=2), "trainer.max_steps=3"))
    assert said.count("no room for the judge") == 1
    assert kept(run_dir) == [1, 3]
    assert (run_dir / "voice_scores.json.1.damaged").read_text() == "mine"


def test_a_signal_ends_a_scoring_at_once(train_toy, run_dir):
    with pytest.raises(Stopped):
        train_toy(*SCORED, scripted(PEAKED, signal_at=2))
    assert list(json.loads((run_dir / "voice_scores.json").read_text())["steps"]) == ["1"]


@pytest.mark.parametrize(("number", "samples"), [(signal.SIGINT, 3), (signal.SIGTERM, 0)])
def test_ctrl_c_leaves_samples_and_a_schedulers_signal_only_saves(number, samples, train_toy, run_dir, monkeypatch):
    monkeypatch.setattr(HummerObjective, "after_pass", lambda *_: signal.raise_signal(number))
    with pytest.raises(Stopped):
        train_toy("trainer.rehearse=false")
    assert (kept(run_dir), len(list(run_dir.glob("samples/step_00000001/*.wav")))) == ([1], samples)


@pytest.mark.parametrize(("minutes", "steps_between"), [(10, 1), (60, 1), (60, 200), (480, 20)])
def test_scoring_keeps_to_its_share_is_spread_out_and_comes_at_the_end(minutes, steps_between, monkeypatch):
    clock, steps, scored = SimpleNamespace(now=0.0), 1000, []
    monkeypatch.setattr(allowance, "time", SimpleNamespace(time=lambda: clock.now))
    allowed = Allowance(0, steps, None, settings_of("vits_ms"))
    for step in range(steps_between, steps + 1, steps_between):
        clock.now += 60 * minutes * steps_between / steps
        if allowed.allows(step, step == steps):
            one_round = allowed.round or min(60, allowed.total(step, False) / allowance.FEWEST_ROUNDS)
            with allowed.spending():
                clock.now += one_round * (1 if scored else 3)  # at first with the recordings and the base voice
            allowed.round = one_round
            scored.append(step)
    assert allowed.spent < 0.1 * clock.now
    assert len(scored) >= 4
    assert scored[-1] == steps
    assert any(steps / 3 < step < 3 * steps / 4 for step in scored)


def test_a_slow_recogniser_is_left_out_and_a_slow_voice_gets_fewer_takes(train_toy, run_dir, monkeypatch):
    clock, say = SimpleNamespace(now=0.0), panel.say

    def slowly(*arguments, **options):
        clock.now += 10
        return say(*arguments, **options)

    def hear(*_):
        clock.now += 20
        return ""

    monkeypatch.setattr(judges, "Recognizer", lambda *_: SimpleNamespace(hear=hear))
    monkeypatch.setattr(panel, "say", slowly)
    monkeypatch.setattr(panel, "time", SimpleNamespace(time=lambda: clock.now))
    monkeypatch.setattr(Allowance, "total", lambda *_: 65 * allowance.FEWEST_ROUNDS)
    said = train_toy(*SCORED, "scoring.clips=12", "recognizer=slow", scripted([3] * 9), "trainer.max_steps=1")
    assert "Errors are not scored" in said
    assert len(json.loads((run_dir / "voice_scores.json").read_text())["takes"]) == 6


@pytest.mark.parametrize("varies", [False, True])
def test_a_sentence_is_said_again_only_by_a_voice_that_varies(train_toy, run_dir, monkeypatch, varies):
    if not varies:
        monkeypatch.setattr(torch, "randn_like", torch.zeros_like)
    said = train_toy(*SCORED, "data.max_validation_clips=1", scripted(PEAKED))
    assert len(json.loads((run_dir / "voice_scores.json").read_text())["takes"]) == (4 if varies else 1)
    assert ("Over-trained" in said) == varies


def test_a_short_run_loads_no_judge_and_says_so(train_toy, monkeypatch):
    monkeypatch.setattr(judges, "Naturalness", None)
    said = flat(train_toy("trainer.rehearse=false", "trainer.max_steps=3"))
    assert "too short to score its voice" in said
    assert "not known whether the voice can be understood" in said
    assert "improving" not in said


@pytest.mark.parametrize(
    ("in_voice", "in_recording", "verdict"),
    [
        ("zzz", "big cat", "hard or impossible to understand. A recogniser mishears 100% of its characters, and 0%"),
        ("big cot", "big cat", "longer run should help. A recogniser mishears 14% of its characters, and 0%"),
        ("zzz", "zzz", "not known whether the voice can be understood"),
    ],
)
def test_a_run_without_time_for_the_recogniser_is_heard_at_its_end(
    train_toy, monkeypatch, in_voice, in_recording, verdict
):
    def hear(wave, *_):
        return in_recording if abs(wave[-20:]).max() < 0.01 else in_voice  # the toy voice hums to its end

    monkeypatch.setattr(judges, "Recognizer", lambda *_: SimpleNamespace(hear=hear))
    monkeypatch.setattr(judges, "count_errors", lambda _, heard, language: count_errors("big cat", heard, language))
    monkeypatch.setattr(Allowance, "total", lambda *_: allowance.RECOGNIZER_SECONDS - 1)
    said = flat(train_toy(*SCORED, "recognizer=scripted", scripted([2, 4]), "trainer.max_steps=2"))
    assert "Errors are not scored" in said
    assert verdict in said
    assert ("Still improving" in said) == ("impossible" not in verdict)


@pytest.mark.long
def test_two_ranks_stop_together_on_the_leaders_verdict(train_toy, run_dir):
    two = ["trainer={devices:2,validate_every_steps:1,schedule_steps:2}", "checkpoint.every_steps=100"]
    train_toy(*SCORED, scripted(PEAKED), "scoring.patience=2", *two)
    assert kept(run_dir) == [3, 5]
    assert not (run_dir / "faults.jsonl").exists()
