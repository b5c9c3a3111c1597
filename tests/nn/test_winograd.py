"""Against torch's own convolution in float64."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tts_trainer import load_config, train
from tts_trainer.models.vits.wavenet import WaveNet
from tts_trainer.nn import onednn
from tts_trainer.nn.discriminators import WaveDiscriminators
from tts_trainer.nn.winograd import (
    INPUT,
    KERNEL,
    OUTPUT,
    Winograd,
    WinogradConv1d,
    fastest_convolution,
    winograd_allowed,
)

pytestmark = pytest.mark.skipif(not onednn.can_use_onednn(torch.zeros(1)), reason="needs oneDNN on x86")


def assert_near(ours, exact, tolerance=1e-5):
    for own, theirs in zip(ours, exact, strict=True):
        assert own.shape == theirs.shape
        assert (own - theirs).norm() <= tolerance * theirs.norm()


def direct(x, weight, bias):
    return F.conv1d(x, weight, bias, padding=2) if x.ndim == 3 else F.conv2d(x, weight[..., None], bias, padding=(2, 0))


def winograd(x, weight, bias):
    return Winograd(weight, bias)(x)


def operands(shape, dtype):
    generator = torch.Generator().manual_seed(0)
    shapes = shape, (7, shape[1], 5), (7,)
    return [torch.randn(item, generator=generator).to(dtype).requires_grad_() for item in shapes]


@pytest.fixture
def allowed():
    with winograd_allowed():
        yield


@pytest.fixture
def products(monkeypatch):
    calls = []
    monkeypatch.setattr("tts_trainer.nn.winograd.product", lambda *pair: calls.append(None) or onednn.product(*pair))
    return calls


@pytest.mark.parametrize("length", [1, 2, 3, 4, 5, 6, 131])
@pytest.mark.parametrize(("batch", "columns"), [(1, ()), (3, ()), (1, (6,)), (2, (3,))])
def test_values_and_gradients(batch, length, columns):
    def results(convolve, dtype):
        inputs = operands((batch, 9, length, *columns), dtype)
        y = convolve(*inputs)
        return y, *torch.autograd.grad(y.square().sum(), inputs)

    assert_near(results(winograd, torch.float32), results(direct, torch.float64))


def test_a_gradient_penalty_reaches_the_weights():
    def results(convolve, dtype):
        inputs = operands((2, 9, 30), dtype)
        (slope,) = torch.autograd.grad(convolve(*inputs).square().sum(), inputs[0], create_graph=True)
        return torch.autograd.grad(slope.square().sum(), inputs)

    assert_near(results(winograd, torch.float32), results(direct, torch.float64))


def test_no_gradient_is_computed_for_weights_that_a_loss_does_not_train(products):
    x, weight, bias = operands((2, 9, 30), torch.float32)
    winograd(x, weight, bias).sum().backward(inputs=[x])
    assert len(products) == 8 + 8


@pytest.mark.parametrize(
    ("make", "apply"),
    [
        (lambda: WaveNet(192, 5, 2, 0), lambda net, x: [net(x.view(2, 192, 40), x.new_ones(2, 1, 40), None)]),
        (
            lambda: WaveDiscriminators([4, 256, 256], [3], [4, 256, 256]),
            lambda net, x: [maps[-2] for maps in net(x[:1600].view(2, 1, 800))],
        ),
    ],
)
def test_wide_networks_use_it_and_compute_the_same(make, apply, products, allowed):
    def results(network, x):
        outputs = apply(network, x)
        sum(item.square().sum() for item in outputs).backward()
        return *outputs, torch.cat([item.grad.flatten() for item in network.parameters() if item.grad is not None])

    torch.manual_seed(0)
    network, x = make(), torch.randn(2 * 192 * 40)
    exact = results(copy.deepcopy(network).double(), x.double())
    assert not products
    assert_near(results(network, x), exact, 1e-4)
    assert products


@pytest.mark.parametrize(
    "change", [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding": 0}, {"padding_mode": "reflect"}]
)
def test_other_convolutions_are_left_to_torch(change, allowed):
    x = torch.zeros(2, 256, 40)
    assert isinstance(fastest_convolution(nn.Conv1d(256, 256, 5, padding=2), x), Winograd)
    assert not isinstance(fastest_convolution(nn.Conv1d(256, 256, 5, **{"padding": 2} | change), x), Winograd)


def test_synthesis_autocast_and_function_transforms_are_left_to_torch(products, allowed):
    conv, x = WinogradConv1d(256, 256, 5, padding=2), torch.randn(2, 256, 40)
    with torch.autocast("cpu", torch.bfloat16):
        assert conv(x).dtype == torch.bfloat16
    assert torch.func.grad(lambda x: conv(x).sum())(x).shape == x.shape
    conv.eval()(x)
    assert not products


def test_unless_it_is_allowed_the_layer_is_a_plain_one(products):
    conv, x = WinogradConv1d(256, 256, 5, padding=2), torch.randn(2, 256, 40)
    with winograd_allowed():
        pass
    expected = F.conv1d(x, conv.weight, conv.bias, padding=2)
    assert torch.equal(conv(x), expected)
    assert torch.equal(torch.jit.script(conv)(x), expected)
    assert not products


def test_a_run_uses_it(products, spoken_corpus, tmp_path):
    wide = ["model.flow.channels=192", "model.flow.couplings=1", "batch.seconds=3", "trainer.rehearse=false"]
    run = [f"data.path={spoken_corpus}", f"run_dir={tmp_path}", "size=tiny", "trainer.accelerator=cpu"]
    train(load_config("vits_ms", [*run, *wide, "trainer.max_steps=1", "trainer.max_restarts=0"]))
    assert products


def test_each_compiled_loop_has_a_cache_of_its_own():
    loops = [loop for tiling in (INPUT, KERNEL, OUTPUT) for loop in (tiling.spreader, *tiling.collectors)]
    assert len({loop.__qualname__ for loop in loops}) == len(loops)
