"""Batched matrix products between views of any strides, on torch's threads, and the switch that enables them.

torch's own go to MKL. On Intel's processors that is the fastest for all but thin products, whose views it would copy.
On AMD's it is several times slower than our kernel.
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor, nn

_TORCH = ctypes.CDLL(torch._C.__file__)
THIN = 16  # rows and depth, as in Winograd's transforms
OPERATOR = "tts_trainer::multiply_into"  # so that profilers and FLOP counters see it
torch.library.define(OPERATOR, "(Tensor(a!) out, Tensor left, Tensor right, bool add) -> ()")
_allowed = False


def is_supported() -> bool:
    compiles = os.environ.get("NUMBA_DISABLE_JIT", "0") == "0"
    return (
        compiles and torch.backends.cpu.get_cpu_capability().startswith("AVX") and hasattr(_TORCH, "torch_parallel_for")
    )


def has_memory(x: Tensor) -> bool:
    """Returns false for empty tensors, and for autograd's lazy zeros and batched gradients, which have no storage."""
    return torch._C._has_storage(x) and x.data_ptr() != 0


def multiply_into(out: Tensor, left: Tensor, right: Tensor, add: bool = False) -> None:
    """Sets `out` to `left @ right`, or adds that. It is fastest where the rows of `out` and `right` are contiguous."""
    watched = torch._C._len_torch_dispatch_stack() or torch.autograd._profiler_enabled()
    (torch.ops.tts_trainer.multiply_into.default if watched else _multiply_into)(out, left, right, add)


def _multiply_into(out: Tensor, left: Tensor, right: Tensor, add: bool) -> None:
    (batch, rows, columns), depth = out.shape, left.shape[2]
    fit = left.shape == (batch, rows, depth) and right.shape == (batch, depth, columns) and depth > 0
    if fit and not out.numel():
        return
    readable = all(view.is_cpu and view.dtype == torch.float32 and has_memory(view) for view in (out, left, right))
    if not fit or not readable:  # the kernel checks nothing
        raise ValueError(f"cannot multiply {left.shape} by {right.shape} into {out.shape}, or not all hold float32")
    if max(rows, depth) > THIN and _mkl_is_faster():
        with torch.no_grad():
            out.baddbmm_(left, right, beta=int(add))
        return
    shares = torch.get_num_threads()
    views = (number for view in (out, left, right) for number in (view.data_ptr(), *view.stride()))
    arguments = (ctypes.c_int64 * 18)(*views, batch, rows, depth, columns, add, shares)  # see kernel._multiply
    if _TORCH.torch_parallel_for(*map(ctypes.c_int64, (0, shares, 1)), _kernel(), arguments):
        raise RuntimeError("torch could not run a matrix product on its threads")


torch.library.impl(OPERATOR, "cpu", _multiply_into)


@cache
def _mkl_is_faster() -> bool:
    capabilities: dict[str, str] = getattr(torch.cpu, "get_capabilities", dict)()  # older releases lack it
    return torch.backends.mkl.is_available() and "Intel" in capabilities.get("cpu_name", "")


@cache
def _kernel() -> ctypes.c_void_p:
    from tts_trainer.nn.cpu.kernel import compiled  # numba is slow to import, and synthesis never needs it

    return ctypes.c_void_p(compiled.address)


@contextmanager
def switched_on() -> Iterator[None]:
    """Enables the kernels for all threads, if this machine supports them."""
    global _allowed
    before, _allowed = _allowed, is_supported()
    try:
        yield
    finally:
        _allowed = before


def kernels_apply(x: Tensor) -> bool:
    """Returns whether the kernels are on and `x` is plain float32, outside torch.compile, torch.jit and torch.func."""
    if not _allowed or torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    plain = type(x) in (Tensor, nn.Parameter) and x.is_cpu and x.dtype == torch.float32 and has_memory(x)
    return plain and not torch.is_autocast_enabled("cpu") and not torch._C._are_functorch_transforms_active()
