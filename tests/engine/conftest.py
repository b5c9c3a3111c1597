from pathlib import Path

import pytest

from tts_trainer import load_config, train

TOY = Path(__file__).parents[2] / "examples" / "toy_family"


@pytest.fixture
def run_dir(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def train_toy(run_dir, spoken_corpus, capsys):
    """Trains the toy family in this process, and returns what it printed."""

    def run(*overrides):
        common = [f"data.path={spoken_corpus}", f"run_dir={run_dir}", "data.workers=0", "batch.seconds=3"]
        short = ["trainer.max_steps=6", "checkpoint.every_steps=2", "log.sample_speakers=1", "trainer.accelerator=cpu"]
        train(load_config("toy", [*common, *short, *overrides], TOY))
        return "".join(capsys.readouterr())

    return run
