"""Kokoro-82M (github.com/hexgrad/kokoro): StyleTTS 2 with a stored style in place of style encoders and diffusion."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from tts_trainer.audio.spectra import AudioSettings
from tts_trainer.errors import ConfigError
from tts_trainer.models.styletts2.blocks import AdaptiveInstanceNorm, AdaptiveLayerNorm
from tts_trainer.models.styletts2.decoder import Decoder
from tts_trainer.models.styletts2.encoders import TextEncoder
from tts_trainer.models.styletts2.plbert import PlBert
from tts_trainer.models.styletts2.predictor import ProsodyPredictor
from tts_trainer.models.styletts2.synthesizer import Synthesizer, TrainingStage
from tts_trainer.nn.conditions import Conditions, Offset, SpeakerTable
from tts_trainer.precision import full_precision

SHARED_PARTS = ("text_encoder", "plbert", "predictor", "decoder")  # with the config of `StyleTts2`
STYLE_TABLES = ("speaker_styles.", "length_styles.")
COMMON_LENGTH = 1.2  # of each half of a style along its common direction. It hardly varies among Kokoro's voices


class Kokoro(Synthesizer):
    """Speaks in stored styles. Without a `speaker_table` it has one voice, which is its `common_style`.

    With `by_length`, a style also depends on the number of symbols, as in a published voice pack.
    `published_digest` is the `network_digest` of the file that the weights came from.
    """

    def __init__(
        self,
        audio: AudioSettings,
        speaker_count: int,
        text_encoder: TextEncoder,
        plbert: PlBert,
        predictor: ProsodyPredictor,
        decoder: Decoder,
        speaker_table: bool = True,
        by_length: bool = False,
        published_digest: str | None = None,
        conditions: Conditions | None = None,
    ) -> None:
        super().__init__()
        self.audio, self.frame_samples, self.max_tokens = audio, 2 * audio.hop_length, plbert.max_tokens
        self.published_digest = published_digest
        self.text_encoder = text_encoder
        self.plbert = plbert
        self.plbert_projection = nn.Linear(plbert.width, predictor.width)
        self.predictor = predictor
        self.decoder = decoder
        self.register_buffer("stage_reached", torch.tensor(int(TrainingStage.NONE)))
        width = 2 * predictor.style_width
        styles, packs = torch.zeros(speaker_count, width), (speaker_count, (self.max_tokens - 2) * width)
        table = SpeakerTable(speaker_count, width, conditions, pairs=True, _weight=styles)
        self.speaker_styles = table if speaker_table else None
        self.length_styles = nn.Embedding.from_pretrained(torch.zeros(packs), freeze=True) if by_length else None

    @classmethod
    def has_speaker_table(cls, config: Mapping[str, Any]) -> bool:
        return bool(config.get("speaker_table", True))

    @classmethod
    def adapt_inherited_config(cls, inherited: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
        """Under a StyleTTS 2 recipe, returns that whole model, in which the networks that Kokoro lacks start fresh."""
        if "diffusion" not in own:
            return {**inherited, "speaker_table": True}
        if inherited.get("by_length"):
            raise ConfigError("StyleTTS 2 has no place for Kokoro's voice packs. Set init_from to the model's file.")
        style = {"style_width": inherited["predictor"]["style_width"]}
        text = {"text_width": inherited["plbert"]["width"], "max_tokens": inherited["plbert"]["max_tokens"]}
        encoders = {name: {**own[name], **style} for name in ("acoustic_encoder", "prosodic_encoder")}
        diffusion = {**own["diffusion"], "denoiser": {**own["diffusion"]["denoiser"], **style, **text}}
        shared = {name: inherited[name] for name in SHARED_PARTS}
        return {**own, **shared, **encoders, "diffusion": diffusion, "bridged_pitch": True}

    def synthesize(
        self, tokens: Tensor, speaker: int, *, speed: float = 1.0, noise: float = 1.0, offset: Offset = 0.0
    ) -> Tensor:
        """Speaks in the speaker's style for a text of this length. `noise` scales the hiss in the decoder's source."""
        return self.speak(tokens, self.voice_pack(speaker, offset)[max(0, len(tokens) - 3), 0], speed, noise)

    def timed_passage(
        self, sentences: Iterable[Tensor], speaker: int, **options: Any
    ) -> Iterator[tuple[Tensor, Tensor]]:
        pack = self.voice_pack(speaker, options.get("offset", 0.0))
        speed, noise = options.get("speed", 1.0), options.get("noise", 1.0)
        for tokens in sentences:
            yield self.speak_paced(tokens, self.embed_text(tokens), pack[max(0, len(tokens) - 3)], speed, noise)

    def voice_pack(self, speaker: int, offset: Offset = 0.0) -> Tensor:
        """Returns the styles [max_tokens - 2, 1, 2 * style_width] for texts of 1, 2, ... symbols."""
        table = self.speaker_styles
        style = None if table is None else table(torch.tensor([speaker], device=table.weight.device))
        if style is None or not style.any():
            style = self.common_style()
        pack = (style + offset).expand(self.max_tokens - 2, 1, -1)
        return pack if self.length_styles is None else pack + self.length_styles.weight[speaker].view_as(pack)

    @torch.no_grad()
    def common_style(self) -> Tensor:
        """Returns the part [2 * style_width] that all its voices share, read from the weights. Zero gives only noise.

        A layer that reads a style learned the same gradient in its bias, and times the style in its weight. So the
        shared part is the strongest direction of those weights, with the sign at which they agree with the biases.
        """
        halves = []
        for network in self.decoder, self.predictor:
            layers = style_layers(network)
            weights, biases = torch.cat([item.weight for item in layers]), torch.cat([item.bias for item in layers])
            with full_precision(weights.device):
                direction = torch.linalg.eigh(weights.T @ weights).eigenvectors[:, -1]
                halves.append(COMMON_LENGTH * direction * (biases @ weights @ direction).sign())
        return torch.cat(halves)


def style_layers(network: nn.Module) -> list[nn.Linear]:
    """Returns the layers that turn a style into the scales and shifts of a norm."""
    return [item.affine for item in network.modules() if isinstance(item, AdaptiveInstanceNorm | AdaptiveLayerNorm)]


def network_digest(weights: Mapping[str, Tensor]) -> str:
    """Hashes a model's weights, without its styles."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        if not name.startswith(STYLE_TABLES):
            digest.update(weights[name].detach().to("cpu", torch.float32).contiguous().reshape(-1).numpy().data)
    return digest.hexdigest()[:32]
