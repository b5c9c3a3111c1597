"""`model.conditions`: columns of the corpus, such as an emotion, that move a speaker's vector."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tts_trainer.contract import LANGUAGE, SPEAKER_EMBEDDING

Conditions = Mapping[str, Sequence[str] | int]  # each column's names, or the size of its vectors
Offset = Tensor | float  # [batch, width], or 0


class SpeakerTable(nn.Embedding):
    """A vector for each speaker, and the offsets that conditions add to it. The offsets begin as zero.

    A column of names has a table, and with `pairs` another for each pair of name and speaker. Its first name adds
    nothing, so that is how a speaker speaks by default. A column of vectors has a projection, and its default is the
    speaker's mean. Speakers with a `speaker_embedding` share the first row, so that only the embedding says who speaks.
    """

    def __init__(
        self, speakers: int, width: int, conditions: Conditions | None = None, pairs: bool = False, **options: Any
    ) -> None:
        super().__init__(speakers, width, **options)
        self.conditions, self.pairs = dict(conditions or {}), pairs
        self.vector_columns = [name for name, kind in self.conditions.items() if isinstance(kind, int)]
        for name, kind in self.conditions.items():
            if isinstance(kind, int):
                self.register_parameter(f"{name}_projection", nn.Parameter(torch.zeros(kind, width)))
                self.register_buffer(f"{name}_means", torch.zeros(speakers, kind))  # zero for a speaker without clips
                self.register_buffer(f"{name}_centre", torch.zeros(kind))
                self.register_buffer(f"{name}_scale", torch.zeros(()))
            else:
                self.register_parameter(f"{name}_names", nn.Parameter(torch.zeros(len(kind), width)))
                if pairs:
                    self.register_parameter(f"{name}_pairs", nn.Parameter(torch.zeros(len(kind), speakers, width)))

    @staticmethod
    def find(model: nn.Module) -> "SpeakerTable | None":
        """Returns the model's table, if it has one with conditions."""
        return next((part for part in model.modules() if isinstance(part, SpeakerTable) and part.conditions), None)

    def forward(self, speakers: Tensor, offset: Offset = 0.0) -> Tensor:
        """Returns the vectors [batch, width] of `speakers` [batch], moved by a result of `offsets`."""
        for name in self.vector_columns:
            offset = offset + self._project(name, self._usual(name, speakers))
        if SPEAKER_EMBEDDING in self.conditions:
            speakers = speakers * ~self.get_buffer(f"{SPEAKER_EMBEDDING}_means")[speakers].any(1)
        return super().forward(speakers) + offset

    def offsets(self, speakers: Tensor, values: Mapping[str, Tensor], strength: float = 1.0) -> Offset:
        """Returns how far `values`, such as a batch's `extras`, move the speakers from their defaults.

        `strength` scales that, except for the language and the speaker's embedding.
        """
        total: Offset = 0.0
        for name in (name for name in self.conditions if name in values):
            if name in self.vector_columns:
                usual = self._usual(name, speakers)
                offset = self._project(name, values[name].reshape(usual.shape)) - self._project(name, usual)
            else:
                ids = values[name]
                offset = F.embedding(ids, getattr(self, f"{name}_names"))
                if self.pairs:
                    rows = getattr(self, f"{name}_pairs").flatten(0, 1)
                    offset = offset + F.embedding(ids * self.num_embeddings + speakers, rows)
                offset = offset * (ids > 0)[:, None]
            total = total + (offset if name in (LANGUAGE, SPEAKER_EMBEDDING) else strength * offset)
        return total

    @torch.no_grad()
    def note_vectors(self, name: str, by_speaker: Mapping[int, Tensor]) -> None:
        """Takes each speaker's mean from some of their vectors [clips, size], and the first time the column's scale.

        That scale makes a step move an offset about as far as it moves a row of a table, whatever the vectors' units.
        """
        means, centre, scale = (self.get_buffer(f"{name}_{part}") for part in ("means", "centre", "scale"))
        for speaker, vectors in by_speaker.items():
            means[speaker] = vectors.mean(0)
        if not scale:
            vectors = torch.cat(list(by_speaker.values()))
            centre.copy_(vectors.mean(0))
            scale.fill_(1 / (float((vectors - centre).abs().sum(1).mean()) or 1))

    def _usual(self, name: str, speakers: Tensor) -> Tensor:
        means = self.get_buffer(f"{name}_means")[speakers]
        return means.where(means.any(1, keepdim=True), self.get_buffer(f"{name}_centre"))

    def _project(self, name: str, vectors: Tensor) -> Tensor:
        scaled = (vectors - self.get_buffer(f"{name}_centre")) * self.get_buffer(f"{name}_scale")
        return scaled @ getattr(self, f"{name}_projection")
