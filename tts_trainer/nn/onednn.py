"""Matrix products by oneDNN, the library behind torch's convolutions on a CPU.

torch gives its own products to MKL, which on AMD's processors reaches half the speed.
"""

from typing import Any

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
    """As `torch.mm`."""
    return _Product.apply(left.view_as(left), right.view_as(right))  # `_will_engine_execute_node` refuses a leaf


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        of_left, of_right = ctx.needs_input_grad
        ctx.save_for_backward(left if of_right else None, right if of_left else None)
        return _multiply(left, right)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        left, right = ctx.saved_tensors
        # `needs_input_grad` is true even for weights that `backward(inputs=...)` leaves out.
        of_left, of_right = (node and torch._C._will_engine_execute_node(node) for node, _ in ctx.next_functions)
        return product(gradient, right.T) if of_left else None, product(left.T, gradient) if of_right else None


def _multiply(left: Tensor, right: Tensor) -> Tensor:
    if not left.is_contiguous() and left.numel() > right.numel():  # the left is copied unless it is contiguous
        return _multiply(right.T.contiguous(), left.T).T
    dense = right if right.T.is_contiguous() else right.contiguous()
    return torch.ops.mkldnn._linear_pointwise(left, dense.T, None, "none", [], "")
