"""What turns gradients into weights: the phases and the rate of each step, the optimisers, and the running average."""

import copy
import inspect
import math
import numbers
import pkgutil
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from tts_trainer.build import parameters_of
from tts_trainer.config.settings import OptimizerSettings, ScheduleSettings
from tts_trainer.contract import Objective, Phase
from tts_trainer.errors import ConfigError, suggest

TUNED = ("lr", "betas", "eps", "weight_decay")  # set at each step, in an optimiser that has them
AVERAGE_WARMUP = 9  # early on, the average covers about a tenth of the steps that it has seen
Curve = Callable[[int, int], float]  # (step, steps) -> the share of the rate


class Timeline:
    """Spreads the phases over `steps`, at least one each. Past the end, the last phase and the last rate go on.

    Each of `replans` is a step and a new length. From that step, the rest of the schedule is stretched to that length.
    """

    def __init__(
        self, phases: Sequence[Phase], schedule: ScheduleSettings, steps: int, replans: Sequence[Sequence[int]] = ()
    ) -> None:
        self.phases, self.schedule, self.steps = list(phases), schedule, steps
        self._first_length = steps
        self._stretches = [(0, 0.0, 1.0)]  # from a step: its place in the first schedule, and how far each step moves
        self._curve = build_curve(schedule)
        ends = list(accumulate(phase.share for phase in phases))
        self.starts = [0]
        for index, end in enumerate(ends[:-1], start=1):
            latest = steps - (len(phases) - index)
            self.starts.append(max(self.starts[-1] + 1, min(round(steps * end / ends[-1]), latest)))
        if phases[0].steps is not None:  # a short run then ends before the later ones
            self.starts = [0, *accumulate(phase.steps or 1 for phase in phases[:-1])]
        for step, length in replans:
            self._replan(step, length)

    def replanned(self, step: int, length: int) -> "Timeline":
        other = copy.copy(self)
        other._replan(step, length)
        return other

    def spans(self, steps: int) -> list[range]:
        """Returns each phase's steps in a run of that length, counted from 0. A phase past the end has none."""
        return [range(start, min(end, steps)) for start, end in pairwise([*self.starts, steps])]

    def phase_at(self, step: int) -> Phase:
        return self.phases[bisect_right(self.starts, step) - 1]

    def begins_phase(self, step: int) -> bool:
        return step in self.starts

    def still_recovering(self, steps_done: int) -> list[Phase]:
        """Returns the phases that recover missing weights and have not ended."""
        ends = [*self.starts[1:], max(self.steps, self.starts[-1] + 1)]
        return [phase for phase, end in zip(self.phases, ends, strict=True) if phase.recovers and steps_done < end]

    def rate_factor(self, step: int) -> float:
        since, place, speed = next(stretch for stretch in reversed(self._stretches) if stretch[0] <= step)
        place, length = round(place + (step - since) * speed), self._first_length
        return min(1.0, (place + 1) / max(1.0, self.schedule.warmup * length)) * self._curve(min(place, length), length)

    def _replan(self, step: int, length: int) -> None:
        ratio, (since, place, speed) = (length - step) / max(1, self.steps - step), self._stretches[-1]
        self._stretches = [*self._stretches, (step, place + (step - since) * speed, speed / ratio)]
        self.steps, self.starts = length, list(self.starts)
        for index, start in enumerate(self.starts):
            if start > step and self.phases[0].steps is None:
                stretched = min(step + round((start - step) * ratio), length - (len(self.phases) - index))
                self.starts[index] = max(stretched, step + 1, self.starts[index - 1] + 1)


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
        """Halves the scale after an overflow. Returns false if the scale cannot be what overflowed."""
        if self.growth_interval is None or self.value <= 1:
            return False
        self.value, self.clean_steps = self.value / 2, 0
        return True


class _Place(NamedTuple):
    """Where some parameters take their optimiser's settings from."""

    part: str
    overrides: tuple[str, ...]  # the keys of `optimizer.overrides` that apply: the group's, then the part's
    chooser: str | None  # the last of those that names a class or options


