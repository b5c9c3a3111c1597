"""Our VITS against outputs recorded from the original, with weights loaded under the original's key names."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch.nn.utils import get_total_norm

from tests.support import objective_of
from tests.vectors import assert_matches, case, synthetic_weight, weight_specs
from tts_trainer.contract import Batch, ShardContext
from tts_trainer.nn.alignment import durations_to_path, search_durations
from tts_trainer.nn.layers import length_mask
from tts_trainer.published.vits.keys import import_discriminators, import_generator

PARTS = {
    "enc_p": "text_encoder",
    "enc_q": "posterior_encoder",
    "flow": "flow",
    "dp": "duration_predictor",
    "dec": "decoder",
    "emb_g": "speakers",
}


@pytest.fixture(scope="module")
def objective():
    built = objective_of("vits_ms", ["size=base"], symbols=178, speakers=109)
    generator, discriminators = (
        {key: synthetic_weight(key, spec) for key, spec in weight_specs("vits")[name].items()} for name in "GD"
    )
    built.model.load_state_dict(import_generator(generator))
    built.discriminators.load_state_dict(import_discriminators(discriminators))
    return built.eval()


@pytest.fixture
def model(objective):
    return objective.model


@pytest.fixture
def noises(monkeypatch):
    """Call it with the tensors that are to replace the next standard-normal draws."""
    queue = []

    def draw(like):
        assert queue[0].shape == like.shape
        return queue.pop(0)

    yield lambda *tensors: (queue.extend(tensors), monkeypatch.setattr(torch, "randn_like", draw))
    assert not queue


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_parameter_counts_are_the_originals(objective):
    assert (count(objective.model), count(objective.discriminators)) == (39_700_208, 46_747_132)
    assert count(objective_of("vits", ["size=base", "discriminators=none"], symbols=178).model) == 36_321_072


def test_medium_has_the_parameter_count_of_pipers():
    assert count(objective_of("vits", ["size=medium", "discriminators=none"], symbols=256).model) == 23_663_792


def test_spectrogram(model):
    given, expected = case("vits", "spectrogram")
    linear = model.spectrogram(given.wave, given.wave_lengths)
    assert_matches(linear, expected.linear)
    assert_matches(model.spectrogram.log_mel(linear) * length_mask(given.wave_lengths // 256, 5), expected.mel)


def test_mel_floor(model):
    given, expected = case("vits", "mel_floor")
    assert_matches(model.spectrogram.log_mel(given.linear), expected.mel)


@pytest.mark.parametrize("name", ["text_encoder", "text_encoder_short"])
def test_text_encoder(model, name):
    given, expected = case("vits", name)
    outputs = model.text_encoder(given.tokens, length_mask(given.token_lengths, given.tokens.shape[1]))
    results = dict(zip(["hidden", "mean", "log_std"], outputs, strict=True))
    for key, value in vars(expected).items():
        assert_matches(results[key], value)


def test_posterior(model, noises):
    given, expected = case("vits", "posterior")
    noises(given.noise)
    results = model.posterior_encoder(given.linear, length_mask(given.frame_lengths, 5), given.speaker)
    for result, value in zip(results, [expected.z, expected.mean, expected.log_std], strict=True):
        assert_matches(result, value)


def test_flow_forward(model):
    given, expected = case("vits", "flow_forward")
    assert_matches(model.flow(given.z, length_mask(given.frame_lengths, 5), given.speaker), expected.z_p)


def test_flow_reverse(model):
    given, expected = case("vits", "flow_reverse")
    assert_matches(model.flow.inverse(given.z_p, length_mask(given.frame_lengths, 5), given.speaker), expected.z)


@pytest.mark.parametrize("name", ["duration_loss", "duration_loss_tails"])
def test_duration_loss(model, noises, name):
    given, expected = case("vits", name)
    inputs = given.hidden, length_mask(given.token_lengths, given.hidden.shape[2]), given.speaker
    noises(given.noise)
    assert_matches(model.duration_predictor.loss(*inputs, given.durations), expected.loss)
    if name == "duration_loss":
        assert_matches(model.duration_predictor.condition(*inputs), expected.text_condition)


def test_duration_infer(model, noises):
    given, expected = case("vits", "duration_infer")
    noises(given.noise)
    mask = length_mask(given.token_lengths, 11)
    result = model.duration_predictor.predict(given.hidden, mask, given.speaker, given.duration_noise_scale)
    assert_matches(result, expected.log_durations)


@pytest.mark.parametrize("name", ["alignment", "alignment_ties"])
def test_alignment(name):
    given, expected = case("vits", name)
    durations = search_durations(given.scores, given.frame_lengths, given.token_lengths)
    assert_matches(durations, expected.durations)
    assert_matches(durations_to_path(durations, given.scores.shape[1]), expected.path)


def test_decoder(model):
    given, expected = case("vits", "decoder")
    assert_matches(model.decoder(given.z, given.speaker), expected.wave)


def test_discriminator(objective):
    given, expected = case("vits", "discriminator")
    judgements = objective.discriminators(given.wave)
    assert len(judgements) == 6
    for index, maps in enumerate(judgements):
        results = {
            "logits": maps[-1].flatten(1),
            "feature_mean": torch.stack([item.flatten(1).mean(1) for item in maps], 1),
            "feature_rms": torch.stack([item.flatten(1).square().mean(1).sqrt() for item in maps], 1),
            "feature_shapes": torch.tensor([item.shape for item in maps]),
        }
        for name, result in results.items():
            assert_matches(result, getattr(expected, f"{name}_{index}"))


def test_train(objective, model, noises):
    given, expected = case("vits", "train")
    batch = Batch(("a", "b"), given.tokens, given.token_lengths, given.wave, given.wave_lengths, given.speaker_ids)
    starts = SimpleNamespace(integers=lambda *_, **__: given.window_starts.numpy())
    seen = {}
    hooks = [
        getattr(model, name).register_forward_hook(lambda _, __, output, name=name: seen.update({name: output}))
        for name in ("text_encoder", "flow", "decoder")
    ]
    noises(*[given.posterior_noise, given.duration_noise] * 2)
    assert_matches(objective.encode(batch).path.sum(1), expected.durations)
    losses = objective.losses(batch, replace(ShardContext.alone(batch, 256), rng=starts)).groups
    for hook in hooks:
        hook.remove()

    valid = length_mask(given.wave_lengths // 256, 36).transpose(1, 2) * length_mask(given.token_lengths, 11)
    scores = objective.alignment_scores(batch, seen["flow"], *seen["text_encoder"][1:])
    assert_matches(scores * valid, expected.scores)
    assert_matches(seen["decoder"], expected.wave)
    terms = losses["generator"] | losses["discriminator"]
    assert len(terms) == 6
    for name, value in terms.items():
        assert_matches(value, getattr(expected, f"loss_{name}"))

    def norms(loss, modules):
        objective.zero_grad()
        loss.backward(inputs=[item for module in modules for item in module.parameters()], retain_graph=True)
        gradients = (
            [item.grad.double() for item in module.parameters() if item.grad is not None] for module in modules
        )
        return [get_total_norm(found).float() for found in gradients]  # float32 sums lose too much over millions

    parts = [getattr(model, part) for part in PARTS.values()]
    for name, norm in zip(PARTS, norms(sum(losses["generator"].values()), parts), strict=True):
        assert_matches(
            norm, getattr(expected, f"grad_norm_{name}"), 1e-3 if name in ("dec", "enc_q", "emb_g") else 1e-4
        )
    for index, norm in enumerate(norms(terms["discriminator"], objective.discriminators.members)):
        assert_matches(norm, getattr(expected, f"grad_norm_discriminator_{index}"))
    assert_matches(torch.stack(norms(terms["duration"], parts)), expected.duration_grad_norms)


@pytest.mark.parametrize("name", ["infer", "infer_noisy"])
def test_infer(model, noises, name):
    given, expected = case("vits", name)
    if name == "infer_noisy":
        noises(given.duration_noise, given.prior_noise, given.duration_noise)
    scales = given.noise_scale, given.duration_noise_scale, given.length_scale
    speech = model(given.tokens, given.token_lengths, given.speaker_ids, *scales)
    assert_matches(speech.durations, expected.durations)
    assert_matches(speech.durations.sum(1), expected.frame_lengths)
    assert_matches(speech.waves, expected.wave)

    mask, speaker = length_mask(given.token_lengths, given.tokens.shape[1]), model.speaker_vectors(given.speaker_ids)
    hidden = model.text_encoder(given.tokens, mask)[0]
    assert_matches(model.duration_predictor.predict(hidden, mask, speaker, scales[1]), expected.log_durations)


def test_voice_conversion(model, noises):
    given, expected = case("vits", "voice_conversion")
    noises(given.noise)
    wave = model.convert_spectra(given.linear, given.frame_lengths, given.source_ids, given.target_ids)
    assert_matches(wave, expected.wave)
