"""What the recorded vectors do not show: padding, randomness, gradients, and the guards against non-finite values."""

import math

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode
from torchaudio.functional import lfilter

from tests.models.styletts2.small import SMALL, with_generator
from tests.support import objective_of
from tts_trainer.audio.spectra import AudioSettings
from tts_trainer.models.styletts2 import losses
from tts_trainer.models.styletts2.blocks import AdaptiveInstanceNorm, BidirectionalLstm, Snake
from tts_trainer.models.styletts2.decoder import HarmonicSource
from tts_trainer.models.styletts2.denoiser import Condition
from tts_trainer.models.styletts2.encoders import StyleEncoder
from tts_trainer.models.styletts2.filter_generator import FilterGenerator
from tts_trainer.models.styletts2.predictor import differentiable_alignment
from tts_trainer.nn.layers import SpectralConv2d

AUDIO = AudioSettings(24000, 2048, 1200, 300, 80)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def model():
    return objective_of("styletts2_ms", [*SMALL, "objective.adversary=null"]).model.double().eval()


def test_a_padded_batch_has_the_styles_of_its_clips_alone():
    encoder, lengths = StyleEncoder(AUDIO, [2, 4, 4, 8, 8], 4).double(), [131, 130, 99, 86, 66, 65]
    mel = torch.randn(len(lengths), 80, lengths[0], dtype=torch.float64)
    alone = torch.cat([encoder(mel[item, None, :, :length]) for item, length in enumerate(lengths)])
    torch.testing.assert_close(encoder(mel, torch.tensor(lengths)), alone, rtol=0, atol=1e-12)
    with pytest.raises(ValueError, match="at least 65 mel frames"):
        encoder(mel[:, :, :64])


