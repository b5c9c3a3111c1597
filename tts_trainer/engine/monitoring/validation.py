"""Validation: each clip once, in fixed shards with fixed noise, so that the figures do not depend on the devices."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor

from tts_trainer.contract import Batch, Objective, ShardContext, Totals
from tts_trainer.data.loader import LoadedStep
from tts_trainer.data.plan import validation_step
from tts_trainer.engine.devices.group import Group
from tts_trainer.engine.state.run import Run
from tts_trainer.engine.step.building import uncompiled
from tts_trainer.engine.step.replicas import ShardSeed

VALIDATION = "validation/"
T = TypeVar("T")


class Validator:
    def __init__(self, run: Run) -> None:
        stepper, self.on_progress = run.stepper, run.heartbeat.beat
        self.stepper, self.clips = stepper, run.corpus.validation
        self.plan = validation_step(self.clips, run.shard_seconds) if len(self.clips) else None
        self.draw = ShardSeed(stepper.seed, step=0, stream=0)

    def apply(self, work: Callable[[Objective, Batch, ShardContext], T], loaded: LoadedStep) -> dict[int, T]:
        """Returns each shard's result, in evaluation mode and without gradients."""

        def load(shard: int) -> Batch:
            self.on_progress()
            return loaded.batches[shard]

        with self.evaluating():
            return self.stepper.replicas.map(torch.no_grad()(work), [*loaded.batches], load, self.draw, loaded.totals)

    def score_shards(self, loaded: LoadedStep) -> dict[int, dict[str, float]]:
        """Each shard's part of the scores."""
        scores = self.apply(lambda objective, *given: objective.validate(*given), loaded)
        return {shard: {name: float(value) for name, value in own.items()} for shard, own in scores.items()}

    def add_up(self, mine: Mapping[int, Mapping[str, float]], group: Group) -> dict[str, float]:
        """Sums all the ranks' parts, in the order of the shards."""
        sums: Counter[str] = Counter()
        for _, values in sorted(item for theirs in group.gather(mine) for item in theirs.items()):
            sums.update(values)
        return dict(sums)

    def pictures(self, shard: int = 0) -> Mapping[str, Tensor]:
        if self.plan is None:
            return {}
        loaded = LoadedStep(0, self.plan.totals, {shard: self.load(shard)})
        return self.apply(lambda objective, *given: objective.pictures(*given), loaded)[shard]

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        self.stepper.replicas.spread_weights()
        for objective in self.stepper.replicas.objectives:
            objective.eval()
        try:
            with uncompiled():
                yield
        finally:
            self.stepper.forget_modes()

    def load(self, index: int) -> Batch:
        assert self.plan is not None
        shard = self.plan.shards[index]
        return self.clips.batch(shard.indices, shard.frames)


class Rounds:
    """One rank's validation shards, one for each replica at a time. All ranks have as many rounds, and at least one."""

    def __init__(self, validator: Validator, group: Group) -> None:
        self.validator, self.width = validator, len(validator.stepper.replicas.devices)
        shards = len(validator.plan.shards) if validator.plan else 0
        self.own = range(group.rank, shards, group.ranks)
        self.count = max(1, -(-shards // (group.ranks * self.width)))

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[LoadedStep]:
        totals = self.validator.plan.totals if self.validator.plan else Totals(0, 0, 0, 0)
        for start in range(0, self.count * self.width, self.width):
            yield LoadedStep(0, totals, {shard: self.validator.load(shard) for shard in self.own[start:][: self.width]})
