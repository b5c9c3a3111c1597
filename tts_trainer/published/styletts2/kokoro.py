"""Reads Kokoro-82M's ONNX file (onnx-community/Kokoro-82M-v1.0-ONNX) as the original's checkpoint entries.

Kokoro is the inference half of StyleTTS 2 with the inverse-STFT generator. The export kept some weights under their
names. The others are anonymous, and are known by the node that reads them.
"""

import re
from typing import Any

import torch
from einops import rearrange
from torch import Tensor

ENTRIES = ("bert", "bert_encoder", "predictor", "text_encoder", "decoder")
SIGNATURE = b"/encoder/bert/"  # in the names of its first nodes
GATE_ORDER = [0, 2, 3, 1]  # from ONNX's input, output, forget, cell to PyTorch's input, forget, cell, output


def kokoro_entries(graph: Any) -> dict[str, dict[str, Tensor]]:
    """An ONNX graph -> each entry's weights, for `keys.objective_weights`."""
    from onnx.numpy_helper import to_array

    stored = {item.name: torch.from_numpy(to_array(item).copy()) for item in graph.initializer}
    weights = {
        name.split(".", 1)[1]: tensor
        for name, tensor in stored.items()
        if name.startswith(("encoder.", "decoder.")) and ".stft." not in name
    }
    known_tensors = set()
    for node in graph.node:
        if len(node.input) < 2 or node.input[1] not in stored or node.input[1] in known_tensors:
            continue  # ALBERT's one layer is read by twelve sets of nodes
        module, weight = _module_of(node.name), stored[node.input[1]]
        if node.op_type == "LSTM":
            weights |= _lstm_weights(module, *(stored[name] for name in node.input[1:4]))
        elif node.op_type == "MatMul":
            weights[f"{module}.weight"] = weight.T
        elif node.op_type in ("Conv", "ConvTranspose") and node.input[1].startswith("/"):  # a folded weight norm
            weights |= {f"{module}.weight_g": torch.norm_except_dim(weight), f"{module}.weight_v": weight}
        known_tensors.add(node.input[1])

    return {
        entry: {key.removeprefix(f"{entry}."): tensor for key, tensor in weights.items() if key.startswith(f"{entry}.")}
        for entry in ENTRIES
    }


def _module_of(node_name: str) -> str:
    """For example, "/encoder/text_encoder/cnn.0/cnn.0.0/Conv" -> "text_encoder.cnn.0.0"."""
    scopes = node_name.split("/")[2:-1]
    kept = [scope for scope, inner in zip(scopes, [*scopes[1:], ""], strict=False) if not inner.startswith(f"{scope}.")]
    return re.sub(r"^(?=(F0|N|shared)(\b|_proj))", "predictor.", ".".join(kept))


def _lstm_weights(module: str, inputs: Tensor, recurrent: Tensor, biases: Tensor) -> dict[str, Tensor]:
    weights, names = {}, ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    for name, directions in zip(names, (inputs, recurrent, *biases.chunk(2, 1)), strict=True):
        gates = rearrange(directions, "direction (gate unit) ... -> direction gate unit ...", gate=4)
        weights[f"{module}.{name}_l0"], weights[f"{module}.{name}_l0_reverse"] = gates[:, GATE_ORDER].flatten(1, 2)
    return weights
