"""`evaluate` on a fine-tune of the toy family, and its page in a browser."""

import json
import re
import shutil
import sys

import pytest
import torch
from scipy import stats

from tests.engine.conftest import TOY
from tests.support import NO_JUDGES, command
from tts_trainer import load_config, train
from tts_trainer.checkpoint import read_checkpoint, write_checkpoint
from tts_trainer.evaluation import judges, recognizer
from tts_trainer.evaluation.naturalness import Dnsmos, Naturalness

ALLOW = "allow=[toy.Hummer]"


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, spoken_corpus):
    """Steps 1 and 3 sound alike, and step 2 is much duller."""
    home = tmp_path_factory.mktemp("evaluated")
    common = [f"data.path={spoken_corpus}", "data.workers=0", "batch.seconds=3", "log.sample_speakers=0", "logger=none"]
    common += ["trainer={accelerator:cpu,max_steps:3,rehearse:false}", "checkpoint.every_steps=1"]
    for own in ([f"run_dir={home / 'base'}"], [f"run_dir={home / 'run'}", f"init_from={home / 'base'}"]):
        train(load_config("toy", common + own, TOY))
    contents = read_checkpoint(path := home / "run/checkpoints/step_00000002.ckpt")
    for name in ("weight", "bias"):
        rows = contents["state_dict"][f"model.decoder.1.{name}"]
        rows.copy_(torch.cumsum(rows, 0) / 30)
    write_checkpoint(path, contents)
    return home


@pytest.fixture(scope="module")
def report(tuned, spoken_corpus, cheap_judges):
    corpus = shutil.copytree(spoken_corpus, tuned / "corpus")
    manifest = corpus / "metadata.csv"
    manifest.write_text(manifest.read_text().replace("Thank you very much.", "<img> you."))
    settings = [f"voice={tuned / 'run'}", f"data.path={corpus}", "speaker_encoder=null", ALLOW]
    assert command("evaluate", *settings, f"report={tuned / 'scores.json'}") == 0
    return tuned / "scores.json"


def test_checkpoints_that_sound_alike_share_a_place_beside_the_recordings_and_the_base(report, tuned):
    scores = json.loads(report.read_text())
    assert {row["voice"][-6]: row["place"] for row in scores["checkpoints"]} == {"2": 1, "1": 2, "3": 2}
    assert scores["base"]["voice"] == str(tuned / "base")
    assert scores["base"]["naturalness"] < scores["overall"]["naturalness"]
    assert 0 < scores["overall"]["recordings_naturalness_margin"] < 1
    assert scores["overall"]["word_error_rate"] == scores["overall"]["recordings_word_error_rate"] > 0.9
    assert {name: row["clips"] for name, row in scores["speakers"].items()} == {"1": 7, "2": 7, "3": 7}


def test_scipy_finds_the_same_paired_test_from_both_voices_scores_of_each_clip(report):
    scores = json.loads(report.read_text())
    for name, key in ("dnsmos", "dnsmos"), ("mel_cepstral_distortion_db", "cepstral_db"):
        own, other = zip(*((clip[key], clip["base"][key]) for clip in scores["clips"]), strict=True)
        expected, found = stats.ttest_rel(own, other), scores["comparison"][name]
        interval = found["difference"] - found["margin"], found["difference"] + found["margin"]
        assert interval == pytest.approx(tuple(expected.confidence_interval()))
        assert found["p"] == pytest.approx(expected.pvalue, rel=1e-6, abs=0)
    assert scores["comparison"]["word_error_rate"] == {"difference": 0, "margin": 0, "p": 1}
    assert "by a paired t-test" in report.with_suffix(".html").read_text()


@pytest.fixture
def evaluate(tuned, spoken_corpus, tmp_path, capsys):
    def run(*settings, voice=tuned / "run/voice"):
        own = [f"voice={voice}", f"data.path={spoken_corpus}", "max_clips=3", f"report={tmp_path / 'r.json'}", ALLOW]
        return command("evaluate", *own, *settings), " ".join("".join(capsys.readouterr()).split())

    return run


def test_without_the_extra_it_says_what_is_missing_and_gives_the_rest(evaluate, tmp_path, monkeypatch):
    monkeypatch.setattr(judges, "Naturalness", Naturalness)
    monkeypatch.setattr(judges, "Recognizer", recognizer.Recognizer)
    monkeypatch.setattr(judges, "Dnsmos", Dnsmos)
    for package in ("distillmos", "jiwer", "speechmos"):
        monkeypatch.setitem(sys.modules, package, None)
    status, said = evaluate("speaker_encoder=null")
    assert status == 0
    assert re.search(r'Naturalness is not scored.*"\.\[evaluate\]".*Errors are not scored', said)
    assert "Add recordings" not in said
    scores = json.loads((tmp_path / "r.json").read_text())
    assert (len(scores["missing"]), scores["overall"]["naturalness"]) == (3, None)
    assert scores["overall"]["mel_cepstral_distortion_db"] > 0


@pytest.mark.parametrize("key", ["speaker_encoder", "base"])
def test_a_model_or_a_base_that_was_asked_for_must_be_there(key, evaluate, tmp_path):
    (tmp_path / "notes.txt").write_text("no weights")
    status, said = evaluate(*NO_JUDGES[:2], f"{key}={tmp_path / 'notes.txt'}")
    assert (status, "notes.txt" in said) == (2, True)


