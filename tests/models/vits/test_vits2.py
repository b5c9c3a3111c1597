"""VITS2's four changes, each against the property that its paper gives it, and the other parts that can be swapped."""

from dataclasses import replace

import pytest
import torch

from tests.models.vits.batches import batch_of
from tests.models.vits.test_replay import shards
from tests.replay import assert_replay_equals_eager
from tests.support import objective_of, step_of, stepper_on
from tts_trainer.contract import ShardContext
from tts_trainer.errors import ConfigError
from tts_trainer.models.vits import VitsObjective
from tts_trainer.nn.layers import length_mask


def stirred(recipe, overrides=()):
    """Zeroed layers would hide what lies behind them."""
    objective = objective_of(recipe, overrides)
    for parameter in objective.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return objective


@pytest.mark.parametrize("transformer", [True, False])
def test_the_transformer_flow_sees_the_whole_clip_but_not_its_padding_and_inverts(transformer):
    flow = stirred("vits", [f"model.flow.transformer={transformer}"]).model.flow.double()
    z, mask = torch.randn(1, 16, 60).double().requires_grad_(), length_mask(torch.tensor([50]), 60)
    f_z = flow(z * mask, mask, None)
    assert torch.autograd.grad(f_z[..., 0].sum(), z)[0][..., 49].any() == transformer
    torch.testing.assert_close(f_z[..., :50], flow(z[..., :50], mask[..., :50], None))
    torch.testing.assert_close(flow.inverse(f_z, mask, None), z * mask)


@pytest.mark.parametrize("knows", [True, False])
def test_the_speaker_enters_the_text_encoder_at_its_third_layer(knows):
    model = objective_of("vits_ms", [f"model.text_encoder={{layers:4,knows_speaker:{knows}}}"]).model.eval()
    alike = []
    for layer in model.text_encoder.layers:
        layer.register_forward_hook(lambda _, __, output: alike.append(torch.allclose(*output, atol=1e-5)))
    model.synthesize_batch([torch.arange(1, 9)] * 2, [0, 1])
    assert alike == [True, True, not knows, not knows]


@pytest.mark.parametrize(("step", "share"), [(0, 0.01), (2500, 0.005), (5000, 0), (9000, 0)])
def test_the_alignment_noise_follows_each_clips_deviation_and_falls_by_2e_6_a_step(step, share):
    objective, batch = objective_of("vits2"), batch_of(600, 300)
    batch = replace(batch, token_lengths=torch.tensor([9, 5]))
    objective.losses(short := batch_of(32), ShardContext.alone(short, 256, step))
    f_z, mu = torch.randn(2, 16, 600), torch.randn(2, 16, 9)
    f_z[1] *= 3
    f_z[1, :, 300:], mu[1, :, 5:] = 100, 100  # padding
    noisy, plain = (objective.train(mode).alignment_scores(batch, f_z, mu, 0 * mu) for mode in (True, False))
    for inside in ((0,), (1, slice(300), slice(5))):
        assert (noisy - plain)[inside].std() / plain[inside].std() == pytest.approx(share, rel=0.1)


def test_the_duration_discriminator_trains_only_itself_and_the_predictor_in_every_phase():
    objective, batch = stirred("vits2"), batch_of(40, 33)
    groups = objective.losses(batch, ShardContext.alone(batch, 256), adversarial=False).groups
    groups["generator"]["duration_adversarial"].backward()
    reached = {name.split(".")[0] for name, item in objective.model.named_parameters() if item.grad is not None}
    assert reached == {"duration_predictor"}
    objective.zero_grad()
    stepper, before = stepper_on(objective, torch.device("cpu")), objective.duration_discriminator.text.weight.clone()
    assert stepper.timeline.phase_at(0).name == "reconstruction"
    assert stepper.step(step_of(objective, batch, 0)).metrics["gradient_norm/duration_discriminator"] > 0
    assert not torch.equal(objective.duration_discriminator.text.weight, before)


@pytest.mark.long
def test_adversarial_durations_vary_as_the_recordings_do_where_regression_gives_their_mean():
    """Each token lasts 2 or 8 frames, by a coin."""
    spreads = {}
    for weight in (0, 10):
        torch.manual_seed(0)
        objective = objective_of("vits2", ["model.text_encoder.channels=16", "model.duration_predictor.dropout=0"])
        predictor, discriminator = objective.model.duration_predictor, objective.duration_discriminator
        optimizer = torch.optim.Adam([*predictor.parameters(), *discriminator.parameters()], 2e-3, (0.5, 0.9))
        hidden, mask, speaker = torch.ones(4, 16, 32), torch.ones(4, 1, 32), torch.zeros(4, 32, 1)
        for _ in range(300):
            durations = 2 + 6 * torch.randint(2, (4, 32))
            of_g, of_d = discriminator.losses(hidden, mask, durations, predictor.predict(hidden, mask, speaker, 1))
            optimizer.zero_grad()
            of_d.backward(inputs=list(discriminator.parameters()), retain_graph=True)
            loss = weight * of_g + predictor.loss(hidden, mask, speaker, durations).sum()
            loss.backward(inputs=list(predictor.parameters()))
            optimizer.step()
        spreads[weight] = objective.model.predict_durations(hidden, mask, speaker, 1.0, 1.0).float().std()
    assert spreads[0] < 0.7 and 1.5 < spreads[10] < 4.5  # the recordings' is 3


@pytest.mark.long
@pytest.mark.parametrize("gpu_layers", [False, True])
def test_it_replays_while_the_noise_falls(gpu_layers):
    objective = stirred("vits2", ["objective={alignment_noise:3,alignment_noise_steps:2}"])
    assert_replay_equals_eager(objective, "adversarial", list(shards()), steps=4, gpu_layers=gpu_layers)


def test_an_objective_without_the_search_refuses_its_noise():
    with pytest.raises(ConfigError, match="need the paper's objective"):
        objective_of("vits_direct", ["objective.alignment_noise=0.01"])


class LongOpening(VitsObjective):
    def alignment_scores(self, batch, f_z, mu, log_sigma):
        scores = super().alignment_scores(batch, f_z, mu, log_sigma)
        scores[:, :, 0] += 1e4
        return scores


def test_a_subclass_changes_the_alignment_scores():
    objective = objective_of("vits_ms", [f"objective._target_={__name__}.LongOpening"])
    assert objective.encode(batch_of(40)).durations.tolist() == [[33, 1, 1, 1, 1, 1, 1, 1, 0]]


def test_the_multi_resolution_discriminators_train_the_decoder():
    objective, batch = (
        objective_of("vits_ms", ["discriminators=styletts2", "objective.discriminators.periods=[]"]),
        batch_of(32),
    )
    assert [member.stft.fft_size for member in objective.discriminators.members] == [1024, 2048, 512]
    loss = objective.losses(batch, ShardContext.alone(batch, 256)).groups["generator"]["adversarial"]
    assert torch.autograd.grad(loss, objective.model.decoder.output.weight)[0].any()
