"""Hydra's errors, as messages that give the fix."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hydra.errors import MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf

from tts_trainer.config.settings import LIGHTNING_KEYS
from tts_trainer.errors import suggest


def explain(error: Exception, overrides: Sequence[str], compose: Callable[[Sequence[str]], DictConfig]) -> str:
    """`compose` gives the config as it stood before the override that failed."""
    first_line, keys = str(error).strip().splitlines()[0], [override.partition("=")[0] for override in overrides]
    if isinstance(error, OverrideParseException):
        return f"The override {error.override!r} cannot be read: {first_line}. Write key=value, and a list as [a,b]."
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        return f"There is no {group} {name!r}. {suggest(name, error.options)}"
    if (found := re.match(r"Could not override '(.+?)'", first_line)) and found[1] in keys:
        if "No match in the defaults list" in str(error):
            return f"This recipe has no {found[1]} to choose. A run's stored config keeps the parts that it has."
        key = getattr(error.__cause__, "full_key", None) or found[1]  # it may lie within a {dictionary}
        key = key if key.startswith(f"{found[1]}.") else found[1]
        return unknown_key(key, compose(overrides[: keys.index(found[1])]))
    if found := re.match(r"Ambiguous value for argument '(.+?)=(.*)'", first_line):
        key, value = found.groups()
        if re.fullmatch(r"-?\d+,\d+(e-?\d+)?", value) and key != "trainer.devices" and not key.endswith("seed"):
            return f"Write a decimal with a point: {key}={value.replace(',', '.')}. For a run each, add --multirun."
        return f"Write a list in brackets: {key}=[{value}]. For a run with each value, add --multirun."
    return f"The config cannot be composed: {first_line}" + (f" ({error.__cause__})" if error.__cause__ else "")


def unknown_key(key: str, config: DictConfig) -> str:
    keys = keys_of(config)
    section, _, name = key.rpartition(".")
    if key.startswith(("optimizer.overrides.", "optimizer.options.", "schedule.options.", "callbacks.", "logger.")):
        return f"To add {key}, begin the override with a plus: +{key}=..."
    if name in LIGHTNING_KEYS and "trainer" in keys:
        return f"Unknown key {key}. {LIGHTNING_KEYS[name]}"
    if elsewhere := [known for known in keys if known.rpartition(".")[2] == name]:
        return f"Unknown key {key}. Did you mean {' or '.join(elsewhere[:3])}?"
    if section in ("optimizer", "schedule") and config[section]._target_:
        return f"Unknown key {key}. An argument of {config[section]._target_} is +{section}.options.{name}=..."
    siblings = [known for known in keys if known.rpartition(".")[0] == section]
    return f"Unknown key {key}. {suggest(key, siblings or keys, most=20 if siblings else 0)}"


def keys_of(config: DictConfig) -> list[str]:
    """Those of sections too, and none of Hydra's own."""

    def walk(node: Any, prefix: str) -> Iterator[str]:
        for key, value in node.items():
            yield f"{prefix}{key}"
            if isinstance(value, dict):
                yield from walk(value, f"{prefix}{key}.")

    return list(walk(OmegaConf.to_container(OmegaConf.masked_copy(config, [k for k in config if k != "hydra"])), ""))  # type: ignore[misc]
