"""A split of a checked corpus as a torch `Dataset`, for loops of one's own."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from tts_trainer.contract import Batch
from tts_trainer.data.clips import Clips


class Example(NamedTuple):
    name: str
    text: str
    tokens: Tensor  # [tokens] int64
    wave: Tensor  # [samples], a whole number of frames
    speaker: int
    extras: Mapping[str, Tensor]  # as in a batch, without its first axis


class ClipDataset(Dataset[Example]):
    """A clip's reference and extra text, where the recipe asks for them, follow from its index and `epoch`."""

    def __init__(self, clips: Clips) -> None:
        self.clips = clips
        self.epoch = 0

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> Example:
        (clip,) = self.clips.select([range(len(self))[index]], self.epoch)
        batch = self.clips.reader.read([clip])
        extras = {name: values[0] for name, values in batch.extras.items()}
        return Example(clip.name, clip.text, torch.tensor(clip.tokens), batch.waves[0], clip.speaker, extras)

    def collate(self, examples: Sequence[Example]) -> Batch:
        """Returns the batch that the models take: longest first, padded with zeros."""
        names, _, tokens, waves, speakers, extras = zip(*sorted(examples, key=lambda one: -len(one.wave)), strict=True)
        padded = _stack(tokens)
        return Batch(
            names,
            F.pad(padded, (0, -padded.shape[1] % self.clips.limits.token_multiple)),
            torch.tensor([len(one) for one in tokens]),
            _stack(waves),
            torch.tensor([len(one) for one in waves]),
            torch.tensor(speakers),
            {name: _stack([one[name] for one in extras]) for name in extras[0]},
        )


def _stack(tensors: Sequence[Tensor]) -> Tensor:
    return pad_sequence(list(tensors), batch_first=True) if tensors[0].ndim else torch.stack(list(tensors))
