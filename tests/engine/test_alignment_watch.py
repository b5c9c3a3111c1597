"""The warning of a run without an alignment, on a corpus in which each letter is a tone of a known length."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from tests.support import command
from tts_trainer import Voice
from tts_trainer.engine.monitoring import alignment
from tts_trainer.models.vits import VitsObjective

pytestmark = pytest.mark.long
TONES = {"a": (300, 24), "b": (700, 4), "c": (1500, 12), "d": (3000, 4), "e": (5000, 18)}  # hertz, frames
BRIEF = "size=tiny", "data.workers=0", "trainer={max_steps:4,max_restarts:0,rehearse:false}"


@pytest.fixture(scope="module")
def tones(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("tones"), np.random.default_rng(0)
    for number in range(40):
        letters = [list(TONES)[index % 5] for index in rng.integers(1, 5, 10).cumsum()]
        pieces = [np.sin(2 * np.pi * TONES[item][0] * np.arange(256 * TONES[item][1]) / 16000) for item in letters]
        soundfile.write(folder / f"{number}.wav", 0.2 * np.pad(np.concatenate(pieces), 256), 16000)
        (folder / f"{number}.txt").write_text("".join(letters))
    return folder


class Knowing(VitsObjective):
    aligned_after = "reconstruction"

    def aligned_durations(self, batch):
        letters = Path(batch.clips[0]).with_suffix(".txt").read_text()
        return torch.tensor([[1, *(TONES[letter][1] for letter in letters), 1]])


def log_of(corpus, folder, *overrides):
    keys = "text.frontend=characters", "text.convention=boundaries", "log.sample_speakers=0", "scoring.clips=0"
    assert command("recipe=vits", f"data.path={corpus}", f"run_dir={folder}", *BRIEF, *keys, *overrides) == 0
    return (folder / "train.log").read_text()


def test_a_run_without_an_alignment_says_so_halfway_and_at_its_end_and_trains_as_it_would(tones, tmp_path, monkeypatch):
    assert "alignment" not in log_of(tones, tmp_path / "quiet").replace(str(tmp_path), "").replace(str(tones), "")
    monkeypatch.setattr(alignment, "LEAST_SECONDS", 60)
    monkeypatch.setattr(alignment, "EARLIEST_STEP", 1)
    log = log_of(tones, tmp_path / "watched")
    assert [step for step in range(1, 5) if f"found no alignment by step {step}" in log] == [2, 4]
    quiet, watched = (Voice.load(tmp_path / name).weights() for name in ("quiet", "watched"))
    torch.testing.assert_close(watched, quiet, rtol=0, atol=0)


def test_the_true_alignment_passes_at_the_end_of_the_phase_that_the_objective_names(tones, tmp_path, monkeypatch):
    monkeypatch.setattr(alignment, "LEAST_SECONDS", 60)
    monkeypatch.setattr(alignment, "EARLIEST_STEP", 1)
    log = log_of(tones, tmp_path, f"objective._target_={__name__}.Knowing")
    assert "found an alignment by step 3" in log
    assert "found no alignment" not in log


def test_a_check_that_fails_is_reported_and_the_run_goes_on(tones, tmp_path, monkeypatch):
    monkeypatch.setattr(alignment, "LEAST_SECONDS", 60)
    monkeypatch.setattr(alignment, "EARLIEST_STEP", 1)
    monkeypatch.setattr(VitsObjective, "aligned_durations", lambda *_: 1 / 0)
    assert "could not be checked, and training goes on. ZeroDivisionError" in log_of(tones, tmp_path)
