"""What a recipe's `choices` are made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Situation:
    """A new run from `init_from`, before its first step.

    The class in `choices._target_` is built from this. It has a method for each topic, which takes the options chosen
    so far, by topic, and returns an option's name with the reason for it. If it sets `compares_pitch = False`, no time
    is spent on the pitches, which are then empty.
    """

    on_gpu: bool
    cpu_has_bf16: bool
    budget: float | None  # seconds
    given: Sequence[str]  # the keys and sections that the user set
    objective: Mapping[str, Any]  # that section of the config
    model: Mapping[str, Any]  # the voice's
    sample_rate: int  # the voice's
    untrained: Sequence[str]  # prefixes of the weights that its model lacks
    networks: Sequence[str]  # those that it has beside its model, such as discriminators
    voice_language: str
    voice_pitches: Sequence[float]  # the median of each speaker that was tried, in hertz
    corpus_language: str
    corpus_pitches: Sequence[float]
    corpus_seconds: float
    new_symbols: Sequence[str]  # of the corpus

    def is_given(self, *sections: str) -> bool:
        """Whether the user set one of these keys, or a key within it."""
        return any(f"{key}.".startswith(f"{section}.") for key in self.given for section in sections)
