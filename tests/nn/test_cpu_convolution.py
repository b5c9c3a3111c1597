"""Against torch's own convolution in float64."""

import copy

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn import functional as F

from tests.models.vits.batches import SMALL_PAPER, batch_of
from tests.support import objective_of, step_of, stepper_on
from tts_trainer import load_config, train
from tts_trainer.models.vits.hifigan import HifiGanDecoder
from tts_trainer.models.vits.latent import WaveNet
from tts_trainer.models.vits.text_encoder import TextEncoder
from tts_trainer.nn import cpu
from tts_trainer.nn.cpu import applying, convolution, product, winograd
from tts_trainer.nn.discriminators import WaveDiscriminators

pytestmark = pytest.mark.skipif(not product.is_supported(), reason="needs x86 with AVX")


class Conv1d(nn.Conv1d):
    forward = applying.FORWARDS[nn.Conv1d]


class ConvTranspose1d(nn.ConvTranspose1d):
    forward = applying.FORWARDS[nn.ConvTranspose1d]


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(convolution, "FEWEST_CHANNELS", 1)
    monkeypatch.setattr(convolution, "FEWEST_VALUES", 1)
    monkeypatch.setattr(winograd, "FEW_VALUES", 1)
    monkeypatch.setattr(winograd, "CACHED_WEIGHTS", 1)


@pytest.fixture(params=[False, True], ids=["own", "mkl"])
def kernels(at_any_size, request, monkeypatch):
    monkeypatch.setattr(product, "_mkl_is_faster", lambda: request.param)
    with cpu.cpu_kernels():
        yield


@pytest.fixture
def products(monkeypatch):
    calls = []
    monkeypatch.setattr(
        product, "_multiply_into", lambda *views, real=product._multiply_into: calls.append(real(*views))
    )
    return calls


def assert_same_as_in_float64(results, network, *inputs, tolerance=5e-5):
    exact = results(copy.deepcopy(network).double(), *(x.double().requires_grad_() for x in inputs))
    for own, theirs in zip(results(network, *(x.clone().requires_grad_() for x in inputs)), exact, strict=True):
        assert own.shape == theirs.shape
        assert (own - theirs).norm() <= tolerance * theirs.norm()


def values_and_gradients(conv, *inputs):
    outputs = convolution.convolve(conv, inputs)
    return *outputs, *torch.autograd.grad(sum(y.square().sum() for y in outputs), [*inputs, *conv.parameters()])


