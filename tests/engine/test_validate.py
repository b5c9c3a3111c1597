"""The verb `validate`."""

import re
from pathlib import Path

import pytest

from tests.support import command
from tts_trainer.checkpoint import read_checkpoint

TOY = f"--config-dir={Path(__file__).parents[2] / 'examples' / 'toy_family'}"
WATCHER = "+callbacks.says._target_=tests.engine.probes.SaysWhatItSees"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_repeats_the_figure_of_training_and_changes_no_file(train_toy, run_dir, tmp_path, spoken_corpus, capsys):
    train_toy("trainer.rehearse=false", "data.validation_share=0.3", "trainer.max_steps=2", "trainer.devices=1")
    before, score = contents(run_dir), read_checkpoint(run_dir / "checkpoints" / "step_00000002.ckpt")["scores"][2]
    assert command("validate", TOY, f"run_dir={run_dir}", "scoring.clips=0", WATCHER) == 0
    output = capsys.readouterr().out
    assert float(re.search(r"validation/mel +(\S+)", output)[1]) == pytest.approx(score, abs=1e-6)
    assert f"A callback sees step 2 and {score:.4f}" in output
    assert contents(run_dir) == before

    same = [f"data.path={spoken_corpus}", "data.validation_share=0.3", "batch.seconds=3", f"run_dir={tmp_path / 'new'}"]
    assert command("validate", TOY, "recipe=toy", f"init_from={run_dir}", "scoring.clips=0", *same) == 0
    assert f"{score:.6f}" in capsys.readouterr().out
    assert not (tmp_path / "new").exists()


def test_without_weights_it_says_what_to_give(tmp_path, capsys):
    assert command("validate", f"run_dir={tmp_path}") == 2
    assert "has no checkpoint to validate" in capsys.readouterr().err
