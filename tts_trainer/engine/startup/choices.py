"""A recipe's `choices`: a new run picks one option for each topic, and each option is a set of values."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from tts_trainer.build import TARGET, import_class, parse
from tts_trainer.config.origin import within
from tts_trainer.config.recipes import stored_config
from tts_trainer.config.settings import TrainConfig
from tts_trainer.console import working_on
from tts_trainer.engine.startup.situation import find_situation
from tts_trainer.engine.state.run_folder import RunFolder
from tts_trainer.errors import ConfigError, suggest

logger = logging.getLogger(__name__)


def with_choices(config: TrainConfig) -> TrainConfig:
    """Returns the config with the options' values, and only their names in `choices`. A resume keeps its own."""
    if not (options := config.choices.get("options")):
        return config
    asked = {topic: name for topic, name in config.choices.items() if topic in options}
    for topic, name in asked.items():
        if name != "auto" and name not in options[topic]:
            raise ConfigError(
                f"choices.{topic} has no option {name!r}. {suggest(str(name), [*options[topic], 'auto'])}"
            )
    chosen = {topic: name for topic, name in asked.items() if name != "auto"}

    folder = RunFolder(config.run_path)
    if any(folder.checkpoints.glob("*.ckpt")):
        chosen = (stored_config(folder.config) or {}).get("choices", {}) | chosen
    elif not config.init_from:
        logger.warning("The recipe %s is meant for a voice in init_from. This run starts from nothing.", config.recipe)
    else:
        chosen = _choose(config, asked)
    values = asdict(config)
    for topic, name in chosen.items():
        values = _overlaid(values, options.get(topic, {}).get(name) or {}, config)
    return replace(parse(TrainConfig, values), choices=chosen)


def _choose(config: TrainConfig, asked: Mapping[str, str]) -> dict[str, str]:
    with working_on("comparing the voice with the corpus"):
        situation = find_situation(config)
    if situation is None:
        return {topic: name for topic, name in asked.items() if name != "auto"}
    chooser, lines = import_class(config.choices[TARGET])(situation), []
    chosen: dict[str, str] = {}
    for topic, name in asked.items():
        chosen[topic], reason = getattr(chooser, topic)(chosen) if name == "auto" else (name, "as asked")
        lines.append(f"  {f'choices.{topic}={chosen[topic]}':<32}{reason}")
    logger.info("Chosen for this run, under any key that you gave:\n%s", "\n".join(lines))
    return chosen


def _overlaid(own: Mapping[str, Any], option: Mapping[str, Any], config: TrainConfig, prefix: str = "") -> Any:
    """The user's keys and parts stay. A part of the model with another class is replaced whole."""
    merged = dict(own)
    for name, value in option.items():
        key, old = f"{prefix}{name}", own.get(name)
        if config.origin.names(key) or within(key, config.origin.parts):
            continue
        if isinstance(value, Mapping) and isinstance(old, Mapping):
            is_other_part = bool(prefix) and value.get(TARGET, old.get(TARGET)) != old.get(TARGET)
            value = value if is_other_part else _overlaid(old, value, config, f"{key}.")
        merged[name] = value
    return merged
