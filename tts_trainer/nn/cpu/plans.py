"""A convolution as a batch of matrix products: [points, rows, depth] of inputs by [points, depth, outputs] of kernels.

Sequences lie as [time, ..., channels], so that a stretch of time is a few long rows.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Geometry:
    """Of a convolution that keeps the length, or divides it by its stride."""

    inputs: int
    outputs: int
    taps: int
    stride: int
    dilation: int
    length: int
    beside: tuple[int, ...]  # the batch, and the columns of a Conv2d

    @property
    def padding(self) -> int:
        return self.dilation * (self.taps - 1) // 2

    @property
    def output_length(self) -> int:
        return math.ceil(self.length / self.stride)


class Arrangement(ABC):
    """How a tensor enters the products. `collect` is the transpose of `spread`, and so also its gradient."""

    @abstractmethod
    def room(self, *shape: int) -> Tensor:
        """Where to put what `collect` will read."""

    @abstractmethod
    def spread(self, tensors: list[Tensor]) -> Tensor:
        """-> [points, the rows of each in turn, depth]."""

    @abstractmethod
    def collect(self, values: Tensor) -> Tensor:
        """From the rows of one."""


@dataclass(frozen=True)
class Plan:
    input: Arrangement
    weight: Arrangement
    output: Arrangement
    block: int  # output channels at a time


def stretch(sequence: Tensor, start: int, length: int) -> Tensor:
    """Of its time, contiguous, and with zeros where it reaches past either end."""
    inside = sequence[max(start, 0) : start + length]
    if len(inside) == length:
        return inside.contiguous()
    padded, before = sequence.new_empty(length, *sequence.shape[1:]), max(-start, 0)
    padded[:before], padded[before : before + len(inside)], padded[before + len(inside) :] = 0, inside, 0
    return padded
