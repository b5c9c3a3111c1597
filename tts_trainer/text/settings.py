"""The `text` section of the config. The defaults are in conf/text/default.yaml."""

from dataclasses import dataclass
from typing import Literal, get_args

from tts_trainer.errors import ConfigError, suggest

Frontend = Literal["espeak", "characters", "phonemes"]
Convention = Literal["piper", "blanks", "boundaries"]


@dataclass(frozen=True)
class TextSettings:
    frontend: Frontend
    language: str
    convention: Convention

    def __post_init__(self) -> None:
        for key, choices in (("frontend", get_args(Frontend)), ("convention", get_args(Convention))):
            if (value := getattr(self, key)) not in choices:
                raise ConfigError(f"text.{key}={value} is unknown. {suggest(str(value), choices)}")
        if not self.language.strip():
            raise ConfigError("text.language is empty. Give an espeak-ng voice name, such as text.language=en-us.")
