"""Finding, composing and checking configs."""

from tts_trainer.config.compose import load_config

__all__ = ["load_config"]
