"""Pitch as published weights know it.

They learned from a network that imitates Harvest (Morise 2017), which carries the pitch on through short consonants
and past the ends of vowels. A tracker of periodicity gives 0 Hz there.
"""

import torch
from torch import Tensor

REACH = 4  # mel frames, from a voiced one
QUIET = 8.0  # below a clip's highest log energy: about 35 dB
HIGHEST_RATIO = 2.2  # to a clip's mean pitch. Above it, the tracker has followed a formant


def bridge_pitch(pitch: Tensor, energy: Tensor) -> Tensor:
    """Tracked hertz and log energy [batch, mel frames] -> hertz, filled in near a voice where it is not quiet."""
    tracked = pitch > 0
    mean = (pitch.clamp(min=1).log().sum(1, keepdim=True) / tracked.sum(1, keepdim=True).clamp(min=1)).exp()
    voiced, count = tracked & (pitch < HIGHEST_RATIO * mean), pitch.shape[1]
    frames, far = torch.arange(count, device=pitch.device), count + REACH
    before = torch.where(voiced, frames, -far).cummax(1).values
    after = torch.where(voiced, frames, 2 * far).flip(1).cummin(1).values.flip(1)
    left = torch.where(before < 0, after, before).clamp(max=count - 1)
    right = torch.where(after < count, after, left)
    share = ((frames - left).to(pitch.dtype) / (right - left).clamp(min=1)).clamp(0, 1)
    filled = pitch.gather(1, left).lerp(pitch.gather(1, right), share)
    near = torch.minimum(frames - before, after - frames) <= REACH
    return filled * (voiced | near & ~is_quiet(energy))


def is_quiet(energy: Tensor) -> Tensor:
    return energy < energy.amax(1, keepdim=True) - QUIET
