"""StyleTTS 2's own losses and waveform discriminators. Each loss is a mean over its clips, in at least float32."""

from collections.abc import Sequence

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from tts_trainer.audio.spectra import AudioSettings
from tts_trainer.models.styletts2.aligner import Alignment, Recognition
from tts_trainer.models.styletts2.features import CompressedMel, Stft
from tts_trainer.models.styletts2.predictor import expected_durations
from tts_trainer.nn.discriminators import ConvDiscriminator, Discriminators, FeatureMaps, PeriodDiscriminator
from tts_trainer.nn.layers import length_mask
from tts_trainer.precision import at_least_float32

DIAGONAL_SPREAD = 0.2  # as a share of the speech
RELATIVE_CAP = 0.04
ATTENTION_FLOOR = 1e-8
IMPOSSIBLE = -1e30  # a log-probability, finite so that differences of it are too


class MelLoss(nn.Module):
    """The absolute error of compressed mels relative to the target's size, averaged over several resolutions."""

    def __init__(self, audio: AudioSettings, resolutions: Sequence[Sequence[int]], bands: int) -> None:
        super().__init__()
        self.bands = bands
        self.mels = nn.ModuleList(CompressedMel(Stft(*sizes), bands, audio.sample_rate) for sizes in resolutions)

    def forward(self, fake: Tensor, real: Tensor) -> Tensor:
        errors = []
        for mel in self.mels:
            target = mel(real)
            errors.append((mel(fake) - target).abs().sum() / target.abs().sum())
        return torch.stack(errors).mean()


def _mean_over_tokens(values: Tensor, lengths: Tensor) -> Tensor:
    """Averages [batch, tokens] over each clip's first `lengths` tokens, then over the clips."""
    return ((values * length_mask(lengths, values.shape[1])[:, 0]).sum(1) / lengths.clamp(min=1)).mean()


def recognition_loss(logits: Tensor, tokens: Tensor, lengths: Tensor) -> Tensor:
    log_probabilities = at_least_float32(logits[:, :-1]).log_softmax(2)
    return _mean_over_tokens(-log_probabilities.gather(2, tokens[:, :, None])[:, :, 0], lengths)


def ctc_loss(logits: Tensor, tokens: Tensor, frames: Tensor, token_lengths: Tensor) -> Tensor:
    """Returns CTC's loss (Graves et al. 2006) without the boundary tokens. A clip too fast for any path adds zero.

    torch's own reads the lengths on the host, so a CUDA graph cannot replay it, and its CUDA backward is not
    deterministic.
    """
    targets, counts = tokens[:, 1:-1], token_lengths - 2
    labels = F.pad(torch.stack([torch.zeros_like(targets), targets], 2).flatten(1), (0, 1))  # padding is the blank
    emissions = at_least_float32(logits).log_softmax(2).gather(2, labels[:, None].expand(-1, logits.shape[1], -1))
    likelihoods, occupancy = _forward_backward(emissions.detach(), labels, frames, 2 * counts + 1)
    # The second term is zero. It carries the gradient, which is each state's occupancy.
    costs = -likelihoods - (occupancy * (emissions - emissions.detach())).sum((1, 2))
    return (costs / counts.clamp(min=1)).mean()


def diagonal_loss(soft: Tensor, frame_lengths: Tensor, token_lengths: Tensor, edge_frames: float) -> Tensor:
    """Returns the guided attention loss (arXiv:1710.08969). The boundary tokens are given the silent edges."""
    tokens, frames = (torch.arange(size, device=soft.device, dtype=soft.dtype) for size in soft.shape[1:])
    token_places = (tokens - 0.5) / (token_lengths[:, None] - 2).clamp(min=1)  # the speech runs from 0 to 1
    frame_places = (frames + 0.5 - edge_frames) / (frame_lengths[:, None] - 2 * edge_frames).to(soft).clamp(min=1)
    first, last = token_places[:, :1], 1 - token_places[:, :1]
    distances = token_places[:, :, None] - frame_places.clamp(first, last)[:, None]
    penalties = 1 - (distances.square() / (-2 * DIAGONAL_SPREAD**2)).exp()
    return _mean_over_tokens((soft * penalties).sum(2), token_lengths)


def forced_losses(recognition: Recognition, tokens: Tensor, frames: Tensor, lengths: Tensor) -> dict[str, Tensor]:
    """Returns two cross-entropies against a soft forced alignment: of each frame's symbol, and of the attention.

    The alignment is a hybrid HMM's: it has no blank, and divides each symbol's posterior by its prior. So it follows
    the sounds within a few hundred steps. Pulled toward the diagonal instead, attention learns to keep an even pace.
    """
    posteriors = at_least_float32(recognition.ctc_logits).log_softmax(2)  # [batch, frames, symbols]
    heard = length_mask(frames, posteriors.shape[1]).mT
    priors = posteriors.detach().masked_fill(~heard, IMPOSSIBLE).logsumexp((0, 1)) - heard.sum().to(posteriors).log()
    emissions = posteriors.gather(2, tokens[:, None].expand(-1, posteriors.shape[1], -1))
    no_skips = torch.zeros_like(tokens)
    _, occupancy = _forward_backward(emissions.detach() - priors[tokens][:, None], no_skips, frames, lengths)
    targets = F.normalize(occupancy.mT, p=1, dim=2)
    return {
        "frame": _mean_over_tokens(-(occupancy * emissions).sum(1), lengths),
        "guide": _mean_over_tokens(-(targets * (recognition.attention[:, 1:] + ATTENTION_FLOOR).log()).sum(2), lengths),
    }


