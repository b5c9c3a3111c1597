"""Small pieces used by every family. Tensors are [batch, channels, time]."""

from collections.abc import Sequence

import torch
from einops import rearrange, repeat
from torch import Tensor, nn
from torch.nn import functional as F


def length_mask(lengths: Tensor, size: int) -> Tensor:
    """[batch] -> [batch, 1, size], true below each length."""
    return torch.arange(size, device=lengths.device) < lengths[:, None, None]


def crop(sequence: Tensor, starts: Tensor, size: int) -> Tensor:
    """A window of `size` steps from each item, beginning at `starts` [batch]."""
    positions = starts[:, None] + torch.arange(size, device=starts.device)
    return sequence.gather(2, repeat(positions, "b t -> b c t", c=sequence.shape[1]))


def same_conv(inputs: int, outputs: int, kernel: int, dilation: int = 1, groups: int = 1) -> nn.Conv1d:
    """A convolution of odd kernel size that keeps the length."""
    return nn.Conv1d(inputs, outputs, kernel, padding=same_padding(kernel, dilation), dilation=dilation, groups=groups)


def same_padding(kernel: int, dilation: int) -> int:
    require_at_least(1, kernel=kernel, dilation=dilation)
    if kernel % 2 == 0:
        raise ValueError(f"a kernel size must be odd, not {kernel}")
    return dilation * (kernel - 1) // 2


def require_at_least(least: int, **sizes: int | Sequence[int]) -> None:
    """Checks a constructor's sizes, and lists of sizes, by their names."""
    for name, size in sizes.items():
        if any(item < least for item in (size if isinstance(size, Sequence) else [size])):
            raise ValueError(f"{name} must be at least {least}, not {size}")


def zeroed(conv: nn.Conv1d) -> nn.Conv1d:
    for parameter in conv.parameters():
        nn.init.zeros_(parameter)
    return conv


class AnyLayout(nn.Module):
    """A network that gives the same results whichever way its convolutions' outputs lie in memory.

    Its code calls `reshape` and never `view`, and its random draws follow the axes. `nn.cpu` and `nn.gpu` may then
    choose the layout.
    """


class Dropout(nn.Dropout):
    """Drops the same values whichever way its input lies in memory. torch's draws in memory's order."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input.contiguous(), self.p, inplace=self.inplace) if self.training and self.p > 0 else input


class Halves(nn.Module):
    """Splits the channels in two."""

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        first, second = x.chunk(2, dim=1)
        return first, second


class GatedTanh(nn.Module):
    """WaveNet's activation: one half of the channels gates the other."""

    def __init__(self) -> None:
        super().__init__()
        self.halves = Halves()

    def forward(self, x: Tensor) -> Tensor:
        content, opening = self.halves(x)
        return content.tanh() * opening.sigmoid()


class ChannelNorm(nn.LayerNorm):
    """Layer normalisation over the channels of [batch, channels, time]."""

    def forward(self, x: Tensor) -> Tensor:
        x = F.layer_norm(rearrange(x, "b c t -> b t c"), self.normalized_shape, self.weight, self.bias, self.eps)
        return rearrange(x, "b t c -> b c t")