@pytest.mark.parametrize("length", [1, 2, 5, 12, 131, 1500])
@pytest.mark.parametrize(
    ("taps", "stride", "dilation"),
    [(1, 1, 1), (3, 1, 1), (5, 1, 1), (7, 1, 3), (11, 1, 1), (11, 1, 5), (15, 1, 1), (1, 2, 1), (5, 3, 1), (3, 2, 2)],
)
def test_values_and_gradients(taps, stride, dilation, length, kernels, products):
    torch.manual_seed(0)
    conv = nn.Conv1d(9, 37, taps, stride, dilation * (taps // 2), dilation)
    assert_same_as_in_float64(values_and_gradients, conv, torch.randn(3, 9, length))
    assert products


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize("length", [1, 4, 50])
def test_several_images_at_once(stride, length, kernels, products):
    torch.manual_seed(0)
    conv = nn.Conv2d(9, 7, (5, 1), (stride, 1), (2, 0), bias=False)
    assert_same_as_in_float64(values_and_gradients, conv, *torch.randn(2, 2, 9, length, 6))
    assert products


@pytest.mark.parametrize(
    "conv",
    [
        nn.Conv1d(8, 8, 3, padding=9, dilation=9, groups=8),
        nn.Conv1d(8, 16, 41, 4, padding=20, groups=2),
        nn.Conv1d(8, 8, 5),
        nn.Conv1d(8, 8, 5, padding="same"),
        nn.Conv1d(8, 8, 4, padding=1),
        nn.Conv1d(8, 8, 5, padding=2, padding_mode="reflect"),
        nn.Conv2d(8, 8, 3, padding=1),
        nn.Conv2d(8, 8, (3, 1), (1, 2), (1, 0)),
    ],
    ids=str,
)
def test_other_kinds(conv, kernels):
    assert_same_as_in_float64(values_and_gradients, conv, torch.randn(2, 8, *[30] * len(conv.kernel_size)))


@pytest.mark.parametrize("stride", [1, 3])
def test_a_gradient_penalty_reaches_the_weights(stride, kernels):
    def results(conv, x):
        (slope,) = torch.autograd.grad(conv(x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, *conv.parameters()])

    assert_same_as_in_float64(results, Conv1d(9, 7, 5, stride, 2), torch.randn(2, 9, 30))


@pytest.mark.parametrize("taps", [1, 5])
def test_gradients_without_memory_of_their_own(taps, kernels):
    def results(conv, x):
        y = conv(x)
        (zeros,) = torch.autograd.grad(y.sgn().sum(), x, retain_graph=True)
        return zeros, *torch.autograd.grad(y, x, torch.stack([y, y.square()]), is_grads_batched=True)

    assert_same_as_in_float64(results, Conv1d(9, 7, taps, padding=taps // 2), torch.randn(2, 9, 30))


def test_fake_tensors_and_empty_batches_are_left_to_torch(kernels, products):
    with FakeTensorMode():
        assert Conv1d(8, 6, 5, padding=2)(torch.empty(2, 8, 40)).shape == (2, 6, 40)
    assert ConvTranspose1d(8, 6, 4, 2, 1)(torch.empty(0, 8, 5)).shape == (0, 6, 10)
    assert not products


def test_without_numbas_compiler_torch_does_the_work(at_any_size, products, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    with cpu.cpu_kernels():
        Conv1d(8, 8, 5, padding=2)(torch.randn(2, 8, 40))
    assert not products


@pytest.mark.parametrize("parts", [SMALL_PAPER, ["size=tiny"]])
def test_a_whole_step_differs_only_in_rounding(parts, at_any_size, products):
    torch.manual_seed(0)
    objective = objective_of("vits_ms", [*parts, "objective.discriminators_from=0", "model.text_encoder.dropout=0.3"])
    plain, fast = (stepper_on(copy.deepcopy(objective), torch.device("cpu")) for _ in range(2))
    step = step_of(objective, batch_of(40, 33), 1)
    with cpu.cpu_kernels(*fast.replicas.objectives):
        metrics = fast.step(step).metrics
    assert products
    assert not any("forward" in vars(module) for module in fast.replicas.primary.modules())
    torch.testing.assert_close(metrics, plain.step(step).metrics, rtol=1e-3, atol=0)


def test_they_reach_only_the_networks_that_are_named_and_allow_any_layout(at_any_size, products):
    named, other, unmarked, x = WaveNet(8, 5, 1, 0), WaveNet(8, 5, 1, 0), nn.Conv1d(8, 8, 1), torch.randn(2, 8, 9)
    with cpu.cpu_kernels(named, unmarked):
        unmarked(other(x, x[:, :1], None))
        assert not products
        named(x, x[:, :1], None)
    assert products


def test_a_loss_costs_only_the_gradients_that_it_needs(kernels, monkeypatch):
    conv, shapes = nn.Conv1d(9, 7, 1), []
    real, fake = (torch.randn(2, 9, 30, requires_grad=True) for _ in range(2))
    _, judged = convolution.convolve(conv, [real, fake])
    monkeypatch.setattr(convolution, "multiply_into", lambda _, left, *__, **___: shapes.append(left.shape))
    judged.sum().backward(inputs=[fake])
    assert shapes == [(1, 2 * 30, 7)]


@pytest.mark.parametrize(
    ("make", "apply"),
    [
        (lambda: WaveNet(40, 5, 2, 0), lambda net, x: [net(x.view(2, 40, 20), x.new_ones(2, 1, 20), None)]),
        (
            lambda: WaveDiscriminators([4, 16, 16], [3], [4, 40, 40]),
            lambda net, x: [maps[-2] for side in net.compare(*x.view(2, 2, 1, 400)) for maps in side],
        ),
        (
            lambda: HifiGanDecoder(40, 64, [4, 2], [8, 4], [3, 11], [[1, 3], [1, 5]], True, 0),
            lambda net, x: [net(x.view(2, 40, 20), None)],
        ),
        (
            lambda: TextEncoder(9, 40, 8, 64, 2, 2, 3, 4, 0.0),
            lambda net, _: net(torch.arange(40).view(2, 20) % 9, torch.ones(2, 1, 20, dtype=torch.bool)),
        ),
    ],
)
def test_networks_compute_the_same(make, apply, kernels, products):
    def results(network, x):
        with cpu.cpu_kernels(network):
            outputs = apply(network, x)
            sum(item.sin().sum() for item in outputs).backward()
        return *outputs, torch.cat([item.grad.flatten() for item in network.parameters() if item.grad is not None])

    torch.manual_seed(0)
    assert_same_as_in_float64(results, make(), torch.randn(1600), tolerance=1e-4)
    assert products


def test_synthesis_autocast_and_function_transforms_are_left_to_torch(kernels, products):
    conv, x = Conv1d(8, 8, 5, padding=2), torch.randn(2, 8, 40)
    with torch.autocast("cpu", torch.bfloat16):
        assert conv(x).dtype == torch.bfloat16
    assert torch.func.grad(lambda x: conv(x).sum())(x).shape == x.shape
    conv.eval()(x)
    assert not products


def test_unless_it_is_switched_on_the_layer_is_a_plain_one(at_any_size, products):
    conv, x = Conv1d(8, 8, 5, padding=2), torch.randn(2, 8, 40)
    with cpu.cpu_kernels():
        pass
    expected = F.conv1d(x, conv.weight, conv.bias, padding=2)
    assert torch.equal(conv(x), expected)
    assert not products


def test_a_run_uses_it(at_any_size, products, spoken_corpus, tmp_path):
    run = [f"data.path={spoken_corpus}", f"run_dir={tmp_path}", "size=tiny", "trainer.accelerator=cpu"]
    brief = ["batch.seconds=3", "trainer.rehearse=false", "trainer.max_steps=1", "trainer.max_restarts=0"]
    train(load_config("vits_ms", [*run, *brief]))
    assert products


@pytest.mark.parametrize("settings", [{"stride": 4, "padding": 2}, {"stride": 3, "output_padding": 1, "groups": 2}])
def test_a_transposed_convolution(settings, kernels):
    def results(conv, x):
        y = conv(x)
        return y, *torch.autograd.grad(y.square().sum(), [x, *conv.parameters()])

    conv, plain, x = (
        ConvTranspose1d(8, 6, 8, **settings),
        nn.ConvTranspose1d(8, 6, 8, **settings),
        torch.randn(3, 8, 9),
    )
    plain.load_state_dict(conv.state_dict())
    assert_same_as_in_float64(results, conv, x)
    assert torch.equal(conv.eval()(x), plain(x))
    conv.train()
    longer = [plain(x).shape[2] + 1]
    assert torch.equal(conv(x, longer), plain(x, longer))
