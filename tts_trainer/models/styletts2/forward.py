"""One shard's way through the networks. What several losses need is computed once, when the first asks for it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tts_trainer.models.styletts2 import losses
from tts_trainer.models.styletts2.aligner import Aligner, Alignment, Recognition
from tts_trainer.models.styletts2.denoiser import Condition
from tts_trainer.models.styletts2.diffusion import measure_data_scale
from tts_trainer.models.styletts2.draws import SAMPLER_STEPS as SAMPLER_STEPS
from tts_trainer.models.styletts2.draws import Sampling, draw_reference, draw_sampler_steps, draw_windows
from tts_trainer.models.styletts2.model import StyleTts2
from tts_trainer.models.styletts2.phases import Plan
from tts_trainer.models.styletts2.shard import Shard, Window
from tts_trainer.precision import at_least_float32

Terms = dict[str, Tensor]  # unweighted means over the shard
T = TypeVar("T")


class once(Generic[T]):
    """`functools.cached_property` without the lock that, in Python 3.11, makes the threads of `dp` take turns."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute = compute

    def __get__(self, instance: object, owner: type) -> T:
        value = vars(instance)[self.compute.__name__] = self.compute(instance)
        return value


@dataclass
class Forward:
    """What `drawn` lacks is drawn from `rng` when it is needed. A static pass draws everything beforehand."""

    model: StyleTts2
    aligner: Aligner
    sampling: Sampling
    shard: Shard
    rng: np.random.Generator
    drawn: Mapping[str, Any] = field(default_factory=dict)

    @once
    def recognition(self) -> Recognition:
        return self.aligner(self.shard.mel, self.shard.frame_lengths, self.shard.batch.tokens)

    @once
    def alignment(self) -> Alignment:
        shard = self.shard
        if "durations" in self.drawn:
            return Alignment.from_durations(self.drawn["durations"], shard.mel.shape[2] // 2, shard.mel.dtype)
        return Alignment.from_attention(self.recognition.attention, shard.frame_lengths, shard.batch.token_lengths)

    @once
    def styles(self) -> Tensor:
        """The joint style of each whole clip. Only the prosodic half has a gradient, from the durations."""
        model, mel, lengths = self.model, self.shard.mel, 2 * self.shard.frame_lengths
        with torch.no_grad():
            acoustic = model.acoustic_encoder(mel, lengths)
        return at_least_float32(torch.cat([acoustic, model.prosodic_encoder(mel, lengths)], 1))

    @once
    def data_scale(self) -> Tensor:
        return measure_data_scale(self.styles.detach())

    @once
    def reference(self) -> Tensor | None:
        """The joint style of some clip by each item's speaker. A model of one speaker needs none."""
        model, drawn = self.model, self.drawn
        if not model.multi_speaker:
            return None
        if "reference_mel" not in drawn:
            drawn = draw_reference(model, self.sampling, self.shard.batch, self.rng)
        with torch.no_grad():
            return model.encode_style(drawn["reference_mel"], drawn["reference_lengths"])

    @once
    def reading(self) -> Tensor:
        return self.model.plbert(self.shard.batch.tokens, self.shard.batch.token_lengths)

    @once
    def prediction(self) -> tuple[Tensor, Tensor]:
        """The predictor's features and duration logits."""
        text, prosodic = self.model.plbert_projection(self.reading), self.styles.chunk(2, dim=1)[1]
        return self.model.predictor(text, self.shard.batch.token_lengths, prosodic)

    def aligner_terms(self, plan: Plan) -> Terms:
        if "aligner" not in plan.trains:
            return {}
        batch, shard = self.shard.batch, self.shard
        terms = {"recognition": losses.recognition_loss(self.recognition.logits, batch.tokens, batch.token_lengths)}
        if plan.stage != "aligner":
            return {**terms, "monotonic": losses.monotonic_loss(self.alignment)}
        edge_frames = self.model.edge_samples / self.model.frame_samples
        soft = self.recognition.attention[:, 1:]
        return {
            **terms,
            "ctc": losses.ctc_loss(self.recognition.ctc_logits, batch.tokens, shard.frame_lengths, batch.token_lengths),
            "diagonal": losses.diagonal_loss(soft, shard.frame_lengths, batch.token_lengths, edge_frames),
        }

    def duration_terms(self) -> Terms:
        arguments = self.prediction[1], self.alignment.durations, self.shard.batch.token_lengths
        return {"duration": losses.duration_loss(*arguments), "duration_logits": losses.duration_logit_loss(*arguments)}

    def speaker_style_loss(self) -> Tensor:
        return F.mse_loss(self.model.speaker_styles(self.shard.batch.speakers), self.styles.detach())

    def diffusion_terms(self) -> Terms:
        """Both losses train PL-BERT too, and the second goes back through the whole sampler."""
        diffusion, target, scale = self.model.diffusion, self.styles.detach(), self.data_scale
        condition = diffusion.denoiser.prepare(Condition(self.reading, self.shard.batch.token_lengths, self.reference))
        levels = diffusion.draw_levels(len(target))
        drawn = self.drawn if "sampler_steps" in self.drawn else draw_sampler_steps(self.rng)
        noise = diffusion.draw_noise(drawn["sampler_steps"], len(target))
        return {
            "diffusion": diffusion.loss(target, levels, torch.randn_like(target), condition, scale),
            "sampled_style": F.l1_loss(diffusion.sample(noise, condition, scale=scale), target),
        }

    def waves(self, plan: Plan) -> tuple[Tensor, Tensor, Terms]:
        """A decoded window of each clip, what it should have been, and the losses of any predicted contours."""
        model, shard = self.model, self.shard
        drawn = (
            self.drawn if "starts" in self.drawn else draw_windows(model, self.sampling, shard.batch, self.rng, plan)
        )
        window = Window(drawn["starts"], drawn["frames"])
        style_mel = Window(drawn["style_starts"], drawn["style_frames"]).of(shard.mel, 2)
        text, acoustic = self._aligned_text(window, drawn.get("soft", False)), model.acoustic_encoder(style_mel)
        pitch, energy = window.of(shard.pitch, 2), window.of(shard.energy, 2)
        target = window.of(shard.batch.waves, model.frame_samples)

        if "predictor" not in plan.trains:
            if plan.stage == "stage1":
                pitch = _smoothed(pitch, self.sampling.pitch_smoothing, drawn["pitch_smoothing"])
                energy = _smoothed(energy, self.sampling.energy_smoothing, drawn["energy_smoothing"])
            return model.decoder(text, pitch, energy, acoustic), target, {}

        if "decoder" not in plan.trains:  # the best that the predictor can do is the frozen decoder's own copy
            target = model.decoder(text, pitch, energy, acoustic).detach()
        features = self.prediction[0] @ window.of(self.alignment.hard)
        contours = model.predictor.contours(features, model.prosodic_encoder(style_mel))
        terms = {"pitch": F.smooth_l1_loss(contours[0], pitch), "energy": F.smooth_l1_loss(contours[1], energy)}
        return model.decoder(text, *contours, acoustic), target, terms

    @torch.no_grad()
    def reconstruction(self) -> tuple[Tensor, Tensor]:
        """The decoder's copy of a window of each clip, from its true pitch and energy, and the recording."""
        return self.waves(Plan("reconstruction", ()))[:2]

    def _aligned_text(self, window: Window, soft: bool | Tensor) -> Tensor:
        """Through the soft alignment, the wave's losses reach the aligner."""
        encoded = self.model.text_encoder(self.shard.batch.tokens, self.shard.batch.token_lengths)
        if isinstance(soft, Tensor):
            return encoded @ window.of(torch.where(soft, self.alignment.soft, self.alignment.hard))
        return encoded @ window.of(self.alignment.soft if soft else self.alignment.hard)


def _smoothed(contour: Tensor, widths: Sequence[int], choice: Tensor) -> Tensor:
    """The moving average of one of the `widths`. The `choice` [1] is on the device, so all are computed."""
    averages = [F.avg_pool1d(contour, width, stride=1, padding=width // 2) for width in widths]
    return torch.stack(averages).index_select(0, choice)[0]
