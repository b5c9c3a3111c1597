"""A Kokoro voice for kokoro-onnx: a file of voice packs, and a model if more than the styles was trained."""

import json
import logging
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tts_trainer.errors import UserError
from tts_trainer.export.styletts2 import GivenNoise, NoisyGraph
from tts_trainer.export.tracing import TYPICAL_FRAME, Inputs, Weights, export_graph
from tts_trainer.files import atomic_write
from tts_trainer.install import require_extra
from tts_trainer.models.kokoro.model import Kokoro, network_digest
from tts_trainer.voice import Voice

logger = logging.getLogger(__name__)

PACKS_FILE, MODEL_FILE = "voices.bin", "model.onnx"
SAMPLE_RATE = 24_000  # the runtime assumes it


class _Graph(NoisyGraph):
    """It has the inputs of Kokoro's own. The source's hiss is the stored noise, so a run can be repeated."""

    family, measure = Kokoro, TYPICAL_FRAME

    def __init__(self, voice: Voice) -> None:
        super().__init__(voice, with_languages=True)
        self.free_axes = {"input_ids": {1: "tokens"}, "output": {0: "samples"}}

    def pack(self, speaker: int) -> Tensor:
        row, offset = self.variant(torch.tensor([speaker]))
        return self.model.voice_pack(int(row), **offset)

    def inputs(self, tokens: Tensor, speaker: int) -> Inputs:
        return {"input_ids": tokens[None], "style": self.pack(speaker)[len(tokens) - 3], "speed": torch.ones(1)}

    def forward(self, input_ids: Tensor, style: Tensor, speed: Tensor) -> Tensor:
        with GivenNoise(self.noise):
            return self.model.speak_embedded(input_ids[0], self.model.embed_text(input_ids[0]), style, speed, self.hiss)


@torch.no_grad()
def export_kokoro(voice: Voice, folder: Path, texts: Sequence[str] = (), weights: Weights = "fp32") -> float | None:
    """Returns a typical frame's relative difference from the model's, or None if the published model plays it."""
    graph = _Graph(voice)
    if voice.sample_rate != SAMPLE_RATE:
        raise UserError(f"kokoro-onnx plays at {SAMPLE_RATE} Hz only, and this voice has {voice.sample_rate} Hz.")
    if network_digest(graph.model.state_dict()) == graph.model.published_digest:
        logger.info("Only the styles differ from the published Kokoro, which plays them.")
        (folder / MODEL_FILE).unlink(missing_ok=True)  # an earlier export's would not suit these styles
        difference = None
    else:
        serialized, difference, _ = export_graph(graph, texts, weights)
        rows = {symbol: row for row, symbol in enumerate(voice.tokenizer.symbols)}
        vocabulary = {symbol: row for symbol, row in rows.items() if symbol not in voice.tokenizer.reserved}
        model = require_extra("onnx", "onnx").load_from_string(serialized)
        model.metadata_props.add(key="kokoro_config", value=json.dumps({"vocab": vocabulary}))
        with atomic_write(folder / MODEL_FILE) as file:
            file.write(model.SerializeToString())
    with atomic_write(folder / PACKS_FILE) as file, zipfile.ZipFile(file, "w") as archive:
        for row, name in enumerate(graph.speakers):  # `np.savez` would take a speaker named "file" for its own argument
            with archive.open(f"{name}.npy", "w") as entry:
                np.save(entry, graph.pack(row).numpy())
    return difference
