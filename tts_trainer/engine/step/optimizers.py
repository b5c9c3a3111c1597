"""An optimiser and a loss scale for each parameter group. State is stored by name, and settings not at all."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from tts_trainer.config.settings import OptimizerSettings
from tts_trainer.contract import Objective, Phase
from tts_trainer.engine.step.schedules import import_target
from tts_trainer.errors import ConfigError, suggest

TUNED = ("lr", "betas", "eps", "weight_decay")  # set at each step, in an optimiser that has them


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
        self.optimizer = _construct(groups, settings, fused)

    def tune(self, phase: Phase, rate_factor: float) -> None:
        """Later sources win: the config's common values, its options, the phase's, the group's, the part's."""
        common = {key: self.settings.options.get(key, getattr(self.settings, key)) for key in TUNED}
        for group in self.optimizer.param_groups:
            values = dict(common)
            values |= phase.part_settings.get(group["part"], {})
            for name in (self.name, group["part"]):
                if override := self.settings.overrides.get(name):
                    values |= {key: value for key, value in vars(override).items() if value is not None}
            values.update(lr=values["lr"] * rate_factor, betas=tuple(values["betas"]))
            group.update({key: value for key, value in values.items() if key in group})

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
        stored = {"moments": moments, "scale": self.scale.value, "clean_steps": self.scale.clean_steps}
        if self.settings._target_ is not None:  # some optimisers keep counters and estimates in their groups
            configured = {"params", *TUNED, *self.settings.options}
            stored["groups"] = [
                {key: value for key, value in group.items() if key not in configured}
                for group in self.optimizer.param_groups
            ]
        return stored

    def load_state_dict(self, stored: Mapping[str, Any]) -> None:
        positions = {name: position for position, name in enumerate(self.parameters)}
        state = {positions[name]: moments for name, moments in stored["moments"].items()}
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state})
        for group, values in zip(self.optimizer.param_groups, stored.get("groups", ()), strict=False):
            group.update(values)
        self.scale.value, self.scale.clean_steps = stored["scale"], stored["clean_steps"]


def build_optimizers(objective: Objective, settings: OptimizerSettings, precision: str) -> dict[str, GroupOptimizer]:
    groups = objective.parameter_groups()
    known = [*groups, *(part for members in groups.values() for part in members)]
    for key, names in (("overrides", settings.overrides), ("frozen", settings.frozen)):
        for name in names:
            if name not in known:
                raise ConfigError(f"optimizer.{key} names {name!r}, which this model lacks. {suggest(name, known)}")
    optimizers = {name: GroupOptimizer(name, members, settings, precision) for name, members in groups.items()}
    grouped = {parameter for optimizer in optimizers.values() for parameter in optimizer.parameters.values()}
    if strays := [name for name, item in objective.named_parameters() if item.requires_grad and item not in grouped]:
        more = f" and {len(strays) - 3} more" if len(strays) > 3 else ""
        raise ConfigError(
            f"{type(objective).__name__} has trainable weights that are in no parameter group, and would never train: "
            f"{', '.join(strays[:3])}{more}. Return their module from `parameter_groups`, or call "
            "`requires_grad_(False)` on it."
        )
    return optimizers


def _construct(groups: list[dict[str, Any]], settings: OptimizerSettings, fused: bool) -> torch.optim.Optimizer:
    """The class is given those of the common settings that it takes, and all of `optimizer.options`."""
    kind = torch.optim.AdamW if settings._target_ is None else import_target(settings._target_, "optimizer")
    if not (isinstance(kind, type) and issubclass(kind, torch.optim.Optimizer)):
        raise ConfigError(f"optimizer._target_={settings._target_} must name a subclass of torch.optim.Optimizer.")
    taken = inspect.signature(kind).parameters
    arguments = {key: getattr(settings, key) for key in TUNED if key in taken}
    if kind is torch.optim.AdamW:
        arguments["fused"] = fused
    try:
        inspect.signature(kind.step).bind(kind)  # LBFGS and the like need a closure
        return kind(groups, **arguments | settings.options)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ConfigError(
            f"The optimiser {kind.__name__} cannot be used: {str(error).rstrip('.')}. Its further arguments go in "
            "optimizer.options, and its `step` must need none."
        ) from error
