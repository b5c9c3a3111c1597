"""A rational-quadratic spline (Durkan et al. 2019, Neural Spline Flows, arXiv:1906.04032).

It is the identity outside [-BOUND, BOUND]. Inputs there are clamped and the results replaced, rather than selected
by a mask, so no input leaves it with an empty tensor and the host never waits for a count.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

BOUND = 5.0
MIN_SHARE = 1e-3  # of the interval, for each bin
MIN_SLOPE = 1e-3


@dataclass(frozen=True)
class Spline:
    """One spline for each element of the input, given by its knots [..., bins + 1]."""

    xs: Tensor
    ys: Tensor
    slopes: Tensor

    @classmethod
    def from_logits(cls, widths: Tensor, heights: Tensor, inner_slopes: Tensor) -> Self:
        return cls(_knots(widths), _knots(heights), F.pad(MIN_SLOPE + F.softplus(inner_slopes), (1, 1), value=1.0))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The transformed values, and the logarithm of the derivative."""
        clamped = x.clamp(-BOUND, BOUND)
        left, width, bottom, height, first, second = self._bin_of(clamped, self.xs)
        slope = height / width
        t = (clamped - left) / width
        mixed = t * (1 - t)
        denominator = slope + (first + second - 2 * slope) * mixed
        y = bottom + height * (slope * t.square() + first * mixed) / denominator
        derivative = (second * t.square() + 2 * slope * mixed + first * (1 - t).square()) * (slope / denominator) ** 2
        inside = x.abs() <= BOUND
        return torch.where(inside, y, x), torch.where(inside, derivative.log(), 0.0)

    def inverse(self, y: Tensor) -> Tensor:
        clamped = y.clamp(-BOUND, BOUND)
        left, width, bottom, height, first, second = self._bin_of(clamped, self.ys)
        slope, rise = height / width, clamped - bottom
        bend = rise * (first + second - 2 * slope)
        a, b, c = height * (slope - first) + bend, height * first - bend, -slope * rise
        root = (b.square() - 4 * a * c).clamp(min=0).sqrt()  # rounding can take the discriminant below zero
        return torch.where(y.abs() <= BOUND, left + width * 2 * c / (-b - root), y)

    def _bin_of(self, values: Tensor, knots: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
        """The left edge, width, bottom, height and two slopes of the bin that each value lies in along `knots`."""
        index = (values[..., None] >= knots[..., 1:-1]).sum(-1, keepdim=True)
        ends = torch.cat([index, index + 1], dim=-1)
        (left, right), (bottom, top), (first, second) = (
            table.gather(-1, ends).unbind(-1) for table in (self.xs, self.ys, self.slopes)
        )
        return left, right - left, bottom, top - bottom, first, second


def _knots(logits: Tensor) -> Tensor:
    shares = MIN_SHARE + (1 - MIN_SHARE * logits.shape[-1]) * logits.softmax(-1)
    inner = 2 * BOUND * shares[..., :-1].cumsum(-1) - BOUND
    return F.pad(F.pad(inner, (1, 0), value=-BOUND), (0, 1), value=BOUND)
