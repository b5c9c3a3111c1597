"""Memory for values that last only for one convolution. It stays in the cache, which fresh memory would not be in."""

import math
import threading

import torch
from torch import Tensor

MOST_VALUES = 2**24  # only the pages that are used take memory, unless torch's deterministic mode fills them
_kept = threading.local()


def scratch(purpose: str, *shape: int) -> Tensor:
    """Uninitialised, and good until this thread next asks for the same purpose."""
    size, buffers = math.prod(shape), vars(_kept)
    if size > MOST_VALUES:
        return torch.empty(shape, dtype=torch.float32, device="cpu")
    if purpose not in buffers:
        with torch.inference_mode(False):
            buffers[purpose] = torch.empty(MOST_VALUES, dtype=torch.float32, device="cpu")
    return buffers[purpose][:size].view(shape)
