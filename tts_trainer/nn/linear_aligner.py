"""A linear aligner, which a few sentences are enough to fit because it builds on a trained text encoder.

A token's sound is a Gaussian over cepstra, whose mean is linear in the token's encoding. It is fitted by least squares.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchaudio.functional import create_dct

from tts_trainer.nn.alignment import search_durations
from tts_trainer.precision import full_precision

CEPSTRA = 13
RANGE = 2.75  # of the mel below a clip's peak: 48 dB. All below is silence, digital or not
PRIOR_FRAMES = 300  # the weight of the belief that an encoding says nothing
VARIANCE_FLOOR = 1e-3


def with_neighbours(tokens: Tensor, symbol_count: int) -> Tensor:
    """Encodes [batch, tokens] without a text encoder, as [batch, tokens, 3 * symbol_count].

    A token's two neighbours tell one blank from another. Four align worse.
    """
    return F.pad(F.one_hot(tokens, symbol_count), (0, 0, 1, 1)).unfold(1, 3, 1).flatten(2)


class LinearAligner(nn.Module):
    """Aligns one clip at a time, given its text and a mel [bands, pool * frames] that is ln(power) / 4.

    The text is encodings [tokens, width], unless a subclass overrides `encode`.
    """

    cosines: Tensor
    moments: Tensor  # the summed outer products of each frame's [encoding, 1, sound]
    readout: Tensor  # from [encoding, 1] to the mean sound
    whitening: Tensor

    def __init__(self, width: int, mel_bands: int, pool: int = 1, memory_frames: float = math.inf) -> None:
        super().__init__()
        self.pool, self.memory_frames = pool, memory_frames
        self.register_buffer("cosines", create_dct(CEPSTRA, mel_bands, "ortho").contiguous(), persistent=False)
        inputs, sounds = width + 1, 2 * CEPSTRA
        self.register_buffer("moments", torch.zeros(inputs + sounds, inputs + sounds))
        self.register_buffer("readout", torch.zeros(inputs, sounds))
        self.register_buffer("whitening", torch.eye(sounds))

    def encode(self, text: Tensor) -> Tensor:
        return text

    @torch.no_grad()
    def costs(self, text: Tensor, mel: Tensor) -> Tensor:
        """Returns the mean squared distance [frames, tokens] of each frame from each token's sound, in deviations."""
        with full_precision(mel.device):
            sounds, means = self._sounds(mel) @ self.whitening, self._inputs(text) @ self.readout @ self.whitening
            return torch.cdist(sounds, means).square() / sounds.shape[1]

    def forward(self, text: Tensor, mel: Tensor) -> Tensor:
        """Returns the frames of each token."""
        costs = self.costs(text, mel)
        return search_durations(-costs[None], *torch.tensor(costs.shape, device=costs.device)[:, None])[0]

    @torch.no_grad()
    def statistics(self, clips: Sequence[tuple[Tensor, Tensor, Tensor]]) -> dict[str, Tensor]:
        """Returns the `Losses.statistics` that `fit` needs, from each clip's text, mel and durations."""
        moments = torch.zeros_like(self.moments)
        with full_precision(moments.device):
            for text, mel, durations in reversed(clips):  # the shortest first
                sounds = self._sounds(mel)
                inputs = self._inputs(text).repeat_interleave(durations, 0, output_size=len(sounds))
                rows = torch.cat([inputs, sounds], 1)
                moments += rows.T @ rows
        return {"aligner_moments": moments, "aligned_frames": moments.diagonal()[len(self.readout) - 1]}

    @torch.no_grad()
    def fit(self, statistics: Mapping[str, Any]) -> None:
        """Adds a step's summed moments, and solves for the readout and for the covariance of its errors."""
        inputs, new = len(self.readout), statistics["aligner_moments"].to(self.moments)
        self.moments.mul_((-new[inputs - 1, inputs - 1] / self.memory_frames).exp()).add_(new)
        moments = self.moments.double()
        own, cross, frames = moments[:inputs, :inputs], moments[:inputs, inputs:], moments[inputs - 1, inputs - 1]
        ridge = PRIOR_FRAMES * own.diagonal()[:-1].mean() / frames
        readout = torch.linalg.solve(own + F.pad(ridge.expand(inputs - 1), (0, 1)).diag(), cross)
        covariance = (moments[inputs:, inputs:] - cross.T @ readout) / frames
        covariance.diagonal().add_(VARIANCE_FLOOR)
        self.readout.copy_(readout)
        self.whitening.copy_(torch.linalg.cholesky(covariance).inverse().T)

    def _inputs(self, text: Tensor) -> Tensor:
        return F.pad(self.encode(text).to(self.readout.dtype), (0, 1), value=1.0)

    def _sounds(self, mel: Tensor) -> Tensor:
        """Returns cepstra and their slopes [frames, 2 * CEPSTRA], less the clip's level and mean timbre."""
        levels = F.avg_pool1d((mel - mel.max() + RANGE).relu(), self.pool)
        cepstra, loudness = levels.T @ self.cosines, levels.mean(0)[:, None]
        cepstra = cepstra - loudness * (loudness * cepstra).sum(0) / loudness.square().sum()
        cepstra[:, :1] = loudness / loudness.max() * RANGE
        return torch.cat([cepstra, torch.gradient(cepstra, dim=0)[0]], 1)
