"""Against torch's product in float64."""

import os
import subprocess
import sys

import pytest
import torch

from tts_trainer.nn.cpu.product import is_supported, multiply_into

pytestmark = pytest.mark.skipif(not is_supported(), reason="needs x86 with AVX")


@pytest.fixture(autouse=True)
def mkl(request, monkeypatch):
    monkeypatch.setattr("tts_trainer.nn.cpu.product._mkl_is_faster", lambda: getattr(request, "param", False))


def view(shape, layout):
    """With NaN all around it, so that a stray read shows."""
    batch, rows, columns = shape
    whole = torch.full((batch, 2 * max(shape) + 2, 2 * max(shape) + 2), torch.nan)
    inner = {"rows": whole[:, 1:, 1:], "columns": whole[:, 1:, 1:].mT, "apart": whole[:, 1::2, 1::2]}[layout]
    return whole, inner[:, :rows, :columns].copy_(torch.randn(shape))


@pytest.mark.parametrize("mkl", [False, True], indirect=True)
@pytest.mark.parametrize("add", [False, True])
@pytest.mark.parametrize("layout", ["rows", "columns", "apart"])
@pytest.mark.parametrize(
    ("batch", "rows", "depth", "columns"), [(1, 1, 1, 1), (3, 7, 5, 31), (2, 23, 257, 64), (1, 777, 600, 45)]
)
def test_values(batch, rows, depth, columns, layout, add):
    torch.manual_seed(0)
    (_, left), (_, right) = view((batch, rows, depth), layout), view((batch, depth, columns), layout)
    around, out = view((batch, rows, columns), layout)
    exact = left.double() @ right.double() + add * out
    multiply_into(out, left, right, add)
    assert (out - exact).norm() <= 1e-6 * exact.norm()
    assert around.isnan().sum() == around.numel() - out.numel()


def product(left, right):
    multiply_into(out := left.new_empty(len(left), left.shape[1], right.shape[2]), left, right)
    return out


def test_the_number_of_threads_changes_no_bit():
    left, right, before, results = torch.randn(3, 900, 300), torch.randn(3, 300, 70), torch.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            torch.set_num_threads(threads)
            results.append(product(left, right))
    finally:
        torch.set_num_threads(before)
    assert all(torch.equal(results[0], other) for other in results[1:])


@pytest.mark.parametrize("right", [torch.ones(1, 4, 2), torch.ones(2, 3, 2), torch.ones(1, 3, 2, dtype=torch.float64)])
def test_what_does_not_fit_is_refused(right):
    with pytest.raises(ValueError, match="cannot multiply"):
        product(torch.ones(1, 2, 3), right)


def test_a_processor_with_only_avx2(tmp_path):
    script = """
import torch
from tts_trainer.nn.cpu import kernel, product
product._mkl_is_faster = lambda: False
left, right = torch.randn(2, 23, 300), torch.randn(2, 300, 45)
product.multiply_into(out := torch.empty(2, 23, 45), left, right)
assert kernel.LANES == 16 and torch.allclose(out, left @ right, atol=1e-3)
"""
    target = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=os.environ | target, check=True)