class GroupOptimizer:
    """The optimisers and the loss scale of one parameter group. It stores their state by name, and no settings.

    There is one optimiser, unless `optimizer.overrides` gives some part another class or other options.
    """

    def __init__(self, name: str, parts: Mapping[str, nn.Module], settings: OptimizerSettings, precision: str) -> None:
        self.name, self.settings = name, settings
        self.scale = LossScale.for_precision(precision)
        self.parameters = dict(nn.ModuleDict(parts).named_parameters())
        self._places: dict[Tensor, _Place] = {}
        by_class: dict[str | None, list[dict[str, Any]]] = {}  # by the override that names it
        for part, module in parts.items():
            for place, parameters in _placed(name, part, module, settings).items():
                self._places |= dict.fromkeys(parameters, place)
                by_class.setdefault(place.chooser, []).append({"params": parameters, "part": part, "name": part})

        self.optimizers: list[Optimizer] = []
        self._own_values: list[dict[str, Any]] = []  # what the class itself set in each of `param_groups`
        for chooser, groups in by_class.items():
            optimizer, given = _construct(groups, settings, *_class_and_options(settings, name, chooser))
            self.optimizers.append(optimizer)
            for group in optimizer.param_groups:
                usual = optimizer.defaults | given
                own = {key: group[key] for key in TUNED if key in group and group[key] != usual.get(key)}
                rate = given.get("lr", settings.lr)
                self._own_values.append(own | {"lr": float(group["lr"]) / rate if rate and "lr" in group else 1.0})
        for number, group in enumerate(self.param_groups):  # a class may have made groups of its own
            part = group.setdefault("part", self._places[group["params"][0]].part if group["params"] else name)
            group["name"] = f"{part}_{number}" if any(g["part"] == part for g in self.param_groups[:number]) else part
        self._group_places = [{self._places[item] for item in group["params"]} for group in self.param_groups]

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    def tune(self, phase: Phase, rate_factor: float) -> None:
        """Sets a step's rates. Groups that the optimiser gave different rates keep their ratios."""
        for group, places, own in zip(self.param_groups, self._group_places, self._own_values, strict=True):
            wanted = [self._values(place, phase, own) for place in places]
            if any(values != wanted[0] for values in wanted):
                raise ConfigError(
                    f"The optimiser puts {' and '.join(sorted({place.part for place in places}))} in one group, but "
                    f"their settings differ in the phase {phase.name!r}. Make it keep the groups that it is given."
                )
            for values in wanted[:1]:
                values.update(lr=values["lr"] * own["lr"] * rate_factor, betas=tuple(values["betas"]))
                group.update({key: value for key, value in values.items() if key in group})

    def _values(self, place: _Place, phase: Phase, own: Mapping[str, Any]) -> dict[str, Any]:
        """Later sources win: the common values, the options, the optimiser's own, the phase, the group, the part."""
        _, options = _class_and_options(self.settings, self.name, place.chooser)
        values = {key: options.get(key, getattr(self.settings, key)) for key in TUNED}
        values |= {key: value for key, value in own.items() if key != "lr"} | dict(
            phase.part_settings.get(place.part, {})
        )
        for override in map(self.settings.overrides.__getitem__, place.overrides):
            values |= {key: value for key in TUNED if (value := getattr(override, key)) is not None}
        return values

    def step(self, norm: float) -> None:
        """Unscales, clips and applies gradients whose unscaled norm is `norm`."""
        limit = self.settings.clip_norm
        factor = (limit / norm if limit and norm > limit else 1.0) / self.scale.value
        if factor != 1:
            torch._foreach_mul_([item.grad for item in self.parameters.values() if item.grad is not None], factor)
        for optimizer in self.optimizers:
            optimizer.step()
        self.scale.note_success()

    def state_dict(self) -> dict[str, Any]:
        state = {key: item for optimizer in self.optimizers for key, item in optimizer.state.items()}
        moments = {name: state[parameter] for name, parameter in self.parameters.items() if parameter in state}
        stored = {"moments": moments, "scale": self.scale.value, "clean_steps": self.scale.clean_steps}
        if self.settings._target_ is not None or self._chosen_classes():  # some keep counters in their groups
            options = [self.settings.options, *(override.options for override in self.settings.overrides.values())]
            configured = {"params", *TUNED}.union(*options)
            stored["groups"] = [{key: group[key] for key in group.keys() - configured} for group in self.param_groups]
            stored["classes"] = self._chosen_classes()
        return stored

    def load_state_dict(self, stored: Mapping[str, Any]) -> None:
        if (classes := stored.get("classes", {})) != self._chosen_classes():
            raise ConfigError(
                "Which overrides name an optimiser's class or options, and that class, cannot change within a run: "
                f"{classes} is now {self._chosen_classes()}. Put them back, or start a new run with init_from."
            )
        moments = {self.parameters[name]: item for name, item in stored["moments"].items()}
        for optimizer in self.optimizers:
            members = [item for group in optimizer.param_groups for item in group["params"]]
            state = {position: moments[item] for position, item in enumerate(members) if item in moments}
            optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
        for group, values in zip(self.param_groups, stored.get("groups", ()), strict=False):
            group.update(values)
        self.scale.value, self.scale.clean_steps = stored["scale"], stored["clean_steps"]

    def _chosen_classes(self) -> dict[str, str | None]:
        choosers = {place.chooser for places in self._group_places for place in places}
        return {name: override._target_ for name, override in self.settings.overrides.items() if name in choosers}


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


