"""The text aligner: a recogniser whose attention says which frames each token covers (StyleTTS, arXiv:2205.15439).

Departure: the original corrupts a tenth of the tokens in evaluation too, which makes the duration targets random.
"""

import hashlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F
from torchaudio.functional import create_dct

from tts_trainer.audio.spectra import AudioSettings
from tts_trainer.contract import Batch
from tts_trainer.models.styletts2.features import MelFeatures, masked_mel
from tts_trainer.nn.alignment import durations_to_path, search_durations
from tts_trainer.nn.layers import SymbolLogits, length_mask, same_conv
from tts_trainer.precision import at_least_float32

START_TOKEN, CORRUPT_TOKEN = 1, 3  # the original borrows two ordinary symbols
NORM_GROUPS = 8


class Recognition(NamedTuple):
    """The aligner's outputs. Step 0 of its decoder is fed a start token, and step n + 1 is fed token n."""

    ctc_logits: Tensor  # [batch, frames, symbols]
    logits: Tensor  # [batch, 1 + tokens, symbols]: step n predicts token n
    attention: Tensor  # [batch, 1 + tokens, frames]: each row sums to 1


class Alignment(NamedTuple):
    """The alignment of a shard's tokens with its frames. It is zero at padded tokens and frames."""

    soft: Tensor  # [batch, tokens, frames]
    hard: Tensor  # the same shape: one token for each frame
    durations: Tensor  # [batch, tokens] int64

    @classmethod
    def from_attention(cls, attention: Tensor, frame_lengths: Tensor, token_lengths: Tensor) -> "Alignment":
        soft = attention[:, 1:] * length_mask(token_lengths, attention.shape[1] - 1).mT
        durations = search_durations(soft.mT, frame_lengths, token_lengths)  # on probabilities, not their logarithms
        return cls(soft, durations_to_path(durations, soft.shape[2]).mT.to(soft.dtype), durations)

    @classmethod
    def from_durations(cls, durations: Tensor, frames: int, dtype: torch.dtype) -> "Alignment":
        """Builds an alignment from known durations. The hard alignment stands in for the soft one too."""
        hard = durations_to_path(durations, frames).mT.to(dtype)
        return cls(hard, hard, durations)

    def chosen(self, soft: bool | Tensor) -> Tensor:
        """Returns the soft alignment or the hard one. Only the soft one lets a waveform's loss reach the aligner."""
        if isinstance(soft, Tensor):
            return torch.where(soft, self.soft, self.hard)
        return self.soft if soft else self.hard


def _xavier(layer: nn.Linear | nn.Conv1d, activation: str = "linear") -> nn.Module:
    nn.init.xavier_uniform_(layer.weight, nn.init.calculate_gain(activation))  # type: ignore[arg-type]
    return layer


