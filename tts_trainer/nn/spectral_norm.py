"""Spectral normalisation (Miyato et al. 2018, arXiv:1802.05957) whose forward changes nothing.

PyTorch's advances its power iteration in every training forward, so a result would depend on how many shards and
calls came before it. Here the iteration is a separate call, made once a step.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tts_trainer.precision import full_precision

SETTLING_ITERATIONS = 15


class SpectralConv2d(nn.Conv2d):
    """A convolution divided by an estimate of its weight matrix's largest singular value."""

    left: Tensor
    right: Tensor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        outputs, inputs = self.weight.flatten(1).shape
        self.register_buffer("left", torch.randn(outputs))
        self.register_buffer("right", torch.zeros(inputs))
        # Random vectors estimate a norm near zero, and a layer that was frozen with them would explode.
        for _ in range(SETTLING_ITERATIONS):
            self.iterate()

    @torch.no_grad()
    def iterate(self) -> None:
        matrix = self.weight.flatten(1)
        self.right.copy_(F.normalize(self.left @ matrix, dim=0))
        self.left.copy_(F.normalize(matrix @ self.right, dim=0))

    def normalised_weight(self) -> Tensor:
        with full_precision(self.weight.device):
            return self.weight / self.left.dot(self.weight.flatten(1).mv(self.right))

    def forward(self, x: Tensor) -> Tensor:
        return self._conv_forward(x, self.normalised_weight(), self.bias)


def advance_spectral_norms(module: nn.Module) -> None:
    for layer in module.modules():
        if isinstance(layer, SpectralConv2d):
            layer.iterate()
