"""An aligner that a few sentences are enough to fit, since it only has to read out what the text encoder knows.

A token's sound is a Gaussian over cepstra, whose mean is linear in the token's encoding. It is fitted by least squares:
first to speech that the model makes, whose durations are known, and then to the corpus as it aligns it. Its durations
are thus the ones that the decoder expects, which run about a token ahead of the sounds.
"""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchaudio.functional import create_dct

from tts_trainer.models.styletts2.text_encoder import TextEncoder
from tts_trainer.nn.alignment import search_durations
from tts_trainer.precision import full_precision

CEPSTRA = 13
RANGE = 2.75  # of the compressed mel below a clip's peak: 48 dB. All below is silence, digital or not
PRIOR_FRAMES = 300  # the weight of the belief that an encoding says nothing
VARIANCE_FLOOR = 1e-3


class LinearAligner(nn.Module):
    """Each method takes one clip: tokens [tokens] and a mel [bands, 2 * frames]."""

    cosines: Tensor
    moments: Tensor  # the summed outer products of each frame's [encoding, 1, sound]
    readout: Tensor  # from [encoding, 1] to the mean sound
    whitening: Tensor

    def __init__(self, text_encoder: TextEncoder, mel_bands: int) -> None:
        super().__init__()
        self.text_encoder = copy.deepcopy(text_encoder).requires_grad_(False)  # the model's own may train on
        self.register_buffer("cosines", create_dct(CEPSTRA, mel_bands, "ortho").contiguous(), persistent=False)
        inputs, sounds = text_encoder.width + 1, 2 * CEPSTRA
        self.register_buffer("moments", torch.zeros(inputs + sounds, inputs + sounds))
        self.register_buffer("readout", torch.zeros(inputs, sounds))
        self.register_buffer("whitening", torch.eye(sounds))
        # Its gradient is a step's new moments, which the engine thus sums over shards and devices. It stays zero.
        self.collector = nn.Parameter(torch.zeros_like(self.moments))

    def restart(self, text_encoder: TextEncoder) -> None:
        self.text_encoder.load_state_dict(text_encoder.state_dict())
        self.moments.zero_()

    @torch.no_grad()
    def costs(self, tokens: Tensor, mel: Tensor) -> Tensor:
        """Returns the mean squared distance [frames, tokens] of each frame from each token's sound, in deviations."""
        with full_precision(mel.device):
            sounds, means = self._sounds(mel) @ self.whitening, self._inputs(tokens) @ self.readout @ self.whitening
            return torch.cdist(sounds, means).square() / sounds.shape[1]

    def forward(self, tokens: Tensor, mel: Tensor) -> Tensor:
        """Returns the frames of each token."""
        costs = self.costs(tokens, mel)
        return search_durations(-costs[None], *tokens.new_tensor(costs.shape)[:, None])[0]

    def collect(self, tokens: Tensor, mel: Tensor, durations: Tensor) -> Tensor:
        """Returns a zero whose backward hands the clip's moments to `fit`."""
        with torch.no_grad(), full_precision(mel.device):
            sounds = self._sounds(mel)
            rows = torch.cat([self._inputs(tokens).repeat_interleave(durations, 0, output_size=len(sounds)), sounds], 1)
            moments = rows.T @ rows
        return (self.collector * moments).sum()

    @torch.no_grad()
    def fit(self) -> None:
        """Adds the collected moments, and solves for the readout and for the covariance of its errors."""
        if self.collector.grad is None or not self.collector.grad.isfinite().all():
            return  # the engine skips such a step, and reports it
        self.moments += self.collector.grad
        self.collector.grad = None
        moments, inputs = self.moments.double(), len(self.readout)
        own, cross, frames = moments[:inputs, :inputs], moments[:inputs, inputs:], moments[inputs - 1, inputs - 1]
        ridge = PRIOR_FRAMES * own.diagonal()[:-1].mean() / frames
        readout = torch.linalg.solve(own + F.pad(ridge.expand(inputs - 1), (0, 1)).diag(), cross)
        covariance = (moments[inputs:, inputs:] - cross.T @ readout) / frames
        covariance.diagonal().add_(VARIANCE_FLOOR)
        self.readout.copy_(readout)
        self.whitening.copy_(torch.linalg.cholesky(covariance).inverse().T)

    def _inputs(self, tokens: Tensor) -> Tensor:
        return F.pad(self.text_encoder(tokens[None], tokens.new_tensor([len(tokens)]))[0].T, (0, 1), value=1.0)

    def _sounds(self, mel: Tensor) -> Tensor:
        """Returns cepstra and their slopes [frames, 2 * CEPSTRA], less the clip's level and mean timbre."""
        levels = (mel - mel.max() + RANGE).relu()
        cepstra, loudness = F.avg_pool1d(levels, 2).T @ self.cosines, F.avg_pool1d(levels, 2).mean(0)[:, None]
        cepstra = cepstra - loudness * (loudness * cepstra).sum(0) / loudness.square().sum()
        cepstra[:, :1] = loudness / loudness.max() * RANGE
        return torch.cat([cepstra, torch.gradient(cepstra, dim=0)[0]], 1)
