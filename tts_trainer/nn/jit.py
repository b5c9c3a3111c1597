"""Loops that numba compiles for a CPU."""

from collections.abc import Callable


def jit(function: Callable[..., None]) -> Callable[..., None]:
    import numba  # slow to import, and synthesis never needs it

    try:
        return numba.njit(nogil=True, cache=True)(function)
    except RuntimeError:  # nowhere to write numba's cache
        return numba.njit(nogil=True)(function)
