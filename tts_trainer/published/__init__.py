"""Voices that other projects wrote, recognised by their content. Reading one never runs code from it.

`sources` finds a file's reader. Each family has a folder of readers.
"""

from tts_trainer.published.sources import open_voice

__all__ = ["open_voice"]
