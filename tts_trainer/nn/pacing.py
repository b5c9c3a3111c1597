"""Durations for a true speed. Scaled one by one they fall short of it, since each is rounded and at least a frame."""

from torch import Tensor

LEAST_KEPT = 0.4  # of the frames past a token's first. With fewer, all tokens would last alike


def paced(natural: Tensor, speed: float) -> tuple[Tensor, Tensor]:
    """From whole frames [tokens] at speed 1: the whole frames to speak, and the frames that each token is then to last.

    The two differ where the speed is more than shorter durations can give, and the wave must be compressed.
    """
    due = int(natural.sum()) / speed
    if speed <= 1:
        wanted = natural / speed
    else:
        spare = natural - 1
        wanted = 1 + spare * max(LEAST_KEPT, (due - len(natural)) / max(1, int(spare.sum())))
    frames = wanted.double().cumsum(0).round().long().diff(prepend=natural.new_zeros(1)).clamp(min=1)
    return frames, frames * (due / int(frames.sum()))
