"""Resolving a run's settings: what the user asked for, under the recipe's choices and over what a checkpoint stores."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from fnmatch import fnmatchcase
from typing import Any

from tts_trainer.build import TARGET, parse
from tts_trainer.config.origin import differing, leaves, within
from tts_trainer.config.recipes import rerun_command
from tts_trainer.config.settings import FOR_ONE_COMMAND, TrainConfig
from tts_trainer.errors import ConfigError, suggest

logger = logging.getLogger(__name__)

IGNORED = (  # no part of what a run is
    *("run_dir", "init_from", "allow", "report", "listen", "recognizer", "recipe", "cpu_advice", "origin"),
    *("speaker_encoder", "naturalness"),
    "text.lexicon",  # the corpus's own check guards it
)
# These say how or where the run goes on, or can change from one step to the next. The corpus has its own check.
APPLIED = (
    *("trainer.*", "checkpoint.*", "log.*", "data.*", "optimizer.*", "schedule.*", "synthesis.*"),
    *("*.weights.*", "*.recompute", "callbacks.*", "logger.*", "scoring.*", "batch.splits"),
)
LENGTHS = ("trainer.budget", "trainer.max_epochs")
RESOLVED_AT_FIRST_START = (  # which turns them into other keys
    *(*LENGTHS, "trainer.fill_budget"),
    *("batch.step_seconds", "batch.max_step_seconds", "batch.device_seconds"),
)
MEASURED = ("batch.seconds", "batch.shards", "trainer.precision", "trainer.schedule_steps")  # in place of `auto`
# These cannot change, nor can any key that is not applied.
FIXED = (
    *("trainer.schedule_steps", "trainer.replans", "optimizer._target_"),
    *("data.loudness", "data.trim_silence", "data.denoise"),
    *RESOLVED_AT_FIRST_START,
)
ARCHITECTURE = ("family", "size", "audio", "model", "objective")
INHERITED = ("size", "audio", "model", "text.frontend", "text.convention")  # from init_from
ABSENT: Any = object()
SHOWN = 8
Rule = Callable[[str, Any, Any], bool | None]


def overlay(base: Mapping[str, Any], top: Mapping[str, Any], rule: Rule, prefix: str = "") -> dict[str, Any]:
    """Merges two configs. `rule` gets each dotted key with its two values, either of which may be ABSENT.

    It returns True for the value of `top`, False for that of `base`, and None to merge two sections key by key.
    """
    merged = {}
    for name in {**base, **top}:
        key, old, new = f"{prefix}{name}", base.get(name, ABSENT), top.get(name, ABSENT)
        takes_new = rule(key, old, new)
        value = overlay(old, new, rule, f"{key}.") if takes_new is None else new if takes_new else old
        if value is not ABSENT:
            merged[name] = value
    return merged


def are_sections(*values: Any) -> bool:
    return all(isinstance(value, Mapping) for value in values)


def asked_choices(config: TrainConfig) -> dict[str, str]:
    """Returns the option that the config names for each topic of the recipe's `choices`, which may be `auto`."""
    options = config.choices.get("options", {})
    asked = {topic: name for topic, name in config.choices.items() if topic in options}
    for topic, name in asked.items():
        if name not in (known := [*options[topic], "auto"]):
            raise ConfigError(f"choices.{topic} has no option {name!r}. {suggest(str(name), known)}")
    return asked


def with_choices(config: TrainConfig, chosen: Mapping[str, str]) -> TrainConfig:
    """Returns the config with the values of the `chosen` options, and with only their names in `choices`.

    The options, keys and parts that the user named stay. A part of the model with another class is replaced whole.
    """
    if not (options := config.choices.get("options")):
        return config

    def rule(key: str, own: Any, option: Any) -> bool | None:
        if option is ABSENT or config.origin.names(key) or within(key, config.origin.parts):
            return False
        if not are_sections(own, option):
            return True
        return True if "." in key and option.get(TARGET, own.get(TARGET)) != own.get(TARGET) else None

    named = {**chosen, **{topic: name for topic, name in asked_choices(config).items() if name != "auto"}}
    values = asdict(config)
    for topic, name in named.items():
        values = overlay(values, options.get(topic, {}).get(name) or {}, rule)
    return replace(parse(TrainConfig, values), choices=named)


