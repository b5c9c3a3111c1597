import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/ablation"


@pytest.mark.long
def test_the_examples_sweep_shows_that_its_loss_smooths_the_latent(spoken_corpus, tmp_path):
    printed = next(line for line in (EXAMPLE / "smooth.py").read_text().splitlines() if line.startswith("python "))
    short = ["size=tiny", "trainer.max_steps=8", "trainer.validate_every_steps=4", "batch.step_seconds=3"]
    words = [*shlex.split(printed)[1:], *short, f"data.path={spoken_corpus}", f"run_dir={tmp_path}"]
    subprocess.run([sys.executable, *words], cwd=EXAMPLE, check=True)

    without, with_loss = (
        json.loads((tmp_path / f"objective.smoothness={weight}/history.json").read_text()) for weight in (0, 10)
    )
    assert list(without) == list(with_loss) == ["4", "8"]
    assert with_loss["8"] < 0.9 * without["8"]
