"""Convolutions along time, each by the fastest means.

Outputs have the usual shape, but lie in memory as [time, batch, channels]. Elementwise operations keep that order, so
the next convolution need not transpose them.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tts_trainer.nn.cpu.plans import Arrangement, Geometry, Plan, unfolded_plan
from tts_trainer.nn.cpu.product import has_memory, kernels_apply, multiply_into
from tts_trainer.nn.cpu.winograd import MOST_POINTS, winograd_plan

FEWEST_CHANNELS, FEWEST_VALUES = 32, 50_000  # below either, torch is as fast


def convolve_transposed(conv: Any, input: Tensor, output_size: list[int] | None = None) -> Tensor:
    if not (conv.training and kernels_apply(input) and input.ndim == 3 and output_size is None):
        return nn.ConvTranspose1d.forward(conv, input, output_size)
    geometry = (*conv.stride, 1), (*conv.padding, 0), (*conv.output_padding, 0), conv.groups, (*conv.dilation, 1)
    return _from_image(F.conv_transpose2d(_as_image(input), conv.weight[..., None], conv.bias, *geometry))


def convolve(conv: nn.Conv1d | nn.Conv2d, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Applies `conv` to each input, computing its weight once. An output's gradient crosses only its own input."""
    weight, bias = conv.weight, conv.bias
    shape = _geometry(conv, inputs) if conv.training and all(map(kernels_apply, (weight, *inputs))) else None
    if shape is not None and conv.groups == 1 and max(shape.inputs, shape.outputs) >= FEWEST_CHANNELS:
        views = (item.view_as(item) for item in (weight, *inputs))  # `_will_engine_execute_node` refuses a leaf
        outputs = _Products.apply(shape, *views)
        return [y if bias is None else y.add_(bias.view(-1, *[1] * len(shape.beside))) for y in outputs]
    if shape is not None and weight.ndim == 3 and conv.groups > 1:
        geometry = (shape.stride, 1), (shape.padding, 0), (shape.dilation, 1), conv.groups
        return [_from_image(F.conv2d(_as_image(x), weight[..., None], bias, *geometry)) for x in inputs]
    return [conv._conv_forward(x, weight, bias) for x in inputs]


