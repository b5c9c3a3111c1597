"""Applying the GPU's layers to a plain network, for one shard at a time."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from tts_trainer.nn.discriminators import ConvDiscriminator, Discriminators
from tts_trainer.nn.gpu.distance import feature_loss
from tts_trainer.nn.gpu.layers import PreparedLayer, PreparedNorm, halves
from tts_trainer.nn.gpu.weights import Weight, bundle
from tts_trainer.nn.layers import Halves
from tts_trainer.nn.substitution import Substitute, any_layout_modules, substituted
from tts_trainer.precision import autocast_type


class GpuLayers:
    """Prepared weights for the convolutions and linear layers of `root`, and a feature loss in a few operations.

    With `channels_last`, its `AnyLayout` networks also keep their activations channels-last, and in half precision
    through a `ChannelNorm`.
    """

    def __init__(self, root: nn.Module, channels_last: bool = True) -> None:
        free = any_layout_modules(root) if channels_last else set()
        self._substitutes: list[Substitute] = []
        self._weights: dict[nn.Module, list[Weight]] = {}
        self._modules = list(root.modules())
        for name, module in root.named_modules():
            network = name.removeprefix("model.").partition(".")[0]
            if PreparedLayer.can_replace(module):
                self._add(PreparedLayer(module, network, module in free))
            elif PreparedNorm.can_replace(module) and module in free:
                self._add(PreparedNorm(module, network))
            elif isinstance(module, Halves) and module in free:
                self._substitutes.append(Substitute(module, "forward", halves))
            elif isinstance(module, ConvDiscriminator):
                self._substitutes.append(Substitute(module, "convolve", lambda conv, inputs: list(map(conv, inputs))))
            elif isinstance(module, Discriminators):
                self._substitutes.append(Substitute(module, "feature_loss", feature_loss))
        bundle(weight for weights in self._weights.values() for weight in weights)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Enter it within autocast, around one forward and its backwards. Weights are prepared at their first use."""
        try:
            with substituted(self._substitutes):
                self._prepare_compiled_networks()
                yield
        finally:
            for weights in self._weights.values():
                for weight in weights:
                    weight.prepared.clear()

    def _add(self, layer: PreparedLayer | PreparedNorm) -> None:
        self._weights[layer.module] = [layer.weight, *filter(None, [layer.bias])]
        self._substitutes.append(Substitute(layer.module, "forward", layer.forward))

    def _prepare_compiled_networks(self) -> None:
        """Preparing a weight at its first use would break the compiled graph there."""
        for network in self._modules:
            for module in network.modules() if network._compiled_call_impl else ():
                for weight in self._weights.get(module, ()):
                    weight.get(autocast_type(weight.parameters()[0].device))
