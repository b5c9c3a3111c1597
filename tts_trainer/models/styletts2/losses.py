"""The losses that are StyleTTS 2's own. Each is a mean over the clips that it is given, in at least float32."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from tts_trainer.models.styletts2.aligner import Alignment
from tts_trainer.models.styletts2.ctc import ctc_costs
from tts_trainer.models.styletts2.predictor import expected_durations
from tts_trainer.nn.discriminators import FeatureMaps
from tts_trainer.nn.layers import length_mask
from tts_trainer.precision import at_least_float32

CTC_BLANK = 0  # the padding symbol, which no text holds between its boundary tokens
DIAGONAL_SPREAD = 0.2  # as a share of the speech
RELATIVE_CAP = 0.04


def _mean_over_tokens(values: Tensor, lengths: Tensor) -> Tensor:
    """[batch, tokens] -> the mean over each clip's first `lengths` tokens, then over the clips."""
    return ((values * length_mask(lengths, values.shape[1])[:, 0]).sum(1) / lengths.clamp(min=1)).mean()


def recognition_loss(logits: Tensor, tokens: Tensor, lengths: Tensor) -> Tensor:
    log_probabilities = at_least_float32(logits[:, :-1]).log_softmax(2)
    return _mean_over_tokens(-log_probabilities.gather(2, tokens[:, :, None])[:, :, 0], lengths)


def ctc_loss(
    logits: Tensor, tokens: Tensor, frame_lengths: Tensor | list[int], token_lengths: Tensor | list[int]
) -> Tensor:
    """Over the tokens between the boundaries. A clip too fast for CTC's blanks between repeats contributes zero."""
    frames, counts = (torch.as_tensor(lengths, device=logits.device) for lengths in (frame_lengths, token_lengths))
    costs = ctc_costs(at_least_float32(logits).log_softmax(2), tokens[:, 1:-1], frames, counts - 2, CTC_BLANK)
    return (costs / (counts - 2).clamp(min=1)).mean()


def diagonal_loss(soft: Tensor, frame_lengths: Tensor, token_lengths: Tensor, edge_frames: float) -> Tensor:
    """Guided attention (Tachibana et al. 2017, arXiv:1710.08969). The boundary tokens own the silent edges."""
    tokens, frames = (torch.arange(size, device=soft.device, dtype=soft.dtype) for size in soft.shape[1:])
    token_places = (tokens - 0.5) / (token_lengths[:, None] - 2).clamp(min=1)  # the speech runs from 0 to 1
    frame_places = (frames + 0.5 - edge_frames) / (frame_lengths[:, None] - 2 * edge_frames).to(soft).clamp(min=1)
    first, last = token_places[:, :1], 1 - token_places[:, :1]
    distances = token_places[:, :, None] - frame_places.clamp(first, last)[:, None]
    penalties = 1 - (distances.square() / (-2 * DIAGONAL_SPREAD**2)).exp()
    return _mean_over_tokens((soft * penalties).sum(2), token_lengths)


def monotonic_loss(alignment: Alignment) -> Tensor:
    """The mean over as many tokens as the longest text has, so that further padding does not weaken it."""
    return (alignment.soft - alignment.hard).abs().sum(1).mean() / (alignment.durations > 0).sum(1).max()


def duration_loss(logits: Tensor, durations: Tensor, lengths: Tensor) -> Tensor:
    """The error in frames, without the boundary tokens."""
    return _mean_over_tokens((expected_durations(logits, lengths) - durations).abs()[:, 1:], lengths - 2)


def duration_logit_loss(logits: Tensor, durations: Tensor, lengths: Tensor) -> Tensor:
    lasts = torch.arange(logits.shape[2], device=logits.device) < durations[:, :, None]
    errors = F.binary_cross_entropy_with_logits(logits, lasts.to(logits.dtype), reduction="none")
    return _mean_over_tokens(errors.mean(2), lengths)


def relative_loss(winner: Sequence[FeatureMaps], loser: Sequence[FeatureMaps]) -> Tensor:
    """The truncated pointwise relativistic loss (Li et al. 2023, arXiv:2305.16665), summed over the discriminators.

    It punishes the scores at which `winner` leads by less than it usually does, and is zero if there are none.
    """
    squares, counts = [], []
    for winner_maps, loser_maps in zip(winner, loser, strict=True):
        leads = at_least_float32(winner_maps[-1]) - loser_maps[-1]
        is_median = leads == leads.detach().median()  # on a CPU, the backward of `median` reads a value on the host
        shortfalls = ((leads * is_median).sum() / is_median.sum() - leads).relu()
        squares.append(shortfalls.square().sum())
        counts.append(shortfalls.count_nonzero())
    return (torch.stack(squares) / torch.stack(counts).clamp(min=1)).clamp(max=RELATIVE_CAP).sum()
