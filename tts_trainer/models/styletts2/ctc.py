"""Connectionist temporal classification (Graves et al. 2006), with the lengths on the device.

torch's own reads the lengths on the host, so a CUDA graph cannot replay it, and its CUDA backward is not deterministic.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

IMPOSSIBLE = -1e30  # a log-probability, finite so that differences of it are too


def ctc_costs(
    log_probabilities: Tensor, targets: Tensor, frame_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """[batch, frames, symbols] and [batch, tokens] -> negative log-likelihoods [batch], zero where no path exists."""
    labels = F.pad(torch.stack([torch.full_like(targets, blank), targets], 2).flatten(1), (0, 1), value=blank)
    emissions = log_probabilities.gather(2, labels[:, None].expand(-1, log_probabilities.shape[1], -1))
    likelihoods, occupancy = _forward_backward(emissions.detach(), labels, frame_lengths, 2 * target_lengths + 1)
    # The second term is zero. It carries the gradient, which is each state's occupancy.
    return -likelihoods - (occupancy * (emissions - emissions.detach())).sum((1, 2))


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
    """The log-probability of all paths that reach each state at each frame [batch, frames, states]."""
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
