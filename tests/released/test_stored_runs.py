"""What a release stored still opens. The archives are never written again; a new format version adds one.

Each holds a run of two steps, its corpus, the overrides that trained it, and `hello.npy` as that release spoke it.
`vits_format_1` is from commit cb98bfb.
"""

import tarfile
from pathlib import Path

import numpy as np
import pytest

from tests.support import command
from tts_trainer.checkpoint import read_checkpoint
from tts_trainer.voice import Voice


@pytest.fixture(autouse=True, params=["vits_format_1"])
def in_a_stored_release(request, tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("source", ["run", "run/voice", "run/checkpoints/step_00000002.ckpt"])
def test_it_speaks_as_it_did(source):
    wave = Voice.load(source).synthesize("hello.", "ben", noise=0)
    np.testing.assert_allclose(wave, np.load("hello.npy"), atol=1e-5)


def test_it_resumes_with_its_optimisers():
    assert command(*Path("overrides.txt").read_text().split(), "trainer.max_steps=3") == 0
    assert "Resum" in Path("run/train.log").read_text()
    optimizers = read_checkpoint(Path("run/checkpoints/step_00000003.ckpt"))["optimizers"]
    assert {int(item["step"]) for group in optimizers.values() for item in group["moments"].values()} == {3}