def test_the_page_says_began_from_only_of_the_runs_own_base_and_gives_a_verdict(
    evaluate, tuned, tmp_path, cheap_judges
):
    for base, words in (
        (tuned / "base", "which began from"),
        (tuned / "run/checkpoints/step_00000002.ckpt", "compared with"),
    ):
        status, said = evaluate("speaker_encoder=null", f"base={base}")
        page, verdict = (tmp_path / "r.html").read_text(), json.loads((tmp_path / "r.json").read_text()).get("verdict")
        assert (status, f"{words} {base}" in page) == (0, True)
    assert "the base voice. It " in verdict
    assert verdict in said
    assert verdict in page


def test_a_base_voice_that_has_gone_is_said_and_left_out(evaluate, tuned, tmp_path):
    run = shutil.copytree(tuned / "run", tmp_path / "run")
    (run / "config.yaml").write_text((run / "config.yaml").read_text().replace(str(tuned), str(tmp_path)))
    status, said = evaluate(*NO_JUDGES, voice=run)
    assert (status, "The base voice is not scored" in said) == (0, True)


@pytest.mark.long
@pytest.mark.parametrize("width", [1280, 400])
def test_the_page_shows_everything_without_a_box_to_scroll(report, page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(report.with_suffix(".html").as_uri())
    scrolling = """[document.documentElement, ...document.querySelectorAll("main *")].filter(item =>
        (item.localName == "html" || getComputedStyle(item).overflow == "auto") && item.scrollWidth > item.clientWidth
        || getComputedStyle(item).overflow == "auto" && item.scrollHeight > item.clientHeight).length"""
    assert page.evaluate(scrolling) == 0
    headings = page.locator("table").first.locator("thead th").all_text_contents()
    assert len(set(headings)) == len(headings)
    voices = page.locator("table").first.locator("[scope=row]").all_text_contents()
    assert voices[:3] == ["Recordings", "Base voice", "1. step_00000002"]
    assert [voice[:3] for voice in voices[3:]] == ["=2."] * 2
    morning = page.locator(".sentence", has_text="Good morning.").first
    assert [morning.locator(name).first.inner_text() for name in ("del", "mark")] == ["morning", "evening"]
    assert morning.locator("audio").count() == 5
    page.wait_for_function("document.querySelector('audio').duration > 0.1")
    assert page.locator("img").count() == 0


def play_both(page):
    page.locator("#trial audio").evaluate_all("async all => { for (const audio of all) await audio.play() }")


@pytest.mark.long
def test_the_blind_test_hides_the_names_swaps_the_sides_and_credits_the_right_voice(report, page):
    page.goto(report.with_suffix(".html").as_uri())
    recordings = set(page.locator(".sentence .takes > :first-child audio").evaluate_all("all => all.map(a => a.src)"))
    page.click("#begin")
    page.locator("#blind select").nth(1).select_option("Recordings")
    sides = []
    for trial in range(21):
        assert not page.locator("#results").is_visible()
        assert not re.search("step_|Recordings", page.locator("#trial").inner_html())
        sides.append(int(page.locator("#side-b audio").get_attribute("src") in recordings))
        vote = "" if trial < 2 else 1 - sides[-1] if trial < 6 else sides[-1]
        play_both(page)
        page.click(f"[data-side='{vote}']")
    assert set(sides) == {0, 1}
    chance = stats.binomtest(15, 19).pvalue
    expected = f"step_00000002: 4. Recordings: 15. No difference: 2. You prefer Recordings (p = {chance:.3f})."
    assert page.locator("#outcome").inner_text() == expected
    page.click("#leave")
    page.locator("#results").wait_for()


@pytest.mark.long
def test_a_vote_needs_both_clips_heard_and_going_back_keeps_the_round(report, page):
    def state():
        page.locator("#trial").wait_for()
        return page.inner_text("#progress"), page.locator("#trial audio").evaluate_all("all => all.map(a => a.src)")

    page.goto(report.with_suffix(".html").as_uri())
    page.click("#begin")
    page.locator("#blind select").nth(1).select_option("Base voice")
    page.locator("#side-a audio").evaluate("audio => audio.play()")
    assert page.is_disabled("[data-side='0']")
    play_both(page)
    page.dblclick("[data-side='0']")
    before = state()
    assert re.search(r"\b2 of 21", before[0])
    page.click("#leave")
    page.click("#begin")
    assert state() == before
    page.go_back()
    page.click("#begin")
    assert state() == before
    page.reload()
    assert state() == before


@pytest.mark.long
def test_five_sentences_can_give_a_winner(evaluate, tmp_path, page):
    assert evaluate(*NO_JUDGES, "max_clips=5", "base=null")[0] == 0
    page.goto((tmp_path / "r.html").as_uri())
    recordings = set(page.locator(".sentence .takes > :first-child audio").evaluate_all("all => all.map(a => a.src)"))
    page.click("#begin")
    page.locator("#trial").wait_for()
    while page.is_visible("#trial"):
        play_both(page)
        page.dblclick(f"[data-side='{int(page.get_attribute('#side-b audio', 'src') in recordings)}']")
    assert "Recordings: 10. No difference: 0. You prefer Recordings on these 5" in page.inner_text("#outcome")
