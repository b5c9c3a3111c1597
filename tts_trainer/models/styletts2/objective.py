"""The training objective of StyleTTS 2 (Li et al. 2023, arXiv:2306.07691). docs/styletts2.md maps the paper to it.

`first_stage` and `second_stage` compute each stage from top to bottom, with the paper's symbols as variable names.
`phases.py` says which networks a phase trains, and `slm.py` has the adversarial pass of the joint phase.

Departures from the original:
- The aligner has a first phase of its own and pitch comes from a tracker, so no pretrained helper is needed.
- The generator's and the discriminators' gradients come from one forward, at the same weights.
- Whatever the original takes over a batch (a median, a coin, a window's length) is taken over a shard.
- A network that is not learning has no dropout, and the mel loss has one weight throughout.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tts_trainer.contract import Batch, Fresh, InputLimits, Losses, Objective, Pass, Phase, ShardContext, Static
from tts_trainer.errors import ConfigError, suggest
from tts_trainer.models.styletts2 import losses
from tts_trainer.models.styletts2.aligner import Aligner, Alignment, Recognition, cached_durations, find_durations
from tts_trainer.models.styletts2.blocks import NormThenSnake, recompute_activations
from tts_trainer.models.styletts2.denoiser import Condition
from tts_trainer.models.styletts2.diffusion import measure_sigma_data
from tts_trainer.models.styletts2.features import Stft
from tts_trainer.models.styletts2.losses import MelLoss
from tts_trainer.models.styletts2.model import StyleTts2
from tts_trainer.models.styletts2.phases import PLANS, SCHEDULED, PartSettings, PhasePlan, schedule, with_rate_at_most
from tts_trainer.models.styletts2.sampling import (
    Draws,
    Sampling,
    ShardFeatures,
    draw_diffusion,
    draw_windows,
    reference_styles,
    smoothed,
    utterance_styles,
    windows_in,
)
from tts_trainer.models.styletts2.slm import SLM_TRAINS, UNTRAINED, SlmAdversarialLoss
from tts_trainer.models.styletts2.synthesizer import TrainingStage
from tts_trainer.nn.discriminators import Discriminators
from tts_trainer.nn.layers import advance_spectral_norms
from tts_trainer.nn.losses import adversarial_loss, discriminator_loss

SIGMA_DATA_RATE = 0.05  # how far the saved sigma_data moves toward each step's
# Only the host's draws and the SLM pass read these.
UNREAD_EXTRAS = ("reference_waves", "reference_lengths", "extra_tokens", "extra_token_lengths")
Terms = dict[str, Tensor]  # unweighted means over a shard, named as in `LossWeights`


@dataclass(frozen=True)
class LossWeights:
    ctc: float
    diagonal: float
    recognition: float  # L_s2s
    monotonic: float  # L_mono
    mel: float  # L_mel
    speech_lm: float  # feature matching on the SLM's hidden states
    adversarial: float  # L_adv
    feature: float  # L_fm
    relative: float  # L_rel
    duration: float  # L_dur
    duration_logits: float  # L_ce
    pitch: float  # L_f0
    energy: float  # L_n
    diffusion: float  # L_edm
    sampled_style: float
    speaker_style: float
    speech_lm_adversarial: float  # L_slm
    frame: float = 0.0
    guide: float = 0.0


@dataclass(frozen=True)
class Forward:
    """What a stage computed from one shard."""

    shard: ShardFeatures
    alignment: Alignment
    fake: Tensor  # [batch, samples]: a decoded window of each clip
    real: Tensor  # its target
    terms: Terms
    styles: Tensor | None = None  # of the whole clips, from stage 2 on
    bert_embeddings: Tensor | None = None  # likewise


class StyleTts2Objective(Objective):
    model: StyleTts2
    static = True  # not inherited: a subclass whose losses keep the rules of `Static` says so again
    aligned_after = "aligner"

    def __init__(
        self,
        model: StyleTts2,
        aligner: Aligner,
        mel_loss: MelLoss,
        discriminators: Discriminators | None,
        adversary: SlmAdversarialLoss | None,
        phases: Mapping[str, float],
        stage_optimizers: Mapping[str, PartSettings],
        sampling: Sampling,
        weights: LossWeights,
        recompute: bool,
        cache_alignments: bool = False,
        pretrained_plbert_lr: float | None = None,
    ) -> None:
        super().__init__(model)
        self.aligner, self.mel_loss, self.discriminators, self.adversary = aligner, mel_loss, discriminators, adversary
        self.sampling, self.weights, self.pretrained_plbert_lr = sampling, weights, pretrained_plbert_lr
        self.cache_alignments, self._alignments = cache_alignments, dict[Any, Tensor]()
        self._entered: str | None = None
        self.register_load_state_dict_post_hook(StyleTts2Objective._clear_alignments)
        recompute_activations(model, recompute)
        self._phases = schedule(phases, stage_optimizers)
        longest_fft = max(module.fft_size for module in self.modules() if isinstance(module, Stft))
        self.min_frames = max(-(-model.acoustic_encoder.min_frames // 2), longest_fft // model.frame_samples + 1)
        if min(sampling.window_frames, sampling.reference_frames) < self.min_frames:
            raise ValueError(
                f"sampling.window_frames and reference_frames must be at least {self.min_frames}, "
                "which the style encoders and the longest FFT need"
            )

    def first_stage(self, shard: ShardFeatures, drawn: Draws, plan: PhasePlan) -> Forward:
        """Reconstructs a window of each recording from its aligned text, its style, its pitch and its energy."""
        model, (window, style_window) = self.model, windows_in(drawn)
        alignment, terms = self._align(shard, drawn, plan)
        h_text = model.text_encoder(shard.batch.tokens, shard.batch.token_lengths)
        h_algn = h_text @ window.of(alignment.chosen(drawn.get("soft", False)))
        s_a = model.acoustic_encoder(style_window.of(shard.mel, 2))
        p_x, n_x = window.of(shard.pitch, 2), window.of(shard.energy, 2)
        if plan.stage == "stage1":  # and not in validation
            p_x = smoothed(p_x, self.sampling.pitch_smoothing, drawn["pitch_smoothing"])
            n_x = smoothed(n_x, self.sampling.energy_smoothing, drawn["energy_smoothing"])
        x_pred, x = model.decoder(h_algn, p_x, n_x, s_a), window.of(shard.batch.waves, model.frame_samples)
        terms["mel"] = self.mel_loss(x_pred, x)
        return Forward(shard, alignment, x_pred, x, terms)

    def second_stage(self, shard: ShardFeatures, drawn: Draws, plan: PhasePlan) -> Forward:
        """Predicts durations, styles, pitch and energy from the text, and decodes a window from the predicted curves.

        Fine-tuning is the same, with the aligner and the text encoder learning too.
        """
        model, tokens, lengths = self.model, shard.batch.tokens, shard.batch.token_lengths
        alignment, terms = self._align(shard, drawn, plan)

        # Durations and style diffusion see whole clips.
        h_bert = model.plbert(tokens, lengths)
        s = utterance_styles(model, shard)
        h_prosody, d_logits = model.predictor(model.plbert_projection(h_bert), lengths, s.chunk(2, dim=1)[1])
        terms["duration"] = losses.duration_loss(d_logits, alignment.durations, lengths)
        terms["duration_logits"] = losses.duration_logit_loss(d_logits, alignment.durations, lengths)
        if "speaker_styles" in plan.trains:
            offsets = model.speaker_styles.offsets(shard.batch.speakers, shard.batch.extras)
            terms["speaker_style"] = F.mse_loss(model.speaker_styles(shard.batch.speakers, offsets), s.detach())
        if "diffusion" in plan.trains:
            terms |= self._diffusion_losses(s.detach(), h_bert, shard.batch, drawn)

        # Pitch, energy and the waveform are computed for one window of each.
        window, style_window = windows_in(drawn)
        style_mel = style_window.of(shard.mel, 2)
        h_algn = model.text_encoder(tokens, lengths) @ window.of(alignment.chosen(drawn.get("soft", False)))
        s_a = model.acoustic_encoder(style_mel)
        p_x, n_x = window.of(shard.pitch, 2), window.of(shard.energy, 2)
        if "decoder" in plan.trains:
            x = window.of(shard.batch.waves, model.frame_samples)
        else:  # the best that the predictor can reach is the frozen decoder's reconstruction
            x = model.decoder(h_algn, p_x, n_x, s_a).detach()
        h_prosody = h_prosody @ window.of(alignment.hard)
        s_p = model.prosodic_encoder(style_mel)
        p_pred, n_pred = model.predictor.contours(h_prosody, s_p)
        terms["pitch"], terms["energy"] = F.smooth_l1_loss(p_pred, p_x), F.smooth_l1_loss(n_pred, n_x)
        x_pred = model.decoder(h_algn, p_pred, n_pred, s_a)
        terms["mel"] = self.mel_loss(x_pred, x)
        return Forward(shard, alignment, x_pred, x, terms, s, h_bert)

    def losses(self, batch: Batch, context: ShardContext, plan: PhasePlan) -> Losses:
        """Returns the weighted losses of the main pass: those of the stage, then the SLM's and the discriminators'."""
        drawn = context.drawn(partial(self._draw, plan=plan), batch)
        shard, share = ShardFeatures.of(batch, self.model), len(batch) / context.totals.clips
        if plan.stage == "aligner":
            return Losses({"generator": self._weighted(self._aligner_losses(shard, self._recognise(shard)), share)})

        forward = (self.first_stage if plan.stage == "stage1" else self.second_stage)(shard, drawn, plan)
        fake, real, terms, groups, statistics = forward.fake, forward.real, dict(forward.terms), {}, {}
        added = {name: share * term for name, term in self.further_losses(forward, plan, fake, real).items()}
        if plan.use_slm_loss and self.adversary is not None and self.weights.speech_lm:
            terms["speech_lm"] = self.adversary.speech_lm.feature_loss(fake, real)
        if plan.discriminators and self.discriminators is not None:
            real_maps, fake_maps = self.discriminators.compare(real[:, None], fake[:, None])
            terms["adversarial"] = adversarial_loss(fake_maps)
            terms["feature"] = self.discriminators.feature_loss(real_maps, fake_maps)
            terms["relative"] = losses.relative_loss(fake_maps, real_maps)
            groups["discriminator"] = {
                "discriminator": share * discriminator_loss(real_maps, fake_maps),
                "discriminator_relative": self.weights.relative * share * losses.relative_loss(real_maps, fake_maps),
            }
        if forward.styles is not None and "diffusion" in plan.trains:
            statistics["sigma_data"] = share * measure_sigma_data(forward.styles.detach())
        return Losses({"generator": self._weighted(terms, share) | added, **groups}, statistics)

    def further_losses(self, forward: Forward, plan: PhasePlan, fake: Tensor, real: Tensor) -> Mapping[str, Tensor]:
        """Override this to add losses in every phase that decodes. Returns weighted means over the shard.

        `fake` is the decoded window of each clip [batch, samples], and `real` its target. `forward` has the rest.
        """
        return {}

    def _recognise(self, shard: ShardFeatures) -> Recognition:
        return self.aligner(shard.mel, shard.frame_lengths, shard.batch.tokens)

    def _aligner_losses(self, shard: ShardFeatures, recognition: Recognition) -> Terms:
        """Returns the losses that pre-train the aligner."""
        tokens, lengths, frames = shard.batch.tokens, shard.batch.token_lengths, shard.frame_lengths
        terms = {"recognition": losses.recognition_loss(recognition.logits, tokens, lengths)}
        if self.weights.frame or self.weights.guide:
            terms |= losses.forced_losses(recognition, tokens, frames, lengths)
        if self.weights.ctc or self.weights.diagonal:
            edge_frames = self.model.edge_samples / self.model.frame_samples
            terms["ctc"] = losses.ctc_loss(recognition.ctc_logits, tokens, frames, lengths)
            terms["diagonal"] = losses.diagonal_loss(recognition.attention[:, 1:], frames, lengths, edge_frames)
        return terms

    def _align(self, shard: ShardFeatures, drawn: Draws, plan: PhasePlan) -> tuple[Alignment, Terms]:
        """Returns the alignment a_algn and, if the aligner is learning, the two losses of TMA."""
        if "durations" in drawn:
            return Alignment.from_durations(drawn["durations"], shard.mel.shape[2] // 2, shard.mel.dtype), {}
        recognition, lengths = self._recognise(shard), shard.batch.token_lengths
        alignment = Alignment.from_attention(recognition.attention, shard.frame_lengths, lengths)
        if "aligner" not in plan.trains:
            return alignment, {}
        l_s2s = losses.recognition_loss(recognition.logits, shard.batch.tokens, lengths)
        return alignment, {"recognition": l_s2s, "monotonic": losses.monotonic_loss(alignment)}

    def _diffusion_losses(self, s: Tensor, h_bert: Tensor, batch: Batch, drawn: Draws) -> Terms:
        """Returns L_edm, and the error of a style from the whole sampler. Both train PL-BERT too."""
        diffusion, sigma_data = self.model.diffusion, measure_sigma_data(s)
        with torch.no_grad():  # diffusion learns what the conditions leave open
            s = s - self.model.speaker_styles.offsets(batch.speakers, batch.extras)
        reference = reference_styles(self.model, drawn)
        condition = diffusion.denoiser.prepare(Condition(h_bert, batch.token_lengths, reference))
        sigmas, noise = diffusion.draw_sigmas(len(s)), diffusion.draw_noise(drawn["sampler_steps"], len(s))
        return {
            "diffusion": diffusion.loss(s, sigmas, torch.randn_like(s), condition, sigma_data),
            "sampled_style": F.l1_loss(diffusion.sample(noise, condition, sigma_data=sigma_data), s),
        }

    def _slm_losses(self, slm: SlmAdversarialLoss, batch: Batch, context: ShardContext) -> Losses:
        self._require_length(batch)
        shard, weight = ShardFeatures.of(batch, self.model), self.weights.speech_lm_adversarial
        return slm.losses(self.model, shard, self.sampling, context, weight, partial(self._reconstruct, shard))

    @torch.no_grad()
    def _reconstruct(self, shard: ShardFeatures, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Returns a window of each clip as decoded from its true pitch and energy, and as recorded."""
        model, batch, plan = self.model, shard.batch, PhasePlan("reconstruction", ())
        window, style_window = windows_in(draw_windows(model, self.sampling, batch, rng, plan))
        h_text = model.text_encoder(batch.tokens, batch.token_lengths)
        h_algn = h_text @ window.of(self._align(shard, self._cached_durations(batch), plan)[0].hard)
        s_a = model.acoustic_encoder(style_window.of(shard.mel, 2))
        x_pred = model.decoder(h_algn, window.of(shard.pitch, 2), window.of(shard.energy, 2), s_a)
        return x_pred, window.of(batch.waves, model.frame_samples)

    def _weighted(self, terms: Terms, share: float) -> Terms:
        return {name: getattr(self.weights, name) * share * term for name, term in terms.items()}

    def _draw(self, batch: Batch, context: ShardContext, plan: PhasePlan) -> Draws:
        """Makes the main pass's random choices on the host. Another order would change what a resumed run computes."""
        self._require_length(batch)
        drawn = draw_diffusion(self.model, self.sampling, batch, context.rng) if "diffusion" in plan.trains else {}
        if plan.stage != "aligner":
            drawn |= draw_windows(self.model, self.sampling, batch, context.rng, plan)
        if "aligner" not in plan.trains and not drawn.get("soft"):
            drawn |= self._cached_durations(batch)
        return drawn

    def validate(self, batch: Batch, context: ShardContext) -> Mapping[str, Tensor]:
        """Returns the unweighted losses of all that has been trained so far. From stage 2 on, pitch is predicted."""
        shard, recognition, forward = self._evaluate(batch, context.rng)
        terms: Terms = {}
        if forward:
            terms = {"mel": forward.terms["mel"], **forward.terms}  # the first ranks the checkpoints
            s, h_bert = forward.styles, forward.bert_embeddings
            if s is not None and h_bert is not None and self.model.stage_reached >= TrainingStage.DIFFUSION:
                drawn = draw_diffusion(self.model, self.sampling, batch, context.rng)
                terms |= self._diffusion_losses(s, h_bert, batch, drawn)
        terms |= self._aligner_losses(shard, recognition)
        return {name: len(batch) / context.totals.clips * term for name, term in terms.items()}

    def aligned_durations(self, batch: Batch) -> Tensor | None:
        given = batch.waves, batch.sample_lengths, batch.tokens, batch.token_lengths
        return find_durations(self.aligner, self.model.features, *given) if self.aligner.trained else None

    def pictures(self, batch: Batch, context: ShardContext) -> Mapping[str, Tensor]:
        shard, recognition, forward = self._evaluate(batch, context.rng)
        soft, hard, _ = Alignment.from_attention(recognition.attention, shard.frame_lengths, batch.token_lengths)
        tokens, frames = int(batch.host.token_lengths[0]), int(batch.host.sample_lengths[0]) // self.model.frame_samples
        pictures = {"alignment": hard[0, :tokens, :frames], "attention": soft[0, :tokens, :frames]}
        if forward:
            pictures["spectrogram/recording"] = self.model.features(forward.real[:1])[0]
            pictures["spectrogram/reconstruction"] = self.model.features(forward.fake[:1])[0]
        return pictures

    def _evaluate(self, batch: Batch, rng: np.random.Generator) -> tuple[ShardFeatures, Recognition, Forward | None]:
        """Runs the latest stage that has been trained, if any, with the hard alignment and against the recording."""
        self._require_length(batch)
        shard = ShardFeatures.of(batch, self.model)
        recognition = self._recognise(shard)
        if self.model.stage_reached == TrainingStage.NONE:
            return shard, recognition, None
        plan = PhasePlan("validation", ("decoder",))
        alignment = Alignment.from_attention(recognition.attention, shard.frame_lengths, shard.batch.token_lengths)
        drawn = draw_windows(self.model, self.sampling, shard.batch, rng, plan) | {"durations": alignment.durations}
        stage = self.second_stage if self.model.stage_reached >= TrainingStage.PROSODY else self.first_stage
        return shard, recognition, stage(shard, drawn, plan)

    def limits(self) -> InputLimits:
        model = self.model
        return InputLimits(
            model.audio.sample_rate,
            model.frame_samples,
            model.multi_speaker,
            self.min_frames,
            model.max_tokens,
            edge_samples=model.edge_samples,
            pitch_hop=model.audio.hop_length,
            references=model.multi_speaker,
            extra_texts=self._has_slm_pass(),
            pad_to_class=self.sampling.few_shapes,
            speakers_advice="Use a multi-speaker recipe, such as recipe=styletts2_ms or, to give a voice of one "
            "speaker more, recipe=styletts2_finetune",
        )

    def remarks(self, sample_lengths: Sequence[int]) -> Sequence[str]:
        if self.adversary is None:
            return []
        remarks, needed = [], (self.adversary.min_frames + 1) * self.model.frame_samples
        if self.adversary.speech_lm.source == UNTRAINED:
            remarks.append("The speech LM is a small untrained one. It runs every loss, but knows nothing of speech.")
        if self._has_slm_pass() and max(sample_lengths) < needed:
            remarks.append(
                f"The speech LM's adversarial loss can never fire: it needs clips of "
                f"{needed / self.model.audio.sample_rate:.2f} s, silent edges included, and this corpus has none. "
                "Lower objective.adversary.min_frames."
            )
        return remarks

    def parameter_groups(self) -> Mapping[str, Mapping[str, nn.Module]]:
        networks = {name: part for name, part in self.model.named_children() if name != "features"}
        groups: dict[str, dict[str, nn.Module]] = {"generator": {"aligner": self.aligner, **networks}}
        if self.discriminators is not None:
            groups["discriminator"] = {"discriminators": self.discriminators}
        if self.adversary is not None:
            groups["speech_lm_discriminator"] = {"speech_lm_head": self.adversary.head}
        return groups

    def compilable(self) -> Sequence[nn.Module]:
        return [module for module in self.model.decoder.modules() if isinstance(module, NormThenSnake)]

    def phases(self) -> Sequence[Phase]:
        parts = list(self._parts())  # a subclass has built its own by now
        for name in {name for phase in self._phases for name in phase.part_settings}.difference(parts):
            raise ConfigError(f"In objective.stage_optimizers: there is no part {name!r}. {suggest(name, parts)}")
        return self._phases

    def optional_weights(self) -> Sequence[str]:
        """The SLM's head fits only one speech LM, and a single speaker's denoiser has no layers for a reference."""
        return ["adversary.head.*", "model.diffusion.denoiser.from_reference.*"]

    def pretrained_parts(self) -> Sequence[str]:
        return ["plbert"] if self.model.plbert.widen.bias.any() else []  # it begins as zero

    def note_fresh(self, fresh: Fresh) -> None:
        if "plbert" in fresh.pretrained_parts and self.pretrained_plbert_lr is not None:
            self._phases = [with_rate_at_most(phase, "plbert", self.pretrained_plbert_lr) for phase in self._phases]

    def passes(self, phase: str, step: int) -> Sequence[Pass]:
        plan = PLANS[phase]
        static = Static(partial(self._draw, plan=plan), UNREAD_EXTRAS) if self.declares_static() else None
        passes = [Pass("main", partial(self.losses, plan=plan), self._updates(plan), static=static)]
        if plan.slm_pass and self.adversary is not None:
            updates: dict[str, Sequence[str]] = {"generator": SLM_TRAINS}
            if self.adversary.head_learns(step):
                updates["speech_lm_discriminator"] = ["speech_lm_head"]
            scale = partial(self.adversary.scale_gradients, self.model)
            passes.append(Pass("speech_lm", partial(self._slm_losses, self.adversary), updates, scale))
        return passes

    def begin_phase(self, phase: str) -> None:
        plan, model = PLANS[phase], self.model
        if model.stage_reached < plan.needs:
            source = "stage 1" if plan.needs == TrainingStage.ACOUSTICS else "both stages, or to published weights"
            raise ConfigError(f"The phase {phase!r} builds on a trained model. Set init_from to a run of {source}.")
        if phase != "aligner" and not self.aligner.trained:
            raise ConfigError(
                f"The phase {phase!r} needs a trained aligner, which run folders and checkpoints hold and voice "
                "folders do not. Set init_from to one of those, or give objective.phases.aligner a share above 0."
            )
        if plan.stage == "stage2" and model.stage_reached == TrainingStage.ACOUSTICS:  # stage 2 begins
            model.prosodic_encoder.load_state_dict(model.acoustic_encoder.state_dict())
            if self.discriminators is not None:
                self.discriminators.reset_parameters()
        self.aligner.trained.fill_(True)
        if plan.stage == "stage1" or model.stage_reached < plan.reaches:  # stage 1 moves what the rest relies on
            model.stage_reached.fill_(plan.reaches)

    def enter_phase(self, phase: str) -> None:
        trained = {name for names in self._updates(PLANS[phase]).values() for name in names}
        for name, part in self._parts().items():
            part.train(name in trained)
        # The first phase is also entered after a rehearsal, whose changes to the aligner have been undone.
        if phase != self._entered and (self.aligner.training or phase == self._phases[0].name):
            self._clear_alignments()
        self._entered = phase

    def before_step(self, phase: str) -> None:
        if PLANS[phase].stage == "stage1":  # later it is frozen, as in the original, where that lowers the pitch loss
            advance_spectral_norms(self.model.acoustic_encoder)

    def after_pass(self, name: str, statistics: Mapping[str, Any]) -> None:
        if "sigma_data" in statistics:
            self.model.diffusion.sigma_data.mul_(1 - SIGMA_DATA_RATE).add_(SIGMA_DATA_RATE * statistics["sigma_data"])

    def _cached_durations(self, batch: Batch) -> Draws:
        if not self.cache_alignments or self.aligner.training:
            return {}
        return {"durations": cached_durations(self._alignments, self.aligner, self.model.features, batch)}

    def _clear_alignments(self, *_: object) -> None:
        self._alignments.clear()

    def _require_length(self, batch: Batch) -> None:
        shortest = batch.host.sample_lengths.argmin()
        if batch.host.sample_lengths[shortest] < self.min_frames * self.model.frame_samples:
            raise ValueError(f"{batch.clips[shortest]} has under {self.min_frames} frames. Pad it with zeros.")

    def _updates(self, plan: PhasePlan) -> dict[str, Sequence[str]]:
        """Returns the parts that the main pass trains. Those that a subclass adds train whenever their group does."""
        idle = {"speech_lm_discriminator"} if plan.discriminators else {"speech_lm_discriminator", "discriminator"}
        return {
            group: [name for name in parts if name in plan.trains or name not in SCHEDULED]
            for group, parts in self.parameter_groups().items()
            if group not in idle
        }

    def _has_slm_pass(self) -> bool:
        return self.adversary is not None and any(PLANS[phase.name].slm_pass for phase in self._phases)

    def _parts(self) -> dict[str, nn.Module]:
        return {name: part for group in self.parameter_groups().values() for name, part in group.items()}
