"""Each phase's pass is static: recorded on one shard, it gives the eager gradients of others bit for bit."""

from dataclasses import replace

import pytest
import torch

from tests.models.vits.batches import SMALL_PAPER, batch_of
from tests.replay import assert_replay_equals_eager
from tests.support import objective_of
from tts_trainer.contract import Fresh
from tts_trainer.models.vits import VitsObjective

FRESH = ["model.posterior_encoder.input.weight", "discriminators.all"]
SOURCE = "excitation=harmonic"
EXTRA_LOSSES = "objective={spectral_fft_sizes:[128],weights:{spectral:1,periodicity:1}}"


def shards():
    for seed, frames in enumerate([(45, 33), (45, 45), (45, 38), (45, 41)]):
        batch, generator = batch_of(*frames), torch.Generator().manual_seed(seed)
        waves = torch.rand(batch.waves.shape, generator=generator) - 0.5
        rolled = {"tokens": batch.tokens.roll(seed, 1), "extras": {"pitch": batch.extras["pitch"].roll(seed, 1)}}
        yield replace(batch, waves=waves, speakers=torch.tensor([seed % 3, 1]), **rolled)


def with_every_phase(parts):
    objective = objective_of("vits_ms", [*parts, "objective._target_=tts_trainer.models.vits.FinetuneObjective"])
    objective.note_fresh(Fresh(FRESH))
    for parameter in objective.parameters():  # zeroed layers would hide the gradients behind them
        parameter.data += 0.01 * torch.randn_like(parameter)
    return objective


@pytest.mark.long
@pytest.mark.parametrize(
    "phase",
    [
        "recovery from generated speech",
        "recovery from recordings",
        "reconstruction",
        "discriminator warm-up",
        "adversarial",
    ],
)
def test_each_phase_replays(phase):
    assert_replay_equals_eager(with_every_phase(SMALL_PAPER), phase, list(shards()))


@pytest.mark.long
@pytest.mark.parametrize(
    ("parts", "precision"), [([*SMALL_PAPER, SOURCE], "bf16"), (["size=tiny", SOURCE, EXTRA_LOSSES], "fp32")]
)
def test_the_layers_for_a_gpu_replay(parts, precision):
    assert_replay_equals_eager(with_every_phase(parts), "adversarial", list(shards()), precision, gpu_layers=True)


def test_a_python_number_that_leaks_in_is_noticed(monkeypatch):
    calls, reconstruct = iter(range(1000)), VitsObjective.reconstruct
    monkeypatch.setattr(
        VitsObjective, "reconstruct", lambda *given: reconstruct(*given[:3], given[3].clamp(max=next(calls)))
    )
    with pytest.raises(AssertionError, match=r"differ|not equal|not close"):
        assert_replay_equals_eager(objective_of("vits_ms"), "reconstruction", list(shards()))
