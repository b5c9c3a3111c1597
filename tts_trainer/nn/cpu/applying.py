"""Applying the kernels to plain networks."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import MethodType

from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.nn.utils.parametrize import type_before_parametrizations

from tts_trainer.nn import layers
from tts_trainer.nn.cpu.convolution import Conv1d, ConvTranspose1d, convolve
from tts_trainer.nn.cpu.distance import feature_loss
from tts_trainer.nn.cpu.dropout import Dropout
from tts_trainer.nn.cpu.gates import gated_tanh, halves
from tts_trainer.nn.cpu.switch import switched_on
from tts_trainer.nn.discriminators import ConvDiscriminator, Discriminators
from tts_trainer.nn.substitution import Substitute, any_layout_modules, substituted

FORWARDS: dict[type, Callable[..., object]] = {
    nn.Conv1d: Conv1d.forward,
    nn.ConvTranspose1d: ConvTranspose1d.forward,
    nn.GELU: lambda self, x: F.gelu(x.contiguous(), approximate=self.approximate),  # or its backward is slow
    layers.Dropout: Dropout.forward,
    layers.GatedTanh: lambda self, x: gated_tanh(x),
    layers.Halves: lambda self, x: halves(x),
}
METHODS = ((ConvDiscriminator, "convolve", convolve), (Discriminators, "feature_loss", feature_loss))


@contextmanager
def cpu_kernels(*networks: nn.Module) -> Iterator[None]:
    """Within the block, the `AnyLayout` parts of `networks`, or with none given of any network, train by the kernels.

    It holds for all threads, and belongs around the backward too. Tracers and forward-mode gradients cannot follow it.
    """
    with switched_on(), ExitStack() as stack:
        for network in networks:
            stack.enter_context(substituted(_substitutes(network)))
        if not networks:
            _apply_at_first_call(stack)
        yield


def _substitutes(network: nn.Module) -> Iterator[Substitute]:
    for module in any_layout_modules(network):
        if forward := FORWARDS.get(type_before_parametrizations(module)):
            yield Substitute(module, "forward", MethodType(forward, module))
    for module in network.modules():
        yield from (Substitute(module, name, function) for kind, name, function in METHODS if isinstance(module, kind))


def _apply_at_first_call(stack: ExitStack) -> None:
    seen: set[nn.Module] = set()

    def apply(module: nn.Module, _: tuple[Tensor, ...]) -> None:
        if isinstance(module, layers.AnyLayout) and module not in seen:
            seen.update(module.modules())
            stack.enter_context(substituted(_substitutes(module)))

    stack.enter_context(register_module_forward_pre_hook(apply))
    for kind, name, function in METHODS:  # no hook sees these called
        stack.callback(setattr, kind, name, vars(kind)[name])
        setattr(kind, name, staticmethod(function))
