"""Substitutes the fast layers into plain networks: the convolutions, and the few layers that read their outputs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrize import type_before_parametrizations

from tts_trainer.nn import layers, losses
from tts_trainer.nn.cpu.convolution import convolve, convolve_transposed
from tts_trainer.nn.cpu.product import kernels_apply, switched_on
from tts_trainer.nn.discriminators import ConvDiscriminator, Discriminators
from tts_trainer.nn.substitution import Substitute, any_layout_modules, substituted


@contextmanager
def cpu_kernels(*networks: nn.Module) -> Iterator[None]:
    """Trains the `AnyLayout` parts of `networks` with the fast kernels.

    It holds for all threads, and belongs around the backward too. Tracers and forward-mode gradients cannot follow it.
    """
    with switched_on(), substituted(item for network in networks for item in _substitutes(network)):
        yield


def _substitutes(network: nn.Module) -> Iterator[Substitute]:
    for module in any_layout_modules(network):
        if forward := FORWARDS.get(type_before_parametrizations(module)):
            yield Substitute(module, "forward", MethodType(forward, module))
    for module in network.modules():
        if isinstance(module, ConvDiscriminator):
            yield Substitute(module, "convolve", convolve)
        elif isinstance(module, Discriminators):
            yield Substitute(module, "feature_loss", feature_loss)


def dropout(layer: nn.Dropout, input: Tensor) -> Tensor:
    """Drops the values that torch's dropout would drop of a contiguous input, and keeps the input's layout."""
    if layer.training and kernels_apply(input) and not input.is_contiguous():
        factors = F.dropout(input.new_ones(input.shape), layer.p, inplace=True)
        return input.mul_(factors) if layer.inplace else input * factors
    return F.dropout(input, layer.p, layer.training, layer.inplace)


def halves(x: Tensor) -> tuple[Tensor, Tensor]:
    """Splits the channels in two, so that the halves' gradients are joined in our convolutions' layout."""
    if kernels_apply(x) and x.requires_grad:
        first, second = x.permute(2, 0, 1).chunk(2, dim=2)
        return first.permute(1, 2, 0), second.permute(1, 2, 0)
    first, second = x.chunk(2, dim=1)
    return first, second


def gated_tanh(x: Tensor) -> Tensor:
    content, opening = halves(x)
    return (_Tanh.apply(content) if kernels_apply(x) and x.requires_grad else content.tanh()) * opening.sigmoid()


class _Tanh(torch.autograd.Function):
    """Computes tanh from the sigmoid. torch's tanh is MKL's, which takes six times as long on AMD's processors."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y = (2 * x).sigmoid_().mul_(2).sub_(1)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *ctx.saved_tensors)


def feature_loss(real: Sequence[losses.FeatureMaps], fake: Sequence[losses.FeatureMaps]) -> Tensor:
    pairs = losses.paired_maps(real, fake)
    if all(kernels_apply(fake_map) and not real_map.is_inference() for real_map, fake_map in pairs):
        return torch.stack([_MeanDistance.apply(fake_map, real_map) for real_map, fake_map in pairs]).sum()
    return losses.feature_loss(real, fake)


class _MeanDistance(torch.autograd.Function):
    """The mean absolute difference from a constant. It keeps the maps, which stay anyway, and not their difference."""

    @staticmethod
    def forward(ctx: Any, fake: Tensor, real: Tensor) -> Tensor:
        ctx.save_for_backward(fake, real)
        return (fake - real).abs_().mean()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        fake, real = ctx.saved_tensors
        signs = (fake - real).sign_()
        return signs * (gradient / signs.numel()), None


FORWARDS: dict[type, Callable[..., object]] = {
    nn.Conv1d: lambda self, input: convolve(self, [input])[0],
    nn.ConvTranspose1d: convolve_transposed,
    nn.GELU: lambda self, x: F.gelu(x.contiguous(), approximate=self.approximate),  # or its backward is slow
    layers.Dropout: dropout,
    layers.GatedTanh: lambda self, x: gated_tanh(x),
    layers.Halves: lambda self, x: halves(x),
}