def _geometry(conv: nn.Conv1d | nn.Conv2d, inputs: Sequence[Tensor]) -> Geometry | None:
    """Returns the geometry of a large enough convolution along time, or None if torch should run it."""
    x, (taps, *across) = inputs[0], conv.kernel_size
    fits = x.ndim == len(across) + 3 and x.shape[1] == conv.in_channels and all(x.shape == y.shape for y in inputs)
    values = x.numel() * max(1, conv.out_channels // conv.in_channels)
    if not fits or values < FEWEST_VALUES or conv.padding_mode != "zeros" or taps % 2 == 0:
        return None
    batch, channels, length, *columns = x.shape
    shape = Geometry(channels, conv.out_channels, taps, conv.stride[0], conv.dilation[0], length, (batch, *columns))
    along_time = not across or (across[0], conv.stride[1], conv.padding[1]) == (1, 1, 0)
    return shape if along_time and conv.padding[0] == shape.padding else None


def _as_image(x: Tensor) -> Tensor:
    """Rearranges to [1, channels, time, batch] with the channels last, so that torch keeps our order in memory."""
    return x.permute(2, 0, 1).contiguous()[None].permute(0, 3, 1, 2)


def _from_image(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).squeeze(0).permute(1, 2, 0)


@lru_cache(maxsize=4096)
def _plan(shape: Geometry, sequences: int) -> Plan:
    tiled = shape.stride == 1 and 1 < shape.taps < MOST_POINTS
    return winograd_plan(shape, sequences) if tiled else unfolded_plan(shape)


def _spread(arrangement: Arrangement, tensors: Sequence[Tensor]) -> Tensor:
    return arrangement.spread([x.movedim((2, 1), (0, -1)) for x in tensors])


def _collect(arrangement: Arrangement, values: Tensor, count: int) -> list[Tensor]:
    """Collects the outputs. `data` detaches each from the shared buffer, so that a caller may change it in place."""
    return [arrangement.collect(own).movedim((0, -1), (2, 1)).data for own in values.chunk(count, dim=1)]


class _Products(torch.autograd.Function):
    """Convolves by matrix products. It saves the inputs and the weight, and not their larger transforms."""

    @staticmethod
    def forward(ctx: Any, shape: Geometry, weight: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.shape, plan = shape, _plan(shape, len(inputs))
        ctx.save_for_backward(weight, *inputs)
        ctx.set_materialize_grads(False)
        at_points = _spread(plan.input, inputs)
        values = plan.output.room(*at_points.shape[:2], shape.outputs)
        for own, kernels in zip(values.split(plan.block, dim=2), weight.split(plan.block), strict=True):
            multiply_into(own, at_points, plan.weight.spread([kernels]).mT)
        return tuple(_collect(plan.output, values, len(inputs)))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        weight, *inputs = ctx.saved_tensors
        # `needs_input_grad` is true even for what `backward(inputs=...)` leaves out.
        of_weight, *of_inputs = (node and torch._C._will_engine_execute_node(node) for node, _ in ctx.next_functions)
        reached = {place: gradient for place, gradient in enumerate(gradients) if gradient is not None}
        if not reached:
            return (None,) * (2 + len(inputs))
        usual = not torch.is_grad_enabled() and all(map(has_memory, reached.values()))
        differentiate = _by_products if usual else _by_torch
        own = [inputs[place] for place in reached], list(reached.values())
        weight_gradient, input_gradients = differentiate(ctx.shape, weight, *own, bool(of_weight), any(of_inputs))
        by_place = dict(zip(reached, input_gradients, strict=False))  # empty if no input needs one
        return None, weight_gradient, *map(by_place.get, range(len(inputs)))


def _by_products(
    shape: Geometry, weight: Tensor, inputs: list[Tensor], gradients: list[Tensor], of_weight: bool, of_inputs: bool
) -> tuple[Tensor | None, list[Tensor]]:
    plan = _plan(shape, len(inputs))
    blocks = _spread(plan.output, gradients).split(plan.block, dim=2)
    return (
        _weight_gradient(plan, blocks, _spread(plan.input, inputs)).view(weight.shape) if of_weight else None,
        _collect(plan.input, _input_gradient(plan, blocks, weight), len(inputs)) if of_inputs else [],
    )


def _weight_gradient(plan: Plan, blocks: Sequence[Tensor], at_points: Tensor) -> Tensor:
    parts = []
    for block in blocks:
        values = plan.weight.room(len(block), block.shape[2], at_points.shape[2])
        multiply_into(values, block.mT, at_points)
        parts.append(plan.weight.collect(values))
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _input_gradient(plan: Plan, blocks: Sequence[Tensor], weight: Tensor) -> Tensor:
    for number, (block, own) in enumerate(zip(blocks, weight.split(plan.block), strict=True)):
        kernels = plan.weight.spread([own])
        if not number:  # only the kernels tell the depth
            total = plan.input.room(*block.shape[:2], kernels.shape[2])
        multiply_into(total, block, kernels, add=number > 0)
    return total


def _by_torch(
    shape: Geometry, weight: Tensor, inputs: list[Tensor], gradients: list[Tensor], *_: bool
) -> tuple[Tensor | None, list[Tensor]]:
    """Differentiates with torch, for unusual gradients and for `create_graph`, as in a gradient penalty."""
    axes = len(shape.beside)
    geometry = [shape.stride, 1][:axes], [shape.padding, 0][:axes], [shape.dilation, 1][:axes]
    of_inputs, of_weight, _ = torch.ops.aten.convolution_backward(
        torch.cat(gradients), torch.cat(inputs), weight, None, *geometry, False, [0] * axes, 1, [True, True, False]
    )
    return of_weight, list(of_inputs.chunk(len(inputs)))
