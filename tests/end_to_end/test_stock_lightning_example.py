"""examples/stock_lightning.py, on two real ranks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]
PROGRAM = """
import sys, torch
from stock_lightning import Training, fit

seen, step = [], Training.training_step

def noting(self, batch):
    seen.append((batch.clips, float((loss := step(self, batch)).detach())))
    return loss

Training.training_step = noting
training = fit(sys.argv[1:])
torch.save((training.state_dict(), seen), f"rank{training.global_rank}.pt")
training.trainer.strategy.barrier()
"""


@pytest.mark.long
def test_two_ranks_take_other_clips_learn_and_end_with_the_same_weights(spoken_corpus, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    paths = {"PYTHONPATH": os.pathsep.join(map(str, [ROOT, ROOT / "examples"]))}
    command = [sys.executable, "program.py", f"data.path={spoken_corpus}", "trainer.max_steps=9"]
    result = subprocess.run(command, cwd=tmp_path, env=os.environ | paths, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    (weights, seen), (other_weights, other_seen) = (torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(weights, other_weights, rtol=0, atol=0)
    assert not set(seen[0][0]) & set(other_seen[0][0])
    assert len(seen) == 9
    first_epoch, _, third_epoch = torch.tensor([loss for _, loss in seen]).view(3, 3).mean(1)
    assert third_epoch < 0.9 * first_epoch
    assert list(tmp_path.glob("runs/stock_lightning/**/*.ckpt"))
