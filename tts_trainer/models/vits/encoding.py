"""What a training pass makes of a shard, before any loss on it."""

import math
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Encoding:
    """Whole clips, encoded and aligned with their texts."""

    magnitudes: Tensor  # [batch, bins, frames]
    latent: Tensor  # [batch, channels, frames]
    speaker: Tensor | None
    path: Tensor  # [batch, frames, tokens]
    kl: Tensor  # summed over channels and frames
    duration_loss: Tensor  # summed over tokens
    pitch: Tensor | None = None  # of the recordings, if the decoder has a source: hertz [batch, frames]
    pitch_loss: Tensor | None = None  # summed over frames

    @property
    def durations(self) -> Tensor:
        """The frames of each token in the recordings: [batch, tokens]."""
        return self.path.sum(1).long()


@dataclass(frozen=True)
class Windows:
    """One window of each clip, as recorded and as decoded."""

    starts: Tensor  # [batch], in frames
    real: Tensor  # [batch, 1, samples]
    fake: Tensor  # [batch, 1, samples]


def alignment_scores(latent: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """The log-density of each frame under each token's Gaussian: [batch, frames, tokens]."""
    precision, frames = (-2 * log_std).exp(), latent.transpose(1, 2)
    constant = (0.5 * math.log(2 * math.pi) + log_std + 0.5 * mean.square() * precision).sum(1, keepdim=True)
    return frames @ (mean * precision) - 0.5 * frames.square() @ precision - constant
