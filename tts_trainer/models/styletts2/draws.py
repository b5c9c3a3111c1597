"""What the host draws for a shard. The rest of the main pass is then the same for all shards of one shape.

The order of the draws is part of a run: changing it changes what a resumed run computes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.nn import functional as F

from tts_trainer.contract import Batch
from tts_trainer.models.styletts2.model import Skill, StyleTts2
from tts_trainer.models.styletts2.phases import Plan
from tts_trainer.models.styletts2.shard import Window, on_device, reference_window

SAMPLER_STEPS = (3, 4)  # in training
Draws = dict[str, Any]  # a tensor is an input of the pass, and any other value is part of its shape


@dataclass(frozen=True)
class Sampling:
    """What is drawn from each shard."""

    window_frames: int  # at most, of each clip, for the decoder
    reference_frames: int  # at most, of the clip that tells diffusion who speaks
    soft_alignment_share: float  # of the shards, where the text encoder learns
    pitch_smoothing: Sequence[int]  # in stage 1: the widths of a moving average, to pick from
    energy_smoothing: Sequence[int]
    few_shapes: bool = False  # size tokens and windows by a shard's length class, and not by its own clips

    def __post_init__(self) -> None:
        for widths in self.pitch_smoothing, self.energy_smoothing:
            if not widths or any(width < 1 or width % 2 == 0 for width in widths):
                raise ValueError(f"smoothing widths must be odd and positive, not {list(widths)}; [1] smooths nothing")


def draw_shard(model: StyleTts2, sampling: Sampling, batch: Batch, rng: np.random.Generator, plan: Plan) -> Draws:
    """All that the main pass of `plan` needs."""
    drawn: Draws = {}
    if plan.teaches >= Skill.DIFFUSION:
        if model.multi_speaker:
            drawn |= draw_reference(model, sampling, batch, rng)
        drawn |= draw_sampler_steps(rng)
    if plan.teaches >= Skill.ACOUSTICS:
        drawn |= draw_windows(model, sampling, batch, rng, plan)
    return drawn


def draw_reference(model: StyleTts2, sampling: Sampling, batch: Batch, rng: np.random.Generator) -> Draws:
    mel, lengths = reference_window(model, batch, sampling.reference_frames, rng)
    if sampling.few_shapes:  # the style encoders ignore padding
        mel = F.pad(mel, (0, 2 * sampling.reference_frames - mel.shape[2]))
    return {"reference_mel": mel, "reference_lengths": lengths}


def draw_sampler_steps(rng: np.random.Generator) -> Draws:
    return {"sampler_steps": int(rng.choice(SAMPLER_STEPS))}


def draw_windows(model: StyleTts2, sampling: Sampling, batch: Batch, rng: np.random.Generator, plan: Plan) -> Draws:
    """The decoder's window and the style's, which alignment to use, and how far to smooth the contours."""
    lengths = batch.host.sample_lengths.numpy() // model.frame_samples
    longest = (batch.fewest_frames if sampling.few_shapes else None) or int(lengths.min())
    window = style = Window.draw(lengths, min(longest, sampling.window_frames), rng, batch.waves)
    # With several speakers, a style that has heard the very window could pass on what is said in it.
    if model.multi_speaker and plan.stage != "finetune":
        style = Window.draw(lengths, longest, rng, batch.waves)
    drawn: Draws = {"starts": window.starts, "frames": window.frames}
    drawn |= {"style_starts": style.starts, "style_frames": style.frames}
    if "text_encoder" in plan.trains:
        soft = rng.random() < sampling.soft_alignment_share
        if "aligner" in plan.trains:  # it runs either way, so the coin can be an input
            drawn["soft"] = on_device(np.array(soft), batch.waves)
        else:
            drawn["soft"] = bool(soft)
    if plan.stage == "stage1":
        for name, widths in ("pitch", sampling.pitch_smoothing), ("energy", sampling.energy_smoothing):
            drawn[f"{name}_smoothing"] = on_device(np.array([rng.choice(len(widths))]), batch.waves)
    return drawn
