"""Leaving mixed precision, for the computations that half precision breaks."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


def at_least_float32(tensor: Tensor) -> Tensor:
    """Widen half precision, and leave float64 as it is."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Switch autocast off. Inputs that are in half precision still need `at_least_float32`."""
    if torch.amp.is_autocast_available(kind := autocast_device(device)):
        with torch.autocast(kind, enabled=False):
            yield
    else:
        yield


def autocast_type(device: torch.device) -> torch.dtype | None:
    """Returns the half precision that autocast computes in here, or None where it is off."""
    kind = autocast_device(device)
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None


def autocast_device(device: torch.device) -> str:
    """`meta` has no autocast. It follows the CPU's switch, so that scripts/count_step.py can emulate one."""
    return "cpu" if device.type == "meta" else device.type
