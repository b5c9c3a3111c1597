"""Single clips, their alignment, and the pieces of them that are decoded.

Kokoro trains on one clip at a time, since its instance norms would see a batch's padding.
"""

import copy
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tts_trainer.contract import Batch
from tts_trainer.models.styletts2.encoders import TextEncoder
from tts_trainer.models.styletts2.features import MelFeatures, bridge_pitch, log_energy
from tts_trainer.models.styletts2.sampling import on_device
from tts_trainer.nn.linear_aligner import LinearAligner

FADE_FRAMES = 2  # mel frames at each end of a piece


class Clip(NamedTuple):
    tokens: Tensor  # [tokens]
    speaker: Tensor  # [1]
    wave: Tensor  # [1, samples]
    mel: Tensor  # [bands, mel frames]
    pitch: Tensor  # [1, mel frames]
    energy: Tensor  # [1, mel frames]
    extras: dict[str, Tensor]  # [1, ...], for the conditions


def clips_of(batch: Batch, features: MelFeatures) -> Iterator[Clip]:
    lengths = zip(batch.host.token_lengths.tolist(), batch.host.sample_lengths.tolist(), strict=True)
    for item, (tokens, samples) in enumerate(lengths):
        wave = batch.waves[item, None, :samples]
        mel = features(wave)
        energy = log_energy(mel)
        pitch = bridge_pitch(batch.extras["pitch"][item, None, : mel.shape[2]], energy)
        smooth = F.avg_pool1d(energy, 3, stride=1, padding=1, count_include_pad=False)  # as a predicted one is
        extras = {name: values[item, None] for name, values in batch.extras.items()}
        yield Clip(batch.tokens[item, :tokens], batch.speakers[item, None], wave, mel[0], pitch, smooth, extras)


class Mosaic(NamedTuple):
    """Pieces from all over a clip, end to end.

    The generator's norms take their statistics over what they are given. Those of a short window are far from the
    whole sentence's, which synthesis gives them, and those of a mosaic are near.
    """

    frames: Tensor  # [pieces, mel frames of each]

    @classmethod
    def draw(cls, clip: Clip, pieces: int, piece_frames: int, rng: np.random.Generator) -> Self:
        """Draws one piece from each of `pieces` equal stretches of the clip."""
        available = clip.mel.shape[1]
        length = min(piece_frames, available)
        pieces = min(pieces, available // length)
        starts = (np.arange(pieces) + rng.random()) / pieces * (available - length + 1)
        return cls(on_device(starts.astype(np.int64)[:, None] + np.arange(length), clip.mel))

    def of(self, sequence: Tensor) -> Tensor:
        """Cuts a sequence whose last axis is mel frames."""
        return sequence.index_select(-1, self.frames.flatten())

    def of_wave(self, wave: Tensor, hop_length: int) -> Tensor:
        return wave.view(-1, hop_length).index_select(0, self.frames.flatten()).view(1, -1)

    def faded(self, wave: Tensor) -> Tensor:
        """Silences the seams of a mosaic [1, samples]."""
        pieces = wave.view(len(self.frames), -1)
        places = torch.arange(pieces.shape[1], device=wave.device, dtype=wave.dtype) + 0.5
        fade = FADE_FRAMES * pieces.shape[1] / self.frames.shape[1]
        ramp = (torch.minimum(places, places.flip(0)) / fade).clamp(max=1)
        return (pieces * (torch.pi / 2 * ramp).sin().square()).view(1, -1)


class KokoroAligner(LinearAligner):
    """A linear aligner on a frozen copy of the text encoder. It takes tokens, and its frames span two mel frames.

    It is fitted first to the model's own speech, and then to the corpus. So its durations are those that the decoder
    expects, which run about a token ahead of the sounds.
    """

    def __init__(self, text_encoder: TextEncoder, mel_bands: int) -> None:
        super().__init__(text_encoder.width, mel_bands, pool=2)
        self.text_encoder = copy.deepcopy(text_encoder).requires_grad_(False)  # the model's own may train on

    def restart(self, text_encoder: TextEncoder) -> None:
        self.text_encoder.load_state_dict(text_encoder.state_dict())
        self.moments.zero_()

    def encode(self, text: Tensor) -> Tensor:
        return self.text_encoder(text[None], text.new_tensor([len(text)]))[0].T
