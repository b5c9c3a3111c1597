"""An optimiser and a loss scale for each parameter group. State is stored by name, and settings not at all."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from tts_trainer.config.settings import OptimizerSettings
from tts_trainer.contract import Objective, Phase
from tts_trainer.errors import ConfigError, suggest


@dataclass
class LossScale:
    """The rule of torch's GradScaler, on the host: the engine has already read the norm, so it adds no wait."""

    value: float
    growth_interval: int | None  # None: fixed
    clean_steps: int = 0

    @classmethod
    def for_precision(cls, precision: str) -> "LossScale":
        return cls(2.0**16, 2000) if precision == "fp16" else cls(1.0, None)

    def note_success(self) -> None:
        self.clean_steps += 1
        if self.clean_steps == self.growth_interval:
            self.value, self.clean_steps = 2 * self.value, 0

    def back_off(self) -> bool:
        """Halve the scale after an overflow. False if the scale cannot be what overflowed."""
        if self.growth_interval is None or self.value <= 1:
            return False
        self.value, self.clean_steps = self.value / 2, 0
        return True


class GroupOptimizer:
    def __init__(self, name: str, parts: Mapping[str, nn.Module], settings: OptimizerSettings, precision: str) -> None:
        self.name, self.settings = name, settings
        self.scale = LossScale.for_precision(precision)
        self.parameters = dict(nn.ModuleDict(parts).named_parameters())
        groups = [{"params": list(module.parameters()), "part": part, "name": part} for part, module in parts.items()]
        fused = all(parameter.device.type in ("cpu", "cuda") for parameter in self.parameters.values())
        self.optimizer = torch.optim.AdamW(groups, fused=fused)

    def tune(self, phase: Phase, rate_factor: float) -> None:
        """Later sources win: the config's common values, the phase's, the group's overrides, the part's."""
        for group in self.optimizer.param_groups:
            values = {key: getattr(self.settings, key) for key in ("lr", "betas", "eps", "weight_decay")}
            values |= phase.part_settings.get(group["part"], {})
            for name in (self.name, group["part"]):
                if override := self.settings.overrides.get(name):
                    values |= {key: value for key, value in vars(override).items() if value is not None}
            group.update(values, lr=values["lr"] * rate_factor, betas=tuple(values["betas"]))

    def step(self, norm: float) -> None:
        """Unscale, clip and apply gradients whose unscaled norm is `norm`."""
        limit = self.settings.clip_norm
        factor = (limit / norm if limit and norm > limit else 1.0) / self.scale.value
        if factor != 1:
            torch._foreach_mul_([item.grad for item in self.parameters.values() if item.grad is not None], factor)
        self.optimizer.step()
        self.scale.note_success()

    def state_dict(self) -> dict[str, Any]:
        state = self.optimizer.state
        moments = {name: state[parameter] for name, parameter in self.parameters.items() if parameter in state}
        return {"moments": moments, "scale": self.scale.value, "clean_steps": self.scale.clean_steps}

    def load_state_dict(self, stored: Mapping[str, Any]) -> None:
        positions = {name: position for position, name in enumerate(self.parameters)}
        state = {positions[name]: moments for name, moments in stored["moments"].items()}
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state})
        self.scale.value, self.scale.clean_steps = stored["scale"], stored["clean_steps"]


def build_optimizers(objective: Objective, settings: OptimizerSettings, precision: str) -> dict[str, GroupOptimizer]:
    groups = objective.parameter_groups()
    parts = [part for members in groups.values() for part in members]
    for key, names, known in (("overrides", settings.overrides, [*groups, *parts]), ("frozen", settings.frozen, parts)):
        for name in names:
            if name not in known:
                raise ConfigError(f"optimizer.{key} names {name!r}, which this model lacks. {suggest(name, known)}")
    return {name: GroupOptimizer(name, members, settings, precision) for name, members in groups.items()}
