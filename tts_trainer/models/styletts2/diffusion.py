"""Style diffusion, in the formulation of Karras et al. 2022 (EDM, arXiv:2206.00364).

Departures: the data scale is saved with the weights; and the text is dropped in the single-speaker loss too,
where the original forgets to, so that guidance has a trained unconditional branch.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from tts_trainer.models.styletts2.denoiser import Condition, Denoiser

HIGHEST_LEVEL, LOWEST_LEVEL, SCHEDULE_POWER = 3.0, 1e-4, 9
LOG_LEVELS = LOG_LEVEL_MEAN, LOG_LEVEL_SPREAD = -3.0, 1.0  # in training
INITIAL_DATA_SCALE, SMALLEST_DATA_SCALE = 0.2, 1e-4


def noise_levels(count: int) -> list[float]:
    if count < 2:
        raise ValueError(f"Diffusion needs at least 2 steps, not {count}.")
    first, last = HIGHEST_LEVEL ** (1 / SCHEDULE_POWER), LOWEST_LEVEL ** (1 / SCHEDULE_POWER)
    return [(first + (last - first) * index / (count - 1)) ** SCHEDULE_POWER for index in range(count)]


def measure_data_scale(styles: Tensor) -> Tensor:
    return styles.std(1).mean().clamp(min=SMALLEST_DATA_SCALE)


class StyleDiffusion(nn.Module):
    """Where a method takes a `scale`, training passes that of its own styles in place of the saved `data_scale`."""

    data_scale: Tensor

    def __init__(self, denoiser: Denoiser, text_dropout: float, log_levels: Sequence[float] = LOG_LEVELS) -> None:
        super().__init__()
        self.denoiser, self.text_dropout = denoiser, text_dropout
        self.log_level_mean, self.log_level_spread = log_levels
        self.register_buffer("data_scale", torch.tensor(INITIAL_DATA_SCALE))

    def denoise(
        self, noisy: Tensor, levels: Tensor, condition: Condition, scale: Tensor, guidance: float = 1.0
    ) -> Tensor:
        """The estimate of the clean styles [batch, joint_width], given their noise `levels` [batch, 1]."""
        if self.training:
            dropped = torch.rand(len(noisy), device=noisy.device) < self.text_dropout
            condition = self.denoiser.without_text(condition, dropped)
        spread = (levels.square() + scale.square()).sqrt()
        inputs = noisy / spread, levels[:, 0].log() / 4
        output = self.denoiser(*inputs, condition)
        if guidance != 1:
            unconditional = self.denoiser(*inputs, self.denoiser.without_text(condition))
            output = unconditional + guidance * (output - unconditional)
        return (scale / spread).square() * noisy + levels * scale / spread * output

    def loss(self, styles: Tensor, levels: Tensor, noise: Tensor, condition: Condition, scale: Tensor) -> Tensor:
        denoised = self.denoise(styles + levels * noise, levels, condition, scale)
        weights = (levels.square() + scale.square()) / (levels * scale).square()
        return (weights * (denoised - styles).square()).mean()

    def draw_levels(self, count: int) -> Tensor:
        """Noise levels to train at, [count, 1]."""
        return self.data_scale.new_empty(count, 1).normal_(self.log_level_mean, self.log_level_spread).exp()

    def draw_noise(self, steps: int, count: int) -> Tensor:
        """What `sample` needs for `count` styles."""
        return self.data_scale.new_empty(steps, count, 2 * self.denoiser.style_width).normal_()

    def sample(self, noise: Tensor, condition: Condition, guidance: float = 1.0, scale: Tensor | None = None) -> Tensor:
        """Ancestral DPM-2: standard noise [steps, batch, joint_width] -> styles, in 2 * (steps - 1) network calls."""
        data_scale, condition = self.data_scale if scale is None else scale, self.denoiser.prepare(condition)

        def slope(x: Tensor, level: float) -> Tensor:
            return (x - self.denoise(x, x.new_full((len(x), 1), level), condition, data_scale, guidance)) / level

        levels = noise_levels(len(noise))
        x = levels[0] * noise[0]
        for (current, following), fresh in zip(pairwise(levels), noise[1:], strict=True):
            down = following**2 / current  # descend to here, then add noise back up to the following level
            middle = (current + down) / 2
            halfway = x + (middle - current) * slope(x, current)
            x = x + (down - current) * slope(halfway, middle) + math.sqrt(following**2 - down**2) * fresh
        return x
