"""The benchmark's figures, and its way of warming up."""

import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch

SCRIPTS = Path(__file__).parents[1] / "scripts"


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    return lambda name: import_module(f"bench.{name}")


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
    subprocess.run([sys.executable, SCRIPTS / "benchmark.py", *options, *paths], check=True)
    figures = json.loads((tmp_path / "figures.json").read_text())["phases"]["vits"]["adversarial"]
    assert figures["steps"] == 3
    assert 0.5 < figures["audio_per_step"] <= 2
