"""Builds a voice from VITS weights under the original's key names. Widths and depths are read off the tensors."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from tts_trainer.errors import UserError
from tts_trainer.models.vits.model import TRAINING_ONLY
from tts_trainer.published.vits.keys import import_discriminators, import_generator
from tts_trainer.text.tokenizer import Tokenizer
from tts_trainer.voice_files import MODEL_PREFIX, StoredVoice, VoiceDescription

Weights = Mapping[str, Tensor]
_PARTS = "tts_trainer.models.vits."
_NORMALISED = re.compile(r"(dec\.(ups|resblocks)\..*|.*\.enc\.(in_layers|res_skip_layers|cond_layer).*)\.weight")
_USUAL_DILATIONS = {True: [[1, 3, 5]] * 3, False: [[1, 2], [2, 6], [3, 12]]}  # by whether convolutions are paired
_FRESH_POSTERIOR_LAYERS = 8


@dataclass(frozen=True)
class VoiceSettings:
    """The settings that cannot be read off the tensors. One that is None takes its usual value."""

    tokenizer: Tokenizer
    sample_rate: int
    speakers: Mapping[str, int] = field(default_factory=dict)
    strides: Sequence[int] | None = None
    dilations: Sequence[Sequence[int]] | None = None
    window_length: int | None = None
    noise: float = 0.667
    duration_noise: float = 0.8
    speed: float = 1.0
    default_speaker: int = 0


def vits_voice(generator: Weights, discriminators: Weights, settings: VoiceSettings) -> StoredVoice:
    generator = _with_weight_norm(generator)
    rows, symbols = len(generator["enc_p.emb.weight"]), len(settings.tokenizer.symbols)
    if symbols > rows:
        raise UserError(f"The voice's config lists {symbols} symbols, but its weights have {rows}. Use its own config.")
    generator["enc_p.emb.weight"] = generator["enc_p.emb.weight"][:symbols]  # Piper's table has rows to spare

    model = _model_spec(generator, settings)
    weights = import_generator(generator)
    hop = int(torch.tensor(model["decoder"]["strides"]).prod())
    fft_size = 2 * (generator["enc_q.pre.weight"].shape[1] - 1) if "enc_q.pre.weight" in generator else 4 * hop
    names = {row: name for name, row in settings.speakers.items()}
    speaker_count = len(generator["emb_g.weight"]) if "emb_g.weight" in generator else 1
    speakers = [names.get(row, str(row)) for row in range(speaker_count)]
    synthesis: dict[str, Any] = {"noise": settings.noise, "duration_noise": settings.duration_noise}
    if settings.speed != 1:
        synthesis["speed"] = settings.speed
    if settings.default_speaker and speaker_count > 1:
        synthesis["speaker"] = speakers[settings.default_speaker]
    description = VoiceDescription(
        family="vits",
        audio={
            "sample_rate": settings.sample_rate,
            "fft_size": fft_size,
            "window_length": settings.window_length or fft_size,
            "hop_length": hop,
            "mel_bands": 80,
        },
        model=model,
        tokenizer=settings.tokenizer.to_dict(),
        speakers=speakers,
        synthesis=synthesis,
        untrained=[
            prefix
            for prefix in TRAINING_ONLY[: None if "dp.flows.0.m" in generator else 1]
            if not any(key.startswith(prefix) for key in weights)
        ],
    )
    parts = {MODEL_PREFIX: weights, "discriminators.": import_discriminators(_with_weight_norm(discriminators))}
    return StoredVoice(description, {name + key: part[key] for name, part in parts.items() for key in part})


def under(prefix: str, weights: Weights) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): tensor for key, tensor in weights.items() if key.startswith(prefix)}


def _with_weight_norm(weights: Weights) -> dict[str, Tensor]:
    """Returns weight norm as the original stores it, from PyTorch's newer keys or from a folded weight."""
    result = {}
    for key, tensor in weights.items():
        key = key.removeprefix("module.").replace("parametrizations.weight.original0", "weight_g")
        key = key.replace("parametrizations.weight.original1", "weight_v")
        if _NORMALISED.fullmatch(key):
            result[f"{key}_g"], key = torch.norm_except_dim(tensor.float()), f"{key}_v"
        result[key] = tensor.float()
    return result


