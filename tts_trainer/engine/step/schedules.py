"""The share of the learning rate that each step uses: built in, or one's own by `schedule._target_`."""

import math
import numbers
import pkgutil
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import torch
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from tts_trainer.config.settings import ScheduleSettings
from tts_trainer.errors import ConfigError

Curve = Callable[[int, int], float]  # (step, steps) -> the share of the rate


def build_curve(settings: ScheduleSettings) -> Curve:
    """Returns the schedule without its warm-up."""
    if settings._target_ is None:
        if settings.options:
            raise ConfigError("schedule.options needs schedule._target_, whose arguments they are.")
        return partial(_cosine if settings.shape == "cosine" else _exponential, settings.final)
    name, target = settings._target_, import_target(settings._target_, "schedule")
    if target is ReduceLROnPlateau:
        raise ConfigError("A schedule follows from the step alone. To react to a score, change the rate in a callback.")
    curve: Curve
    try:
        if not isinstance(target, type):
            curve = partial(target, **settings.options)
        elif issubclass(target, LRScheduler):
            curve = _SchedulerCurve(partial(target, **settings.options))
        else:
            curve = cast(Curve, target(**settings.options))
        curve(0, 1)
    except (TypeError, ValueError) as error:
        raise ConfigError(
            f"The schedule {name} cannot be used: {error}. It is called with (step, steps), or is one of torch's "
            "schedulers. Its further arguments go in schedule.options."
        ) from error

    def checked(step: int, steps: int) -> float:
        share = curve(step, steps)
        if not isinstance(share, numbers.Real) or not 0 <= float(share) < math.inf:
            raise ConfigError(f"The schedule {name} gives {share!r} at step {step}. It must be a number from 0 up.")
        return float(share)

    return checked


def import_target(path: str, section: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"{section}._target_={path} cannot be imported: {error}.") from error


def _exponential(final: float, step: int, steps: int) -> float:
    return final ** (step / steps)


def _cosine(final: float, step: int, steps: int) -> float:
    return final + (1 - final) * (1 + math.cos(math.pi * (step / steps))) / 2


class _SchedulerCurve:
    """Steps one of torch's schedulers over a stand-in optimiser with a rate of 1, so that it has no state to save."""

    def __init__(self, make: Callable[[torch.optim.Optimizer], LRScheduler]) -> None:
        optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
        self._scheduler, self._shares = make(optimizer), [optimizer.param_groups[0]["lr"]]
        optimizer.step()  # or torch warns of the order

    def __call__(self, step: int, steps: int) -> float:
        while len(self._shares) <= step:
            self._scheduler.step()
            self._shares.append(self._scheduler.get_last_lr()[0])
        return self._shares[step]