def over_stored(config: TrainConfig, stored: Mapping[str, Any]) -> TrainConfig:
    """Returns the stored config, with the values that the user has stated since."""
    config, saved = with_choices(config, stored["choices"]), parse(TrainConfig, stored)
    origin, earlier = config.origin, saved.origin
    known = {key: value for key, value in leaves(stored) if not within(key, earlier.pinned)}
    named = [*origin.given, *FOR_ONE_COMMAND, "run_dir"]
    if origin.written is not None:
        named += [key for key in differing(earlier.written or {}, origin.written) if key in {**origin.written, **known}]
    # A choice of parts states whole sections, but not their keys that are newer than the run.
    sections = [name for name, option in origin.parts.items() if earlier.parts.get(name) != option]
    sections += ARCHITECTURE if config.recipe != saved.recipe else ()
    kept = ["init_from", "trainer.replans", *(INHERITED if saved.init_from and saved.size is None else ())]
    if config.trainer.max_steps == earlier.replaced_steps and (origin.whole or any(map(origin.names, LENGTHS))):
        kept.append("trainer.max_steps")  # the first command, repeated, keeps the length that it chose

    def is_stated(key: str) -> bool:
        implied = (origin.whole or within(key, sections)) and key not in RESOLVED_AT_FIRST_START
        return not within(key, kept) and (within(key, named) or (implied and (key in known or _may_change(key))))

    def rule(key: str, old: Any, new: Any) -> bool | None:
        if are_sections(old, new):
            return None
        inner = [name for value in (old, new) for name, _ in leaves({key: value})]
        return any(map(is_stated, [key, *inner])) and not (key in MEASURED and new == "auto")

    remembered = replace(earlier, given=origin.given, parts=earlier.parts | origin.parts, whole=origin.whole)
    if origin.written is not None:
        remembered = replace(remembered, written=origin.written, recipe=origin.recipe)
    return replace(parse(TrainConfig, overlay(asdict(saved), asdict(config), rule)), origin=remembered)


def resumed(asked: TrainConfig, checkpoint: Mapping[str, Any]) -> TrainConfig:
    """Returns the settings of a resumed run. It says what has changed, and refuses what would make it another run."""
    stored = checkpoint["config"]
    config = over_stored(asked, stored)
    config = replace(config, text=config.text.settled(checkpoint["voice"]["tokenizer"]))
    before, now = asdict(parse(TrainConfig, stored)), asdict(config)
    old, new = dict(leaves(before)), dict(leaves(now))
    _log_kept(new, dict(leaves(asdict(with_choices(asked, stored["choices"])))))
    changes = {
        key: f"{key}: {old.get(key, 'unset')} -> {new.get(key, 'unset')}"
        for key in differing(before, now)
        if not within(key, [*IGNORED, *FOR_ONE_COMMAND])
    }
    already_read = "data.extra_texts" if config.teacher.is_used else None
    if refused := [change for key, change in changes.items() if not _may_change(key) or key == already_read]:
        shown = "".join(f"\n  {change}" for change in refused[:SHOWN])
        rest = f"\n  and {len(refused) - SHOWN} more" if len(refused) > SHOWN else ""
        advice = (
            f"Put them back to resume {config.run_dir}. Or start a new run in another run_dir, with "
            f"init_from={config.run_dir} to keep the weights, and with them the model, audio settings and front end."
        )
        if lengths := [f"{key}={new[key]:g}" for key in LENGTHS if key in changes and new[key]]:
            advice = (
                "The first start spread the schedule over the run's length. trainer.max_steps goes on past its end, "
                f"and trainer.max_time limits one command. For a new length: {rerun_command(config, lengths[0])}"
            )
        raise ConfigError(f"These settings cannot change within a run:{shown}{rest}\n{advice}")
    if checkpoint["global_step"] < (steps := config.trainer.max_steps):
        for change in changes.values():
            logger.info("Changed since the checkpoint, and applied: %s", change)
    elif changes:
        logger.warning("The run is finished, so these changes train nothing: %s.", "; ".join(changes.values()))
    else:
        logger.info("The run has reached its stored trainer.max_steps=%d, so it trains no more.", steps)
    return config


def _log_kept(in_force: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
    """Names the stored values that a new run with this command would not have."""
    unremarkable = [*IGNORED, *INHERITED, *RESOLVED_AT_FIRST_START, "trainer.max_steps", "trainer.replans"]
    kept = [
        f"{key}={value} (not {asked[key]})"
        for key, value in in_force.items()
        if asked.get(key, value) not in (value, "auto") and not within(key, unremarkable)
    ]
    if kept:
        logger.info("As stored with the run: %s.", ", ".join([*kept[:SHOWN], *["..."][: len(kept) > SHOWN]]))


def _may_change(key: str) -> bool:
    return key not in FIXED and any(fnmatchcase(key, pattern) for pattern in APPLIED)
