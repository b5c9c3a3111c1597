"""Smaller ONNX files. Only the storage changes: a runtime widens the weights as it loads, and computes in float32."""

import logging
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from tts_trainer.errors import TrainerError
from tts_trainer.evaluation.acoustics import compare
from tts_trainer.export.texts import trial_tokens
from tts_trainer.export.tracing import Inputs, runner
from tts_trainer.install import require_extra
from tts_trainer.voice import Voice

logger = logging.getLogger(__name__)

Weights = Literal["fp32", "fp16", "int8"]
SMALLEST = 1024  # values; rounding a smaller tensor saves nothing


def with_weights(
    serialized: bytes, weights: Weights, voice: Voice, inputs: Callable[[Tensor, int], Inputs], texts: Sequence[str]
) -> bytes:
    """Returns the graph with its weights stored as asked, and logs how far that moves its speech."""
    if weights == "fp32":
        return serialized
    smaller = _narrowed(serialized, weights)
    runs, distortions, stretches = (runner(serialized), runner(smaller)), [], []
    for index, tokens in enumerate(trial_tokens(voice, texts)):
        full, small = (run(inputs(torch.tensor(tokens), index % len(voice.speakers))).ravel() for run in runs)
        if not np.isfinite(small).all():
            raise TrainerError(f"With weights={weights} this voice gives non-finite samples. Use weights=fp32.")
        distortions.append(compare(small, full, voice.sample_rate).cepstral_db)
        stretches.append(abs(len(small) / len(full) - 1))
    logger.info(
        "With %s weights the file has %.1f MB in place of %.1f. Over %d sentences its speech differs from float32's by "
        "a mel-cepstral distortion of %.2f dB, and by up to %.1f%% in length.",
        *(weights, len(smaller) / 1e6, len(serialized) / 1e6, len(distortions), fmean(distortions)),
        100 * max(stretches),
    )
    return smaller


def _narrowed(serialized: bytes, weights: Weights) -> bytes:
    onnx = require_extra("onnx", "onnx")
    model, node = onnx.load_from_string(serialized), onnx.helper.make_node
    stored, widening = [], []
    for tensor in model.graph.initializer:
        name, values = tensor.name, onnx.numpy_helper.to_array(tensor)
        if values.dtype != np.float32 or values.ndim < 2 or values.size < SMALLEST:
            stored.append((values, name))
        elif weights == "fp16":
            stored.append((values.astype(np.float16), f"{name}.fp16"))
            widening.append(node("Cast", [f"{name}.fp16"], [name], to=onnx.TensorProto.FLOAT))
        else:  # onnxruntime folds Cast and Mul into a constant, and would run DequantizeLinear at every call
            peaks = np.abs(values).max(axis=tuple(range(1, values.ndim)), keepdims=True)
            scales = np.where(peaks > 0, peaks / 127, 1).astype(np.float32)
            stored += [((values / scales).round().astype(np.int8), f"{name}.int8"), (scales, f"{name}.scales")]
            widening.append(node("Cast", [f"{name}.int8"], [f"{name}.steps"], to=onnx.TensorProto.FLOAT))
            widening.append(node("Mul", [f"{name}.steps", f"{name}.scales"], [name]))
    graph = model.graph
    initializers = [onnx.numpy_helper.from_array(*item) for item in stored]
    graph.CopyFrom(
        onnx.helper.make_graph([*widening, *graph.node], graph.name, graph.input, graph.output, initializers)
    )
    return bytes(model.SerializeToString())
