"""WaveNet's gate, on [batch, channels, time] that lies in memory as our convolutions leave it."""

from typing import Any

import torch
from torch import Tensor

from tts_trainer.nn.cpu.switch import kernels_apply


def halves(x: Tensor) -> tuple[Tensor, Tensor]:
    """Of the channels."""
    if not torch.jit.is_scripting():  # noqa: SIM102, TorchScript skips a branch of just this form
        if kernels_apply(x) and x.requires_grad:  # their gradients are joined in the order of these axes
            first, second = x.permute(2, 0, 1).chunk(2, dim=2)
            return first.permute(1, 2, 0), second.permute(1, 2, 0)
    first, second = x.chunk(2, dim=1)
    return first, second


def gated_tanh(x: Tensor) -> Tensor:
    content, opening = halves(x)
    if not torch.jit.is_scripting():  # noqa: SIM102
        if kernels_apply(x) and x.requires_grad:
            return _Tanh.apply(content) * opening.sigmoid()
    return content.tanh() * opening.sigmoid()


class _Tanh(torch.autograd.Function):
    """By the sigmoid, since torch's tanh is MKL's, which on AMD's processors takes six times as long."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y = (2 * x).sigmoid_().mul_(2).sub_(1)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *ctx.saved_tensors)
