"""Piper's ONNX voices. They hold all that synthesis needs, and none of the networks that only training does."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tts_trainer.errors import UserError
from tts_trainer.install import require_extra
from tts_trainer.published.files import read_json
from tts_trainer.published.vits.layout import vits_voice
from tts_trainer.published.vits.piper import read_config
from tts_trainer.voice_files import StoredVoice

_ORIGINAL_KEY = re.compile(r"(enc_p|dp|flow|dec|emb_g)\.")


def read(path: Path) -> StoredVoice:
    onnx = require_extra("onnx", "onnx")
    from google.protobuf.message import DecodeError

    config = read_json(path.with_name(f"{path.name}.json"))
    if not config:
        raise UserError(f"{path.name}.json must lie beside {path}: a Piper voice is the pair.")
    try:
        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
    except DecodeError as error:
        raise UserError(f"{path} is damaged, or is not an ONNX file. Download it again.") from error
    if any(item.external_data for item in graph.initializer):
        raise UserError(f"{path} keeps its weights in other files, as no Piper voice does.")
    stored = {item.name: torch.tensor(onnx.numpy_helper.to_array(item)) for item in graph.initializer}
    weights = _original_weights(graph.node, stored)
    if "enc_p.emb.weight" not in weights:
        raise UserError(f"{path} was not exported by Piper. For a voice that was trained here, give its run folder.")

    strides, dilations = [], defaultdict(list)
    for node in graph.node:
        sizes = {attribute.name: attribute.ints[0] for attribute in node.attribute if attribute.ints}
        if node.op_type == "ConvTranspose":
            strides.append(sizes["strides"])
        elif found := re.fullmatch(r"/dec/resblocks\.(\d+)/convs1?\.\d+/Conv", node.name):
            dilations[int(found[1])].append(sizes["dilations"])
    first_stage = [dilations[block] for block in range(len(dilations) // len(strides))]
    return vits_voice(weights, {}, replace(read_config(config), strides=strides, dilations=first_stage))


def _original_weights(nodes: Any, stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """The exporter renames what it folds, so those tensors are known by the node that reads them."""
    weights = {name: tensor for name, tensor in stored.items() if _ORIGINAL_KEY.match(name)}
    for node in nodes:
        module = ".".join(node.name.split("/")[1:-1])
        inputs = [stored[name] for name in node.input if name in stored]
        if node.op_type in ("Conv", "ConvTranspose") or (node.op_type == "Gather" and module in ("enc_p.emb", "emb_g")):
            weights.update(zip((f"{module}.weight", f"{module}.bias"), inputs, strict=False))
        elif module == "dp.flows.0" and inputs and node.op_type in ("Exp", "Mul"):
            weights["dp.flows.0.logs"] = -inputs[0] if node.op_type == "Exp" else -inputs[0].log()
    return weights
