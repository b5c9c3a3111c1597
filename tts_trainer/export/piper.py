"""A VITS voice as the .onnx and .onnx.json pair that Piper's runtimes play. sherpa-onnx takes the same graph."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from babel import Locale
from babel.core import get_global
from torch import Tensor

from tts_trainer.build import parameters_of
from tts_trainer.contract import SpeechModel
from tts_trainer.errors import UserError, escape_controls
from tts_trainer.export.texts import agreement_with_piper
from tts_trainer.export.tracing import SAMPLES, SPECTRA, Graph, Inputs, SpeltOut, Weights, export_graph
from tts_trainer.models.vits import Vits
from tts_trainer.text import espeak
from tts_trainer.text.languages import code_of
from tts_trainer.text.tokenizer import PAD, Tokenizer
from tts_trainer.voice import Voice

logger = logging.getLogger(__name__)

LONG_SYMBOLS = "This format takes one character for a symbol, and this voice has longer ones. Use format=voice."
NOISE_OFF = (0.0, 1.0, 0.0)  # Piper's scales: noise, length, duration noise
_FREE_AXES = {"input": {0: "batch", 1: "tokens"}, "input_lengths": {0: "batch"}, "output": {0: "batch", 3: "samples"}}
_PIPER_NAME = re.compile(r"(?P<family>[a-z]{2,3})_(?P<region>[A-Z]{2})-(?P<dataset>.+)-(?:x_low|low|medium|high)")


class VitsGraph(Graph):
    """It has the inputs of Piper's own."""

    family, opset, free_axes = Vits, 15, _FREE_AXES

    def __init__(self, voice: Voice) -> None:
        super().__init__(voice)
        if "." in voice.tokenizer.frontend and any(len(symbol) > 1 for symbol in voice.tokenizer.symbols):
            raise UserError(LONG_SYMBOLS)
        self.pitch, self.has_several = self.options.get("pitch") or 1.0, len(self.speakers) > 1
        self.measure = SPECTRA if getattr(self.model, "source", None) else SAMPLES

    def further_inputs(self, kind: type[SpeechModel]) -> list[str]:
        later = list(parameters_of(kind, "forward").values())[6:]  # than those that `forward` below gives
        return [*{*super().further_inputs(kind), *(item.name for item in later if item.default is item.empty)}]

    def forward(self, tokens: Tensor, lengths: Tensor, scales: Tensor, speaker: Tensor | None = None) -> Tensor:
        speaker, offset = self.variant(torch.zeros(1, dtype=torch.long) if speaker is None else speaker)
        options = offset | ({} if self.pitch == 1 else {"pitch": self.pitch})  # a subclass's forward may lack it
        with SpeltOut():
            return self.model(tokens, lengths, speaker, scales[0], scales[2], scales[1], **options).waves[:, None]

    def inputs(self, tokens: Tensor, speaker: int) -> Inputs:
        named = {"input": tokens[None], "input_lengths": torch.tensor([len(tokens)]), "scales": torch.tensor(NOISE_OFF)}
        return named | ({"sid": torch.tensor([speaker])} if self.has_several else {})

    def original(self, tokens: Tensor, speaker: int) -> Tensor:
        return self(*self.inputs(tokens, speaker).values()).flatten()


def export_piper(
    voice: Voice, path: Path, texts: Sequence[str] = (), weights: Weights = "fp32", speaker: int = 0
) -> float:
    """Returns the largest difference from the model's samples, or with a source its spectra, with the noise off.

    Logs the share of `texts`, or of stock phrases, that the installed runtime reads as the voice does.
    """
    graph = VitsGraph(voice)
    if voice.tokenizer.convention != "piper":
        raise UserError("Piper adds its own boundary tokens, so it needs text.convention=piper. Use format=sherpa.")
    traced = export_graph(graph, texts, weights)
    traced.write(path, _config(voice, escape_controls(path.stem), traced.full_size) | {"default_speaker_id": speaker})
    logger.info("%s", agreement_with_piper(voice.tokenizer, texts))
    return traced.difference


def _config(voice: Voice, name: str, size: int) -> dict[str, Any]:
    tokenizer, options, speakers = voice.tokenizer, voice.description.synthesis, voice.description.variants()
    rows = {symbol: row for row, symbol in enumerate(tokenizer.symbols)}
    ids = {symbol: [row] for symbol, row in rows.items() if len(symbol) == 1 or symbol in tokenizer.clusters}
    for symbol, replacements in tokenizer.phoneme_map.items():  # as ids, since piper-tts ignores phoneme_map
        ids[symbol] = [token for one in replacements if one in rows for token in (PAD, rows[one])][1:]
    ids = {symbol: tokens for symbol, tokens in ids.items() if tokens}
    if tokenizer.frontend == "characters":  # Piper does not lower the case
        ids = {symbol.upper(): tokens for symbol, tokens in ids.items() if len(symbol.upper()) == 1} | ids
    in_espeak = tokenizer.frontend == "espeak"
    named = _PIPER_NAME.fullmatch(name)
    return {
        "dataset": named["dataset"] if named else name,
        "audio": {"sample_rate": voice.sample_rate, "quality": _quality(voice.sample_rate, size)},
        "language": _language(tokenizer, named),
        "espeak": {
            "voice": espeak.voice_file(tokenizer.language, tokenizer.espeak) if in_espeak else tokenizer.language
        },
        "phoneme_type": "espeak" if in_espeak else "text",
        "num_symbols": len(tokenizer.symbols),
        "num_speakers": len(speakers),
        "inference": {
            "noise_scale": options["noise"],
            "length_scale": 1 / (options.get("speed") or 1),
            "noise_w": options["duration_noise"],
        },
        "hop_length": voice.description.audio["hop_length"],
        "phoneme_map": {},
        "phoneme_id_map": ids,
        **({"vowel_clusters": list(map(list, tokenizer.clusters))} if tokenizer.clusters else {}),
        "speaker_id_map": {name: row for row, name in enumerate(speakers)} if len(speakers) > 1 else {},
    }


def _quality(sample_rate: int, size: int) -> str:
    """Piper's grades tell a voice's rate and size. Its own files have about 28, 63, 63 and 114 MB."""
    if sample_rate < 22_050:
        return "low" if size > 40e6 else "x_low"
    return "high" if size > 90e6 else "medium"


def _language(tokenizer: Tokenizer, named: re.Match[str] | None) -> dict[str, str]:
    """The region is that in a name such as en_US-anna-medium, or else the voice's, or else the language's usual one."""
    if not (locale := tokenizer.locale):
        return dict.fromkeys(["code", "family"], code_of(tokenizer.language))
    family = locale.language
    region = tokenizer.region or locale.territory or get_global("likely_subtags").get(family, "_ZZ").rpartition("_")[2]
    region = named["region"] if named and named["family"] == family else region
    return {
        "code": f"{family}_{region}",
        "family": family,
        "region": region,
        "name_native": locale.get_language_name() or family,
        "name_english": locale.get_language_name("en") or family,
        "country_english": Locale("en").territories.get(region, region),
    }
