"""A running average of the model's weights, which the saved voice takes instead of the latest ones."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

WARMUP = 9  # early on, the average covers about a tenth of the steps that it has seen


class WeightAverage:
    def __init__(self, model: nn.Module, decay: float) -> None:
        self.decay, self._current = decay, dict(model.named_parameters())  # not their data, which cuDNN moves
        self._weights: dict[str, Tensor] = {}
        self._steps = 0

    def restart(self) -> None:
        """For a new phase, which may have replaced weights, and whose frozen networks must not lag behind."""
        self._weights, self._steps = {}, 0

    @torch.no_grad()
    def update(self) -> None:
        if self._weights:
            decay = min(self.decay, self._steps / (self._steps + WARMUP))
            torch._foreach_lerp_(list(self._weights.values()), list(self._current.values()), 1 - decay)
        else:
            self._weights = {name: item.clone() for name, item in self._current.items()}
        self._steps += 1

    def weights(self) -> dict[str, Tensor]:
        """Empty before the first update."""
        return self._weights

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self._weights, "steps": self._steps}

    def load_state_dict(self, stored: Mapping[str, Any]) -> None:
        self._weights = {name: stored["weights"][name].to(item) for name, item in self._current.items()}
        self._steps = stored["steps"]
