"""Kokoro as it is published: an ONNX graph or a `.pth`, and voice packs, each a style for every length of text."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tts_trainer.errors import UserError
from tts_trainer.install import require_extra
from tts_trainer.models.styletts2.kokoro_model import network_digest
from tts_trainer.models.styletts2.synthesizer import Skill
from tts_trainer.published.files import load_tensors, read_json, read_torch_file
from tts_trainer.published.styletts2 import sizes
from tts_trainer.published.styletts2.keys import SYMBOLS, objective_weights
from tts_trainer.published.styletts2.kokoro import ENTRIES, SIGNATURE, kokoro_entries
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


def is_kokoro(path: Path) -> bool:
    with path.open("rb") as file:
        return SIGNATURE in file.read(2**16)


def read_kokoro(path: Path) -> StoredVoice:
    """It reads text as kokoro-onnx does."""
    onnx = require_extra("onnx", "onnx")
    from google.protobuf.message import DecodeError

    try:
        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
    except DecodeError as error:
        raise UserError(f"{path} is cut short or damaged ({error}). Download it again.") from error
    if any("Quant" in node.op_type for node in graph.node):
        raise UserError(f"{path} is quantised. Use the float32 file, onnx/model.onnx.")
    return _voice(kokoro_entries(graph), {}, "kokoro")


def is_checkpoint(contents: Mapping[str, Any]) -> bool:
    return set(contents) == set(ENTRIES)


def read_checkpoint(path: Path, contents: Mapping[str, Any]) -> StoredVoice:
    """It reads text in the symbols of misaki, which Kokoro's own package uses."""
    return _voice(contents, read_json(path.with_name("config.json")), "misaki")


def read_repository(folder: Path, pack_files: Sequence[Path] | None = None) -> StoredVoice | None:
    """The model in a folder, with the packs there or with those given."""
    model = next((path for pattern in MODEL_FILES for path in sorted(folder.glob(pattern))), None)
    if model is not None and model.suffix == ".onnx" and is_kokoro(model):
        voice = read_kokoro(model)
    elif model is not None and model.suffix == ".pth" and is_checkpoint(contents := read_torch_file(model)):
        voice = read_checkpoint(model, contents)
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
    weights = {**objective_weights(entries), "model.skill": torch.tensor(int(Skill.PROSODY))}
    digest = network_digest({name.removeprefix(MODEL_PREFIX): tensor for name, tensor in weights.items()})
    model = sizes.part("Kokoro", **sizes.speaking_parts(config), speaker_table=False, published_digest=digest)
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
    """Kokoro's own are tensors, onnx-community's bare float32, and kokoro-onnx's an archive of named arrays."""
    if path.suffix == ".pt":
        return {path.stem: torch.as_tensor(load_tensors(path))}
    if not zipfile.is_zipfile(path):
        return {path.stem: torch.from_numpy(np.fromfile(path, "<f4"))}
    with np.load(path) as archive:
        return {name: torch.from_numpy(archive[name]) for name in archive.files}
