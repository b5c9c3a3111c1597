"""The non-causal, undilated WaveNet block of the posterior encoder and the flow."""

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from tts_trainer.models.vits.speaker import speaker_projection
from tts_trainer.nn.layers import (
    AnyLayout,
    GatedTanh,
    Halves,
    require_at_least,
    same_conv,
)


class WaveNet(AnyLayout):
    def __init__(self, channels: int, kernel: int, layers: int, speaker_channels: int) -> None:
        super().__init__()
        require_at_least(1, channels=channels, layers=layers)
        self.gates = nn.ModuleList(weight_norm(same_conv(channels, 2 * channels, kernel)) for _ in range(layers))
        widths = [2 * channels] * (layers - 1) + [channels]  # a residual and a skip; the last has only the skip
        self.mixers = nn.ModuleList(weight_norm(nn.Conv1d(channels, width, 1)) for width in widths)
        projection = speaker_projection(speaker_channels, 2 * channels * layers)
        self.speaker = None if projection is None else weight_norm(projection)
        self.activation, self.halves = GatedTanh(), Halves()

    def forward(self, x: Tensor, mask: Tensor, speaker: Tensor | None) -> Tensor:
        conditions = None if self.speaker is None else self.speaker(speaker).chunk(len(self.gates), dim=1)
        output, mask = torch.zeros_like(x), mask.to(x.dtype)  # a product with booleans is slow
        for layer, (gate, mixer) in enumerate(zip(self.gates, self.mixers, strict=True)):
            skip = mixer(self.activation(gate(x) if conditions is None else gate(x) + conditions[layer]))
            if layer < len(self.gates) - 1:
                residual, skip = self.halves(skip)
                x = (x + residual) * mask
            output = output + skip
        return output * mask
