"""Matrix products by oneDNN, the library behind torch's convolutions on a CPU.

torch gives its own products to MKL, which on AMD's processors reaches half the speed.
"""

import torch
from torch import Tensor


def can_use_onednn(x: Tensor) -> bool:
    """In plain float32 on an x86 processor, outside torch.compile, torch.jit and torch.func."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active():
        return False
    if x.device.type != "cpu" or x.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return False
    available = torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)
    return available and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def product(left: Tensor, right: Tensor) -> Tensor:
    """As `torch.mm`, which takes over when a gradient is wanted."""
    if torch.is_grad_enabled() and (left.requires_grad or right.requires_grad):
        return left @ right
    if not left.is_contiguous() and left.numel() > right.numel():  # the left is copied unless it is contiguous
        return product(right.T.contiguous(), left.T).T
    dense = right if right.T.is_contiguous() else right.contiguous()
    return torch.ops.mkldnn._linear_pointwise(left, dense.T, None, "none", [], "")
