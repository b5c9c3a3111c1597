"""A rational-quadratic spline (Durkan et al. 2019, Neural Spline Flows, arXiv:1906.04032).

It is the identity outside [-BOUND, BOUND]. Positions there are clamped and the results replaced, rather than selected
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
        xs, ys = _knots(torch.stack([widths, heights]))
        return cls(xs, ys, F.pad(MIN_SLOPE + F.softplus(inner_slopes), (1, 1), value=1.0))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The transformed values, and the logarithm of the derivative."""
        left, width, bottom, height, first, second = self._bin_of(x, self.xs)
        slope, t = height / width, F.hardtanh((x - left) / width, 0.0, 1.0)
        # The paper's equations 4 and 5, with each quadratic in t written as an interpolation between these two lines.
        early, late = first.lerp(slope, t), slope.lerp(second, t)
        reciprocal = late.lerp(early, t).reciprocal()
        y, ratio = bottom + height * t * early * reciprocal, slope * reciprocal
        inside = x.abs() <= BOUND
        return torch.where(inside, y, x), (early.lerp(late, t) * ratio * ratio).log() * inside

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
        tables = torch.stack([self.xs, self.ys, self.slopes])
        ends = torch.cat([index, index + 1], dim=-1).expand(3, *index.shape[:-1], 2)
        (left, right), (bottom, top), (first, second) = (pair.unbind(-1) for pair in tables.gather(-1, ends))
        return left, right - left, bottom, top - bottom, first, second


def _knots(logits: Tensor) -> Tensor:
    """Every bin has MIN_SHARE of the interval, and the logits share out the rest."""
    bins = logits.shape[-1]
    least = torch.linspace(
        -BOUND, BOUND * (2 * MIN_SHARE * bins - 1), bins + 1, dtype=logits.dtype, device=logits.device
    )
    return least.add(F.pad(logits.softmax(-1).cumsum(-1), (1, 0)), alpha=2 * BOUND * (1 - MIN_SHARE * bins))
