"""The transformer that style diffusion calls.

Departure: the original attends to padding and averages over it, so that its result depends on the batch.
"""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple, cast

import torch
from einops import repeat
from torch import Tensor, nn
from torch.nn import functional as F

from tts_trainer.models.styletts2.blocks import AdaptiveLayerNorm, Modulation
from tts_trainer.models.styletts2.plbert import attend
from tts_trainer.nn.layers import length_mask
from tts_trainer.precision import at_least_float32


class Condition(NamedTuple):
    """The text, and optionally the speaker, that a style is sampled for."""

    text: Tensor  # [batch, tokens, text_width], from PL-BERT
    lengths: Tensor  # [batch]
    reference: Tensor | None = None  # [batch, joint_width]: a style of the speaker, where there are several
    modulations: Sequence[Sequence[Modulation]] = ()  # of each block's norms, once `Denoiser.prepare` has found them


class DenoiserBlock(nn.Module):
    def __init__(self, width: int, heads: int, head_width: int, reference_width: int | None) -> None:
        super().__init__()
        self.heads = heads
        self.query_norm, self.key_value_norm = (
            AdaptiveLayerNorm(width, reference_width) if reference_width else nn.LayerNorm(width) for _ in range(2)
        )
        self.query = nn.Linear(width, heads * head_width, bias=False)
        self.key_value = nn.Linear(width, 2 * heads * head_width, bias=False)
        self.mix = nn.Linear(heads * head_width, width)
        self.feed_forward = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))

    def forward(self, x: Tensor, mask: Tensor, modulations: Sequence[Modulation] | None) -> Tensor:
        if modulations:
            normalised = F.layer_norm(x, [self.query.in_features])
            for_query, for_others = (AdaptiveLayerNorm.modulate(normalised, item) for item in modulations)
        else:
            for_query, for_others = self.query_norm(x), self.key_value_norm(x)
        keys, values = self.key_value(for_others).chunk(2, dim=2)
        x = x + self.mix(attend(self.query(for_query), keys, values, self.heads, mask))
        return x + self.feed_forward(x)

    def modulations(self, reference: Tensor) -> list[Modulation]:
        norms = self.query_norm, self.key_value_norm
        return [norm.modulation(reference) for norm in norms if isinstance(norm, AdaptiveLayerNorm)]


class Denoiser(nn.Module):
    """A transformer that denoises joint styles: the acoustic style followed by the prosodic one.

    One that has `grown` from a single speaker keeps its plain norms, and adds a reference through a layer that begins
    as zero. So it starts where it was.
    """

    def __init__(
        self,
        style_width: int,
        text_width: int,
        max_tokens: int,
        blocks: int,
        heads: int,
        head_width: int,
        multi_speaker: bool,
        grown: bool = False,
    ) -> None:
        super().__init__()
        self.style_width, self.text_width, self.max_tokens = style_width, text_width, max_tokens
        self.multi_speaker, self.grown = multi_speaker, grown
        joint_width = 2 * style_width
        width = joint_width + text_width
        self.frequencies = nn.Parameter(torch.randn(style_width))
        self.from_level = nn.Sequential(nn.Linear(1 + joint_width, width), nn.GELU())
        self.from_reference = nn.Sequential(nn.Linear(joint_width, width), nn.GELU()) if multi_speaker else None
        self.mapping = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width), nn.GELU())
        if self.from_reference is not None and grown:
            for weight in self.from_reference.parameters():
                nn.init.zeros_(weight)
        reference_width = joint_width if multi_speaker and not grown else None
        self.blocks = nn.ModuleList(DenoiserBlock(width, heads, head_width, reference_width) for _ in range(blocks))
        self.output = nn.Conv1d(width, joint_width, 1)
        self.no_text = nn.Embedding(max_tokens, text_width)  # by position

    def forward(self, style: Tensor, level: Tensor, condition: Condition) -> Tensor:
        """Returns the network's output [batch, joint_width] for a scaled noisy style, and its c_noise in `level`."""
        text, lengths, reference, modulations = self.prepare(condition)
        angles = 2 * math.pi * level[:, None] * self.frequencies
        setting = self.from_level(torch.cat([level[:, None], angles.sin(), angles.cos()], 1))
        if self.from_reference is not None:
            setting = setting + self.from_reference(reference)
        setting = self.mapping(setting)[:, None]

        mask = length_mask(lengths, text.shape[1])
        x = torch.cat([repeat(style, "b c -> b n c", n=text.shape[1]), text], 2)
        for block, own in zip_longest(self.blocks, modulations):
            x = block(x + setting, mask, own)
        mean = (x.mT * mask).sum(2, keepdim=True) / lengths[:, None, None]
        return at_least_float32(self.output(mean)[:, :, 0])

    def prepare(self, condition: Condition) -> Condition:
        """Precomputes the norms' scales and shifts, which are the same in each call of a sampler."""
        if condition.modulations or condition.reference is None:
            return condition
        blocks = cast(Sequence[DenoiserBlock], self.blocks)
        return condition._replace(modulations=[block.modulations(condition.reference) for block in blocks])

    def without_text(self, condition: Condition, dropped: Tensor | None = None) -> Condition:
        """Replaces the text by a learned null text, in the items `dropped` [batch] or in all."""
        blank = self.no_text.weight[: condition.text.shape[1]].expand_as(condition.text)
        text = blank if dropped is None else torch.where(dropped[:, None, None], blank, condition.text)
        return condition._replace(text=text)
