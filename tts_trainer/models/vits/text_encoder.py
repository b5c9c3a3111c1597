"""The prior: a post-norm transformer with windowed relative attention (Shaw et al. 2018, arXiv:1803.02155)."""

import math

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from tts_trainer.nn.layers import AnyLayout, ChannelNorm, Dropout, require_at_least, same_conv, speaker_projection

SPEAKER_LAYER = 2  # VITS2's speaker joins before the third layer, or before the last of fewer


class RelativeAttention(nn.Module):
    """Self-attention that adds a learned key and value for each offset within `window`, and nothing beyond it."""

    def __init__(self, channels: int, heads: int, window: int, dropout: float) -> None:
        super().__init__()
        if channels % heads:
            raise ValueError(f"channels ({channels}) must be a multiple of heads ({heads})")
        self.heads, self.window = heads, window
        self.query, self.key, self.value, self.output = (nn.Conv1d(channels, channels, 1) for _ in range(4))
        for conv in (self.query, self.key, self.value):
            nn.init.xavier_uniform_(conv.weight)
        width = channels // heads
        self.offset_keys = nn.Parameter(torch.randn(1, 2 * window + 1, width) * width**-0.5)
        self.offset_values = nn.Parameter(torch.randn(1, 2 * window + 1, width) * width**-0.5)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        query, key, value = (
            conv(x).unflatten(1, (self.heads, -1)).transpose(2, 3) for conv in (self.query, self.key, self.value)
        )  # [batch, heads, tokens, width]
        query = query / math.sqrt(self.offset_keys.shape[2])
        position = torch.arange(x.shape[2], device=x.device)
        offset = torch.arange(-self.window, self.window + 1, device=x.device)
        selects = (position[:, None, None] + offset[:, None] == position).to(query.dtype)  # [query, offset, key]

        logits = query @ key.transpose(2, 3)
        logits = logits + torch.einsum("bhqo,qok->bhqk", query @ self.offset_keys.transpose(1, 2), selects)
        weights = self.dropout(logits.masked_fill(~mask[:, None], -1e4).softmax(-1))
        attended = weights @ value + torch.einsum("bhqk,qok->bhqo", weights, selects) @ self.offset_values
        return self.output(rearrange(attended, "b h t c -> b (h c) t"))


class EncoderLayer(nn.Module):
    def __init__(
        self, channels: int, inner_channels: int, heads: int, kernel: int, window: int, dropout: float
    ) -> None:
        super().__init__()
        self.attention = RelativeAttention(channels, heads, window, dropout)
        self.attention_norm = ChannelNorm(channels)
        self.expand = same_conv(channels, inner_channels, kernel)
        self.contract = same_conv(inner_channels, channels, kernel)
        self.feed_forward_norm = ChannelNorm(channels)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = self.attention_norm(x + self.dropout(self.attention(x, mask)))
        inner = self.dropout(F.relu(self.expand(x * mask)))
        return self.feed_forward_norm(x + self.dropout(self.contract(inner * mask) * mask))


class TextEncoder(AnyLayout):
    def __init__(
        self,
        symbol_count: int,
        channels: int,
        latent_channels: int,
        inner_channels: int,
        heads: int,
        layers: int,
        kernel: int,
        window: int,
        dropout: float,
        speaker_channels: int = 0,
        knows_speaker: bool = False,
    ) -> None:
        super().__init__()
        require_at_least(
            1, channels=channels, latent_channels=latent_channels, inner_channels=inner_channels, heads=heads
        )
        require_at_least(0, window=window)
        require_at_least(int(knows_speaker), layers=layers)
        self.embedding = nn.Embedding(symbol_count, channels)
        nn.init.normal_(self.embedding.weight, std=channels**-0.5)
        self.layers = nn.ModuleList(
            EncoderLayer(channels, inner_channels, heads, kernel, window, dropout) for _ in range(layers)
        )
        self.output = nn.Conv1d(channels, 2 * latent_channels, 1)
        self.speaker = speaker_projection(speaker_channels, channels) if knows_speaker else None

    def forward(self, tokens: Tensor, mask: Tensor, speaker: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the hidden sequence of [batch, tokens], and the prior's mean and log standard deviation."""
        x = self.embedding(tokens).transpose(1, 2) * math.sqrt(self.embedding.embedding_dim) * mask
        for index, layer in enumerate(self.layers):
            if self.speaker is not None and index == min(SPEAKER_LAYER, len(self.layers) - 1):
                x = x + self.speaker(speaker)
            x = layer(x, mask)
        hidden = x * mask
        mean, log_std = (self.output(hidden) * mask).chunk(2, dim=1)
        return hidden, mean, log_std
