"""Everything that one rank holds while it trains."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from tts_trainer.config.settings import TrainConfig
from tts_trainer.data.corpus import Corpus
from tts_trainer.data.plan import StepPlan
from tts_trainer.engine.devices.group import Group
from tts_trainer.engine.launch.status import Heartbeat
from tts_trainer.engine.state.checkpoints import Checkpoints
from tts_trainer.engine.state.run_folder import RunFolder
from tts_trainer.engine.step.stepper import Stepper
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
    fresh: list[str]  # the weights that init_from lacked
    step: int = 0  # the steps that are done
    scores: dict[int, float] = field(default_factory=dict)  # validation's first figure, by saved step

    @property
    def group(self) -> Group:
        return self.stepper.group

    def voice(self) -> Voice:
        return Voice(self.stepper.replicas.primary.model, replace(self.description, step=self.step))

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
            "global_step": self.step,
            "config": asdict(self.config),
            "corpus": self.corpus.fingerprint,
            "voice": asdict(replace(self.description, step=self.step)),
            "fresh": self.fresh,
            "scores": self.scores,
            **self.stepper.state_dict(),
        }

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        self.step, self.scores = stored["global_step"], stored["scores"]
        self.stepper.load_state_dict(stored)
