"""When this package's kernels stand in for torch's."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from tts_trainer.nn.cpu.product import has_memory, is_supported

_allowed = False


@contextmanager
def switched_on() -> Iterator[None]:
    """For all threads, if this machine supports the kernels."""
    global _allowed
    before, _allowed = _allowed, is_supported()
    try:
        yield
    finally:
        _allowed = before


def kernels_apply(x: Tensor) -> bool:
    """To real values in float32, outside torch.compile, torch.jit and torch.func."""
    if not _allowed or torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    plain = type(x) in (Tensor, nn.Parameter) and x.is_cpu and x.dtype == torch.float32 and has_memory(x)
    return plain and not torch.is_autocast_enabled("cpu") and not torch._C._are_functorch_transforms_active()
