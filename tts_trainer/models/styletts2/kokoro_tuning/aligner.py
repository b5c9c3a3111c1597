"""Kokoro's aligner is fitted first to speech that the model makes, and then to the corpus as it aligns it.

Its durations are thus the ones that the decoder expects, which run about a token ahead of the sounds.
"""

import copy

from torch import Tensor

from tts_trainer.models.styletts2.text_encoder import TextEncoder
from tts_trainer.nn.linear_aligner import LinearAligner


class KokoroAligner(LinearAligner):
    """Its text is tokens [tokens], and a frame spans two of the mel's."""

    def __init__(self, text_encoder: TextEncoder, mel_bands: int) -> None:
        super().__init__(text_encoder.width, mel_bands, pool=2)
        self.text_encoder = copy.deepcopy(text_encoder).requires_grad_(False)  # the model's own may train on

    def restart(self, text_encoder: TextEncoder) -> None:
        self.text_encoder.load_state_dict(text_encoder.state_dict())
        self.moments.zero_()

    def encode(self, text: Tensor) -> Tensor:
        return self.text_encoder(text[None], text.new_tensor([len(text)]))[0].T
