"""From a module to an ONNX graph that takes any length, and back to something that runs."""

import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tts_trainer.install import require_extra

Inputs = Mapping[str, Tensor]
# What the exporter lacks, or gets wrong.
_SPELT_OUT: dict[Any, Callable[..., Tensor]] = {
    Tensor.mT.__get__: lambda x: x.transpose(-1, -2),  # type: ignore[attr-defined]
    Tensor.copysign: lambda x, sign: torch.where(sign < 0, -x.abs(), x.abs()),
    Tensor.hypot: lambda x, y: (x * x + y * y).sqrt(),
    Tensor.atan2: lambda y, x: (
        torch.where(x == 0, math.pi / 2 * y.sign(), (y / x).atan()) + math.pi * (x < 0) * torch.where(y < 0, -1.0, 1.0)
    ),
    Tensor.cumsum: lambda x, dim: x.double().cumsum(dim).to(x.dtype),  # as torch's own does on a CPU
    Tensor.sinc: lambda x: torch.where(x == 0, 1.0, (math.pi * x).sin() / (math.pi * x)),
}


class SpeltOut(TorchFunctionMode):
    """While a graph is traced, some functions are replaced by others that ONNX computes as torch does."""

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if torch.jit.is_tracing():
            function = _SPELT_OUT.get(function, function)
        return function(*args, **(kwargs or {}))


def trace(graph: nn.Module, example: Inputs, free_axes: Mapping[str, Mapping[int, str]], opset: int) -> bytes:
    """By tracing: torch's newer exporter cannot handle a length that the predicted durations decide."""
    require_extra("onnx", "onnx")
    buffer: Any = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # of its age, and of random nodes; the comparison is the real check
        torch.onnx.export(
            graph,
            tuple(example.values()),
            buffer,
            dynamo=False,
            opset_version=opset,
            input_names=list(example),
            output_names=["output"],
            dynamic_axes=free_axes,
        )
    return buffer.getvalue()


def runner(serialized: bytes) -> Callable[[Inputs], np.ndarray]:
    session = require_extra("onnxruntime", "onnx").InferenceSession(serialized, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, {name: value.numpy() for name, value in inputs.items()})[0]
