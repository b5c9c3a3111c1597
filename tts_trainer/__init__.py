"""Train text-to-speech voices on any number of devices."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tts_trainer.config import load_config
    from tts_trainer.engine.data_module import load_corpus
    from tts_trainer.tasks.train import train
    from tts_trainer.voice import Voice

__all__ = ["Voice", "load_config", "load_corpus", "train"]

# Imported on first use, so that importing a model loads neither Lightning nor Hydra.
_HOMES = {"Voice": "voice", "load_config": "config", "load_corpus": "engine.data_module", "train": "tasks.train"}


if not TYPE_CHECKING:  # a checker would take any misspelt name for one of these

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
