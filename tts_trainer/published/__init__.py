"""Voices that other projects wrote, recognised by their content. Reading one never runs code from it."""

from tts_trainer.published.sources import open_voice

__all__ = ["open_voice"]
