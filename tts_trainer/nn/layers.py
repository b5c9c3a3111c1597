"""Small pieces used by every family. Tensors are [batch, channels, time]."""

import torch
from einops import rearrange, repeat
from torch import Tensor, nn
from torch.nn import functional as F

from tts_trainer.nn import cpu


def length_mask(lengths: Tensor, size: int) -> Tensor:
    """[batch] -> [batch, 1, size], true below each length."""
    return torch.arange(size, device=lengths.device) < lengths[:, None, None]


def crop(sequence: Tensor, starts: Tensor, size: int) -> Tensor:
    """A window of `size` steps from each item, beginning at `starts` [batch]."""
    positions = starts[:, None] + torch.arange(size, device=starts.device)
    return sequence.gather(2, repeat(positions, "b t -> b c t", c=sequence.shape[1]))


def same_conv(inputs: int, outputs: int, kernel: int, dilation: int = 1, groups: int = 1) -> nn.Conv1d:
    """A convolution of odd kernel size that keeps the length."""
    return nn.Conv1d(inputs, outputs, kernel, padding=_padding(kernel, dilation), dilation=dilation, groups=groups)


def fast_conv(inputs: int, outputs: int, kernel: int, dilation: int = 1, groups: int = 1) -> nn.Conv1d:
    """`same_conv`, by the CPU kernels where they apply. Its output is then not contiguous."""
    return cpu.Conv1d(inputs, outputs, kernel, padding=_padding(kernel, dilation), dilation=dilation, groups=groups)


def _padding(kernel: int, dilation: int) -> int:
    if kernel % 2 == 0:
        raise ValueError(f"a kernel size must be odd, not {kernel}")
    return dilation * (kernel - 1) // 2


def zeroed(conv: nn.Conv1d) -> nn.Conv1d:
    for parameter in conv.parameters():
        nn.init.zeros_(parameter)
    return conv


class ChannelNorm(nn.LayerNorm):
    """Layer normalisation over the channels of [batch, channels, time]."""

    def forward(self, x: Tensor) -> Tensor:
        x = F.layer_norm(rearrange(x, "b c t -> b t c"), self.normalized_shape, self.weight, self.bias, self.eps)
        return rearrange(x, "b t c -> b c t")
