"""Layers that several of StyleTTS 2's networks use. Sequences are [batch, channels, time], styles [batch, width]."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import weight_norm
from torch.utils.checkpoint import checkpoint

from tts_trainer.nn.layers import same_conv
from tts_trainer.precision import at_least_float32, full_precision

SLOPE = 0.2
SMALLEST_SNAKE_FREQUENCY = 1e-6  # below any in published weights, so those compute what they always did
MOST_NORM_GROUPS = 65_535  # CUDA's limit on the second axis of a grid


class Modulation(NamedTuple):
    """One norm's scale and shift: [batch * channels] for an instance norm, [batch, 1, channels] for a layer norm."""

    scale: Tensor
    shift: Tensor


class AdaptiveInstanceNorm(nn.Module):
    """Normalises each channel over time, then scales and shifts it as the style says."""

    def __init__(self, channels: int, style_width: int) -> None:
        super().__init__()
        self.affine = nn.Linear(style_width, 2 * channels)

    def forward(self, x: Tensor, style: Tensor | Modulation) -> Tensor:
        scale, shift = style if isinstance(style, Modulation) else modulations([self], style)[0]
        x = at_least_float32(x)
        if torch.compiler.is_compiling() or len(scale) > MOST_NORM_GROUPS:
            return torch.addcmul(shift.view(len(x), -1, 1), F.group_norm(x, x.shape[1]), scale.view(len(x), -1, 1))
        # With a group for each channel of each item, one kernel normalises, scales and shifts.
        return F.group_norm(rearrange(x, "b c t -> 1 (b c) t"), len(scale), scale, shift).view_as(x)


def modulations(norms: Sequence[AdaptiveInstanceNorm], style: Tensor) -> list[Modulation]:
    """Computes the scales and shifts of several norms of one width together, which takes fewer operations."""
    with full_precision(style.device):
        style = at_least_float32(style)
        values = [norm.affine(style) for norm in norms]
    joined = torch.cat(values, 1) if len(values) > 1 else values[0]
    scales, shifts = rearrange(joined, "b (n two c) -> two n (b c)", n=len(norms), two=2).unbind()
    return list(map(Modulation, (1 + scales).unbind(), shifts.unbind()))