def _placed(group: str, part: str, module: nn.Module, settings: OptimizerSettings) -> dict[_Place, list[Tensor]]:
    """Divides a part's parameters. torch's Muon takes only matrices, so an override that names it skips the rest."""

    def place(names: Sequence[str]) -> _Place:
        choosers = [name for name in names if settings.overrides[name]._target_ or settings.overrides[name].options]
        return _Place(part, tuple(names), choosers[-1] if choosers else None)

    names = [name for name in dict.fromkeys((group, part)) if name in settings.overrides]
    muon = [name for name in names if issubclass(_class_and_options(settings, group, name)[0], torch.optim.Muon)]
    parameters: list[Tensor] = list(module.parameters())
    if not muon:
        return {place(names): parameters}
    matrices, rest = ([item for item in parameters if (item.ndim == 2) == wanted] for wanted in (True, False))
    if not matrices and settings.overrides.get(part) and settings.overrides[part]._target_ and part in muon:
        raise ConfigError(f"Muon takes only weights with two axes, and {part} has none.")
    placed = {place(names): matrices, place([name for name in names if name not in muon]): rest}
    return {key: members for key, members in placed.items() if members}


def _class_and_options(settings: OptimizerSettings, group: str, chooser: str | None) -> tuple[type, dict[str, Any]]:
    """Returns what the override `chooser` asks for. Options carry over from the level above, until a class is named."""
    path, options = settings._target_, settings.options
    for name in dict.fromkeys((group, chooser)) if chooser else ():
        if override := settings.overrides.get(name):
            path, options = override._target_ or path, ({} if override._target_ else options) | override.options
    kind = torch.optim.AdamW if path is None else import_target(path, "optimizer")
    if not (isinstance(kind, type) and issubclass(kind, Optimizer)):
        raise ConfigError(f"optimizer._target_={path} must name a subclass of torch.optim.Optimizer.")
    return kind, options


def _construct(
    groups: list[dict[str, Any]], settings: OptimizerSettings, kind: Any, options: Mapping[str, Any]
) -> tuple[Optimizer, dict[str, Any]]:
    """Returns the optimiser and its arguments: those of the common settings that it takes, and all the `options`."""
    taken = parameters_of(kind)
    arguments = {key: getattr(settings, key) for key in TUNED if key in taken}
    if kind is torch.optim.AdamW:
        arguments["fused"] = all(item.device.type in ("cpu", "cuda") for group in groups for item in group["params"])
    try:
        inspect.signature(kind.step).bind(kind)  # LBFGS and the like need a closure
        return kind(groups, **(arguments := {**arguments, **options})), arguments
    except (TypeError, ValueError, RuntimeError) as error:
        raise ConfigError(
            f"The optimiser {kind.__name__} cannot be used: {str(error).rstrip('.')}. Its further arguments go in "
            "optimizer.options, and its `step` must need none."
        ) from error


class WeightAverage:
    """A running average of the model's weights, which the saved voice takes instead of the latest ones."""

    def __init__(self, model: nn.Module, decay: float) -> None:
        self.decay, self._current = decay, dict(model.named_parameters())  # not their data, which cuDNN moves
        self._weights: dict[str, Tensor] = {}
        self._steps = 0

    def restart(self) -> None:
        """Starts again, since a new phase may replace weights, and its frozen networks must not lag behind."""
        self._weights, self._steps = {}, 0

    @torch.no_grad()
    def update(self) -> None:
        if self._weights:
            decay = min(self.decay, self._steps / (self._steps + AVERAGE_WARMUP))
            torch._foreach_lerp_(list(self._weights.values()), list(self._current.values()), 1 - decay)
        else:
            self._weights = {name: item.clone() for name, item in self._current.items()}
        self._steps += 1

    def weights(self) -> dict[str, Tensor]:
        """Returns the averages by name, of which there are none before the first update."""
        return self._weights

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self._weights, "steps": self._steps}

    def load_state_dict(self, stored: Mapping[str, Any]) -> None:
        self._weights = {name: stored["weights"][name].to(item) for name, item in self._current.items()}
        self._steps = stored["steps"]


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
