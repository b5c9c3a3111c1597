"""The objective that fine-tunes Kokoro to a new voice. `phases.py` says what each phase trains.

Each speaker's style is learned directly, so no style encoder is needed. The decoder is given the recording's own
durations, pitch and energy, and the predictor learns those. Nothing has dropout.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchaudio.functional import create_dct

from tts_trainer.contract import Batch, InputLimits, Losses, Objective, Pass, Phase, ShardContext
from tts_trainer.errors import ConfigError
from tts_trainer.models.kokoro.clips import Clip, KokoroAligner, Mosaic, clips_of
from tts_trainer.models.kokoro.model import Kokoro
from tts_trainer.models.kokoro.phases import TRAINS, model_parts, schedule
from tts_trainer.models.styletts2.blocks import recompute_activations
from tts_trainer.models.styletts2.features import LOG_SPREAD, MelFeatures, is_quiet
from tts_trainer.models.styletts2.losses import MelLoss
from tts_trainer.models.styletts2.phases import PartSettings
from tts_trainer.models.styletts2.predictor import expected_durations
from tts_trainer.models.styletts2.synthesizer import TrainingStage
from tts_trainer.nn.alignment import durations_to_path
from tts_trainer.nn.discriminators import Discriminators
from tts_trainer.nn.losses import adversarial_loss, discriminator_loss
from tts_trainer.precision import full_precision

FILTER_RATE, EDGE_SECONDS = 16_000, 5000 / 24_000  # as in its training
MEL_FLOOR = 0.0  # of the compressed mel: about 50 dB below speech. A room's noise is not worth learning
POOLED_TOKENS = 5  # durations are compared as sums of so many, since the boundaries between them are uncertain
CEPSTRAL_BANDS = 3, 6, 10, 15, 24  # their edges. Lower cepstra hold the tilt, and higher ones the harmonics
Terms = dict[str, Tensor]


@dataclass(frozen=True)
class KokoroLossWeights:
    mel: float
    timbre: float
    contrast: float
    duration: float
    edges: float
    pitch: float
    energy: float
    adversarial: float
    feature: float


class KokoroObjective(Objective):
    """Decodes `pieces` of `piece_frames` mel frames of each clip, or for the discriminators `window_frames` in one."""

    model: Kokoro
    common: Tensor  # [2, style_width]: the model's common style when the run began
    cosines: Tensor  # [bands, cepstra]

    def __init__(
        self,
        model: Kokoro,
        mel_loss: MelLoss,
        discriminators: Discriminators | None,
        phases: Mapping[str, int],
        phase_optimizers: Mapping[str, PartSettings],
        pieces: int,
        piece_frames: int,
        window_frames: int,
        weights: KokoroLossWeights,
        recompute: bool,
    ) -> None:
        super().__init__(model)
        if not isinstance(model, Kokoro) or model.speaker_styles is None:
            raise ValueError("it needs Kokoro in init_from. For a whole StyleTTS 2, use recipe=styletts2_finetune")
        self.features = MelFeatures(model.audio, FILTER_RATE)
        self.aligner = KokoroAligner(model.text_encoder, model.audio.mel_bands)
        self.mel_loss, self.discriminators, self.weights = mel_loss, discriminators, weights
        self.mosaic_size, self.window_size = (pieces, piece_frames), (1, window_frames)
        transforms: list[Any] = [mel.stft for mel in mel_loss.mels]
        self.min_frames = max(stft.fft_size for stft in transforms) // model.frame_samples + 1
        if min(pieces * piece_frames, window_frames) < 2 * self.min_frames or pieces < 1:
            raise ValueError(f"pieces times piece_frames, and window_frames, must be at least {2 * self.min_frames}")
        self.min_frames = max(self.min_frames, piece_frames)
        self.register_buffer("common", torch.zeros(2, model.predictor.style_width))
        self.register_buffer("cosines", create_dct(CEPSTRAL_BANDS[-1], mel_loss.bands, "ortho"), persistent=False)
        self._before_step: list[Tensor] = []
        recompute_activations(model, recompute)
        self._phases = schedule(phases, phase_optimizers, [*(p for g in self.parameter_groups().values() for p in g)])

    def limits(self) -> InputLimits:
        audio = self.model.audio
        return InputLimits(
            audio.sample_rate,
            self.model.frame_samples,
            multi_speaker=True,
            min_frames=self.min_frames,
            max_tokens=self.model.max_tokens,
            edge_samples=round(EDGE_SECONDS * audio.sample_rate),
            pitch_hop=audio.hop_length,
        )

    def parameter_groups(self) -> Mapping[str, Mapping[str, nn.Module]]:
        groups = {"generator": model_parts(self.model)}
        return groups | ({"discriminator": {"discriminators": self.discriminators}} if self.discriminators else {})

    def phases(self) -> Sequence[Phase]:
        return self._phases

    def passes(self, phase: str, step: int) -> Sequence[Pass]:
        if not (trains := TRAINS[phase]):
            return [Pass("aligner", partial(self.aligner_statistics, generated=phase == "generated_speech"), {})]
        updates = {"generator": [part for part in trains if part != "discriminators"]}
        if adversarial := "discriminators" in trains and self.discriminators is not None:
            updates["discriminator"] = ["discriminators"]
        return [Pass("main", partial(self.losses, adversarial=adversarial), updates)]

    @torch.no_grad()
    def begin_phase(self, phase: str) -> None:
        if self.model.stage_reached < TrainingStage.PROSODY:
            raise ConfigError("This recipe fine-tunes Kokoro. Set init_from to its file, or to a run that did so.")
        if phase == self._phases[0].name:
            self.aligner.restart(self.model.text_encoder)
            self.common.copy_(self.model.common_style().view_as(self.common))
            styles = self._style_tables()[0]
            styles += ~styles.flatten(1).any(1)[:, None, None] * self.common  # a new speaker's is zero

    def enter_phase(self, phase: str) -> None:
        for module in self.modules():  # cuDNN's LSTM has no backward in evaluation mode
            module.training = not isinstance(module, nn.Dropout)

    def before_step(self, phase: str) -> None:
        self._before_step = [styles.detach().clone() for styles in self._style_tables()]

    @torch.no_grad()
    def after_pass(self, name: str, statistics: Mapping[str, Any]) -> None:
        if name == "aligner":
            self.aligner.fit(statistics)
        # Undo a style's move along the common one. The networks never saw that vary, and it ruins the sound.
        for styles, before in zip(self._style_tables(), self._before_step, strict=True):
            styles -= self._multiples(styles - before) * self.common

    @torch.no_grad()
    def aligner_statistics(self, batch: Batch, context: ShardContext, generated: bool) -> Losses:
        """Returns the aligner's statistics, of the model's own speech of the shard's texts or of the recordings."""
        model, aligned = self.model, []
        for clip in clips_of(batch, self.features):
            if generated:
                wave, durations = model.speak_timed(clip.tokens, model.embed_text(clip.tokens), self._style(clip), 1, 1)
                aligned.append((clip.tokens, self.features(wave[None])[0], durations))
            else:
                aligned.append((clip.tokens, clip.mel, self.aligner(clip.tokens, clip.mel)))
        return Losses({}, self.aligner.statistics(aligned))

    def losses(self, batch: Batch, context: ShardContext, adversarial: bool) -> Losses:
        generator: Terms = defaultdict(lambda: batch.waves.new_zeros(()))
        of_discriminators, share = [], 1 / context.totals.clips
        for clip in clips_of(batch, self.features):
            terms, fake, real = self._terms(clip, self.window_size if adversarial else self.mosaic_size, context.rng)
            if adversarial and self.discriminators is not None:
                real_maps, fake_maps = self.discriminators.compare(real[:, None], fake[:, None])
                terms["adversarial"] = adversarial_loss(fake_maps)
                terms["feature"] = self.discriminators.feature_loss(real_maps, fake_maps)
                of_discriminators.append(share * discriminator_loss(real_maps, fake_maps))
            for name, term in terms.items():
                generator[name] = generator[name] + getattr(self.weights, name) * share * term
        others = {"discriminator": {"discriminator": torch.stack(of_discriminators).sum()}} if of_discriminators else {}
        return Losses({"generator": dict(generator), **others})

    def validate(self, batch: Batch, context: ShardContext) -> Mapping[str, Tensor]:
        each = [self._terms(clip, self.mosaic_size, context.rng)[0] for clip in clips_of(batch, self.features)]
        return {name: torch.stack([terms[name] for terms in each]).sum() / context.totals.clips for name in each[0]}

    def pictures(self, batch: Batch, context: ShardContext) -> Mapping[str, Tensor]:
        clip = next(clips_of(batch, self.features))
        path = durations_to_path(self.aligner(clip.tokens, clip.mel)[None], clip.mel.shape[1] // 2)
        return {"alignment": path[0].T.float(), "spectrogram/recording": clip.mel}

    def _terms(self, clip: Clip, size: tuple[int, int], rng: np.random.Generator) -> tuple[Terms, Tensor, Tensor]:
        """Returns the unweighted losses, the decoded pieces and the recorded ones."""
        model, durations = self.model, self.aligner(clip.tokens, clip.mel)
        path = durations_to_path(durations[None], clip.mel.shape[1] // 2).mT.to(clip.mel.dtype)
        (acoustic, prosodic), text = self._style(clip).chunk(2, dim=1), model.embed_text(clip.tokens)
        features, logits = model.predictor(model.plbert_projection(text.text), text.lengths, prosodic)
        pitch, energy = model.predictor.contours(features @ path, prosodic)
        # Where the clip is loud and has no pitch, it may be a consonant or a creak. The model's own guess stands.
        heard = torch.where((clip.pitch > 0) | is_quiet(clip.energy), clip.pitch, pitch.detach())

        encoded, generator = model.text_encoder(clip.tokens[None], text.lengths), model.decoder.generator
        mosaic = Mosaic.draw(clip, *size, rng)
        trunk = model.decoder.trunk(encoded @ path, heard, clip.energy, acoustic)
        fake = mosaic.faded(generator(mosaic.of(trunk), generator.excite(mosaic.of(heard)), acoustic))
        real = mosaic.faded(mosaic.of_wave(clip.wave, model.audio.hop_length))
        mels = [(_floored(mel(fake)), _floored(mel(real))) for mel in self.mel_loss.mels]
        errors = [ours - theirs for ours, theirs in mels]
        terms = {
            "mel": torch.stack([error.abs().mean() for error in errors]).mean(),
            "timbre": torch.stack([error.mean(2).abs().mean() for error in errors]).mean(),
            **_duration_losses(expected_durations(logits, text.lengths), durations),
            "pitch": F.smooth_l1_loss(pitch, heard),
            "energy": F.smooth_l1_loss(energy, clip.energy),
        }
        if self.weights.contrast:
            terms["contrast"] = (_contrast(mels[0][0], self.cosines) - _contrast(mels[0][1], self.cosines)).abs().sum()
        return terms, fake, real

    def _style(self, clip: Clip) -> Tensor:
        """Returns the speaker's style [1, 2 * style_width], with no gradient along the common one."""
        table = self.model.speaker_styles
        assert table is not None
        style = table(clip.speaker, table.offsets(clip.speaker, clip.extras)).view(-1, *self.common.shape)
        style = (style - self._multiples(style - style.detach()) * self.common).flatten(1)
        if self.model.length_styles is None:
            return style
        return style + self.model.length_styles(clip.speaker).view(-1, style.shape[1])[max(0, len(clip.tokens) - 3)]

    def _style_tables(self) -> list[Tensor]:
        """Returns the speakers' styles, and then the conditions' offsets, as [rows, 2, style_width]."""
        return [item.view(-1, *self.common.shape) for item in self.model.get_submodule("speaker_styles").parameters()]

    def _multiples(self, styles: Tensor) -> Tensor:
        return (styles * self.common).sum(2, keepdim=True) / self.common.square().sum(1, keepdim=True).clamp(min=1e-6)


def _floored(mel: Tensor) -> Tensor:
    with full_precision(mel.device):
        return F.softplus(mel - MEL_FLOOR, beta=LOG_SPREAD)


def _contrast(mel: Tensor, cosines: Tensor) -> Tensor:
    """Returns how far the envelope of a mel [1, bands, frames] swings about its mean, in each cepstral band.

    An error by frame is least for an average of the likely sounds, whose formants are flat. Matching this keeps them
    sharp, as global variance does in statistical synthesis (Toda and Tokuda, 2007).
    """
    with full_precision(mel.device):
        power = (cosines.T @ (mel[0] - mel[0].mean(1, keepdim=True))).square() / mel.shape[1]
        return torch.stack([(power[low:high].sum(0) + 1e-6).sqrt().mean() for low, high in pairwise(CEPSTRAL_BANDS)])


def _duration_losses(predicted: Tensor, durations: Tensor) -> Terms:
    """Returns the errors of durations as synthesis rounds them: within the speech, and of the silence at its edges.

    The first token holds the silence before the speech. That after it may fall to any of the last three.
    """
    whole = predicted + (predicted.round().clamp(min=1) - predicted).detach()
    errors, end = whole - durations, max(2, len(durations) - 3)
    return {
        "duration": F.avg_pool1d(errors[:, 1:end], min(POOLED_TOKENS, end - 1), stride=1).abs().mean(),
        "edges": errors[0, 0].abs() + errors[0, end:].sum().abs(),
    }
