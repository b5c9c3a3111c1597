"""StyleTTS 2 (Li et al. 2023, arXiv:2306.07691). Start reading at `model.py`, then `phases.py` and `objective.py`."""

from tts_trainer.models.styletts2.adversary import Adversary
from tts_trainer.models.styletts2.aligner import Aligner
from tts_trainer.models.styletts2.decoder import Decoder
from tts_trainer.models.styletts2.denoiser import Denoiser
from tts_trainer.models.styletts2.diffusion import StyleDiffusion
from tts_trainer.models.styletts2.discriminators import PeriodAndResolutionDiscriminators
from tts_trainer.models.styletts2.features import MelLoss
from tts_trainer.models.styletts2.filter_generator import FilterGenerator
from tts_trainer.models.styletts2.generators import HifiGanGenerator, IstftGenerator
from tts_trainer.models.styletts2.kokoro_model import Kokoro
from tts_trainer.models.styletts2.kokoro_tuning.objective import KokoroObjective
from tts_trainer.models.styletts2.model import StyleTts2
from tts_trainer.models.styletts2.objective import StyleTts2Objective
from tts_trainer.models.styletts2.plbert import PlBert
from tts_trainer.models.styletts2.predictor import ProsodyPredictor
from tts_trainer.models.styletts2.pretraining import MaskedWordObjective, PlBertAlone
from tts_trainer.models.styletts2.speech_lm import SpeechLm
from tts_trainer.models.styletts2.style_encoder import StyleEncoder
from tts_trainer.models.styletts2.text_encoder import TextEncoder

__all__ = [
    "Adversary",
    "Aligner",
    "Decoder",
    "Denoiser",
    "FilterGenerator",
    "HifiGanGenerator",
    "IstftGenerator",
    "Kokoro",
    "KokoroObjective",
    "MaskedWordObjective",
    "MelLoss",
    "PeriodAndResolutionDiscriminators",
    "PlBert",
    "PlBertAlone",
    "ProsodyPredictor",
    "SpeechLm",
    "StyleDiffusion",
    "StyleEncoder",
    "StyleTts2",
    "StyleTts2Objective",
    "TextEncoder",
]
