"""Validation: each clip once, in fixed shards with fixed noise, so that the figures do not depend on the devices."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

from tts_trainer.contract import Batch, Objective, ShardContext
from tts_trainer.data.corpus import Corpus
from tts_trainer.data.plan import validation_step
from tts_trainer.engine.devices.group import Group
from tts_trainer.engine.step.compiling import uncompiled
from tts_trainer.engine.step.replicas import Draw
from tts_trainer.engine.step.stepper import Stepper


class Validator:
    def __init__(self, stepper: Stepper, corpus: Corpus, shard_seconds: float, on_progress: Callable[[], None]) -> None:
        self.stepper, self.clips, self.on_progress = stepper, corpus.validation, on_progress
        self.plan = validation_step(self.clips, shard_seconds) if len(self.clips) else None
        self.draw = Draw(stepper.seed, step=0, stream=0)

    def scores(self, group: Group) -> dict[str, float]:
        """Empty when the corpus could spare no clip."""
        if self.plan is None:
            return {}

        @torch.no_grad()
        def work(objective: Objective, batch: Batch, context: ShardContext) -> dict[str, float]:
            self.on_progress()
            return {name: float(value) for name, value in objective.validate(batch, context).items()}

        shards = range(group.rank, len(self.plan.shards), group.ranks)
        with self.evaluating():
            mine = self.stepper.replicas.map(work, shards, self._load, self.draw, self.plan.totals)
        sums: Counter[str] = Counter()
        for _, values in sorted(item for theirs in group.gather(mine) for item in theirs.items()):
            sums.update(values)
        return dict(sums)

    def pictures(self) -> Mapping[str, Tensor]:
        if self.plan is None:
            return {}
        work = torch.no_grad()(lambda objective, batch, context: objective.pictures(batch, context))
        with self.evaluating():
            return self.stepper.replicas.map(work, [0], self._load, self.draw, self.plan.totals)[0]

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

    def _load(self, index: int) -> Batch:
        assert self.plan is not None
        shard = self.plan.shards[index]
        return self.clips.batch(shard.indices, shard.frames)
