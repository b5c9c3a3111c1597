"""Voices that other projects wrote, recognised by their content. Reading one never runs code from it.

Each family has a folder, whose `from_folder`, `from_onnx` and `from_checkpoint` return a voice, or None for what is
not theirs.
"""

from tts_trainer.published.sources import open_voice

__all__ = ["open_voice"]
