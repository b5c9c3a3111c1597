"""The benchmark's figures, and its way of warming up."""

import json
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

SCRIPTS = Path(__file__).parents[1] / "scripts/benchmarks"


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    return lambda name: import_module(f"speed.{name}")


def step(clip, seconds, peak=1):
    memory = {"peak_bytes": peak, "peak_reserved_bytes": peak}
    return {"clips": [clip], "seconds": seconds, "audio_seconds": 6, "padded_seconds": 8, **memory}


def test_the_table_has_a_steps_seconds_and_the_warm_ups_memory(bench, capsys):
    timed = [step("a", 1), step("b", 2), step("c", 9)]
    row = bench("figures").summary(timed, [step(clip, 50, peak=2**31) for clip in "abc"])
    bench("figures").print_table(["Family", "Phase"], {"vits": {"all": row}})
    assert "| vits | all | 0.25 | 2.000 (1.500 to 5.500) | 1.50 | 6.0 s | 25.0% | 2.00 |" in capsys.readouterr().out


def test_a_batch_that_was_not_warmed_up_gives_no_figure(bench):
    with pytest.raises(ValueError, match="other batches"):
        bench("figures").summary([step("a", 1), step("b", 1)], [step("a", 1)])


@pytest.mark.parametrize("graphs", [None, {"replays": 0, "fallback": None}, {"replays": 5, "fallback": "no memory"}])
def test_eager_steps_never_pass_for_replayed_ones(bench, graphs):
    assert bench("figures").reason_it_was_not_replayed({"graphs": graphs})


@pytest.mark.parametrize("theirs", ["abc", "abd"])
def test_a_baseline_is_compared_only_on_our_batches(bench, theirs):
    session = SimpleNamespace(results=bench("results").Results(None))
    ours, baseline = [step(clip, 2) for clip in "abc"], [step(clip, 3) for clip in theirs]
    bench("comparing")._record_gain_over_baseline(session, ours, baseline)
    if theirs == "abc":
        assert session.results.values["over_baseline"]["median"] == 1.5
    else:
        assert list(session.results.values) == ["failures"]


def test_a_baseline_runs_the_package_of_its_own_checkout(bench, tmp_path):
    (tmp_path / "old/tts_trainer").mkdir(parents=True)
    (tmp_path / "old/tts_trainer/__init__.py").write_text("print('answer: {\"old\": true}', flush=True); input()")
    command = [sys.executable, "-P", "-c", "import tts_trainer"]
    with bench("turns").Contender("baseline", command, 1, tmp_path, tree=tmp_path / "old") as baseline:
        assert baseline.step() == {"old": True}


def test_weights_depart_by_a_share_of_the_update(bench):
    start, expected, reached = ({"w": torch.tensor(values)} for values in ([1.0, 1], [4.0, 5], [4.0, 6]))
    assert bench("alone").departure(start, expected, reached) == pytest.approx(1 / 5)


@pytest.mark.long
def test_ours_alone_times_the_real_loop(spoken_corpus, tmp_path):
    options = [
        "--ours-only",
        "--families",
        "vits",
        "--size",
        "tiny",
        "--shard-seconds",
        "2",
        "--steps",
        "3",
        "--threads",
        "1",
    ]
    paths = "--data", spoken_corpus, "--json", tmp_path / "figures.json"
    subprocess.run([sys.executable, SCRIPTS / "training_speed.py", *options, *paths], check=True)
    figures = json.loads((tmp_path / "figures.json").read_text())["phases"]["vits"]["adversarial"]
    assert figures["steps"] == 3
    assert 0.5 < figures["audio_per_step"] <= 2


@pytest.mark.long
def test_start_time_counts_the_processes_of_a_run_and_ends_them(vits_run, spoken_corpus, tmp_path):
    options = ["--recipes", "vits_finetune", "--data", spoken_corpus, "--budget", "null", "--cache", tmp_path]
    keys = [f"init_from={vits_run}", "trainer.rehearse=false", "batch.seconds=3", "choices.objective=new_decoder"]
    said = subprocess.check_output([sys.executable, SCRIPTS / "start_time.py", *options, *keys], text=True)
    starts = re.findall(r"vits_finetune, (.+): ([\d.]+) CPU seconds", said)
    assert [name for name, _ in starts] == ["first start", "warm cache"]
    assert all(float(seconds) > 0.5 for _, seconds in starts)  # importing torch alone takes longer
    assert not [one for one in psutil.process_iter(["cmdline"]) if keys[0] in (one.info["cmdline"] or ())]
