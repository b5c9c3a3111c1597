"""The durations that a frozen aligner gives each clip, computed once."""

import hashlib

import torch
from torch import Tensor
from torch.nn import functional as F

from tts_trainer.contract import Batch
from tts_trainer.models.styletts2.aligner import Aligner, Alignment
from tts_trainer.models.styletts2.model import StyleTts2
from tts_trainer.models.styletts2.shard import masked_mel


class AlignmentCache:
    """Each clip is aligned alone, so that not even its rounding depends on the shard in which it was first met.

    A hit therefore equals a miss bit for bit, and a resume or another device count changes nothing.
    Entries stay on the device, so that a miss waits for nothing. Clear it whenever the aligner's weights change.
    """

    def __init__(self) -> None:
        self._durations: dict[tuple[torch.device, bytes], Tensor] = {}

    def clear(self) -> None:
        self._durations.clear()

    @torch.no_grad()
    def durations(self, model: StyleTts2, aligner: Aligner, batch: Batch) -> Tensor:
        """Returns the frames of each token [batch, tokens]."""
        rows = []
        for item, count in enumerate(batch.host.token_lengths.tolist()):
            key = batch.waves.device, _digest(batch.host, item, count)
            if key not in self._durations:
                self._durations[key] = _align_alone(model, aligner, batch, item, count)
            rows.append(self._durations[key])
        padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        return F.pad(padded, (0, batch.tokens.shape[1] - padded.shape[1]))


def _digest(host: Batch, item: int, tokens: int) -> bytes:
    """Of all that the aligner is given. The padding counts, since its norms do not mask it."""
    digest = hashlib.sha1(usedforsecurity=False)
    for values in host.waves[item], host.sample_lengths[item], host.tokens[item, :tokens]:
        digest.update(values.numpy().tobytes())
    return digest.digest()


def _align_alone(model: StyleTts2, aligner: Aligner, batch: Batch, item: int, tokens: int) -> Tensor:
    frames = batch.sample_lengths[item, None] // model.frame_samples
    mel = masked_mel(model.features(batch.waves[item, None]), frames)
    attention = aligner(mel, frames, batch.tokens[item, None, :tokens]).attention
    return Alignment.from_attention(attention, frames, batch.token_lengths[item, None]).durations[0]
