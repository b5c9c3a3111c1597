"""VITS (Kim, Kong and Son 2021, arXiv:2106.06103)."""

from tts_trainer.models.vits.durations import DeterministicDurationPredictor, StochasticDurationPredictor
from tts_trainer.models.vits.encoding import Encoding, Windows
from tts_trainer.models.vits.flow import Flow
from tts_trainer.models.vits.hifigan import HifiGanDecoder
from tts_trainer.models.vits.istft import IstftDecoder
from tts_trainer.models.vits.model import Vits
from tts_trainer.models.vits.objective import LossWeights, VitsObjective
from tts_trainer.models.vits.posterior import PosteriorEncoder
from tts_trainer.models.vits.source import HarmonicSource
from tts_trainer.models.vits.text_encoder import TextEncoder

__all__ = [
    "DeterministicDurationPredictor",
    "Encoding",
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
