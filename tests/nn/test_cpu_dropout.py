import pytest
import torch
from torch.nn import functional as F

from tts_trainer.nn import cpu
from tts_trainer.nn.cpu.applying import dropout
from tts_trainer.nn.cpu.product import is_supported

pytestmark = pytest.mark.skipif(not is_supported(), reason="needs x86 with AVX")


@pytest.mark.parametrize("inplace", [False, True])
def test_it_drops_what_torch_drops_of_a_contiguous_input(inplace):
    x = torch.randn(11, 3, 7).permute(1, 2, 0)
    torch.manual_seed(0)
    expected = F.dropout(x.contiguous(), 0.5)
    torch.manual_seed(0)
    with cpu.cpu_kernels():
        dropped = dropout(torch.nn.Dropout(0.5, inplace), x)
        assert torch.equal(dropout(torch.nn.Dropout(0.5).eval(), x), x)
    assert torch.equal(dropped, expected)
    assert (dropped is x) == inplace
    assert dropped.stride() == x.stride()
