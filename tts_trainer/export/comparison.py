"""Whether an exported voice says what the model says."""

from collections.abc import Callable

import numpy as np
import torch

from tts_trainer.errors import TrainerError
from tts_trainer.text.tokenizer import Tokenizer

SYMBOL_COUNTS = (1, 7, 30, 90)
TOLERANCE = 1e-3
Speak = Callable[[torch.Tensor, int], np.ndarray]  # tokens and a speaker, to a wave


def largest_difference(tokenizer: Tokenizer, speakers: int, model: Speak, exported: Speak) -> float:
    """Over texts of several lengths and several speakers. An error if it is past the tolerance."""
    rng, worst = np.random.default_rng(0), 0.0
    symbols = [symbol for symbol in tokenizer.symbols[len(tokenizer.reserved) :] if len(symbol) == 1]
    for index, count in enumerate(SYMBOL_COUNTS):
        tokens = torch.tensor(tokenizer.ids(["".join(rng.choice(symbols, count))]))
        speaker = (speakers - 1 - index) % speakers
        expected, actual = model(tokens, speaker), exported(tokens, speaker)
        difference = float(np.abs(expected - actual).max()) if expected.shape == actual.shape else np.inf
        if not difference <= TOLERANCE:
            raise TrainerError(
                f"The export was discarded: for {len(tokens)} tokens it gives {actual.size} samples against the "
                f"model's {expected.size}, differing by {difference:.2g}. Please report this with your torch version."
            )
        worst = max(worst, difference)
    return worst
