"""Wide convolutions with fewer multiplications, for training on a CPU (Lavin and Gray 2015, arXiv:1509.09308).

A convolution is a product of polynomials. Evaluated at 8 points, it gives 4 outputs of a 5-tap kernel for 8
multiplications in place of 20, and its gradients save as much. In float32 it errs by about 2e-6 of the output.
That rounding, or a NaN, can cross from the start of one clip to the end of the one before it.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from tts_trainer.nn.onednn import can_use_onednn, product
from tts_trainer.nn.tiles import Tiling

TAPS, STEP, PADDING = 5, 4, 2
POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # and infinity; more points would cost accuracy
FEWEST_WEIGHTS, FEWEST_POSITIONS = 300_000, 64  # below either, the transforms cost about what they save


def _evaluation(coefficients: int) -> np.ndarray:
    """From a polynomial's coefficients to its values at the points."""
    return np.vstack([np.vander(POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])


KERNEL, OUTPUT = Tiling(_evaluation(TAPS), TAPS), Tiling(_evaluation(STEP), STEP)
INPUT = Tiling(np.linalg.inv(_evaluation(TAPS + STEP - 1)).T.round(12), STEP)


class Winograd:
    """A convolution that keeps the length. Its kernel is transformed once, for any number of calls."""

    allowed = False

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.kernels = [item.view(weight.shape[:2]) for item in KERNEL.spread(weight.flatten())]
        self.bias = bias

    def __call__(self, x: Tensor) -> Tensor:
        """Along the time of [batch, channels, time], or of [batch, channels, time, columns]."""
        if x.ndim == 3:
            return self(x.unsqueeze(3)).squeeze(3)
        y = _Convolution.apply(x.view_as(x), *self.kernels)  # `_will_engine_execute_node` refuses a leaf
        return y if self.bias is None else y.add_(self.bias[:, None, None])


class WinogradConv1d(nn.Conv1d):
    """Uses `Winograd` where that is faster."""

    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # TorchScript skips a branch of just this form
            return fastest_convolution(self, input)(input)
        return self._conv_forward(input, self.weight, self.bias)


@contextmanager
def winograd_allowed() -> Iterator[None]:
    """For all threads. It is otherwise off, since torch's tracers and forward-mode gradients cannot follow it."""
    before, Winograd.allowed = Winograd.allowed, True
    try:
        yield
    finally:
        Winograd.allowed = before


def fastest_convolution(conv: nn.Conv1d | nn.Conv2d, x: Tensor) -> Callable[[Tensor], Tensor]:
    """`conv` for inputs like `x`. A parametrised weight is computed once for all of them."""
    if Winograd.allowed and conv.training and torch.is_grad_enabled() and can_use_onednn(x) and _suits(conv, x):
        return Winograd(conv.weight, conv.bias)
    return partial(conv._conv_forward, weight=conv.weight, bias=conv.bias)


def _suits(conv: nn.Conv1d | nn.Conv2d, x: Tensor) -> bool:
    plain = conv.groups == 1 and {*conv.stride, *conv.dilation} == {1} and conv.padding_mode == "zeros"
    along_time = (conv.kernel_size, conv.padding) in (((TAPS,), (PADDING,)), ((TAPS, 1), (PADDING, 0)))
    fits = x.ndim == len(conv.kernel_size) + 2 and x.shape[1] == conv.in_channels
    wide = conv.in_channels * conv.out_channels * TAPS >= FEWEST_WEIGHTS
    return plain and along_time and fits and wide and x.numel() >= FEWEST_POSITIONS * conv.in_channels


class _Convolution(torch.autograd.Function):
    """It keeps the input for the backward pass, and not its values at the points, which are twice as large."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *kernels: Tensor) -> Tensor:
        ctx.save_for_backward(x, *kernels)
        return _from_points(map(product, kernels, _to_points(x, INPUT, PADDING)), OUTPUT, 0, x.shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, *kernels), at_points = ctx.saved_tensors, _to_points(gradient, OUTPUT, 0)
        # `needs_input_grad` is true even for weights that `backward(inputs=...)` leaves out.
        nodes = (node for node, _ in ctx.next_functions[:2])
        x_wanted, kernels_wanted = (node and torch._C._will_engine_execute_node(node) for node in nodes)
        of_x = None
        if x_wanted:
            of_x = _from_points(map(product, (kernel.T for kernel in kernels), at_points), INPUT, PADDING, x.shape)
        if kernels_wanted:
            return of_x, *map(product, at_points, (values.T for values in _to_points(x, INPUT, PADDING)))
        return of_x, *[None] * len(kernels)


def _to_points(x: Tensor, tiling: Tiling, start: int) -> list[Tensor]:
    """[batch, channels, time, columns] -> [channels, tiles] for each point."""
    batch, channels, length, columns = x.shape
    laid = x.new_zeros(batch * channels * _room(length) * columns + tiling.overlap)
    _sequences(laid, tiling, start, x.shape).copy_(x)
    return [row.view(channels, -1) for row in tiling.spread(laid)]


def _from_points(values: Iterable[Tensor], tiling: Tiling, start: int, shape: torch.Size) -> Tensor:
    """The transpose of `_to_points`."""
    laid = tiling.collect([item.flatten() for item in values])
    return _sequences(laid, tiling, start, shape).clone(memory_format=torch.contiguous_format)


def _sequences(laid: Tensor, tiling: Tiling, start: int, shape: torch.Size) -> Tensor:
    """A view as [batch, channels, time, columns]. They lie end to end, so one gap of zeros pads two."""
    batch, _, length, columns = shape
    rooms = laid[: len(laid) - tiling.overlap].view(-1, batch, columns, _room(length))
    return rearrange(rooms[..., start : start + length], "c b column t -> b c t column")


def _room(length: int) -> int:
    return STEP * math.ceil((length + PADDING) / STEP)
