"""Everything that one rank holds while it trains."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Any

from tts_trainer.config.settings import TrainConfig
from tts_trainer.contract import Fresh, Phase
from tts_trainer.data.corpus import Corpus
from tts_trainer.data.plan import StepPlan
from tts_trainer.engine.devices.group import Group
from tts_trainer.engine.launch.status import Heartbeat
from tts_trainer.engine.state.budget import Budget
from tts_trainer.engine.state.scoreboard import Scoreboard, Standings
from tts_trainer.engine.step.optim import LossScale
from tts_trainer.engine.step.stepper import Stepper
from tts_trainer.storage.checkpoints import Checkpoints
from tts_trainer.storage.run_folder import RunFolder
from tts_trainer.voice import Voice
from tts_trainer.voice_files import VoiceDescription


@dataclass
class Run:
    config: TrainConfig  # with what was `auto` settled
    folder: RunFolder
    checkpoints: Checkpoints
    corpus: Corpus
    plan: StepPlan
    description: VoiceDescription
    stepper: Stepper
    heartbeat: Heartbeat
    fresh: Fresh
    inherited_lexicon: dict[str, str]  # the entries that came with init_from
    corpus_since: int = 0  # the step after which the corpus last changed
    budget: Budget | None = None
    step: int = 0  # the steps that are done
    scores: dict[int, float] = field(default_factory=dict)  # validation's first figure, by saved step
    kept_steps: list[int] = field(default_factory=list)  # the last and the best save of each finished stage
    callback_state: dict[str, Any] = field(default_factory=dict)  # what callbacks added to the checkpoint
    scoreboard: Scoreboard = field(default_factory=Scoreboard)  # only the leader's is filled

    @property
    def group(self) -> Group:
        return self.stepper.group

    @property
    def shard_seconds(self) -> float:
        """The padded audio that a device takes at once."""
        return float(self.config.batch.seconds) / self.config.batch.splits

    def write_config(self) -> None:
        self.group.on_leader(lambda: self.folder.write_config(asdict(self.config)))

    def replan(self, length: int) -> None:
        """Stretches what is left of the schedule so that the run ends at step `length`."""
        replans = [*self.config.trainer.replans, [self.step, length]]
        self.config = self.config.updated("trainer", max_steps=length, replans=replans)
        self.stepper.timeline = self.stepper.timeline.replanned(self.step, length)

    def keeps_the_sound(self, phase: Phase, start: int) -> bool:
        """Returns whether the phase trains nothing that synthesis uses."""
        objective = self.stepper.replicas.primary
        groups, heard = objective.parameter_groups(), set(objective.model.parameters())
        parts = [
            groups[group][part]
            for current in objective.passes(phase.name, start)
            for group, names in current.updates.items()
            for part in names
            if not {group, part} & {*self.config.optimizer.frozen}
        ]
        return bool(phase.recovers) or all(heard.isdisjoint(part.parameters()) for part in parts)

    def begins_stage(self, step: int) -> bool:
        """A stage is a run of phases that share their optimisers. The first one does not count."""
        timeline = self.stepper.timeline
        return step > 0 and timeline.begins_phase(step) and timeline.phase_at(step).fresh_optimizers

    def close_stage(self) -> None:
        """The next stage learns something else, so the scores so far do not compare with its own."""
        self._keep_best(self.step)
        self.scores.clear()

    def clear_scoreboard(self) -> None:
        self._keep_best()
        self.scoreboard = Scoreboard()

    def standings(self) -> Standings:
        """Returns the scores that compete with the latest step: those of its stage, on the corpus as it now is."""
        return self.scoreboard.since(max(self._stage_start(), self.corpus_since))

    def read_scoreboard(self) -> None:
        """The best step from before the corpus changed no longer competes, but its checkpoint is kept."""
        self.scoreboard = Scoreboard.read(self.folder.scores, self.step)
        if earlier := self.scoreboard.since(self._stage_start(), until=self.corpus_since):
            self.kept_steps = sorted({*self.kept_steps, earlier.best})

    def ranking(self) -> dict[int, float]:
        """By step, and lower is better. Until the voice has been scored, the validation loss stands in."""
        return {step: -fmean(clips) for step, clips in self.standings().merits.items()} or self.scores

    def voice(self) -> Voice:
        return Voice(self.stepper.replicas.primary.model, self._current_description())

    @contextmanager
    def saved_voice(self) -> Iterator[Voice]:
        """With the averaged weights, if there are any. They stand in for the model's own within the block."""
        voice, average = self.voice(), self.stepper.average
        swaps = [(voice.model.get_parameter(name), item) for name, item in average.weights().items()] if average else []
        latest = [parameter.data for parameter, _ in swaps]
        for parameter, averaged in swaps:
            parameter.data = averaged
        try:
            yield voice
        finally:
            for (parameter, _), own in zip(swaps, latest, strict=True):
                parameter.data = own

    def state_dict(self) -> dict[str, Any]:
        """There is no sampler or random state: both follow from the seed and the step."""
        return {
            **self.callback_state,
            "callback_keys": list(self.callback_state),
            "kept_steps": self.kept_steps,
            "global_step": self.step,
            "config": asdict(self.config),
            "corpus": self.corpus.fingerprint,
            "corpus_record": self.corpus.record,
            "voice": asdict(self._current_description()),
            "fresh": asdict(self.fresh),
            "inherited_lexicon": self.inherited_lexicon,
            "budget": self.budget and self.budget.state_dict(),
            "scores": self.scores,
            **self.stepper.state_dict(),
        }

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        self.step, self.scores = stored["global_step"], stored["scores"]
        self.kept_steps = stored["kept_steps"]
        self.callback_state = {key: stored[key] for key in stored["callback_keys"]}
        self.stepper.load_state_dict(stored)
        if stored["config"]["trainer"]["precision"] != (precision := str(self.config.trainer.precision)):
            for optimizer in self.stepper.optimizers.values():
                optimizer.scale = LossScale.for_precision(precision)

    def _stage_start(self) -> int:
        starts = [step for step in self.stepper.timeline.starts if step < self.step and self.begins_stage(step)]
        return max(starts, default=0)

    def _keep_best(self, *others: int) -> None:
        ranking = self.ranking()
        self.kept_steps = sorted({*self.kept_steps, *sorted(ranking, key=ranking.__getitem__)[:1], *others})

    def _current_description(self) -> VoiceDescription:
        """The networks that a phase is still recovering count as untrained."""
        recovering = {name for phase in self.stepper.timeline.still_recovering(self.step) for name in phase.recovers}
        untrained = [name.removeprefix("model.") for name in recovering if name.startswith("model.")]
        untrained += self.stepper.replicas.primary.left_untrained()
        return replace(self.description, step=self.step, untrained=sorted(untrained))
