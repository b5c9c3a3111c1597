"""Overrides whose values are text, names or paths. They bypass Hydra's grammar, which rejects ordinary sentences."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from tts_trainer.config.origin import leaves
from tts_trainer.errors import ConfigError

LIST_KEYS = {"data.path", "data.speakers", "data.without_speakers"}
# In these, ${...} is an interpolation, as in ${oc.env:SCRATCH}/runs. In the other literal keys it is text.
INTERPOLATED_KEYS = {
    *("run_dir", "init_from", "report", "text.lexicon", "teacher.voice"),
    *("data.path", "data.audio_root", "data.extra_texts", "data.cache_dir", "data.validation_path"),
}
LITERAL_KEYS = {
    *("recipe", "size", "text.language", "language", "lexicon", *LIST_KEYS, *INTERPOLATED_KEYS),
    *("timings", "license", "scores"),
    *("voice", "text", "text_file", "speaker", "out", "source", "source_speaker", "reference", "recognizer"),
    "speaker_encoder",
}


def split_literals(overrides: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The values of the literal keys, and the overrides that are left for Hydra."""
    literals, rest = {}, []
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals and not key.startswith("~"):
            raise ConfigError(f'Expected key=value, not {override!r}. Quote a value with spaces: text="Hello there".')
        if (key := key.lstrip("+")) in LITERAL_KEYS:
            literals[key] = _literal(key, value)
        else:
            rest.append(override)
    return literals, rest


def keys_set_by(override: str) -> list[str]:
    """Its key or, for a {dictionary}, the keys within."""
    key, _, value = override.lstrip("+~").partition("=")
    with suppress(HydraException):  # composing reports it
        if value.startswith("{") and isinstance(
            node := OverridesParser.create().parse_override(override).value(), dict
        ):
            return [name for name, _ in leaves(node, f"{key}.")] or [key]
    return [key]


def as_config_value(key: str, value: Any) -> Any:
    return value if key in INTERPOLATED_KEYS else escaped(value)


def escaped(value: Any) -> Any:
    """The value as OmegaConf must hold it, so that it takes no ${...} for an interpolation."""
    if isinstance(value, list):
        return [escaped(item) for item in value]
    if isinstance(value, dict):
        return {key: escaped(item) for key, item in value.items()}
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def _literal(key: str, value: str) -> Any:
    if value == "null" and key != "text":
        return None
    if key in LIST_KEYS and re.fullmatch(r"\[.*\]", value) and not Path(value).exists():
        items = re.findall(r"""\s*("[^"]*"|'[^']*'|[^,]+)\s*,?""", value[1:-1])
        return [_unquoted(item.strip()) for item in items]
    return _unquoted(value)


def _unquoted(value: str) -> str:
    """Someone who knows Hydra may have added its second layer of quotes."""
    if len(value) < 2 or value[0] != value[-1] or value[0] not in "'\"":
        return value
    try:
        parsed = OverridesParser.create().parse_override(f"key={value}").value()
    except HydraException:
        return value
    return parsed if isinstance(parsed, str) else value