def monotonic_loss(alignment: Alignment) -> Tensor:
    """Returns L_mono, as a mean over the longest text's tokens, so that further padding does not weaken it."""
    return (alignment.soft - alignment.hard).abs().sum(1).mean() / (alignment.durations > 0).sum(1).max()


def duration_loss(logits: Tensor, durations: Tensor, lengths: Tensor) -> Tensor:
    """Returns L_dur, the absolute error in frames, without the boundary tokens."""
    return _mean_over_tokens((expected_durations(logits, lengths) - durations).abs()[:, 1:], lengths - 2)


def duration_logit_loss(logits: Tensor, durations: Tensor, lengths: Tensor) -> Tensor:
    lasts = torch.arange(logits.shape[2], device=logits.device) < durations[:, :, None]
    errors = F.binary_cross_entropy_with_logits(logits, lasts.to(logits.dtype), reduction="none")
    return _mean_over_tokens(errors.mean(2), lengths)


def relative_loss(winner: Sequence[FeatureMaps], loser: Sequence[FeatureMaps]) -> Tensor:
    """Returns the truncated pointwise relativistic loss (arXiv:2305.16665), summed over the discriminators.

    It penalises the scores at which `winner` leads by less than it usually does, and is zero if there are none.
    """
    squares, counts = [], []
    for winner_maps, loser_maps in zip(winner, loser, strict=True):
        leads = at_least_float32(winner_maps[-1]) - loser_maps[-1]
        is_median = leads == leads.detach().median()  # on a CPU, the backward of `median` reads a value on the host
        shortfalls = ((leads * is_median).sum() / is_median.sum() - leads).relu()
        squares.append(shortfalls.square().sum())
        counts.append(shortfalls.count_nonzero())
    return (torch.stack(squares) / torch.stack(counts).clamp(min=1)).clamp(max=RELATIVE_CAP).sum()


class ResolutionDiscriminator(ConvDiscriminator):
    """One member of the multi-resolution discriminator (UnivNet, arXiv:2106.07889), on a magnitude spectrogram."""

    def __init__(self, stft: Stft, channels: int) -> None:
        first = nn.Conv2d(1, channels, (3, 9), padding=(1, 4))
        strided = [nn.Conv2d(channels, channels, (3, 9), stride=(1, 2), padding=(1, 4)) for _ in range(3)]
        last = nn.Conv2d(channels, channels, 3, padding=1)
        super().__init__([first, *strided, last], nn.Conv2d(channels, 1, 3, padding=1))
        self.stft = stft

    def arrange(self, wave: Tensor) -> Tensor:
        return rearrange(self.stft(wave[:, 0]).abs(), "b bins t -> b 1 t bins")


class PeriodAndResolutionDiscriminators(Discriminators):
    def __init__(
        self,
        periods: Sequence[int],
        period_channels: Sequence[int],
        resolutions: Sequence[Sequence[int]],
        resolution_channels: int,
    ) -> None:
        if not periods and not resolutions:
            raise ValueError("periods and resolutions cannot both be empty")
        by_period = [PeriodDiscriminator(period, period_channels) for period in periods]
        by_resolution = [ResolutionDiscriminator(Stft(*sizes), resolution_channels) for sizes in resolutions]
        super().__init__([*by_period, *by_resolution])


def _forward_backward(emissions: Tensor, labels: Tensor, frames: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
    """Returns log-likelihoods [batch], and the probability of each state at each frame [batch, frames, states]."""
    _, frame_count, state_count = emissions.shape
    mirrored_frames = frames[:, None, None] - 1 - torch.arange(frame_count, device=labels.device)[:, None]
    mirrored_states = states[:, None] - 1 - torch.arange(state_count, device=labels.device)

    def mirror(scores: Tensor) -> Tensor:
        scores = scores.gather(1, mirrored_frames.clamp(min=0).expand_as(scores))
        return scores.gather(2, mirrored_states[:, None].clamp(min=0).expand_as(scores))

    # The backward recursion is the forward one of the mirrored clip, so one loop runs both.
    both_labels = torch.cat([labels, labels.gather(1, mirrored_states.clamp(min=0))])
    onward, backward = _path_sums(torch.cat([emissions, mirror(emissions)]), both_labels).chunk(2)
    inside = (mirrored_frames >= 0) & (mirrored_states[:, None] >= 0)
    through = (onward + mirror(backward) - emissions).masked_fill(~inside, IMPOSSIBLE)
    likelihoods = through[:, 0].logsumexp(1)
    impossible = likelihoods < IMPOSSIBLE / 2
    occupancy = through.softmax(2).masked_fill(~inside | impossible[:, None, None], 0)
    return likelihoods.masked_fill(impossible, 0), occupancy


def _path_sums(emissions: Tensor, labels: Tensor) -> Tensor:
    """Returns the log-probability of all paths that reach each state at each frame: [batch, frames, states]."""
    batch, frames, states = emissions.shape
    # A path may skip a blank, unless the labels on its two sides are equal.
    skips = torch.zeros_like(emissions[:, 0]).masked_fill(labels == labels.roll(2, 1), IMPOSSIBLE)
    sums = emissions.new_full((frames, batch, 2 + states), IMPOSSIBLE)
    sums[0, :, 2:4] = emissions[:, 0, :2]
    stayed, advanced, skipped = (sums[:, :, start : start + states].unbind() for start in (2, 1, 0))
    for frame, emitted in enumerate(emissions.unbind(1)[1:]):
        arrived = stayed[frame].logaddexp(advanced[frame]).logaddexp(skipped[frame] + skips)
        torch.add(arrived, emitted, out=stayed[frame + 1])
    return sums[:, :, 2:].transpose(0, 1)
