"""Overrides whose values are text, names or paths. They bypass Hydra's grammar, which rejects ordinary sentences."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from tts_trainer.errors import ConfigError

LIST_KEYS = {"data.path", "data.speakers", "data.without_speakers"}
LITERAL_KEYS = {
    *("recipe", "size", "run_dir", "init_from", "report"),
    *("data.audio_root", "data.extra_texts", "data.cache_dir", "text.language", "data.validation_path", *LIST_KEYS),
    *("voice", "text", "text_file", "speaker", "out", "source", "source_speaker", "reference", "recognizer"),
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


def escaped(value: Any) -> Any:
    """The value as OmegaConf must hold it, so that it takes no ${...} for an interpolation."""
    if isinstance(value, list):
        return [escaped(item) for item in value]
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