def test_the_lstm_equals_a_packed_one():
    packed, ours = nn.LSTM(3, 4, batch_first=True, bidirectional=True), BidirectionalLstm(3, 8)
    for name, weight in packed.named_parameters():
        direction = ours.backward if name.endswith("_reverse") else ours.onward
        direction.get_parameter(name.removesuffix("_reverse")).data.copy_(weight)
    x, lengths = torch.randn(3, 6, 3), torch.tensor([2, 6, 1])
    expected, _ = packed(nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
    torch.testing.assert_close(ours(x, lengths), nn.utils.rnn.pad_packed_sequence(expected, batch_first=True)[0])


def test_a_sampled_style_does_not_depend_on_padding(model):
    text, reference = torch.randn(1, 9, 8, dtype=torch.float64), torch.randn(1, 8, dtype=torch.float64)
    noise = model.diffusion.draw_noise(3, 1)
    padded, alone = (
        model.diffusion.sample(noise, Condition(x, torch.tensor([5]), reference)) for x in (text, text[:, :5])
    )
    torch.testing.assert_close(padded, alone)


def test_a_fresh_spectral_norm_is_settled_and_only_iterate_moves_it():
    conv = SpectralConv2d(6, 5, 1, bias=False)

    def gain():
        return torch.linalg.matrix_norm(conv(torch.eye(6)[:, :, None, None]).flatten(1), 2)

    first, second = gain(), gain()
    assert first.item() == second.item() == pytest.approx(1, abs=0.02)
    (first + second).backward()  # an in-place change between the forwards would raise here
    with torch.no_grad():
        conv.weight.normal_()
    assert gain() > 1.1
    for _ in range(100):
        conv.iterate()
    assert gain().item() == pytest.approx(1, abs=1e-3)


def test_snake_survives_a_frequency_of_zero_and_can_leave_it():
    snake, x = Snake(4), torch.randn(2, 4, 5)
    snake.frequency.data = torch.tensor([0, -1e-42, 9.5e-5, -2]).view(1, 4, 1)
    y = snake(x)
    y.sum().backward()
    torch.testing.assert_close(y[:, :2], x[:, :2])
    torch.testing.assert_close(y[:, 2:], (x + (snake.frequency * x).sin() ** 2 / snake.frequency)[:, 2:])
    torch.testing.assert_close(snake.frequency.grad[0, :2, 0], x.square().sum((0, 2))[:2])  # the limit at zero


@pytest.mark.parametrize("kind", ["istft", "filter"])
def test_a_huge_log_magnitude_gives_a_finite_wave(kind):
    generator = objective_of(
        "styletts2_ms", [*with_generator(kind), "objective.adversary=null"]
    ).model.decoder.generator
    generator.output.bias.data.fill_(200)
    assert generator(torch.randn(1, 8, 4), generator.excite(torch.zeros(1, 4)), torch.randn(1, 4)).isfinite().all()


def test_rounding_does_not_flip_the_angles_of_the_source():
    generator = objective_of("styletts2_ms", [*SMALL, "objective.adversary=null"]).model.decoder.generator
    source = torch.randn(8, 400)
    torch.testing.assert_close(generator.analyse(source), generator.analyse(source * (1 + 2e-7)), rtol=0, atol=0.01)


def test_the_source_has_the_noise_of_separately_noisy_partials():
    source = HarmonicSource(AUDIO, 9).requires_grad_(False)
    for hertz, spread in (0.0, 0.1 / 3), (200.0, 0.003):
        pitch = torch.full((1, 200), hertz)
        hiss = source(pitch).atanh() - source(pitch, noise=0).atanh()
        separate = spread * torch.randn(60_000, 9) @ source.mixer.weight[0]
        assert hiss.std().item() == pytest.approx(separate.std().item(), rel=0.02)


def test_the_filter_generator_sounds_every_harmonic_through_a_minimum_phase_filter():
    generator = FilterGenerator(AUDIO, 4, 2, 3, [1], coefficients=40, window_hops=4).double().requires_grad_(False)
    lags = torch.arange(1, 40, dtype=torch.float64)
    generator.output.weight.zero_(), generator.output.bias.zero_()
    generator.output.bias[1:40] = 0.5**lags / lags * (1 + lags).sqrt()  # the cepstrum of y[n] = x[n] + y[n - 1] / 2
    pitch, x, style = (torch.full(shape, 130.0, dtype=torch.float64) for shape in [(1, 20), (1, 4, 20), (1, 2)])
    wave = generator(x, generator.excite(pitch, noise=0), style)[0]

    phases = 2 * math.pi * 130 / 24000 * torch.arange(1, 6001, dtype=torch.float64)
    pulses = 0.01 * (2 / 92) ** 0.5 * (torch.arange(1, 93)[:, None] * phases).cos().sum(0)
    filtered = lfilter(pulses, pulses.new_tensor([1, -0.5]), pulses.new_tensor([1, 0]))
    torch.testing.assert_close(wave[600:-600], filtered[600:-600], rtol=0, atol=2e-5)


def test_the_relative_loss_of_equal_scores_is_zero():
    scores = torch.ones(2, 1, 5, requires_grad=True)
    loss = losses.relative_loss([[scores]], [[torch.zeros(2, 1, 5)]])
    loss.backward()
    assert loss == 0
    assert not scores.grad.any()


def test_the_diagonal_gives_the_silent_edges_to_the_boundary_tokens():
    def loss(owners):
        soft = nn.functional.one_hot(torch.tensor([owners]), 4).mT.float()
        return losses.diagonal_loss(soft / soft.sum(2, keepdim=True), torch.tensor([10]), torch.tensor([4]), 4)

    assert loss([0, 0, 0, 0, 1, 2, 3, 3, 3, 3]) < 0.01
    assert loss([0, 0, 1, 1, 1, 2, 2, 2, 3, 3]) > 0.3


def test_the_differentiable_alignment_has_the_true_gradient():
    logits = torch.randn(2, 3, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda z: differentiable_alignment(z, torch.tensor([3, 2]), 6), logits)


def test_plbert_refuses_a_text_beyond_its_positions(model):
    with pytest.raises(ValueError, match="at most 40 tokens, and this text has 41"):
        model.plbert(torch.ones(1, 41, dtype=torch.long), torch.tensor([41]))


def test_a_reset_gives_discriminators_like_new_ones_and_always_the_same():
    first, second = (objective_of("styletts2_ms", ["objective.adversary=null"]).discriminators for _ in range(2))
    spreads = [conv.weight.std().item() for conv in first.members[0].convs[1:]]
    for weight in first.parameters():
        weight.data.fill_(math.pi)
    first.reset_parameters(), second.reset_parameters()
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    assert [conv.weight.std().item() for conv in first.members[0].convs[1:]] == pytest.approx(spreads, rel=0.1)


def test_snakes_own_gradients_are_the_true_ones_to_the_second_order():
    snake, x = Snake(3).double(), torch.randn(2, 3, 4, dtype=torch.float64, requires_grad=True)
    frequency = torch.tensor([0.3, -2, 1], dtype=torch.float64).view(1, 3, 1).requires_grad_()

    def apply(x, frequency):
        return torch.func.functional_call(snake, {"frequency": frequency}, (x,))

    assert torch.autograd.gradcheck(apply, (x, frequency))
    assert torch.autograd.gradgradcheck(apply, (x, frequency))


@pytest.mark.parametrize("clips", [2, 61])
def test_a_styled_norm_is_an_instance_norm_and_stays_within_cudas_grid(clips, monkeypatch):
    norm, x, style = AdaptiveInstanceNorm(1090, 4), torch.randn(clips, 1090, 8), torch.randn(clips, 4)
    scale, shift = norm.affine(style)[:, :, None].chunk(2, dim=1)
    plain, groups = nn.functional.group_norm, []
    monkeypatch.setattr(nn.functional, "group_norm", lambda x, n, *rest: groups.append(n) or plain(x, n, *rest))
    torch.testing.assert_close(norm(x, style), (1 + scale) * nn.functional.instance_norm(x) + shift)
    assert groups[0] <= 65_535


def test_ctc_equals_torchs_with_repeats_padding_and_a_clip_that_is_too_fast():
    tokens = torch.tensor([[0, 1, 2, 2, 3, 0, 0], [0, 4, 0, 0, 0, 0, 0], [0, 1, 1, 1, 2, 3, 0], [0, 1, 2, 1, 0, 0, 0]])
    frames, counts = torch.tensor([12, 5, 6, 3]), torch.tensor([6, 3, 7, 5])  # the third needs 7 frames
    logits = (3 * torch.randn(4, 14, 5, dtype=torch.float64)).requires_grad_()
    ours = losses.ctc_loss(logits, tokens, frames, counts)
    expected = nn.functional.ctc_loss(
        logits.log_softmax(2).transpose(0, 1), tokens[:, 1:], frames, counts - 2, zero_infinity=True
    )
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(torch.autograd.grad(ours, logits), torch.autograd.grad(expected, logits))


def test_pitch_passes_through_no_product_that_a_gpu_would_round(model):
    tower, x, style = model.predictor.pitch_tower, torch.randn(2, 8, 5).double(), torch.randn(2, 4).double()
    hidden = []
    with tower.blocks[-1].register_forward_hook(lambda *call: hidden.append(call[-1])):
        pitch = tower(x, style)
    torch.testing.assert_close(pitch, tower.unit * tower.output(hidden[0])[:, 0])
    with FlopCounterMode(display=False) as products:
        tower(x, style)
    assert "ContourTower.output" not in products.get_flop_counts()
