"""The flow between the posterior's space and the prior's. It only shifts, so its log-determinant is zero."""

import torch
from torch import Tensor, nn

from tts_trainer.models.vits.wavenet import WaveNet
from tts_trainer.nn.layers import (
    AnyLayout,
    require_at_least,
    zeroed,
)


class ShiftCoupling(nn.Module):
    def __init__(self, latent_channels: int, channels: int, kernel: int, layers: int, speaker_channels: int) -> None:
        super().__init__()
        self.input = nn.Conv1d(latent_channels // 2, channels, 1)
        self.wavenet = WaveNet(channels, kernel, layers, speaker_channels)
        self.output = zeroed(nn.Conv1d(channels, latent_channels // 2, 1))

    def forward(self, x: Tensor, mask: Tensor, speaker: Tensor | None, inverse: bool = False) -> Tensor:
        kept, moved = x.chunk(2, dim=1)
        shift = self.output(self.wavenet(self.input(kept) * mask, mask, speaker))
        return torch.cat([kept, (moved - shift if inverse else moved + shift) * mask], dim=1)


class Flow(AnyLayout):
    def __init__(
        self, latent_channels: int, channels: int, kernel: int, layers: int, couplings: int, speaker_channels: int
    ) -> None:
        super().__init__()
        require_at_least(1, latent_channels=latent_channels, channels=channels)
        require_at_least(0, couplings=couplings)
        if latent_channels % 2:
            raise ValueError(f"latent_channels must be even, not {latent_channels}")
        self.couplings = nn.ModuleList(
            ShiftCoupling(latent_channels, channels, kernel, layers, speaker_channels) for _ in range(couplings)
        )

    def forward(self, latent: Tensor, mask: Tensor, speaker: Tensor | None) -> Tensor:
        for coupling in self.couplings:
            latent = coupling(latent, mask, speaker).flip(1)
        return latent

    def inverse(self, latent: Tensor, mask: Tensor, speaker: Tensor | None) -> Tensor:
        for coupling in reversed(self.couplings):
            latent = coupling(latent.flip(1), mask, speaker, inverse=True)
        return latent
