import pytest
import torch
from torch.nn import functional as F

from tts_trainer.nn import cpu
from tts_trainer.nn.cpu.product import is_supported

pytestmark = pytest.mark.skipif(not is_supported(), reason="needs x86 with AVX")


def dropped(x, rate, seed=0):
    torch.manual_seed(seed)
    with cpu.cpu_kernels():
        return cpu.Dropout(rate)(x)


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_it_drops_independently_at_its_rate_and_keeps_the_mean(rate):
    x = torch.ones(101, 99, 103).permute(2, 0, 1).requires_grad_()
    y = dropped(x, rate)
    assert y.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert (y == 0).float().mean() == pytest.approx(rate, abs=0.003)
    assert ((y[1:] == 0) & (y[:-1] == 0)).float().mean() == pytest.approx(rate**2, abs=0.003)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


def test_the_seed_of_torch_decides():
    x = torch.ones(100_000)
    assert torch.equal(dropped(x, 0.5), dropped(x, 0.5))
    assert not torch.equal(dropped(x, 0.5), dropped(x, 0.5, seed=1))


def test_otherwise_it_is_that_of_torch():
    x = torch.ones(100_000)
    torch.manual_seed(0)
    expected = F.dropout(x, 0.5)
    torch.manual_seed(0)
    assert torch.equal(torch.jit.script(cpu.Dropout(0.5))(x), expected)
    assert not torch.equal(dropped(x, 0.5), expected)
    with cpu.cpu_kernels():
        assert torch.equal(cpu.Dropout(0.5).eval()(x), x)
