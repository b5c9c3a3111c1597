"""`data.sampling`: how often each training clip is drawn, beside the others."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from tts_trainer.build import TARGET, build
from tts_trainer.errors import ConfigError, suggest

if TYPE_CHECKING:
    from tts_trainer.data.corpus import Corpus


@dataclass
class BySpeaker:
    """Evens out the speakers' numbers of clips: not at all with `power` 0, and wholly with 1."""

    power: float = 1.0
    factors: dict[Any, float] = field(default_factory=dict)  # speaker -> a further factor

    def __call__(self, corpus: Corpus) -> np.ndarray:
        factors, speakers = np.ones(max(1, len(corpus.speakers))), corpus.train.speakers
        for name, factor in self.factors.items():
            if str(name) not in corpus.speakers:
                advice = suggest(str(name), corpus.speakers)
                raise ConfigError(f"data.sampling.factors has {name!r}, who is not in the corpus. {advice}")
            factors[corpus.speakers.index(str(name))] = factor
        return factors[speakers] * np.bincount(speakers)[speakers].astype(np.float64) ** -self.power


def build_sampling(spec: Mapping[str, Any]) -> Callable[[Corpus], ArrayLike] | None:
    if not spec:
        return None
    if TARGET not in spec or not callable(sampling := build(spec, "data.sampling", {})):
        raise ConfigError(
            "data.sampling._target_ must name a class whose objects are called with the corpus, "
            "such as +data.sampling._target_=tts_trainer.data.sampling.BySpeaker"
        )
    return sampling


def clip_weights(sampling: Callable[[Corpus], ArrayLike], corpus: Corpus) -> np.ndarray:
    weights, count = np.asarray(sampling(corpus), np.float64), len(corpus.train)
    if weights.shape != (count,):
        raise ConfigError(f"data.sampling gave weights of shape {list(weights.shape)} for {count:,} training clips.")
    if len(bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))) or not weights.any():
        index = int(bad[0]) if len(bad) else 0
        raise ConfigError(
            f"data.sampling gave {corpus.train.name(index)} the weight {weights[index]:g}. "
            "Weights must be finite and from 0 up, and one must be above 0."
        )
    return weights


def favour_recordings(corpus: Corpus, share: float) -> np.ndarray:
    """Returns the clips' weights, raised so that the recordings make `share` of the audio beside a teacher's speech."""
    train, count = corpus.train, corpus.recorded_clips
    weights = np.ones(len(train)) if train.weights is None else train.weights.copy()
    recorded, taught = (drawn.sum() for drawn in np.split(weights * train.frames, [count]))
    if recorded:
        weights[:count] *= max(1, share / (1 - share) * taught / recorded)
    return weights
