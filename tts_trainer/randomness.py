"""Seeding one device's generator. `torch.manual_seed` seeds every GPU, which races between threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def default_generator(device: torch.device) -> torch.Generator:
    return torch.cuda.default_generators[device.index or 0] if device.type == "cuda" else torch.default_generator


@contextmanager
def seeded(device: torch.device, seed: int | None) -> Iterator[None]:
    """Seed the device's default generator for the block, then put it back. None leaves it alone."""
    if seed is None:
        yield
        return
    generator = default_generator(device)
    state = generator.get_state()
    generator.manual_seed(seed % 2**64)
    try:
        yield
    finally:
        generator.set_state(state)
