"""The Triton kernel without a GPU: run by Triton's interpreter, and compiled for real cards."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

triton = pytest.importorskip("triton")

COMPARISON = """
import torch
from tests.vectors import case
from tts_trainer.nn.alignment import search_on_host
from tts_trainer.nn.alignment_kernel import search_on_device

for name in ("alignment", "alignment_ties"):
    given, expected = case("vits", name)
    assert torch.equal(search_on_device(given.scores, given.frame_lengths, given.token_lengths), expected.durations)
torch.manual_seed(0)
lengths = torch.tensor([50, 1, 37, 20, 9]), torch.tensor([37, 1, 37, 1, 5])
for scores in (torch.randn(5, 37, 50).transpose(1, 2), torch.randint(2, (5, 50, 37)).double()):
    assert torch.equal(search_on_device(scores, *lengths), search_on_host(scores, *lengths))
"""


def test_it_equals_the_search_on_the_host():
    environment = os.environ | {"TRITON_INTERPRET": "1"}  # read when the kernel is defined, hence a new process
    subprocess.run([sys.executable, "-c", COMPARISON], env=environment, cwd=Path(__file__).parents[2], check=True)


@pytest.mark.parametrize("capability", [75, 80, 90])
def test_it_compiles(capability, tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from tts_trainer.nn.alignment_kernel import search_kernel

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    types = ["*fp32", "*i64", "*i64", "*i64", "i32", "i32", "constexpr"]
    source = ASTSource(search_kernel, dict(zip(search_kernel.arg_names, types, strict=True)), {"LANES": 512})
    assert triton.compile(source, target=GPUTarget("cuda", capability, 32)).asm["cubin"]
