"""CUDA graphs against eager steps. `GPU_TESTS_ON=cpu` tries these tests' own logic with the emulated recorder.

Once they have passed on a real GPU, set `PASSED_ON_A_GPU` in tts_trainer/engine/step/graphs/switch.py.
"""

import copy
import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from tests.models.styletts2 import small
from tests.models.vits.batches import batch_of
from tests.replay import gradients_of_steps, steps_of
from tests.support import objective_of, stepper_on
from tts_trainer import load_config, train
from tts_trainer.checkpoint import read_checkpoint
from tts_trainer.engine.devices.hardware import tuned_torch
from tts_trainer.engine.step.graphs.cache import Graphs
from tts_trainer.engine.step.graphs.recorders import CudaRecorder, EmulatedRecorder

ON_GPU = os.environ.get("GPU_TESTS_ON", "cuda") == "cuda"
DEVICE, RECORDER = (torch.device("cuda:0"), CudaRecorder) if ON_GPU else (torch.device("cpu"), EmulatedRecorder)
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(ON_GPU and not torch.cuda.is_available(), reason="no GPU")]

FAMILIES = {  # overrides, and the shards of two shapes
    "vits_ms": (
        ["size=tiny", "durations=stochastic", "objective.discriminators_from=0.3"],
        [batch_of(40, 33), batch_of(44, 36), batch_of(40, 38), batch_of(44, 41)],
    ),
    "styletts2_ms": (
        small.SMALL,
        [replace(small.batch_of(frames), fewest_frames=19) for frames in [(24, 20), (26, 21), (24, 23), (26, 19)]],
    ),
}


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("recipe", FAMILIES)
def test_replays_follow_the_weights_the_data_and_the_seed_in_every_phase(recipe, precision):
    """The rate is high, so that a cast or a normalised weight that stayed as it was recorded would show."""
    overrides, batches = FAMILIES[recipe]
    objective = objective_of(recipe, overrides)
    eager, graphed = (stepper_on(copy.deepcopy(objective), DEVICE, precision) for _ in range(2))
    graphed.graphs, graphed.optimizers["generator"].settings.lr = Graphs(RECORDER), 3e-3
    with tuned_torch([DEVICE], 1, deterministic=True, tf32=False):
        for step in (step for start in eager.timeline.starts for step in steps_of(batches, start, 4, shards=3)):
            eager.load_state_dict(copy.deepcopy(graphed.state_dict()))
            expected, found = (gradients_of_steps(stepper, [step])[0] for stepper in (eager, graphed))
            assert found.keys() == expected.keys()
            error = torch.nn.utils.get_total_norm([found[name] - expected[name] for name in found])
            assert error <= (1e-3 if precision == "fp32" else 2e-2) * torch.nn.utils.get_total_norm(expected.values())
    assert graphed.graphs.fallback is None
    assert graphed.graphs.replays > 2 * graphed.graphs.captures > 0


@pytest.fixture
def train_vits(spoken_corpus, tmp_path):
    """Returns the weights after the run."""

    def run(name, *overrides, steps=12):
        common = [f"data.path={spoken_corpus}", f"run_dir={tmp_path / name}", "size=tiny", "batch={seconds:3,shards:2}"]
        trainer = f"max_steps:{steps},schedule_steps:12,deterministic:true,accelerator:{DEVICE.type},devices:1"
        graphs = f"trainer.graphs={'true' if ON_GPU else 'emulate'}"
        train(
            load_config("vits_ms", [*common, f"trainer={{{trainer}}}", "checkpoint.every_steps=4", graphs, *overrides])
        )
        return read_checkpoint(tmp_path / name / f"checkpoints/step_{steps:08}.ckpt")["state_dict"]

    return run


def test_a_run_with_graphs_resumes_exactly(train_vits, capfd):
    train_vits("cut", steps=5)
    torch.testing.assert_close(train_vits("cut"), train_vits("whole"), rtol=0, atol=0)
    assert "without graphs" not in "".join(capfd.readouterr())


@pytest.mark.skipif(ON_GPU and torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("strategy", ["ddp", "dp"])
def test_two_devices_replay_to_the_weights_of_one_eager_device(strategy, train_vits, capfd):
    both = train_vits("two", "trainer.precision=fp64", f"trainer={{devices:2,strategy:{strategy}}}")
    assert "without graphs" not in "".join(capfd.readouterr())
    one = train_vits("one", "trainer.precision=fp64", "trainer.graphs=false")
    torch.testing.assert_close(both, one, rtol=0, atol=1e-7)


WAITING = """
from tts_trainer.models.vits import VitsObjective

class Waiting(VitsObjective):
    static = True

    def losses(self, batch, context, **options):
        batch.waves.sum().item()
        return super().losses(batch, context, **options)
"""


def test_a_capture_that_cuda_refuses_does_not_cost_the_run(spoken_corpus, tmp_path):
    """By the command, since the fallback may take a restart."""
    (tmp_path / "waiting.py").write_text(WAITING)
    settings = [f"data.path={spoken_corpus}", f"run_dir={tmp_path / 'run'}", "size=tiny", "batch.seconds=3"]
    settings += ["objective._target_=waiting.Waiting", f"trainer.graphs={'true' if ON_GPU else 'emulate'}"]
    settings += [f"trainer={{max_steps:4,devices:1,accelerator:{DEVICE.type}}}"]
    done = subprocess.run(
        [sys.executable, "-m", "tts_trainer", "recipe=vits_ms", *settings],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "without graphs" in done.stdout + done.stderr
    assert (tmp_path / "run/checkpoints/step_00000004.ckpt").exists()
