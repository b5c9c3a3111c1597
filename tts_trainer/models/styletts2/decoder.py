"""The decoder: aligned text, pitch, energy and an acoustic style, straight to a wave."""

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from tts_trainer.models.styletts2.blocks import StyleBlock
from tts_trainer.models.styletts2.generators import Generator
from tts_trainer.precision import at_least_float32


class Decoder(nn.Module):
    """The trunk reads pitch in multiples of `pitch_unit` hertz. The original's is 1."""

    def __init__(
        self, text_width: int, width: int, reminder_width: int, blocks: int, pitch_unit: float, generator: Generator
    ) -> None:
        super().__init__()
        if blocks < 1:
            raise ValueError("blocks must be at least 1")
        self.text_width, self.pitch_unit = text_width, pitch_unit
        style_width, inputs = generator.style_width, width + reminder_width + 2
        self.pitch_conv, self.energy_conv = (weight_norm(nn.Conv1d(1, 1, 3, stride=2, padding=1)) for _ in range(2))
        self.input = StyleBlock(text_width + 2, width, style_width)
        self.reminder = weight_norm(nn.Conv1d(text_width, reminder_width, 1))
        self.blocks = nn.ModuleList(StyleBlock(inputs, width, style_width) for _ in range(blocks - 1))
        self.blocks.append(StyleBlock(inputs, generator.channels, style_width, upsample=True))
        self.generator = generator

    def forward(self, text: Tensor, pitch: Tensor, energy: Tensor, style: Tensor, noise: float = 1.0) -> Tensor:
        """`text` is [batch, text_width, frames], `pitch` and `energy` [batch, 2 * frames]. -> [batch, samples]."""
        style = at_least_float32(style)  # once, and not by each norm
        return self.generator(self.trunk(text, pitch, energy, style), self.generator.excite(pitch, noise), style)

    def trunk(self, text: Tensor, pitch: Tensor, energy: Tensor, style: Tensor) -> Tensor:
        contours = torch.cat([self.pitch_conv(pitch[:, None] / self.pitch_unit), self.energy_conv(energy[:, None])], 1)
        x = self.input(torch.cat([text, contours], 1), style)
        reminder = torch.cat([self.reminder(text), contours], 1)
        for block in self.blocks:
            x = block(torch.cat([x, reminder], 1), style)
        return x
