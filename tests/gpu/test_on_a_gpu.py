"""Tests for a GPU. tests/cuda runs some on its stand-in, and `GPU_TESTS_ON=cpu` tries their own logic on a CPU."""

import copy
import os
import warnings

import pytest
import torch

from tests.models.styletts2 import small
from tests.models.vits.batches import SMALL_PAPER, batch_of
from tests.support import objective_of, step_of, stepper_on
from tts_trainer import load_config, train
from tts_trainer.checkpoint import read_checkpoint
from tts_trainer.contract import Fresh
from tts_trainer.export.styletts2 import GivenNoise
from tts_trainer.nn.alignment import search_on_host

KIND = os.environ.get("GPU_TESTS_ON", "cuda")
DEVICE = torch.device("cuda:0" if KIND == "cuda" else KIND)
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(KIND == "cuda" and not torch.cuda.is_available(), reason="no GPU")]
real_gpu = pytest.mark.skipif(KIND != "cuda", reason="no GPU")

PARTS = {
    "vits_ms": ["size=tiny", "durations=stochastic", "objective.discriminators_from=0.3"],
    "styletts2_ms": [*small.SMALL, small.EVERY_PHASE],
}
BATCHES = {"vits_ms": batch_of(40, 33), "styletts2_ms": small.batch_of()}
each_family = pytest.mark.parametrize("recipe", PARTS)


@pytest.fixture(scope="module")
def run(tmp_path_factory, spoken_corpus):
    """Trains, and returns the last checkpoint."""
    hums = small.write_corpus(tmp_path_factory.mktemp("hums") / "corpus") / "metadata.csv"
    data = {
        "vits_ms": [f"data.path={spoken_corpus}", "batch.seconds=3", "batch.shards=1"],
        "styletts2_ms": [f"data.path={hums}", "text.frontend=characters", "batch.seconds=1.3", "batch.shards=1"],
    }

    def run(recipe, folder, *overrides):
        common = [f"run_dir={folder}", f"trainer={{accelerator:{KIND},devices:1}}", "log.sample_speakers=1"]
        train(load_config(recipe, [*PARTS[recipe], *data[recipe], *common, *overrides]))
        return read_checkpoint(max(folder.glob("checkpoints/*.ckpt")))

    return run


@each_family
def test_losses_and_gradient_norms_equal_the_cpus_in_every_phase(recipe):
    """With the same normal draws, and without the uniform ones."""
    certain = ["model.diffusion.text_dropout=0", "objective.aligner.corruption=0"] * (recipe == "styletts2_ms")
    objective, noise, metrics = objective_of(recipe, PARTS[recipe] + certain), torch.randn(99_991).double(), []
    for module in objective.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    for device in (torch.device("cpu"), DEVICE):
        stepper = stepper_on(copy.deepcopy(objective), device, "fp64")
        with GivenNoise(noise.to(device)):
            steps = [step_of(objective, BATCHES[recipe], start) for start in stepper.timeline.starts]
            metrics.append([stepper.step(step).metrics for step in steps])
    assert all(metrics[0])
    torch.testing.assert_close(metrics[1], metrics[0], rtol=1e-5, atol=1e-8)


@each_family
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_hundred_steps_in_half_precision_are_finite(run, tmp_path, recipe, precision):
    steps = 100 if KIND == "cuda" else 9  # a CPU emulates half precision, slowly
    stored = run(recipe, tmp_path, f"trainer.precision={precision}", f"trainer.max_steps={steps}")
    assert (stored["global_step"], stored["skips"]["non_finite"]) == (steps, 0)
    assert stored["skips"]["overflows"] < 50  # each loss scale starts at 2**16, and halves until it fits


@real_gpu
@pytest.mark.parametrize("levels", [2, 2**20], ids=["ties", "distinct"])
def test_the_kernel_equals_the_search_on_the_host(levels):
    from tts_trainer.nn.alignment_kernel import search_on_device

    lengths = torch.tensor([[1500, 1, 600, 33], [600, 1, 600, 7]], device=DEVICE)
    scores = torch.randint(levels, (4, 1500, 600), device=DEVICE) / levels
    assert torch.equal(search_on_device(scores, *lengths), search_on_host(scores, *lengths))


