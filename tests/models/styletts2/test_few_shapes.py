"""Padding to the length class and caching the frozen aligner save work, and leave the losses as they were."""

import copy
from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F

from tests.models.styletts2.small import EVERY_PHASE, FRAME, PHASES, SMALL, batch_of
from tests.support import objective_of
from tts_trainer.contract import ShardContext
from tts_trainer.models.styletts2 import aligner


@pytest.fixture(scope="module")
def original():
    torch.manual_seed(0)
    settings = ["objective.cache_alignments=true", "objective.sampling.few_shapes=true", "objective.adversary=null"]
    return objective_of("styletts2_ms", [*SMALL, EVERY_PHASE, *settings])


@pytest.fixture
def objective(original):
    return copy.deepcopy(original)


@pytest.fixture
def aligned(objective):
    """The sizes of the batches that the aligner has been run on."""
    sizes = []
    objective.aligner.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    return sizes


def terms(objective, phase, batch, seed=0, training=True):
    objective.train().enter_phase(phase)
    if not training:
        objective.eval()
    torch.manual_seed(0)
    context = ShardContext.alone(batch, FRAME, seed=seed)
    return objective.passes(phase, 0)[0].compute(batch, context).groups["generator"]


def drawn(objective, phase, batch, seed=0):
    objective.train().enter_phase(phase)
    return objective.passes(phase, 0)[0].static.draw(batch, ShardContext.alone(batch, FRAME, seed=seed))


@pytest.mark.parametrize("phase", ["aligner", "tma", "finetune_diffusion"])
def test_padded_tokens_and_references_change_no_loss(objective, phase):
    objective.sampling = replace(objective.sampling, reference_frames=40)
    batch = batch_of()
    padded = terms(objective, phase, replace(batch, tokens=F.pad(batch.tokens, (0, 5))), training=False)
    objective.sampling = replace(objective.sampling, few_shapes=False)
    torch.testing.assert_close(padded, terms(objective, phase, batch, training=False), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("phase", PHASES)
def test_a_length_class_has_at_most_two_shapes(objective, phase):
    shapes = set()
    for seed in range(8):
        batch = replace(batch_of([24, 10 + seed], [9, 3 + seed % 5]), fewest_frames=10)
        values = drawn(objective, phase, batch, seed)
        shapes.add(tuple((name, getattr(value, "shape", value)) for name, value in values.items()))
    assert len(shapes) == (1 if phase in ("aligner", "tma", "prosody", "finetune") else 2)


@pytest.mark.parametrize("phase", ["acoustic", "joint"])
def test_cached_durations_give_the_losses_of_the_aligner_itself(objective, original, aligned, phase):
    objective.sampling = replace(objective.sampling, soft_alignment_share=0)
    uncached = copy.deepcopy(original)
    uncached.sampling, uncached.cache_alignments = objective.sampling, False
    for _ in range(2):
        torch.testing.assert_close(terms(objective, phase, batch_of()), terms(uncached, phase, batch_of()))
    assert aligned == [1, 1]


def test_a_clip_is_aligned_once_whatever_shard_it_is_in_and_whatever_its_name(objective, aligned):
    first = drawn(objective, "prosody", batch_of([24, 20], [9, 7]))["durations"]
    second = drawn(objective, "joint", batch_of([24, 22, 20], [9, 11, 7]))["durations"]
    assert aligned == [1, 1, 1]
    assert second.sum(1).tolist() == [24, 22, 20]
    assert torch.equal(second[[0, 2], :9], first)


@pytest.mark.parametrize("change", ["training", "loading", "rehearsal"])
def test_durations_are_forgotten_when_the_aligner_may_have_changed(change):
    phases = "objective.phases={aligner:0,finetune:1}"
    objective = objective_of("styletts2_ms", [*SMALL, phases, "objective.cache_alignments=true"])
    before = drawn(objective, "prosody", batch_of())["durations"]
    if change == "loading":
        objective.load_state_dict(objective.state_dict())
    else:
        objective.enter_phase("finetune" if change == "training" else "acoustic")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(aligner, "search_durations", lambda scores, *_: torch.zeros_like(scores[:, 0]).long())
        assert before.any()
        assert not drawn(objective, "prosody", batch_of())["durations"].any()
