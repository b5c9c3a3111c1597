"""From a module to an ONNX graph that takes any length, and back to something that runs."""

import io
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tts_trainer.install import require_extra

Inputs = Mapping[str, Tensor]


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
