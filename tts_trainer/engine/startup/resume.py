"""What may differ between a run's stored config and the command that resumes it."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from fnmatch import fnmatchcase
from typing import Any

from tts_trainer.config.settings import TrainConfig
from tts_trainer.errors import ConfigError

logger = logging.getLogger(__name__)

IGNORED = ("run_dir", "init_from", "report", "listen", "recognizer", "recipe")
# These say how or where the run goes on, or can change from one step to the next. The corpus has its own check.
APPLIED = (
    *("trainer.*", "checkpoint.*", "log.*", "data.*", "optimizer.*", "schedule.*", "synthesis.*"),
    *("callbacks.*", "logger.*"),
    *("*.weights.*", "*.recompute"),
)
FIXED = ("trainer.precision", "trainer.schedule_steps", "data.loudness")  # as is every key that is not applied
ABSENT = "unset"


def settle(config: TrainConfig, stored: Mapping[str, Any] | None, devices: int, precision: str) -> TrainConfig:
    """Replace `auto` in the keys that a first start stores: from the run if there is one, else from the machine."""
    first_start: dict[str, Any] = {
        "batch": {"shards": devices, "seconds": "auto"},
        "trainer": {"precision": precision, "schedule_steps": config.trainer.max_steps},
    }
    sections = {}
    for name, keys in first_start.items():
        section, source = getattr(config, name), (stored or first_start)[name]
        sections[name] = replace(section, **{key: source[key] for key in keys if getattr(section, key) == "auto"})
    return replace(config, **sections)


def reconcile(config: TrainConfig, stored: Mapping[str, Any]) -> None:
    """Say what changed, and refuse what would make it another run."""
    before, now = dict(_leaves(stored)), dict(_leaves(asdict(config)))
    applied, refused = [], []
    for key in {**before, **now}:
        old, new = before.get(key, ABSENT), now.get(key, ABSENT)
        if old == new or key in IGNORED:
            continue
        if key not in FIXED and any(fnmatchcase(key, pattern) for pattern in APPLIED):
            applied.append(f"{key}: {old} -> {new}")
        elif key in before:  # a key that the run never had comes from a later release, whose default is harmless
            refused.append(f"{key}: {old} -> {new}")
    if refused:
        shown = "".join(f"\n  {change}" for change in refused[:8])
        rest = f"\n  and {len(refused) - 8} more" if len(refused) > 8 else ""
        raise ConfigError(
            f"These settings cannot change within a run:{shown}{rest}\n{advice_on_resuming(config, 'them')}"
        )
    for change in applied:
        logger.info("Changed since the checkpoint, and applied: %s", change)


def advice_on_resuming(config: TrainConfig, what: str) -> str:
    return (
        f"Put {what} back to resume {config.run_dir}. Or start a new run in another run_dir, "
        f"with init_from={config.run_dir} to keep the weights, and with them the model, audio settings and front end."
    )


def _leaves(node: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
