"""The public names for likeness. The encoder is in `speaking`, since a `Voice` embeds a reference with it."""

from tts_trainer.speaking.embeddings import SpeakerEncoder, centroid

__all__ = ["SpeakerEncoder", "centroid"]
