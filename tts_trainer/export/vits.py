"""A VITS voice as an ONNX graph with Piper's inputs, which sherpa-onnx takes too."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tts_trainer.export.comparison import SAMPLES, SPECTRA, largest_difference
from tts_trainer.export.tracing import SpeltOut, runner, trace
from tts_trainer.export.weights import Weights, with_weights
from tts_trainer.voice import Voice

OPSET = 15
NOISE_OFF = (0.0, 1.0, 0.0)  # Piper's scales: noise, length, duration noise
_FREE_AXES = {"input": {0: "batch", 1: "tokens"}, "input_lengths": {0: "batch"}, "output": {0: "batch", 3: "samples"}}


class Traced(NamedTuple):
    serialized: bytes
    difference: float  # the largest, from the model's samples or spectra, with the noise off and float32 weights
    full_size: int  # in bytes, with float32 weights


class _Graph(nn.Module):
    def __init__(self, model: nn.Module, pitch: float) -> None:
        super().__init__()
        self.model, self.pitch = model, pitch

    def forward(self, tokens: Tensor, lengths: Tensor, scales: Tensor, speaker: Tensor | None = None) -> Tensor:
        speaker = torch.zeros(1, dtype=torch.long) if speaker is None else speaker
        options = {} if self.pitch == 1 else {"pitch": self.pitch}  # a subclass's forward may lack it
        with SpeltOut():
            return self.model(tokens, lengths, speaker, scales[0], scales[2], scales[1], **options).waves[:, None]


def compared_by(voice: Voice) -> str:
    """Rounding shifts the phase of a harmonic source, and so its samples but not its sound."""
    return "spectra" if getattr(voice.model, "source", None) else "samples"


def trace_vits(voice: Voice, weights: Weights, texts: Sequence[str]) -> Traced:
    """Smaller weights are tried on `texts`."""
    pitch, several = voice.description.synthesis.get("pitch") or 1.0, len(voice.speakers) > 1
    graph = _Graph(copy.deepcopy(voice.model), pitch).cpu().float().eval()

    def inputs(tokens: Tensor, speaker: int) -> dict[str, Tensor]:
        named = {"input": tokens[None], "input_lengths": torch.tensor([len(tokens)]), "scales": torch.tensor(NOISE_OFF)}
        return named | ({"sid": torch.tensor([speaker])} if several else {})

    serialized = trace(graph, inputs(torch.zeros(21, dtype=torch.long), 0), _FREE_AXES, OPSET)
    run = runner(serialized)

    @torch.no_grad()
    def original(tokens: Tensor, speaker: int) -> np.ndarray:
        return graph(*inputs(tokens, speaker).values()).numpy().ravel()

    measure = SPECTRA if compared_by(voice) == "spectra" else SAMPLES
    difference = largest_difference(voice, original, lambda *text: run(inputs(*text)).ravel(), measure)
    return Traced(with_weights(serialized, weights, voice, inputs, texts), difference, len(serialized))
