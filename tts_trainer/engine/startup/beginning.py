"""What a run begins from: its latest checkpoint, the voice in `init_from`, or nothing."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tts_trainer.build import parse
from tts_trainer.config.settings import TrainConfig
from tts_trainer.contract import Objective
from tts_trainer.engine.startup.inheritance import open_initial
from tts_trainer.engine.startup.initial_weights import load_initial_weights
from tts_trainer.engine.startup.resume import reconcile, settle, with_stored
from tts_trainer.engine.state.checkpoints import Checkpoints, Latest
from tts_trainer.engine.state.run_folder import RunFolder
from tts_trainer.engine.step.timeline import Timeline
from tts_trainer.errors import ConfigError
from tts_trainer.voice_files import MODEL_PREFIX, StoredVoice, VoiceDescription

logger = logging.getLogger(__name__)


@dataclass
class Beginning:
    config: TrainConfig  # with the stored or inherited values
    latest: Latest
    initial: StoredVoice | None = None  # of a new run with init_from

    @property
    def stored(self) -> dict[str, Any]:
        """The checkpoint. Empty for a new run."""
        return self.latest.contents

    @property
    def voice(self) -> VoiceDescription | None:
        """The voice whose tables the run continues."""
        if self.stored:
            return parse(VoiceDescription, self.stored["voice"])
        return self.initial.description if self.initial else None

    def fresh_weights(self, objective: Objective) -> list[str]:
        """Loads the weights of init_from, and returns the names of what is still untrained."""
        if self.initial is None:
            return list(self.stored.get("fresh", []))
        unfinished = self._unfinished_recovery(objective, self.initial.run)
        unlearnt = () if unfinished else tuple(MODEL_PREFIX + name for name in self.initial.description.untrained)
        weights = {name: tensor for name, tensor in self.initial.weights.items() if not name.startswith(unlearnt)}
        fresh = load_initial_weights(objective, weights, str(self.config.init_from))
        if unfinished:
            logger.warning("init_from was stopped before the end of %s, which this run repeats.", ", ".join(unfinished))
        return [*fresh, *unfinished, *objective.notes_on_initial_weights()]

    def release_weights(self) -> None:
        self.latest.contents, self.initial = {}, None

    def _unfinished_recovery(self, objective: Objective, run: Mapping[str, Any]) -> list[str]:
        if not run or run["config"]["family"] != self.config.family:
            return []
        if not (phases := objective.earlier_phases(run["config"]["objective"], run["fresh"])):
            return []
        timeline = Timeline(phases, self.config.schedule, run["config"]["trainer"]["schedule_steps"])
        return [phase.name for phase in timeline.still_recovering(run["global_step"])]


def find_beginning(config: TrainConfig) -> Beginning:
    """Changes no file, so every rank may call it."""
    folder = RunFolder(config.run_path)
    latest = Checkpoints(folder.checkpoints).latest()
    if stored := latest.contents:
        config = settle(with_stored(config, stored["config"]), stored["config"], devices=0, precision="")
        config = replace(config, text=config.text.settled(stored["voice"]["tokenizer"]))
        reconcile(config, stored["config"], finished=stored["global_step"] >= config.trainer.max_steps)
        return Beginning(config, latest)

    folder.require_unused()
    config, initial = open_initial(config) if config.init_from else (config, None)
    if config.init_sample_rate and (initial is None or initial.description.family != config.family):
        raise ConfigError("init_sample_rate needs a whole voice in init_from. Else set audio.sample_rate.")
    return Beginning(config, latest, initial)
