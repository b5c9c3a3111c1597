"""A matrix of eight rows, applied to each tile of a long sequence in one pass over a CPU's memory."""

import zlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tts_trainer.nn.jit import jit

Rows = tuple[np.ndarray, ...]
Loop = Callable[[np.ndarray, Rows], None]


class Tiling:
    """Tiles are as wide as the matrix and begin `step` apart. `spread` and `collect` are each other's transpose."""

    def __init__(self, matrix: np.ndarray, step: int) -> None:
        self.matrix, self.step = np.ascontiguousarray(matrix, np.float32), step
        self.overlap = matrix.shape[1] - step  # a multiple of the step

    def spread(self, sequence: Tensor) -> tuple[Tensor, ...]:
        """[tiles * step + overlap] -> [tiles] for each row."""
        return _Spread.apply(self, sequence)

    def collect(self, rows: Sequence[Tensor]) -> Tensor:
        """[tiles] for each row -> [tiles * step + overlap]."""
        if len({row.shape for row in rows}) != 1:  # the compiled loop checks no bounds
            raise ValueError(f"rows must be equally long, not {[len(row) for row in rows]}")
        return _Collect.apply(self, *rows)

    @cached_property
    def spreader(self) -> Loop:
        return _compile_spread(self.matrix, self.step)

    @cached_property
    def collectors(self) -> list[Loop]:
        """One for each stretch of `step` columns, so that no loop writes a place twice."""
        return [_compile_collect(part.copy()) for part in np.hsplit(self.matrix, self.matrix.shape[1] // self.step)]


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tiling: Tiling, sequence: Tensor) -> tuple[Tensor, ...]:
        ctx.tiling = tiling
        rows = tuple(sequence.new_empty((len(sequence) - tiling.overlap) // tiling.step) for _ in tiling.matrix)
        tiling.spreader(_array(sequence), tuple(map(_array, rows)))
        return rows

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, ctx.tiling.collect(gradients)


class _Collect(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tiling: Tiling, *rows: Tensor) -> Tensor:
        ctx.tiling = tiling
        sequence = rows[0].new_zeros(len(rows[0]) * tiling.step + tiling.overlap)
        arrays = tuple(map(_array, rows))
        for part, collect in enumerate(tiling.collectors):
            collect(_array(sequence)[part * tiling.step :], arrays)
        return sequence

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.tiling.spread(gradient)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


# The matrix is a constant and each row has a name, or else these loops are not vectorised and take 20 times as long.
def _compile_spread(matrix: np.ndarray, step: int) -> Loop:
    width = matrix.shape[1]

    def spread(sequence: np.ndarray, rows: Rows) -> None:
        def dot(row: int, tile: int) -> np.float32:
            total = np.float32(0)
            for place in range(width):
                total += matrix[row, place] * sequence[tile * step + place]
            return total

        a, b, c, d, e, f, g, h = rows
        for t in range(len(a)):
            a[t], b[t], c[t], d[t] = dot(0, t), dot(1, t), dot(2, t), dot(3, t)
            e[t], f[t], g[t], h[t] = dot(4, t), dot(5, t), dot(6, t), dot(7, t)

    return _compile(spread, matrix, step)


def _compile_collect(m: np.ndarray) -> Loop:
    step = m.shape[1]

    def collect(sequence: np.ndarray, rows: Rows) -> None:
        a, b, c, d, e, f, g, h = rows
        for t in range(len(a)):
            for i in range(step):
                half = m[0, i] * a[t] + m[1, i] * b[t] + m[2, i] * c[t] + m[3, i] * d[t]
                sequence[t * step + i] += half + m[4, i] * e[t] + m[5, i] * f[t] + m[6, i] * g[t] + m[7, i] * h[t]

    return _compile(collect, m, step)


def _compile(loop: Loop, matrix: np.ndarray, step: int) -> Loop:
    # numba keeps one cache index for each name, in which racing processes could swap two matrices' code.
    loop.__qualname__ += f"_{step}_{zlib.crc32(matrix.tobytes()):08x}"
    return jit(loop)
