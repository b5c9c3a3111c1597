"""VITS (Kim, Kong and Son 2021, arXiv:2106.06103). Start reading at `model.py`, then `objective.py`."""

from tts_trainer.models.vits.base import LossWeights, Windows
from tts_trainer.models.vits.durations import (
    AdversarialDurationPredictor,
    DeterministicDurationPredictor,
    StochasticDurationPredictor,
)
from tts_trainer.models.vits.hifigan import HifiGanDecoder
from tts_trainer.models.vits.istft import IstftDecoder
from tts_trainer.models.vits.latent import Flow, PosteriorEncoder
from tts_trainer.models.vits.model import Vits
from tts_trainer.models.vits.objective import Encoding, VitsObjective
from tts_trainer.models.vits.recovery import FinetuneObjective
from tts_trainer.models.vits.source import HarmonicSource
from tts_trainer.models.vits.text_encoder import TextEncoder

__all__ = [
    "AdversarialDurationPredictor",
    "DeterministicDurationPredictor",
    "Encoding",
    "FinetuneObjective",
    "Flow",
    "HarmonicSource",
    "HifiGanDecoder",
    "IstftDecoder",
    "LossWeights",
    "PosteriorEncoder",
    "StochasticDurationPredictor",
    "TextEncoder",
    "Vits",
    "VitsObjective",
    "Windows",
]