class AdaptiveLayerNorm(nn.Module):
    """Normalises the channels of [batch, time, channels], then scales and shifts them as the style says."""

    def __init__(self, channels: int, style_width: int) -> None:
        super().__init__()
        self.affine = nn.Linear(style_width, 2 * channels)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        return self.modulate(F.layer_norm(x, [self.affine.out_features // 2]), self.modulation(style))

    def modulation(self, style: Tensor) -> Modulation:
        scale, shift = rearrange(at_least_float32(self.affine(style)), "b (two c) -> two b 1 c", two=2)
        return Modulation(1 + scale, shift)

    @staticmethod
    def modulate(normalised: Tensor, modulation: Modulation) -> Tensor:
        return modulation.scale * normalised + modulation.shift


class ConvBeforeNorm(nn.Conv1d):
    """A convolution that keeps the length, and skips the bias that the instance norm after it would remove.

    That bias has a gradient of pure rounding error, which Adam would turn into updates that differ between devices.
    It exists because published weights have it.
    """

    skips_bias = True

    def __init__(self, inputs: int, outputs: int, kernel: int, dilation: int = 1) -> None:
        super().__init__(inputs, outputs, kernel, padding=dilation * (kernel // 2), dilation=dilation)

    def forward(self, x: Tensor) -> Tensor:
        return self._conv_forward(x, self.weight, None)


class StyleBlock(nn.Module):
    """A residual block steered by a style. With `upsample`, it doubles the length."""

    def __init__(
        self, inputs: int, outputs: int, style_width: int, dropout: float = 0.0, upsample: bool = False
    ) -> None:
        super().__init__()
        self.first_norm = AdaptiveInstanceNorm(inputs, style_width)
        self.upsampler = (
            weight_norm(nn.ConvTranspose1d(inputs, inputs, 3, 2, 1, output_padding=1, groups=inputs))
            if upsample
            else None
        )
        self.first_conv = weight_norm(ConvBeforeNorm(inputs, outputs, 3))
        self.second_norm = AdaptiveInstanceNorm(outputs, style_width)
        self.second_conv = weight_norm(same_conv(outputs, outputs, 3))
        self.skip = weight_norm(nn.Conv1d(inputs, outputs, 1, bias=False)) if inputs != outputs else nn.Identity()
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        main, skip = F.leaky_relu(self.first_norm(x, style), SLOPE), self.skip(x)
        if self.upsampler is not None:
            main, skip = self.upsampler(main), skip.repeat_interleave(2, dim=2)
        main = self.first_conv(self.dropout(main))
        main = self.second_conv(self.dropout(F.leaky_relu(self.second_norm(main, style), SLOPE)))
        return (main + skip) / math.sqrt(2)


class Snake(nn.Module):
    """The activation x + sin²(ax) / a (Ziyin et al. 2020, arXiv:2006.08195). Training drives some `a` toward zero."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.frequency = nn.Parameter(torch.ones(1, channels, 1))

    def forward(self, x: Tensor) -> Tensor:
        # The value is held off zero but the gradient is not cut, so a frequency can pass through and recover.
        near_zero = self.frequency.detach().abs() < SMALLEST_SNAKE_FREQUENCY
        frequency = self.frequency.add(near_zero, alpha=2 * SMALLEST_SNAKE_FREQUENCY)
        plain = torch.jit.is_tracing() or torch.compiler.is_compiling()
        return (_Snake.forward if plain else _Snake.apply)(at_least_float32(x), frequency)


class _Snake(torch.autograd.Function):
    """Keeps its input alone for the backward pass, where autograd would keep four tensors of that size."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, frequency: Tensor) -> Tensor:
        return torch.addcmul(x, (frequency * x).sin().square(), frequency.reciprocal())

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        x, frequency = ctx.saved_tensors
        angle = frequency * x
        sine, cosine = angle.sin(), angle.cos()
        scaled = gradient * sine
        of_x = torch.addcmul(gradient, scaled, cosine, value=2)
        if not ctx.needs_input_grad[1]:
            return of_x, None
        summed = (scaled * torch.addcmul(sine, angle, cosine, value=-2)).sum_to_size(frequency.shape)
        return of_x, summed / -frequency.square()


class NormThenSnake(nn.Module):
    """The two steps that `trainer.compile` fuses. The layers are arguments, so units of one width compile once."""

    def forward(self, norm: AdaptiveInstanceNorm, snake: Snake, x: Tensor, modulation: Modulation) -> Tensor:
        return snake(norm(x, modulation))


class SnakeUnit(nn.Module):
    def __init__(self, channels: int, style_width: int, kernel: int, dilation: int) -> None:
        super().__init__()
        self.first_norm = AdaptiveInstanceNorm(channels, style_width)
        self.first_snake = Snake(channels)
        self.first_conv = weight_norm(ConvBeforeNorm(channels, channels, kernel, dilation))
        self.second_norm = AdaptiveInstanceNorm(channels, style_width)
        self.second_snake = Snake(channels)
        self.second_conv = weight_norm(same_conv(channels, channels, kernel))
        self.activation = NormThenSnake()

    def forward(self, x: Tensor, first: Modulation, second: Modulation) -> Tensor:
        hidden = self.first_conv(self.activation(self.first_norm, self.first_snake, x, first))
        return x + self.second_conv(self.activation(self.second_norm, self.second_snake, hidden, second))


class SnakeBlock(nn.Module):
    """One residual unit for each dilation. These hold most of a step's memory, unless told to `recompute`."""

    recompute = False

    def __init__(self, channels: int, style_width: int, kernel: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.units = nn.ModuleList(SnakeUnit(channels, style_width, kernel, dilation) for dilation in dilations)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        units = cast(Sequence[SnakeUnit], self.units)
        each = modulations([norm for unit in units for norm in (unit.first_norm, unit.second_norm)], style)
        for unit, pair in zip(units, zip(each[::2], each[1::2], strict=True), strict=True):
            if self.recompute and torch.is_grad_enabled():
                x = checkpoint(unit, x, *pair, use_reentrant=False, preserve_rng_state=False)
            else:
                x = unit(x, *pair)
        return x


def recompute_activations(network: nn.Module, recompute: bool) -> None:
    """Tells each block within `network` whether to keep only its input for the backward pass."""
    for block in network.modules():
        if isinstance(block, SnakeBlock):
            block.recompute = recompute


class BidirectionalLstm(nn.Module):
    """An LSTM over [batch, time, inputs] in both directions. Padding affects no item, and its outputs are zero.

    Items are reversed within their own lengths instead of being packed, which would need the lengths on the host.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        if outputs % 2:
            raise ValueError(f"a width that two LSTM directions share must be even, not {outputs}")
        self.onward = nn.LSTM(inputs, outputs // 2, batch_first=True)
        self.backward = nn.LSTM(inputs, outputs // 2, batch_first=True)

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        with full_precision(x.device):  # under bfloat16, cuDNN's would run in float16, with no loss scale
            return self._both_ways(at_least_float32(x), lengths)

    def _both_ways(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        if lengths is None:
            return torch.cat([self.onward(x)[0], self.backward(x.flip(1))[0].flip(1)], 2)
        steps = torch.arange(x.shape[1], device=x.device)[:, None]
        mirrored = lengths[:, None, None] - 1 - steps  # [batch, time, 1], negative in the padding

        def reverse(sequence: Tensor) -> Tensor:
            return sequence.gather(1, mirrored.clamp(min=0).expand_as(sequence))

        return torch.cat([self.onward(x)[0], reverse(self.backward(reverse(x))[0])], 2) * (mirrored >= 0)
