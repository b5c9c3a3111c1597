"""Seeding one device's generator. `torch.manual_seed` seeds every GPU, which races between threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def seeded(device: torch.device, seed: int | None) -> Iterator[None]:
    """Seed the device's default generator for the block, then put it back. None leaves it alone."""
    if seed is None:
        yield
        return
    generator = torch.cuda.default_generators[device.index or 0] if device.type == "cuda" else torch.default_generator
    state = generator.get_state()
    generator.manual_seed(seed % 2**64)
    try:
        yield
    finally:
        generator.set_state(state)