class ResidualUnit(nn.Module):
    def __init__(self, channels: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.first_conv = _xavier(same_conv(channels, channels, 3, dilation))
        self.norm = nn.GroupNorm(NORM_GROUPS, channels)
        self.second_conv = _xavier(same_conv(channels, channels, 3))
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.dropout(self.norm(self.first_conv(x).relu()))
        return x + self.dropout(self.second_conv(hidden).relu())


class LocationAttention(nn.Module):
    """Additive attention that also sees where it has looked before (Chorowski et al. 2015, arXiv:1506.07503)."""

    def __init__(self, width: int, filters: int, kernel: int) -> None:
        super().__init__()
        self.query = _xavier(nn.Linear(width, width, bias=False), "tanh")
        self.key = _xavier(nn.Linear(width, width, bias=False), "tanh")
        self.location_conv = _xavier(nn.Conv1d(2, filters, kernel, padding="same", bias=False))
        self.location = _xavier(nn.Linear(filters, width, bias=False), "tanh")
        self.score = _xavier(nn.Linear(width, 1, bias=False))

    def forward(self, state: Tensor, keys: Tensor, history: Tensor, mask: Tensor) -> Tensor:
        """Returns weights [batch, 1, frames]. `history` [batch, 2, frames] has the last weights and their sum."""
        location = self.location(self.location_conv(history).mT)
        scores = self.score((self.query(state)[:, None] + keys + location).tanh()).mT
        return at_least_float32(scores).masked_fill(~mask, -math.inf).softmax(2)


class Aligner(nn.Module):
    """An attention recogniser over mel spectrograms. Its frames are half as frequent as the mel's."""

    cosines: Tensor
    trained: Tensor

    def __init__(
        self,
        audio: AudioSettings,
        symbol_count: int,
        channels: int,
        stages: int,
        dilations: Sequence[int],
        width: int,
        embedding_width: int,
        location_filters: int,
        location_kernel: int,
        dropout: float,
        output_dropout: float,
        corruption: float,
    ) -> None:
        super().__init__()
        if channels % NORM_GROUPS:
            raise ValueError(f"channels ({channels}) must be a multiple of {NORM_GROUPS}")
        self.corruption = corruption
        cepstra = audio.mel_bands // 2
        self.register_buffer("cosines", create_dct(cepstra, audio.mel_bands, "ortho").T.contiguous(), persistent=False)
        self.register_buffer("trained", torch.tensor(False))
        self.input = _xavier(nn.Conv1d(cepstra, channels, 7, stride=2, padding=3))
        self.stages = nn.Sequential(
            *(
                nn.Sequential(*(ResidualUnit(channels, d, dropout) for d in dilations), nn.GroupNorm(1, channels))
                for _ in range(stages)
            )
        )
        self.to_memory = _xavier(nn.Conv1d(channels, width, 1))
        self.ctc_head = nn.Sequential(
            _xavier(nn.Linear(width, channels)), nn.ReLU(), _xavier(SymbolLogits(channels, symbol_count))
        )
        self.embedding = nn.Embedding(symbol_count, embedding_width)
        nn.init.uniform_(self.embedding.weight, -math.sqrt(6 / width), math.sqrt(6 / width))
        self.cell = nn.LSTMCell(embedding_width + width, width)
        self.attention = LocationAttention(width, location_filters, location_kernel)
        self.token_head = nn.Sequential(
            _xavier(nn.Linear(2 * width, width)),
            nn.Tanh(),
            nn.Dropout(output_dropout),
            SymbolLogits(width, symbol_count),
        )

    def forward(self, mel: Tensor, frame_lengths: Tensor, tokens: Tensor) -> Recognition:
        """Recognises `tokens` in `mel` [batch, bands, 2 * frames], with teacher forcing."""
        memory = rearrange(self.to_memory(self.stages(self.input(self.cosines @ mel))), "b c t -> b t c")
        if self.training:
            tokens = tokens.masked_fill(torch.rand(tokens.shape, device=tokens.device) < self.corruption, CORRUPT_TOKEN)
        keys, mask = self.attention.key(memory), length_mask(frame_lengths, memory.shape[1])

        state = cell = context = torch.zeros_like(memory[:, 0])
        weights = covered = torch.zeros_like(mel[:, :1, ::2])
        outputs, attention = [], []
        for embedded in self.embedding(F.pad(tokens, (1, 0), value=START_TOKEN)).unbind(1):
            state, cell = self.cell(torch.cat([embedded, context], 1), (state, cell))
            weights = self.attention(state, keys, torch.cat([weights, covered], 1), mask)
            covered = covered + weights
            context = (weights @ memory)[:, 0]
            outputs.append(torch.cat([state, context], 1))
            attention.append(weights)
        return Recognition(self.ctc_head(memory), self.token_head(torch.stack(outputs, 1)), torch.cat(attention, 1))


def find_durations(
    aligner: Aligner, features: MelFeatures, waves: Tensor, samples: Tensor, tokens: Tensor, token_lengths: Tensor
) -> Tensor:
    """Returns the frames of each token [batch, tokens], in `waves` whose lengths are `samples`."""
    frames = samples // (2 * features.stft.hop_length)
    attention = aligner(masked_mel(features(waves), frames), frames, tokens).attention
    return Alignment.from_attention(attention, frames, token_lengths).durations


@torch.no_grad()
def cached_durations(cache: dict[Any, Tensor], aligner: Aligner, features: MelFeatures, batch: Batch) -> Tensor:
    """Returns a frozen aligner's durations [batch, tokens]. Clear the `cache` whenever its weights change.

    Each clip is aligned alone, so a hit equals a miss bit for bit, whichever shard the clip first came in. Entries stay
    on the device, so that a miss waits for nothing.
    """
    durations = torch.zeros_like(batch.tokens)
    for item, count in enumerate(batch.host.token_lengths.tolist()):
        here, host = (
            (own.waves[item, None], own.sample_lengths[item, None], own.tokens[item, None, :count])
            for own in (batch, batch.host)
        )
        given = b"".join(values.numpy().tobytes() for values in host)  # the padding too: the norms do not mask it
        if (key := (batch.waves.device, hashlib.sha1(given, usedforsecurity=False).digest())) not in cache:
            cache[key] = find_durations(aligner, features, *here, batch.token_lengths[item, None])[0]
        durations[item, :count] = cache[key]
    return durations
