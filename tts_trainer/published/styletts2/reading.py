"""The original StyleTTS 2's checkpoints, PL-BERT's own, and Kokoro's ONNX file. All have the paper's sizes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tts_trainer.errors import UserError
from tts_trainer.install import require_extra
from tts_trainer.models.styletts2.model import Skill
from tts_trainer.published.styletts2.keys import (
    PLACES,
    SYMBOLS,
    objective_weights,
    plbert_entry,
    trained_entries,
)
from tts_trainer.published.styletts2.kokoro import SIGNATURE, kokoro_entries
from tts_trainer.text.tokenizer import Tokenizer
from tts_trainer.voice_files import MODEL_PREFIX, StoredVoice, VoiceDescription

AUDIO = {"sample_rate": 24000, "fft_size": 2048, "window_length": 1200, "hop_length": 300, "mel_bands": 80}
STYLE_WIDTH, MAX_TOKENS = 128, 512
SKILLS = {"decoder": Skill.ACOUSTICS, "predictor": Skill.PROSODY, "diffusion": Skill.DIFFUSION}


def recognises(contents: Mapping[str, Any]) -> bool:
    return isinstance(net := contents.get("net"), Mapping) and ("bert" in net or bool(plbert_entry(net)))


def read(path: Path, contents: Mapping[str, Any]) -> StoredVoice:
    if "bert" in contents["net"]:
        return _voice(trained_entries(contents))
    weights = objective_weights({"bert": plbert_entry(contents["net"])})
    return StoredVoice(_description("plbert", _part("PlBertAlone", plbert=_plbert()), [], []), weights)


def is_kokoro(path: Path) -> bool:
    with path.open("rb") as file:
        return SIGNATURE in file.read(2**16)


def read_kokoro(path: Path) -> StoredVoice:
    onnx = require_extra("onnx", "onnx")
    from google.protobuf.message import DecodeError

    try:
        return _voice(kokoro_entries(onnx.load(path, format="protobuf", load_external_data=False).graph))
    except DecodeError as error:
        raise UserError(f"{path} is cut short or damaged ({error}). Download it again.") from error


def _voice(entries: Mapping[str, Mapping[str, Tensor]]) -> StoredVoice:
    """None of these files names a speaker. One of several speakers needs a reference recording, or fine-tuning."""
    weights = objective_weights(entries)
    multi_speaker = "diffusion" not in entries or "model.diffusion.denoiser.from_reference.0.bias" in weights
    speakers = [] if multi_speaker else ["default"]
    weights["model.speaker_styles.weight"] = torch.zeros(len(speakers), 2 * STYLE_WIDTH)
    weights["model.skill"] = torch.tensor(int(max(skill for entry, skill in SKILLS.items() if entry in entries)))
    absent = [place for entry, place in PLACES.items() if entry not in entries and place.startswith(MODEL_PREFIX)]
    model = _model(multi_speaker, hifigan="model.decoder.generator.snakes.0.frequency" in weights)
    untrained = [f"{place.removeprefix(MODEL_PREFIX)}." for place in absent]
    return StoredVoice(_description("styletts2", model, speakers, untrained), weights)


def _description(family: str, model: dict[str, Any], speakers: list[str], untrained: list[str]) -> VoiceDescription:
    tokenizer = Tokenizer("espeak", "en-us", "boundaries", tuple(SYMBOLS)).to_dict()
    return VoiceDescription(family, dict(AUDIO), model, tokenizer, speakers, {}, untrained=untrained)


def _part(name: str, **settings: Any) -> dict[str, Any]:
    return {"_target_": f"tts_trainer.models.styletts2.{name}", **settings}


def _plbert() -> dict[str, Any]:
    sizes = {"embedding_width": 128, "width": 768, "heads": 12, "feed_forward_width": 2048, "repeats": 12}
    return _part("PlBert", **sizes, max_tokens=MAX_TOKENS)


def _model(multi_speaker: bool, hifigan: bool) -> dict[str, Any]:
    styled: dict[str, Any] = {"style_width": STYLE_WIDTH}
    stages = {**styled, "channels": 512, "kernels": [3, 7, 11], "dilations": [1, 3, 5], "partials": 9}
    if hifigan:
        generator = _part("HifiGanGenerator", **stages, rates=[10, 5, 3, 2], source_kernels=[7, 7, 7, 11])
    else:
        spectra = {"fft_size": 20, "fft_hop": 5, "phase_range": 1}
        generator = _part("IstftGenerator", **stages, **spectra, rates=[10, 6], source_kernels=[7, 11])
    encoder = _part("StyleEncoder", **styled, channels=[64, 128, 256, 512, 512])
    prosody = {"width": 512, "layers": 3, "max_duration": 50, "dropout": 0.2, "duration_dropout": 0.5}
    trunk = {"text_width": 512, "width": 1024, "reminder_width": 64, "blocks": 4}
    transformer = {"text_width": 768, "max_tokens": MAX_TOKENS, "blocks": 3, "heads": 8, "head_width": 64}
    denoiser = _part("Denoiser", **styled, **transformer, multi_speaker=multi_speaker)
    return _part(
        "StyleTts2",
        filter_rate=16000,
        edge_samples=5000,
        text_encoder=_part("TextEncoder", width=512, layers=3, kernel=5, dropout=0.2),
        acoustic_encoder=encoder,
        prosodic_encoder=encoder,
        plbert=_plbert(),
        predictor=_part("ProsodyPredictor", **styled, **prosody, pitch_unit=1),
        decoder=_part("Decoder", **trunk, pitch_unit=1, generator=generator),
        diffusion=_part("StyleDiffusion", text_dropout=0.1, denoiser=denoiser),
    )
