"""Training from nothing for little compute: the text drives the decoder directly, as in JETS (arXiv:2203.16852).

The paper's VITS must find its latent, its alignment and its prior together, and decodes half a second of each clip.
Here an aligner gives durations within seconds, and every frame then teaches all that synthesis uses.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from tts_trainer.contract import Batch
from tts_trainer.models.vits.new_decoder import NewDecoderObjective
from tts_trainer.models.vits.recovery import TRAINING_ONLY

CONTEXT = 3  # a token and its neighbours, which tell one blank from another. Five align worse


class DirectObjective(NewDecoderObjective):
    replaces = ()
    trained = (*NewDecoderObjective.trained, "text_encoder", "flow")
    alignment_share = 0.01

    def __init__(self, **options: Any) -> None:
        super().__init__(noise=0.0, **options)

    def left_untrained(self) -> Sequence[str]:
        return TRAINING_ONLY

    def enter_phase(self, phase: str) -> None:
        self.model.duration_predictor.eval()

    def aligner_width(self) -> int:
        return CONTEXT * self.model.text_encoder.embedding.num_embeddings

    def aligner_inputs(self, batch: Batch, hidden: Tensor) -> Tensor:
        """The tokens themselves, since a text encoder that is learning would confirm its own mistakes."""
        symbols = F.one_hot(batch.tokens, self.model.text_encoder.embedding.num_embeddings)
        return F.pad(symbols, (0, 0, CONTEXT // 2, CONTEXT // 2)).unfold(1, CONTEXT, 1).flatten(2)
