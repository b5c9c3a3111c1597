"""One step: for each pass, run the shards, sum their gradients, check, clip and update.

Every decision here follows from values that all ranks share, so all ranks take it alike.
"""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.profiler import record_function

from tts_trainer.contract import Batch, Objective, Pass, Phase, ShardContext
from tts_trainer.data.loader import LoadedStep
from tts_trainer.engine.devices.group import Group
from tts_trainer.engine.step.averaging import WeightAverage
from tts_trainer.engine.step.optimizers import GroupOptimizer
from tts_trainer.engine.step.replicas import Draw, Replicas
from tts_trainer.engine.step.timeline import Timeline
from tts_trainer.errors import TrainerError
from tts_trainer.precision import full_precision

logger = logging.getLogger(__name__)
LOSS, STATISTIC = "loss/", "statistic/"


@dataclass
class Skips:
    non_finite: int = 0  # passes skipped
    overflows: int = 0  # updates of one group that fp16's loss scale cost
    in_a_row: int = 0  # steps

    def note(self, step: int, problems: Sequence[str], most: int) -> None:
        """Report a step's skipped updates, and stop the run after `most` such steps in a row."""
        self.in_a_row = self.in_a_row + 1 if problems else 0
        if not problems:
            return
        logger.warning("Skipped the update of step %d for non-finite values: %s.", step, "; ".join(problems))
        if self.in_a_row >= most:
            raise TrainerError(
                f"Stopped at step {step}, after {self.in_a_row} steps in a row with non-finite values: "
                f"{'; '.join(problems)}. No bad weights were saved. Listen to those clips, or resume with a lower "
                "optimizer.lr."
            )


@dataclass
class Outcome:
    """Of a pass, or of a whole step."""

    metrics: dict[str, float] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _ShardReport:
    clips: tuple[str, ...]
    values: dict[str, float]


