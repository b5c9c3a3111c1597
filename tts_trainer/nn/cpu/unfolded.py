"""A convolution as one matrix product, with each window of its input as a row."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from tts_trainer.nn.cpu.plans import Arrangement, Geometry, Plan, stretch
from tts_trainer.nn.cpu.scratch import scratch


def unfolded_plan(shape: Geometry) -> Plan:
    output = _Rows((shape.output_length, *shape.beside), (shape.outputs,))
    pointwise = shape.taps == shape.stride == 1
    input = _Rows((shape.length, *shape.beside), (shape.inputs,)) if pointwise else _Windows(shape)
    return Plan(input, _Rows((shape.outputs,), (shape.inputs, shape.taps)), output, shape.outputs)


@dataclass(frozen=True)
class _Rows(Arrangement):
    rows: tuple[int, ...]
    depth: tuple[int, ...]

    def room(self, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=torch.float32, device="cpu")

    def spread(self, tensors: list[Tensor]) -> Tensor:
        joined = tensors[0] if len(tensors) == 1 else torch.stack(tensors)
        return joined.contiguous().view(1, -1, math.prod(self.depth))

    def collect(self, values: Tensor) -> Tensor:
        return values.view(*self.rows, *self.depth)


@dataclass(frozen=True)
class _Windows(Arrangement):
    shape: Geometry

    def room(self, *shape: int) -> Tensor:
        return scratch("input", *shape)

    def spread(self, tensors: list[Tensor]) -> Tensor:
        shape = self.shape
        windows = self.room(len(tensors), shape.output_length, *shape.beside, shape.inputs, shape.taps)
        for own, sequence in zip(windows, tensors, strict=True):
            padded = stretch(sequence, -shape.padding, shape.length + 2 * shape.padding)
            for tap in range(shape.taps):
                own[..., tap] = self._read_by(tap, padded)
        return windows.view(1, -1, shape.inputs * shape.taps)

    def collect(self, values: Tensor) -> Tensor:
        shape = self.shape
        windows = values.view(-1, *shape.beside, shape.inputs, shape.taps)
        padded = values.new_zeros(shape.length + 2 * shape.padding, *shape.beside, shape.inputs)
        for tap in range(shape.taps):
            self._read_by(tap, padded).add_(windows[..., tap])
        return padded[shape.padding : shape.padding + shape.length]

    def _read_by(self, tap: int, padded: Tensor) -> Tensor:
        return padded[tap * self.shape.dilation :: self.shape.stride][: self.shape.output_length]
