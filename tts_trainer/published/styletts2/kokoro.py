"""Kokoro as it is published: an ONNX graph or a `.pth`, and voice packs, which hold a style for each length of text."""

import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from tts_trainer.errors import UserError
from tts_trainer.models.kokoro.model import network_digest
from tts_trainer.models.styletts2.synthesizer import TrainingStage
from tts_trainer.published.files import load_tensors, read_json, read_onnx, read_torch_file
from tts_trainer.published.styletts2 import sizes
from tts_trainer.published.styletts2.keys import SYMBOLS, objective_weights
from tts_trainer.text.settings import Convention
from tts_trainer.text.tokenizer import Tokenizer
from tts_trainer.voice_files import MODEL_PREFIX, StoredVoice, VoiceDescription

MODEL_FILES = ("onnx/model.onnx", "kokoro*.pth", "kokoro*.onnx")  # within a repository, best first
PACK_FILES = ("voices/*.pt", "voices/*.bin", "voices*.bin")
RUNTIME_ESPEAK = "espeak-ng 1.52.0"  # that of both runtimes
UNUSED = "$"  # in a row that Kokoro never learned. No text can hold it
# Its table is the original's, with these rows changed and without the symbols that its languages lack.
CHANGED_ROWS = {12: "(", 13: ")", 42: "ᵊ", **dict(enumerate("\u0303ʣʥʦʨᵝꭧA", start=17))}
LACKING = "¡¿JKLMNPRUVXgɓʙɗɘɝɞʄɠɢʛɦɧħʜɭɬɫɮʟɱɵɶʘɺʀʉⱱʍʏʑʐʡʕʢǀǁǂǃˑʼʴʱʷˠˤ˞↑'\u0329"

KOKORO_SYMBOLS = [CHANGED_ROWS.get(row, UNUSED if item in LACKING else item) for row, item in enumerate(SYMBOLS)]
ENTRIES = ("bert", "bert_encoder", "predictor", "text_encoder", "decoder")
SIGNATURE = b"/encoder/bert/"  # in the names of its first nodes
GATE_ORDER = [0, 2, 3, 1]  # from ONNX's input, output, forget, cell to PyTorch's input, forget, cell, output


def is_kokoro(path: Path) -> bool:
    with path.open("rb") as file:
        return SIGNATURE in file.read(2**16)


def read_kokoro(path: Path) -> StoredVoice:
    """Reads the ONNX file, as a voice that phonemises text as kokoro-onnx does."""
    nodes, stored = read_onnx(path)
    if any("Quant" in node.op_type for node in nodes):
        raise UserError(f"{path} is quantised. Use the float32 file, onnx/model.onnx.")
    return _voice(_entries_in(nodes, stored), {}, "kokoro")


def recognises(contents: Mapping[str, Any]) -> bool:
    return set(contents) == set(ENTRIES)


def read(path: Path, contents: Mapping[str, Any]) -> StoredVoice:
    """Reads the .pth file, as a voice that uses the symbols of misaki, Kokoro's own phonemiser."""
    return _voice(contents, read_json(path.with_name("config.json")), "misaki")


def read_repository(folder: Path, pack_files: Sequence[Path] | None = None) -> StoredVoice | None:
    """Reads the model in a folder, with the packs there or with those given."""
    model = next((path for pattern in MODEL_FILES for path in sorted(folder.glob(pattern))), None)
    if model is not None and model.suffix == ".onnx" and is_kokoro(model):
        voice = read_kokoro(model)
    elif model is not None and model.suffix == ".pth" and recognises(contents := read_torch_file(model)):
        voice = read(model, contents)
    else:
        return None
    files = pack_files or [path for pattern in PACK_FILES for path in sorted(folder.glob(pattern))]
    return _with_packs(voice, files) if files else voice


def read_pack(path: Path) -> StoredVoice | None:
    """Returns the voices of a file of packs, with the model that lies beside it or beside its folder."""
    if not any(map(path.absolute().match, PACK_FILES)):
        return None
    folder = path.parent if path.match("voices*.bin") else path.absolute().parent.parent
    if (voice := read_repository(folder, [path])) is None:
        raise UserError(f"{path} is taken for a voice pack, and {folder} lacks its model: {', '.join(MODEL_FILES)}.")
    return voice


