"""Whether an exported voice says what the model says."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from tts_trainer.audio.spectra import Magnitudes
from tts_trainer.errors import TrainerError
from tts_trainer.voice import Voice

SYMBOL_COUNTS = (1, 7, 30, 90)
Speak = Callable[[torch.Tensor, int], np.ndarray]  # tokens and a speaker, to a wave


class Measure(NamedTuple):
    distance: Callable[[np.ndarray, np.ndarray], float]
    tolerance: float


def _spectral_distance(expected: np.ndarray, actual: np.ndarray) -> float:
    ours, theirs = Magnitudes(256, 256, 64)(torch.from_numpy(np.stack([expected, actual])))
    return float((ours - theirs).norm() / ours.norm())


SAMPLES = Measure(lambda expected, actual: float(np.abs(expected - actual).max()), 1e-3)
# For a decoder that sums pitch into a phase, where rounding shifts the samples and not the sound.
SPECTRA = Measure(_spectral_distance, 0.02)


def largest_difference(
    voice: Voice, model: Speak, exported: Speak, measure: Measure, exact: Speak | None = None
) -> float:
    """Over texts of several lengths and several speakers. An error if it is past the tolerance.

    `exact` is the model in float64. Twice what rounding does to the model itself is then allowed on top.
    """
    rng, worst, tokenizer = np.random.default_rng(0), 0.0, voice.tokenizer
    symbols = tokenizer.symbols[len(tokenizer.reserved) :]
    for index, count in enumerate(SYMBOL_COUNTS):
        tokens = torch.tensor(
            tokenizer.ids([[symbols[row] for row in rng.integers(len(symbols), size=count)]])[: voice.model.max_tokens]
        )
        speaker = (-1 - index) % len(voice.speakers)
        expected, actual = model(tokens, speaker), exported(tokens, speaker)
        difference = measure.distance(expected, actual) if expected.shape == actual.shape else np.inf
        allowed = measure.tolerance
        if exact and difference > allowed and (precise := exact(tokens, speaker)).shape == expected.shape:
            allowed += 2 * measure.distance(expected, precise)
        if not difference <= allowed:
            raise TrainerError(
                f"The export was discarded: for {len(tokens)} tokens it gives {actual.size} samples against the "
                f"model's {expected.size}, differing by {difference:.2g}. Please report this with your torch version."
            )
        worst = max(worst, difference)
    return worst
