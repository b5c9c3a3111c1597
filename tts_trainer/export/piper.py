"""A VITS voice as the .onnx and .onnx.json pair that Piper's runtimes play."""

import copy
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tts_trainer.errors import UserError
from tts_trainer.export.comparison import SAMPLES, largest_difference
from tts_trainer.export.piper_phonemes import describe_agreement
from tts_trainer.export.tracing import runner, trace
from tts_trainer.files import atomic_write, write_text
from tts_trainer.models.vits import Vits
from tts_trainer.text import espeak
from tts_trainer.voice import Voice

logger = logging.getLogger(__name__)

OPSET = 15
NOISE_OFF = (0.0, 1.0, 0.0)  # Piper's scales: noise, length, duration noise


class _Graph(nn.Module):
    def __init__(self, model: Vits) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor, lengths: Tensor, scales: Tensor, speaker: Tensor | None = None) -> Tensor:
        speaker = torch.zeros(1, dtype=torch.long) if speaker is None else speaker
        return self.model(tokens, lengths, speaker, scales[0], scales[2], scales[1]).waves[:, None]


def export_piper(voice: Voice, path: Path, texts: Sequence[str] = ()) -> float:
    """Returns the largest difference from the model's samples, with the noise off.

    Logs the share of `texts`, or of stock phrases, that the installed runtime reads as the voice does.
    """
    if not isinstance(voice.model, Vits) or voice.tokenizer.convention != "piper":
        raise UserError(
            "Piper plays only VITS voices that were trained with text.convention=piper, since it adds its own "
            "boundary tokens. Use format=onnx for StyleTTS 2, or format=voice for any."
        )
    if "." in voice.tokenizer.frontend and any(len(symbol) > 1 for symbol in voice.tokenizer.symbols):
        raise UserError("Piper takes one character for a symbol, and this voice has longer ones. Use format=voice.")
    graph, several = _Graph(copy.deepcopy(voice.model)).cpu().float().eval(), len(voice.speakers) > 1

    def inputs(tokens: Tensor, speaker: int) -> dict[str, Tensor]:
        named = {"input": tokens[None], "input_lengths": torch.tensor([len(tokens)]), "scales": torch.tensor(NOISE_OFF)}
        return named | ({"sid": torch.tensor([speaker])} if several else {})

    axes = {"input": {0: "batch", 1: "tokens"}, "input_lengths": {0: "batch"}, "output": {0: "batch", 3: "samples"}}
    serialized = trace(graph, inputs(torch.zeros(21, dtype=torch.long), 0), axes, OPSET)
    run = runner(serialized)

    @torch.no_grad()
    def original(tokens: Tensor, speaker: int) -> np.ndarray:
        return graph(*inputs(tokens, speaker).values()).numpy()

    difference = largest_difference(voice, original, lambda *text: run(inputs(*text)), SAMPLES)
    with atomic_write(path) as file:
        file.write(serialized)
    write_text(path.with_name(f"{path.name}.json"), json.dumps(_config(voice), indent=2, ensure_ascii=False) + "\n")
    logger.info("%s", describe_agreement(voice.tokenizer, texts))
    return difference


def _config(voice: Voice) -> dict[str, Any]:
    tokenizer, options, speakers = voice.tokenizer, voice.description.synthesis, voice.speakers
    ids = {symbol: [row] for row, symbol in enumerate(tokenizer.symbols) if len(symbol) == 1}
    if tokenizer.frontend == "characters":  # Piper does not lower the case
        ids = {symbol.upper(): rows for symbol, rows in ids.items() if len(symbol.upper()) == 1} | ids
    in_espeak = tokenizer.frontend == "espeak"
    return {
        "audio": {"sample_rate": voice.sample_rate},
        "espeak": {
            "voice": espeak.voice_file(tokenizer.language, tokenizer.espeak) if in_espeak else tokenizer.language
        },
        "phoneme_type": "espeak" if in_espeak else "text",
        "num_symbols": len(tokenizer.symbols),
        "num_speakers": len(speakers),
        "inference": {"noise_scale": options["noise"], "length_scale": 1.0, "noise_w": options["duration_noise"]},
        "hop_length": voice.description.audio["hop_length"],
        "phoneme_map": {},
        "phoneme_id_map": ids,
        "speaker_id_map": {name: row for row, name in enumerate(speakers)} if len(speakers) > 1 else {},
    }