def _voice(entries: Mapping[str, Mapping[str, Tensor]], config: Mapping[str, Any], reading: Convention) -> StoredVoice:
    weights = {**objective_weights(entries), "model.stage_reached": torch.tensor(int(TrainingStage.PROSODY))}
    digest = network_digest({name.removeprefix(MODEL_PREFIX): tensor for name, tensor in weights.items()})
    model = {"_target_": "tts_trainer.models.kokoro.Kokoro", **sizes.speaking_parts(config)}
    model |= {"speaker_table": False, "published_digest": digest}
    symbols = KOKORO_SYMBOLS
    if "vocab" in config:
        rows = {row: symbol for symbol, row in config["vocab"].items()}
        symbols = [rows.get(row, UNUSED) for row in range(len(weights["model.plbert.embedding.weight"]))]
    tokenizer = Tokenizer("espeak", "en-us", reading, tuple(symbols), RUNTIME_ESPEAK).to_dict()
    return StoredVoice(VoiceDescription("styletts2", sizes.audio({}), model, tokenizer, ["default"], {}), weights)


def _with_packs(voice: StoredVoice, files: Sequence[Path]) -> StoredVoice:
    model = voice.description.model
    lengths, width = model["plbert"]["max_tokens"] - 2, 2 * model["predictor"]["style_width"]
    packs = {}
    for path in files:
        for name, values in _packs_in(path).items():
            if values.numel() % width or values.numel() < lengths * width:
                raise UserError(f"{path} is no voice pack: {name} should hold {lengths} styles of {width} numbers.")
            packs[name] = values.reshape(-1, width)[:lengths].float()
    styles = torch.stack(list(packs.values()))
    means = styles.mean(1, keepdim=True)
    tables = {"model.speaker_styles.weight": means[:, 0], "model.length_styles.weight": (styles - means).flatten(1)}
    model = {**model, "speaker_table": True, "by_length": True}
    return StoredVoice(replace(voice.description, model=model, speakers=list(packs)), voice.weights | tables)


def _packs_in(path: Path) -> dict[str, Tensor]:
    """Reads packs. Kokoro's own are tensors, onnx-community's bare float32, and kokoro-onnx's an .npz."""
    if path.suffix == ".pt":
        return {path.stem: torch.as_tensor(load_tensors(path))}
    if not zipfile.is_zipfile(path):
        return {path.stem: torch.from_numpy(np.fromfile(path, "<f4"))}
    with np.load(path) as archive:
        return {name: torch.from_numpy(archive[name]) for name in archive.files}


def _entries_in(nodes: Any, stored: Mapping[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    """Returns an ONNX graph's weights as the original's entries. An unnamed one is known by the node that reads it."""
    weights = {
        name.split(".", 1)[1]: tensor
        for name, tensor in stored.items()
        if name.startswith(("encoder.", "decoder.")) and ".stft." not in name
    }
    known_tensors = set()
    for node in nodes:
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
    """Turns a name such as "/encoder/text_encoder/cnn.0/cnn.0.0/Conv" into "text_encoder.cnn.0.0"."""
    scopes = node_name.split("/")[2:-1]
    kept = [scope for scope, inner in zip(scopes, [*scopes[1:], ""], strict=False) if not inner.startswith(f"{scope}.")]
    return re.sub(r"^(?=(F0|N|shared)(\b|_proj))", "predictor.", ".".join(kept))


def _lstm_weights(module: str, inputs: Tensor, recurrent: Tensor, biases: Tensor) -> dict[str, Tensor]:
    weights, names = {}, ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    for name, directions in zip(names, (inputs, recurrent, *biases.chunk(2, 1)), strict=True):
        gates = rearrange(directions, "direction (gate unit) ... -> direction gate unit ...", gate=4)
        weights[f"{module}.{name}_l0"], weights[f"{module}.{name}_l0_reverse"] = gates[:, GATE_ORDER].flatten(1, 2)
    return weights
