import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
import torch

from tests.support import objective_of
from tests.vectors import assert_matches
from tts_trainer import Voice
from tts_trainer.published import open_voice
from tts_trainer.published.vits.layout import under


@pytest.mark.download
def test_voices_that_coqui_wrote(tmp_path):
    venv.create(tmp_path / "env", with_pip=True)
    (next(tmp_path.glob("env/lib/*/site-packages")) / "ours.pth").write_text(sysconfig.get_path("purelib"))  # for torch
    python = tmp_path / "env/bin/python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", "coqui-tts[codec]>=0.28", "six"], check=True)
    subprocess.run([python, Path(__file__).with_name("write_with_coqui.py"), tmp_path], check=True)

    for folder in (tmp_path / "usual", tmp_path / "own"):
        wave = Voice.load(folder).synthesize("Hello, you.", "bo")
        assert_matches(torch.from_numpy(wave), torch.load(folder / "said.pt"))
    discriminators = objective_of("vits", ["discriminators=hifigan"]).discriminators
    discriminators.load_state_dict(under("discriminators.", open_voice(str(tmp_path / "own")).weights))
