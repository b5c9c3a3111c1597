"""A StyleTTS 2 voice as one ONNX graph from tokens to a wave, with a .json of its tables beside it.

The graph draws nothing at random. Its caller brings the noise, so that a result can be repeated, and compared.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tts_trainer.export.tracing import SPECTRA, Graph, Inputs, SpeltOut, Weights, export_graph
from tts_trainer.models.styletts2.model import DEFAULT_STEPS, StyleTts2
from tts_trainer.models.styletts2.synthesizer import TrainingStage
from tts_trainer.voice import Voice

FORMAT_VERSION = 1
NOISE_SAMPLES = 2**16


class GivenNoise(SpeltOut):
    """Normal draws take the values of `noise` in order, and go round again if they are too few."""

    def __init__(self, noise: Tensor) -> None:
        super().__init__()
        self.noise, self.used = noise, 0

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if function in (torch.randn_like, Tensor.normal_):
            count = args[0].flatten().shape[0]
            places, self.used = self.used + torch.arange(count), self.used + count
            return self.noise[places % self.noise.shape[0]].view_as(args[0])
        return super().__torch_function__(function, types, args, kwargs)


class NoisyGraph(Graph):
    """Of a model with a source of noise and a phase. It is tried with one stored stretch of noise."""

    opset = 17
    allows_for_rounding = True  # iSTFTNet reads the source's angles, which jump at half a turn
    noise: Tensor

    def __init__(self, voice: Voice, with_languages: bool = False) -> None:
        super().__init__(voice, with_languages)
        self.hiss = self.options.get("noise", 1.0)
        self.register_buffer("noise", torch.randn(NOISE_SAMPLES, generator=torch.Generator().manual_seed(0)))

    def original(self, tokens: Tensor, speaker: int) -> Tensor:
        row, offset = self.variant(torch.tensor([speaker]))
        with GivenNoise(self.noise):
            return self.model.synthesize(tokens, int(row), **self.options, **offset)


class _Graph(NoisyGraph):
    family, measure = StyleTts2, SPECTRA

    def __init__(self, voice: Voice) -> None:
        super().__init__(voice)
        self.free_axes = {"tokens": {0: "tokens"}, "noise": {0: "draws"}, "output": {0: "samples"}}
        self.shares = self.model.style_shares(self.options.get("alpha"), self.options.get("beta"), has_reference=False)
        self.samples_styles = bool(self.model.stage_reached >= TrainingStage.DIFFUSION) and any(self.shares)

    def inputs(self, tokens: Tensor, speaker: int) -> Inputs:
        scales = torch.tensor([1.0, *self.shares])
        return {"tokens": tokens, "speaker": torch.tensor([speaker]), "scales": scales, "noise": self.noise}

    def forward(self, tokens: Tensor, speaker: Tensor, scales: Tensor, noise: Tensor) -> Tensor:
        model, (speaker, offset) = self.model, self.variant(speaker)
        with GivenNoise(noise):
            text, style = model.embed_text(tokens), model.speaker_styles(speaker)
            if self.samples_styles:
                draws = model.diffusion.draw_noise(self.options.get("diffusion_steps", DEFAULT_STEPS), 1)
                sampled = model.diffusion.sample(
                    draws, text._replace(reference=style), self.options.get("guidance", 1.0)
                )
                style = style + (sampled - style) * scales[1:].repeat_interleave(model.predictor.style_width)
            return model.speak_embedded(tokens, text, style + offset.get("offset", 0.0), scales[0], self.hiss)


def export_styletts2(voice: Voice, path: Path, texts: Sequence[str] = (), weights: Weights = "fp32") -> float:
    """Returns the largest relative difference from the spectra of the model's own synthesis, with the same noise."""
    traced = export_graph(graph := _Graph(voice), texts, weights)
    tables = {
        "format_version": FORMAT_VERSION,
        "sample_rate": voice.sample_rate,
        "tokenizer": voice.description.tokenizer,
        "max_tokens": voice.model.max_tokens,
        "speakers": graph.speakers,
        "scales": {"speed": 1.0, "alpha": graph.shares[0], "beta": graph.shares[1]},
    }
    traced.write(path, tables)
    return traced.difference
