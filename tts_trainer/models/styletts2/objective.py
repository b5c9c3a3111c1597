"""How StyleTTS 2 is trained. `phases.py` says what learns when; `forward.py` and `adversary.py` are the two passes.

Departures from the original:
- The aligner has a first phase of its own and pitch comes from a tracker, so no pretrained helper is needed.
- The generator's and the discriminators' gradients come from one forward, at the same weights.
- Whatever the original takes over a batch (a median, a coin, a window's length) is taken over a shard.
- A network that is not learning has no dropout, and the mel loss has one weight throughout.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor, nn

from tts_trainer.contract import Batch, InputLimits, Losses, Objective, Pass, Phase, ShardContext, Static
from tts_trainer.errors import ConfigError
from tts_trainer.models.styletts2 import adversary as second_pass
from tts_trainer.models.styletts2.adversary import Adversary
from tts_trainer.models.styletts2.aligner import Aligner
from tts_trainer.models.styletts2.alignment_cache import AlignmentCache
from tts_trainer.models.styletts2.blocks import NormThenSnake, recompute_activations
from tts_trainer.models.styletts2.discriminators import draw_again
from tts_trainer.models.styletts2.draws import Draws, Sampling, draw_shard
from tts_trainer.models.styletts2.features import MelLoss, Stft
from tts_trainer.models.styletts2.forward import Forward
from tts_trainer.models.styletts2.losses import relative_loss
from tts_trainer.models.styletts2.model import Skill, StyleTts2
from tts_trainer.models.styletts2.phases import PLANS, PartSettings, Plan, schedule, with_rate_at_most
from tts_trainer.models.styletts2.shard import Shard
from tts_trainer.models.styletts2.speech_lm import UNTRAINED
from tts_trainer.nn.discriminators import Discriminators
from tts_trainer.nn.losses import adversarial_loss, discriminator_loss
from tts_trainer.nn.spectral_norm import advance_spectral_norms

DATA_SCALE_RATE = 0.05  # how far the saved scale moves toward each step's
PRETRAINED_PLBERT = "pretrained PL-BERT"
# Only the draws and the adversarial pass read these.
UNREAD_EXTRAS = ("reference_waves", "reference_lengths", "extra_tokens", "extra_token_lengths")


@dataclass(frozen=True)
class LossWeights:
    ctc: float
    diagonal: float
    recognition: float
    monotonic: float
    mel: float
    speech_lm: float
    adversarial: float
    feature: float
    relative: float
    duration: float
    duration_logits: float
    pitch: float
    energy: float
    diffusion: float
    sampled_style: float
    speaker_style: float
    speech_lm_adversarial: float


class StyleTts2Objective(Objective):
    model: StyleTts2
    static = True  # not inherited: a subclass whose losses keep the rules of `Static` says so again

    def __init__(
        self,
        model: StyleTts2,
        aligner: Aligner,
        mel_loss: MelLoss,
        discriminators: Discriminators | None,
        adversary: Adversary | None,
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
        self._alignments = AlignmentCache() if cache_alignments else None
        self._entered: str | None = None
        self.register_load_state_dict_post_hook(StyleTts2Objective._forget_alignments)
        recompute_activations(model, recompute)
        self._phases = schedule(phases, stage_optimizers, list(self._parts()))
        longest_fft = max(module.fft_size for module in self.modules() if isinstance(module, Stft))
        self.min_frames = max(-(-model.acoustic_encoder.min_frames // 2), longest_fft // model.frame_samples + 1)
        if min(sampling.window_frames, sampling.reference_frames) < self.min_frames:
            raise ValueError(
                f"sampling.window_frames and reference_frames must be at least {self.min_frames}, "
                "which the style encoders and the longest FFT need"
            )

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
            extra_texts=self._has_adversarial_pass(),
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
        if self._has_adversarial_pass() and max(sample_lengths) < needed:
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
        return self._phases

    def optional_weights(self) -> Sequence[str]:
        """A head suits one speech LM. The denoiser of a single speaker has no layers for a reference."""
        return ["adversary.head.*", "model.diffusion.denoiser.from_reference.*"]

    def notes_on_initial_weights(self) -> Sequence[str]:
        return [PRETRAINED_PLBERT] if self.model.plbert.widen.bias.any() else []  # it begins as zero

    def note_fresh(self, names: Collection[str]) -> None:
        if PRETRAINED_PLBERT in names and self.pretrained_plbert_lr is not None:
            self._phases = [with_rate_at_most(phase, "plbert", self.pretrained_plbert_lr) for phase in self._phases]

    def passes(self, phase: str, step: int) -> Sequence[Pass]:
        plan = PLANS[phase]
        updates: dict[str, Sequence[str]] = {"generator": plan.trains}
        if plan.discriminators and self.discriminators is not None:
            updates["discriminator"] = ["discriminators"]
        static = Static(partial(self._draw, plan=plan), UNREAD_EXTRAS) if vars(type(self)).get("static") else None
        passes = [Pass("main", partial(self.losses, plan=plan), updates, static=static)]
        if plan.adversarial_pass and self.adversary is not None:
            updates = {"generator": second_pass.TRAINS}
            if self.adversary.head_learns(step):
                updates["speech_lm_discriminator"] = ["speech_lm_head"]
            scale = partial(self.adversary.scale_gradients, self.model)
            passes.append(Pass("speech_lm", partial(self.adversarial_losses, self.adversary), updates, scale))
        return passes

    def begin_phase(self, phase: str) -> None:
        plan, model = PLANS[phase], self.model
        if model.skill < plan.needs:
            source = "stage 1" if plan.needs == Skill.ACOUSTICS else "both stages, or to published weights"
            raise ConfigError(f"The phase {phase!r} builds on a trained model. Set init_from to a run of {source}.")
        if phase != "aligner" and not self.aligner.trained:
            raise ConfigError(
                f"The phase {phase!r} needs a trained aligner, which run folders and checkpoints hold and voice "
                "folders do not. Set init_from to one of those, or give objective.phases.aligner a share above 0."
            )
        if plan.stage == "stage2" and model.skill == Skill.ACOUSTICS:  # the hand-over
            model.prosodic_encoder.load_state_dict(model.acoustic_encoder.state_dict())
            if self.discriminators is not None:
                getattr(self.discriminators, "forget", partial(draw_again, self.discriminators))()
        self.aligner.trained.fill_(True)
        if plan.stage == "stage1" or model.skill < plan.teaches:  # stage 1 moves the styles that the rest rely on
            model.skill.fill_(plan.teaches)

    def enter_phase(self, phase: str) -> None:
        for name, part in self._parts().items():
            part.train(name in PLANS[phase].trains)
        # The first phase is also entered after a rehearsal, whose changes to the aligner have been undone.
        if phase != self._entered and (self.aligner.training or phase == self._phases[0].name):
            self._forget_alignments()
        self._entered = phase

    def before_step(self, phase: str) -> None:
        if PLANS[phase].stage == "stage1":  # later it is frozen, as in the original, where that lowers the pitch loss
            advance_spectral_norms(self.model.acoustic_encoder)

    def after_pass(self, name: str, statistics: Mapping[str, float]) -> None:
        if "data_scale" in statistics:
            self.model.diffusion.data_scale.mul_(1 - DATA_SCALE_RATE).add_(DATA_SCALE_RATE * statistics["data_scale"])

    def losses(self, batch: Batch, context: ShardContext, plan: Plan) -> Losses:
        """The main pass over one shard."""
        drawn = context.drawn(partial(self._draw, plan=plan), batch)
        shard, share = Shard.prepare(batch, self.model, static=True), len(batch) / context.totals.clips
        forward = Forward(self.model, self.aligner, self.sampling, shard, context.rng, drawn)
        terms, statistics, groups = forward.aligner_terms(plan), {}, {}
        added: Mapping[str, Tensor] = {}
        if plan.teaches > Skill.NONE:
            if plan.teaches >= Skill.PROSODY:
                terms |= {**forward.duration_terms(), "speaker_style": forward.speaker_style_loss()}
            if plan.teaches >= Skill.DIFFUSION:
                statistics["data_scale"] = share * forward.data_scale
                terms |= forward.diffusion_terms()
            fake, real, contour_terms = forward.waves(plan)
            terms |= {**contour_terms, "mel": self.mel_loss(fake, real)}
            added = self.further_losses(forward, plan, fake, real)
            if plan.hears_speech_lm and self.adversary is not None and self.weights.speech_lm:
                terms["speech_lm"] = self.adversary.speech_lm.distance(fake, real)
            if plan.discriminators and self.discriminators is not None:
                real_maps, fake_maps = self.discriminators.compare(real[:, None], fake[:, None])
                terms["adversarial"] = adversarial_loss(fake_maps)
                terms["feature"] = self.discriminators.feature_loss(real_maps, fake_maps)
                terms["relative"] = relative_loss(fake_maps, real_maps)
                groups["discriminator"] = {
                    "discriminator": share * discriminator_loss(real_maps, fake_maps),
                    "discriminator_relative": self.weights.relative * share * relative_loss(real_maps, fake_maps),
                }
        generator = {name: getattr(self.weights, name) * share * term for name, term in terms.items()}
        generator |= {name: share * term for name, term in added.items()}
        return Losses({"generator": generator, **groups}, statistics)

    def further_losses(self, forward: Forward, plan: Plan, fake: Tensor, real: Tensor) -> Mapping[str, Tensor]:
        """Override it to add losses in every phase that decodes. Returns weighted means over the shard.

        `fake` is the decoded window of each clip [batch, samples], and `real` its target. `forward` has the rest.
        """
        return {}

    def adversarial_losses(self, adversary: Adversary, batch: Batch, context: ShardContext) -> Losses:
        forward = self._forward(batch, context)
        if adversary.head_learns(context.step):  # it may then hear a reconstruction
            forward.drawn = self._cached_durations(batch)
        return adversary.losses(forward, context, self.weights.speech_lm_adversarial)

    def validate(self, batch: Batch, context: ShardContext) -> Mapping[str, Tensor]:
        """Unweighted losses of all that has been trained so far. From stage 2 on, "mel" has predicted contours."""
        forward, terms = self._forward(batch, context), {}
        if self.model.skill >= Skill.ACOUSTICS:
            fake, real, contour_terms = forward.waves(self._evaluation_plan())
            terms = {"mel": self.mel_loss(fake, real), **contour_terms}
        if self.model.skill >= Skill.PROSODY:
            terms |= forward.duration_terms()
        if self.model.skill >= Skill.DIFFUSION:
            terms |= forward.diffusion_terms()
        terms |= forward.aligner_terms(PLANS["aligner"])
        return {name: len(batch) / context.totals.clips * term for name, term in terms.items()}

    def pictures(self, batch: Batch, context: ShardContext) -> Mapping[str, Tensor]:
        forward = self._forward(batch, context)
        tokens, frames = int(batch.host.token_lengths[0]), forward.shard.host_frame_lengths[0]
        pictures = {
            "alignment": forward.alignment.hard[0, :tokens, :frames],
            "attention": forward.alignment.soft[0, :tokens, :frames],
        }
        if self.model.skill >= Skill.ACOUSTICS:
            fake, real, _ = forward.waves(self._evaluation_plan())
            pictures["spectrogram/recording"] = self.model.features(real[:1])[0]
            pictures["spectrogram/reconstruction"] = self.model.features(fake[:1])[0]
        return pictures

    def _evaluation_plan(self) -> Plan:
        """One that decodes against the recording, from the hard alignment."""
        return Plan("evaluation", ("decoder",) if self.model.reason_it_cannot_speak() else ("decoder", "predictor"))

    def _forward(self, batch: Batch, context: ShardContext) -> Forward:
        self._require_length(batch)
        return Forward(self.model, self.aligner, self.sampling, Shard.prepare(batch, self.model), context.rng)

    def _draw(self, batch: Batch, context: ShardContext, plan: Plan) -> Draws:
        self._require_length(batch)
        drawn = draw_shard(self.model, self.sampling, batch, context.rng, plan)
        if "aligner" not in plan.trains and not drawn.get("soft"):
            drawn |= self._cached_durations(batch)
        return drawn

    def _cached_durations(self, batch: Batch) -> Draws:
        if self._alignments is None or self.aligner.training:
            return {}
        return {"durations": self._alignments.durations(self.model, self.aligner, batch)}

    def _forget_alignments(self, *_: object) -> None:
        if self._alignments is not None:
            self._alignments.clear()

    def _require_length(self, batch: Batch) -> None:
        shortest = batch.host.sample_lengths.argmin()
        if batch.host.sample_lengths[shortest] < self.min_frames * self.model.frame_samples:
            raise ValueError(f"{batch.clips[shortest]} has under {self.min_frames} frames. Pad it with zeros.")

    def _has_adversarial_pass(self) -> bool:
        return self.adversary is not None and any(PLANS[phase.name].adversarial_pass for phase in self._phases)

    def _parts(self) -> dict[str, nn.Module]:
        return {name: part for group in self.parameter_groups().values() for name, part in group.items()}
