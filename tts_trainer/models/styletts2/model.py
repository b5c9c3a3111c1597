"""The StyleTTS 2 networks that a voice keeps (Li et al. 2023, arXiv:2306.07691), and synthesis.

A frame is two mel frames: durations and aligned text run at half the rate of mel, pitch and energy. A joint style
is an acoustic style, then a prosodic one.

Departures: a style is kept for each speaker, so that a name is enough; and synthesis is given what training was,
that is both boundary tokens and a reference with silent edges, so it needs none of the original's shifts and cuts.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from tts_trainer.audio.spectra import AudioSettings
from tts_trainer.errors import ConfigError, DataError
from tts_trainer.models.styletts2.decoder import Decoder
from tts_trainer.models.styletts2.denoiser import Condition
from tts_trainer.models.styletts2.diffusion import StyleDiffusion
from tts_trainer.models.styletts2.encoders import StyleEncoder, TextEncoder
from tts_trainer.models.styletts2.features import MelFeatures
from tts_trainer.models.styletts2.plbert import PlBert
from tts_trainer.models.styletts2.predictor import ProsodyPredictor
from tts_trainer.models.styletts2.synthesizer import Synthesizer, TrainingStage
from tts_trainer.nn.conditions import Conditions, Offset, SpeakerTable

logger = logging.getLogger(__name__)

TRIM_DECIBELS = 30
DEFAULT_ALPHA, DEFAULT_BETA, DEFAULT_STEPS, DEFAULT_CARRY = 0.3, 0.7, 5, 0.7


class Utterance(NamedTuple):
    wave: Tensor  # [samples]
    durations: Tensor  # [tokens], in frames
    style: Tensor  # [2 * style_width]


class StyleTts2(Synthesizer):
    """The networks of a StyleTTS 2 voice. With `bridged_pitch`, they are trained on the pitch of `bridge_pitch`."""

    def __init__(
        self,
        audio: AudioSettings,
        speaker_count: int,
        filter_rate: int,
        edge_samples: int,
        text_encoder: TextEncoder,
        acoustic_encoder: StyleEncoder,
        prosodic_encoder: StyleEncoder,
        plbert: PlBert,
        predictor: ProsodyPredictor,
        decoder: Decoder,
        diffusion: StyleDiffusion,
        bridged_pitch: bool = False,
        conditions: Conditions | None = None,
    ) -> None:
        super().__init__()
        denoiser = diffusion.denoiser
        styled = acoustic_encoder, prosodic_encoder, predictor, denoiser
        _require_equal("every style_width", *(part.style_width for part in styled))
        if isinstance(decoder, Decoder):  # one of your own needs only its `forward`
            _require_equal("every style_width", decoder.generator.style_width, predictor.style_width)
            _require_equal("text_encoder.width and decoder.text_width", text_encoder.width, decoder.text_width)
        _require_equal("plbert.width and the denoiser's text_width", plbert.width, denoiser.text_width)
        _require_equal("the max_tokens of plbert and of the denoiser", plbert.max_tokens, denoiser.max_tokens)
        _require_equal("the channels of both style encoders", acoustic_encoder.channels, prosodic_encoder.channels)
        self.audio, self.edge_samples, self.bridged_pitch = audio, edge_samples, bridged_pitch
        self.frame_samples = 2 * audio.hop_length
        self.max_tokens = plbert.max_tokens
        self.multi_speaker = denoiser.multi_speaker
        self._grown_but_alone = denoiser.grown and speaker_count == 1
        self.features = MelFeatures(audio, filter_rate)
        self.text_encoder = text_encoder
        self.acoustic_encoder = acoustic_encoder
        self.prosodic_encoder = prosodic_encoder
        self.plbert = plbert
        self.plbert_projection = nn.Linear(plbert.width, predictor.width)
        self.predictor = predictor
        self.decoder = decoder
        self.diffusion = diffusion
        self.register_buffer("stage_reached", torch.tensor(int(TrainingStage.NONE)))
        self.speaker_styles = SpeakerTable(speaker_count, 2 * predictor.style_width, conditions)  # their clips' mean
        nn.init.zeros_(self.speaker_styles.weight)

    @classmethod
    def has_speaker_table(cls, config: Mapping[str, Any]) -> bool:
        """Returns false for a single speaker, whose row a fine-tune gives to the corpus's first speaker."""
        return bool(config["diffusion"]["denoiser"].get("multi_speaker", True))

    @classmethod
    def adapt_inherited_config(cls, inherited: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
        """Gives a single-speaker voice an input for the speaker, if the run's denoiser is `grown`."""
        if "diffusion" not in own:
            raise ConfigError("init_from is a whole StyleTTS 2, and not Kokoro. Use recipe=styletts2_finetune.")
        denoiser = dict(inherited["diffusion"]["denoiser"])
        if own["diffusion"]["denoiser"].get("grown") and not denoiser.get("multi_speaker", True):
            denoiser |= {"multi_speaker": True, "grown": True}
        return {**inherited, "diffusion": {**inherited["diffusion"], "denoiser": denoiser}}

    def encode_style(self, mel: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Returns the joint styles of mel spectrograms [batch, bands, mel frames]."""
        return torch.cat([self.acoustic_encoder(mel, lengths), self.prosodic_encoder(mel, lengths)], 1)

    def synthesize(self, tokens: Tensor, speaker: int, **options: Any) -> Tensor:
        """Speaks one sentence, with the options of `synthesize_passage`."""
        return next(self.synthesize_passage([tokens], speaker, **options))

    def synthesize_passage(  # type: ignore[override]
        self,
        sentences: Iterable[Tensor],
        speaker: int,
        *,
        speed: float = 1.0,
        noise: float = 1.0,
        reference: Tensor | None = None,
        alpha: float | None = None,
        beta: float | None = None,
        diffusion_steps: int = DEFAULT_STEPS,
        guidance: float = 1.0,
        carry: float = DEFAULT_CARRY,
        offset: Offset = 0.0,
    ) -> Iterator[Tensor]:
        """Speaks in the style of the recording `reference` [samples], or else in the speaker's.

        A style is sampled for each sentence, and `carry` of it is replaced by the previous sentence's. `alpha` and
        `beta` are its shares in the timbre and in the prosody, against the reference's. They default to 0.3 and 0.7,
        or to 1 for a voice of one speaker with no reference. `noise` scales the hiss in the decoder's source.
        The conditions' `offset` is added last, since diffusion learns the styles without it.
        """
        options = reference, alpha, beta, diffusion_steps, guidance, carry, offset
        for styled in self._styled(sentences, speaker, *options):
            yield self.speak_embedded(*styled, speed, noise)

    def timed_passage(
        self, sentences: Iterable[Tensor], speaker: int, **options: Any
    ) -> Iterator[tuple[Tensor, Tensor]]:
        speed, noise = options.pop("speed", 1.0), options.pop("noise", 1.0)
        for tokens, text, style in self._styled(sentences, speaker, **options):
            yield self.speak_paced(tokens, text, style, speed, noise)

    def _styled(
        self,
        sentences: Iterable[Tensor],
        speaker: int,
        reference: Tensor | None = None,
        alpha: float | None = None,
        beta: float | None = None,
        diffusion_steps: int = DEFAULT_STEPS,
        guidance: float = 1.0,
        carry: float = DEFAULT_CARRY,
        offset: Offset = 0.0,
    ) -> Iterator[tuple[Tensor, Condition, Tensor]]:
        """Yields each sentence's tokens, PL-BERT embeddings and style."""
        _require_share("carry", carry)
        anchor, shares, sampling = self._style_anchors([speaker], reference, alpha, beta, diffusion_steps)
        style = anchor
        for index, tokens in enumerate(sentences):
            text = self.embed_text(tokens)
            if sampling:
                draws = self.diffusion.draw_noise(diffusion_steps, 1)
                sampled = self.diffusion.sample(draws, text._replace(reference=anchor), guidance)
                style = anchor.lerp(sampled.lerp(style, carry if index else 0.0), shares)
            yield tokens, text, style + offset

    def synthesize_batch(
        self,
        sentences: Sequence[Tensor],
        speakers: int | Sequence[int],
        *,
        speed: float = 1.0,
        noise: float = 1.0,
        reference: Tensor | None = None,
        alpha: float | None = None,
        beta: float | None = None,
        diffusion_steps: int = DEFAULT_STEPS,
        guidance: float = 1.0,
        styles: Tensor | None = None,
        durations: Sequence[Tensor] | None = None,
        offset: Offset = 0.0,
    ) -> list[Utterance]:
        """Speaks unrelated sentences [tokens], with the options of `synthesize_passage`.

        `styles` [batch, 2 * style_width] replace the sampled ones, and `durations` the predicted ones and `speed`.
        The networks that read tokens run once for all. The rest run on each alone, since their norms would see padding.
        """
        counts = [len(sentence) for sentence in sentences]
        ids = list(speakers) if isinstance(speakers, Sequence) else [speakers] * len(counts)
        if not counts or not all(counts) or len(ids) != len(counts):
            raise ValueError("Give at least one sentence, none of them empty, and one speaker or one for each.")
        anchors, shares, sampling = self._style_anchors(ids, reference, alpha, beta, diffusion_steps)
        if styles is not None and styles.shape != anchors.shape:
            raise ValueError(f"styles must have the shape {list(anchors.shape)}, not {list(styles.shape)}.")
        if durations is not None and (
            [len(item) for item in durations] != counts
            or any(item.is_floating_point() or item.min() < 0 or item.sum() < 2 for item in durations)
        ):
            raise ValueError("durations must give each token a whole number of frames, and each sentence 2 or more.")

        tokens, lengths = pad_sequence(list(sentences), batch_first=True), sentences[0].new_tensor(counts)
        text = Condition(self.plbert(tokens, lengths), lengths, anchors)
        if styles is None:
            styles = anchors
            if sampling:
                draws = self.diffusion.draw_noise(diffusion_steps, len(counts))
                styles = anchors.lerp(self.diffusion.sample(draws, text, guidance), shares)
            styles = styles + offset
        features, predicted = self._predict(text, styles, speed)
        encoded, utterances = self.text_encoder(tokens, lengths), []
        for item, count in enumerate(counts):
            frames = predicted[item, :count] if durations is None else durations[item].to(tokens.device)
            own = item, None, slice(None), slice(count)
            wave = self._decode(features[own], encoded[own], frames, styles[item, None], noise)
            utterances.append(Utterance(wave, frames, styles[item]))
        return utterances

    def style_shares(self, alpha: float | None, beta: float | None, has_reference: bool) -> tuple[float, float]:
        """Returns `alpha` and `beta`, with the defaults filled in."""
        anchored = has_reference or (self.multi_speaker and not self._grown_but_alone)
        defaults = (DEFAULT_ALPHA, DEFAULT_BETA) if anchored else (1.0, 1.0)
        return defaults[0] if alpha is None else alpha, defaults[1] if beta is None else beta

    def reason_it_cannot_speak(self) -> str | None:
        if self.stage_reached >= TrainingStage.PROSODY:
            return None
        return (
            "This voice has not begun its second stage, so it cannot speak from text. Let its run go on, or if that "
            "has finished, train recipe=styletts2_stage2 init_from=<that run's folder>"
        )

    def style_of(self, wave: Tensor) -> Tensor:
        """Returns the joint style [1, 2 * style_width] of a recording [samples], without the silence around it."""
        frames = F.pad(wave, (0, -len(wave) % self.frame_samples)).view(-1, self.frame_samples)
        power = frames.square().mean(1)
        if not (power > 0).any():
            raise DataError("The reference recording is silent. Give one with a few seconds of speech.")
        loud = (power >= power.max() * 10 ** (-TRIM_DECIBELS / 10)).nonzero()[:, 0]
        speech = frames[loud[0] : loud[-1] + 1].flatten()
        lacking = (self.acoustic_encoder.min_frames + 1) * self.audio.hop_length - len(speech) - self.edge_samples
        padded = F.pad(speech, (self.edge_samples, max(self.edge_samples, lacking)))
        return self.encode_style(self.features(padded[None]))

    def _style_anchors(
        self, speakers: list[int], reference: Tensor | None, alpha: float | None, beta: float | None, steps: int
    ) -> tuple[Tensor, Tensor, bool]:
        """Returns the styles to start from, a sampled style's share of each entry, and whether to sample any."""
        if reason := self.reason_it_cannot_speak():
            raise ConfigError(reason)
        alpha, beta = self.style_shares(alpha, beta, has_reference=reference is not None)
        _require_share("alpha", alpha)
        _require_share("beta", beta)
        if steps < 2:
            raise ConfigError(f"diffusion_steps must be at least 2, and is {steps}.")
        if reference is None:
            anchors = self.speaker_styles(torch.tensor(speakers, device=self.stage_reached.device))
        else:
            anchors = self.style_of(reference).expand(len(speakers), -1)
        for speaker, anchor in dict(zip(speakers, anchors, strict=True)).items():
            if not anchor.any() and (self.multi_speaker or min(alpha, beta) < 1):
                logger.warning(
                    "Speaker number %d has no style yet, because stage 2 has not trained on their clips.", speaker
                )
        shares = anchors.new_tensor([alpha, beta]).repeat_interleave(self.predictor.style_width)
        return anchors, shares, bool(self.stage_reached >= TrainingStage.DIFFUSION) and (alpha > 0 or beta > 0)


def _require_share(name: str, share: float) -> None:
    if not 0 <= share <= 1:
        raise ConfigError(f"{name} must lie between 0 and 1, and is {share}.")


def _require_equal(what: str, *values: object) -> None:
    if len(set(values)) > 1:
        raise ValueError(f"{what} must be equal, but they are {', '.join(map(str, values))}")