RECOVERING = "objective._target_=tts_trainer.models.vits.FinetuneObjective"
WAITING = {
    "vits": ("vits_ms", [*SMALL_PAPER, RECOVERING, "objective.discriminators_from=0.3"]),
    "vits_spectral": ("vits", ["size=tiny", "objective={weights:{spectral:1,periodicity:1},spectral_fft_sizes:[128]}"]),
    **{kind: ("styletts2_ms", [*small.with_generator(kind), small.EVERY_PHASE]) for kind in small.GENERATORS},
}


@real_gpu
@pytest.mark.parametrize("case", WAITING)
def test_the_host_waits_once_a_pass(case):
    """StyleTTS 2's joint phases have two passes, and the adversarial one also reads its predicted lengths."""
    objective, waits = objective_of(*WAITING[case]), {}
    if case == "vits":
        objective.note_fresh(Fresh(["model.posterior_encoder.input.weight", "discriminators.all"]))
        assert len(objective.phases()) == 5  # with those of recovery
    stepper, batch = stepper_on(objective, DEVICE), BATCHES["vits_ms" if "vits" in case else "styletts2_ms"]
    for phase, start in zip(stepper.timeline.phases, stepper.timeline.starts, strict=True):
        stepper.step(step_of(objective, batch.pin_memory(), start))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                stepper.step(step_of(objective, batch.pin_memory(), start + 1))
            finally:
                torch.cuda.set_sync_debug_mode("default")
        waits[phase.name] = sum("called a synchronizing" in str(item.message) for item in caught)
    assert waits == {phase: 3 if phase.endswith("joint") else 1 for phase in waits}


EXACT = ["trainer={precision:fp64,deterministic:true,max_steps:12,schedule_steps:12}", "batch.shards=2"]


@pytest.fixture(scope="module", params=PARTS)
def uninterrupted(request, run, tmp_path_factory):
    return request.param, run(request.param, tmp_path_factory.mktemp("whole"), *EXACT)["state_dict"]


def test_a_resumed_run_ends_the_same(run, uninterrupted, tmp_path):
    recipe, expected = uninterrupted
    run(recipe, tmp_path, *EXACT, "trainer.max_steps=7")
    torch.testing.assert_close(run(recipe, tmp_path, *EXACT)["state_dict"], expected, rtol=0, atol=1e-9)


@each_family
def test_a_deterministic_run_resumes_bit_for_bit_in_bf16(run, tmp_path, recipe):
    """Half precision selects fused kernels that float64 never meets."""
    settings = [*EXACT, "trainer.precision=bf16", "batch.shards=1"]
    expected = run(recipe, tmp_path / "whole", *settings)["state_dict"]
    run(recipe, tmp_path / "resumed", *settings, "trainer.max_steps=7")
    torch.testing.assert_close(run(recipe, tmp_path / "resumed", *settings)["state_dict"], expected, rtol=0, atol=0)


@pytest.mark.skipif(KIND == "cuda" and torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("strategy", ["ddp", "dp"])
def test_two_cards_end_the_same_as_one(run, uninterrupted, tmp_path, strategy):
    recipe, expected = uninterrupted
    stored = run(recipe, tmp_path, *EXACT, "trainer.devices=2", f"trainer.strategy={strategy}")
    torch.testing.assert_close(stored["state_dict"], expected, rtol=0, atol=1e-9)


def test_the_average_follows_the_weights_that_cudnn_moves(run, tmp_path):
    stored = run("styletts2_ms", tmp_path, "trainer={average_decay:1e-9,max_steps:18}")
    averaged = stored["average"]["weights"]
    torch.testing.assert_close(averaged, {name: stored["state_dict"][f"model.{name}"] for name in averaged})


def test_a_measured_shard_size_trains(run, tmp_path):
    stored = run("vits_ms", tmp_path, "batch.seconds=auto", "trainer.max_steps=3")
    assert stored["global_step"] == 3
    assert stored["config"]["batch"]["seconds"] > 3
