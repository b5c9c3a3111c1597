"""Wide convolutions with fewer multiplications, for training on a CPU (Lavin and Gray 2015, arXiv:1509.09308).

A convolution is a product of polynomials. Evaluated at 8 points, it gives 4 outputs of a 5-tap kernel for 8
multiplications in place of 20, and its gradients save as much. In float32 it errs by about 2e-6 of the output.
That rounding, or a NaN, can cross from the start of one clip to the end of the one before it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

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
        batch, channels, length, columns = x.shape
        # The sequences lie end to end, so the zeros that open one also close the one before it.
        laid = F.pad(rearrange(x, "b c t column -> c b column t"), (PADDING, -(length + PADDING) % STEP))
        values = (item.view(channels, -1) for item in INPUT.spread(F.pad(laid.flatten(), (0, INPUT.overlap))))
        products = [product(*pair).flatten() for pair in zip(self.kernels, values, strict=True)]
        y = OUTPUT.collect(products).view(-1, batch, columns, laid.shape[3])
        y = rearrange(y[..., :length], "c b column t -> b c t column").clone(memory_format=torch.contiguous_format)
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