def _model_spec(weights: Weights, settings: VoiceSettings) -> dict[str, Any]:
    def shapes(pattern: str) -> list[torch.Size]:
        """In the order of the numbers in their keys."""
        keys = [key for key in weights if re.fullmatch(pattern.replace("#", r"\d+"), key)]
        return [weights[key].shape for key in sorted(keys, key=lambda key: list(map(int, re.findall(r"\d+", key))))]

    channels, latent = weights["enc_p.emb.weight"].shape[1], len(weights["enc_p.proj.weight"]) // 2
    speaker = {"speaker_channels": weights["emb_g.weight"].shape[1] if "emb_g.weight" in weights else 0}
    widths = {"channels": channels, "latent_channels": latent}
    feed_forwards = shapes("enc_p.encoder.ffn_layers.#.conv_1.weight")
    _, offsets, head_width = weights["enc_p.encoder.attn_layers.0.emb_rel_k"].shape
    flow_gates, posterior_gates = (shapes(f"{part}.enc.in_layers.#.weight_v") for part in ("flow.flows.0", "enc_q"))
    upsamplers = shapes("dec.ups.#.weight_v")
    blocks = shapes("dec.resblocks.#.convs1?.0.weight_v")
    paired = "dec.resblocks.0.convs2.0.weight_v" in weights

    if "dp.flows.0.m" in weights:
        separable = shapes("dp.convs.convs_sep.#.weight")
        last = max(int(found[1]) for key in weights if (found := re.match(r"dp\.flows\.(\d+)", key)))
        kind, sizes = "Stochastic", {"kernel": separable[0][2], "layers": len(separable), "couplings": (last + 1) // 2}
        sizes["inner_channels"] = separable[0][0]
    else:
        inner, _, kernel = weights["dp.conv_1.weight"].shape
        kind, sizes = "Deterministic", {"inner_channels": inner, "kernel": kernel}
    return {
        "_target_": f"{_PARTS}Vits",
        **speaker,
        "text_encoder": {
            "_target_": f"{_PARTS}TextEncoder",
            **widths,
            "inner_channels": feed_forwards[0][0],
            "heads": channels // head_width,
            "layers": len(feed_forwards),
            "kernel": feed_forwards[0][2],
            "window": offsets // 2,
            "dropout": 0.1,
        },
        "posterior_encoder": {
            "_target_": f"{_PARTS}PosteriorEncoder",
            **widths,
            **speaker,
            "kernel": (posterior_gates or flow_gates)[0][2],
            "layers": len(posterior_gates) or _FRESH_POSTERIOR_LAYERS,
            "log_input": not posterior_gates,
        },
        "flow": {
            "_target_": f"{_PARTS}Flow",
            **widths,
            **speaker,
            "kernel": flow_gates[0][2],
            "layers": len(flow_gates),
            "couplings": len(shapes("flow.flows.#.pre.weight")),
        },
        "duration_predictor": {
            "_target_": f"{_PARTS}{kind}DurationPredictor",
            "channels": channels,
            **speaker,
            **sizes,
            "dropout": 0.5,
        },
        "decoder": {
            "_target_": f"{_PARTS}HifiGanDecoder",
            **speaker,
            "latent_channels": latent,
            "channels": upsamplers[0][0],
            "strides": list(settings.strides or [shape[2] // 2 for shape in upsamplers]),
            "upsample_kernels": [shape[2] for shape in upsamplers],
            "block_kernels": [shape[2] for shape in blocks[: len(blocks) // len(upsamplers)]],
            "block_dilations": [list(steps) for steps in settings.dilations or _USUAL_DILATIONS[paired]],
            "paired_convs": paired,
        },
    }