class Stepper:
    def __init__(
        self,
        replicas: Replicas,
        optimizers: Mapping[str, GroupOptimizer],
        group: Group,
        timeline: Timeline,
        seed: int,
        frozen: Sequence[str],
        average: WeightAverage | None = None,
    ) -> None:
        self.replicas, self.optimizers, self.group, self.timeline = replicas, optimizers, group, timeline
        self.seed, self.frozen, self.average = seed, frozen, average
        self.skips = Skips()
        self._phase: Phase | None = None
        self._trained: list[str] | None = None

    def step(self, loaded: LoadedStep) -> Outcome:
        objective, phase = self.replicas.primary, self.timeline.phase_at(loaded.step)
        if self.timeline.begins_phase(loaded.step):
            objective.begin_phase(phase.name)
            for optimizer in self.optimizers.values() if phase.fresh_optimizers else ():
                optimizer.optimizer.state.clear()
            if self.average is not None:
                self.average.restart()
        if phase is not self._phase:
            self.replicas.enter_phase(phase.name)
            self._phase = phase
        objective.before_step(phase.name)
        for optimizer in self.optimizers.values():
            optimizer.tune(phase, self.timeline.rate_factor(loaded.step))

        outcome = Outcome()
        for index, current in enumerate(objective.passes(phase.name, loaded.step)):
            self._run_pass(current, index, phase.name, loaded, outcome)
        if self.average is not None:
            self.average.update()
        return outcome

    def forget_modes(self) -> None:
        """Call this after changing the objective's modes, as validation does."""
        self._phase = None

    def state_dict(self) -> dict[str, Any]:
        optimizers = {name: optimizer.state_dict() for name, optimizer in self.optimizers.items()}
        state = {"state_dict": self.replicas.primary.state_dict(), "optimizers": optimizers, "skips": vars(self.skips)}
        return state if self.average is None else {**state, "average": self.average.state_dict()}

    def load_state_dict(self, stored: Mapping[str, Any]) -> None:
        self.replicas.primary.load_state_dict(stored["state_dict"])
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(stored["optimizers"][name])
        self.skips = Skips(**stored["skips"])
        if self.average is not None and "average" in stored:
            self.average.load_state_dict(stored["average"])
        self.forget_modes()

    def _run_pass(self, current: Pass, index: int, phase: str, loaded: LoadedStep, outcome: Outcome) -> None:
        parts = [part for names in current.updates.values() for part in names if part not in self.frozen]
        if parts != self._trained:
            self.replicas.train_only(parts)
            self._trained = parts
        self.replicas.spread_weights()

        def work(objective: Objective, batch: Batch, context: ShardContext) -> dict[str, Tensor]:
            return self._backward(objective, objective.passes(phase, loaded.step)[index], batch, context)

        draw = Draw(self.seed, loaded.step, index + 1)
        values = self.replicas.map(work, list(loaded.batches), loaded.batches.__getitem__, draw, loaded.totals)
        self.replicas.collect_gradients()

        groups = {name: _trainable(self.optimizers[name]) for name in current.updates}
        parameters = [parameter for members in groups.values() for parameter in members]
        used = self.group.gather(bytes(parameter.grad is not None for parameter in parameters))
        self.group.sum_gradients([item for item, *flags in zip(parameters, *used, strict=True) if any(flags)])
        if current.adjust_gradients is not None:
            self._unscale(groups)
            current.adjust_gradients()
            self._unscale(groups, undo=True)

        gradients = {name: [item.grad for item in members if item.grad is not None] for name, members in groups.items()}
        scaled_norms = {name: torch.nn.utils.get_total_norm(found) for name, found in gradients.items() if found}
        norms, *local = _to_host([scaled_norms, *values.values()], self.replicas.devices[0])  # the pass's one wait
        mine = {
            shard: _ShardReport(loaded.batches[shard].clips, item) for shard, item in zip(values, local, strict=True)
        }
        shared = self.group.gather((norms, mine))
        reports = dict(sorted(item for _, theirs in shared for item in theirs.items()))
        self._update(current, shared[0][0], list(reports.values()), outcome)
        for parameter in parameters:
            parameter.grad = None

    def _backward(self, objective: Objective, current: Pass, batch: Batch, context: ShardContext) -> dict[str, Tensor]:
        """Each group's loss reaches that group's parameters only."""
        with record_function(f"forward of {current.name}"):
            losses = current.compute(batch, context)
        groups, jobs = objective.parameter_groups(), []
        for name, terms in losses.groups.items():
            parts = [groups[name][part] for part in current.updates.get(name, ())]
            inputs = [parameter for part in parts for parameter in part.parameters() if parameter.requires_grad]
            if inputs and any(term.requires_grad for term in terms.values()):
                jobs.append((torch.stack(list(terms.values())).sum() * self.optimizers[name].scale.value, inputs))
        # The first group, the generator, goes last: it crosses the most, and only the last backward frees as it goes.
        with full_precision(batch.waves.device), record_function("backward"):
            for position, (loss, inputs) in enumerate(reversed(jobs), start=1):
                loss.backward(inputs=inputs, retain_graph=position < len(jobs))
        named = {LOSS + name: term for terms in losses.groups.values() for name, term in terms.items()}
        named |= {STATISTIC + name: value for name, value in losses.statistics.items()}
        return {name: value.detach() for name, value in named.items()}

    def _update(self, current: Pass, norms: Mapping[str, float], reports: list[_ShardReport], outcome: Outcome) -> None:
        problems = [
            f"{', '.join(names)} in the shard of {', '.join(report.clips)}"
            for report in reports
            if (names := [name for name, value in report.values.items() if not math.isfinite(value)])
        ]
        overflowed = [name for name, norm in norms.items() if not math.isfinite(norm)]
        if not problems and (broken := [name for name in overflowed if not self.optimizers[name].scale.back_off()]):
            clips = ", ".join(clip for report in reports for clip in report.clips)
            problems.append(f"the gradient of {' and '.join(broken)}, over {clips}")
        if problems:
            self.skips.non_finite += 1
            outcome.problems += problems
            return

        self.skips.overflows += len(overflowed)
        for name, scaled_norm in norms.items():
            if name not in overflowed:
                key = name if current.name == "main" else f"{name}_{current.name}"
                outcome.metrics[f"gradient_norm/{key}"] = norm = scaled_norm / self.optimizers[name].scale.value
                self.optimizers[name].step(norm)
        sums: Counter[str] = Counter()
        for report in reports:
            sums.update(report.values)
        outcome.metrics |= sums
        statistics = {name.removeprefix(STATISTIC): value for name, value in sums.items() if name.startswith(STATISTIC)}
        self.replicas.primary.after_pass(current.name, statistics)

    def _unscale(self, groups: Mapping[str, Sequence[Tensor]], undo: bool = False) -> None:
        for name, members in groups.items():
            scale, gradients = self.optimizers[name].scale.value, [p.grad for p in members if p.grad is not None]
            if scale != 1 and gradients:
                torch._foreach_mul_(gradients, scale if undo else 1 / scale)


def _trainable(optimizer: GroupOptimizer) -> list[Tensor]:
    return [parameter for parameter in optimizer.parameters.values() if parameter.requires_grad]


def _to_host(tables: Sequence[Mapping[str, Tensor]], device: torch.device) -> list[dict[str, float]]:
    """Many scalars in one transfer."""
    scalars = [value.to(device, torch.float64).reshape(()) for table in tables for value in table.values()]
    numbers = iter(torch.stack(scalars).tolist() if scalars else [])
    return [{name: next(numbers) for name in table} for table in tables]
