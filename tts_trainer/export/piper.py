"""A VITS voice as the .onnx and .onnx.json pair that Piper's runtimes play."""

import copy
import io
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tts_trainer.errors import UserError
from tts_trainer.export.comparison import largest_difference
from tts_trainer.files import atomic_write, write_text
from tts_trainer.install import require_extra
from tts_trainer.models.vits import Vits
from tts_trainer.voice import Voice

OPSET = 15
NOISE_OFF = (0.0, 1.0, 0.0)  # Piper's scales: noise, length, duration noise


class _Graph(nn.Module):
    def __init__(self, model: Vits) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor, lengths: Tensor, scales: Tensor, speaker: Tensor | None = None) -> Tensor:
        speaker = torch.zeros(1, dtype=torch.long) if speaker is None else speaker
        return self.model(tokens, lengths, speaker, scales[0], scales[2], scales[1]).waves[:, None]


def export_piper(voice: Voice, path: Path) -> float:
    """Returns the largest difference from the model's samples, with the noise off."""
    if not isinstance(voice.model, Vits) or voice.tokenizer.convention != "piper":
        raise UserError(
            "Piper plays only VITS voices that were trained with text.convention=piper, since it adds its own "
            "boundary tokens. Use format=voice for this one."
        )
    require_extra("onnx", "onnx")
    runtime = require_extra("onnxruntime", "onnx")
    graph, several = _Graph(copy.deepcopy(voice.model)).cpu().float().eval(), len(voice.speakers) > 1

    def inputs(tokens: Tensor, speaker: int) -> dict[str, Tensor]:
        named = {"input": tokens[None], "input_lengths": torch.tensor([len(tokens)]), "scales": torch.tensor(NOISE_OFF)}
        return named | ({"sid": torch.tensor([speaker])} if several else {})

    serialized = _trace(graph, inputs(torch.zeros(21, dtype=torch.long), 0))
    session = runtime.InferenceSession(serialized, providers=["CPUExecutionProvider"])

    @torch.no_grad()
    def original(tokens: Tensor, speaker: int) -> np.ndarray:
        return graph(*inputs(tokens, speaker).values()).numpy()

    def exported(tokens: Tensor, speaker: int) -> np.ndarray:
        return session.run(None, {name: value.numpy() for name, value in inputs(tokens, speaker).items()})[0]

    difference = largest_difference(voice.tokenizer, len(voice.speakers), original, exported)
    with atomic_write(path) as file:
        file.write(serialized)
    write_text(path.with_name(f"{path.name}.json"), json.dumps(_config(voice), indent=2, ensure_ascii=False) + "\n")
    return difference


def _trace(graph: _Graph, example: dict[str, Tensor]) -> bytes:
    """By tracing: torch's newer exporter cannot handle a length that the predicted durations decide."""
    axes = {"input": {0: "batch", 1: "tokens"}, "input_lengths": {0: "batch"}, "output": {0: "batch", 3: "samples"}}
    buffer: Any = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # of its age, and of random nodes; the comparison is the real check
        torch.onnx.export(
            graph,
            tuple(example.values()),
            buffer,
            dynamo=False,
            opset_version=OPSET,
            input_names=list(example),
            output_names=["output"],
            dynamic_axes=axes,
        )
    return buffer.getvalue()


def _config(voice: Voice) -> dict[str, Any]:
    tokenizer, options, speakers = voice.tokenizer, voice.description.synthesis, voice.speakers
    ids = {symbol: [row] for row, symbol in enumerate(tokenizer.symbols) if len(symbol) == 1}
    if tokenizer.frontend == "characters":  # Piper does not lower the case
        ids = {symbol.upper(): rows for symbol, rows in ids.items() if len(symbol.upper()) == 1} | ids
    return {
        "audio": {"sample_rate": voice.sample_rate},
        "espeak": {"voice": tokenizer.language},
        "phoneme_type": "espeak" if tokenizer.frontend == "espeak" else "text",
        "num_symbols": len(tokenizer.symbols),
        "num_speakers": len(speakers),
        "inference": {"noise_scale": options["noise"], "length_scale": 1.0, "noise_w": options["duration_noise"]},
        "hop_length": voice.description.audio["hop_length"],
        "phoneme_map": {},
        "phoneme_id_map": ids,
        "speaker_id_map": {name: row for row, name in enumerate(speakers)} if len(speakers) > 1 else {},
    }
