"""A Kokoro with random weights that takes a step in hundredths of a second."""

import torch

from tests.support import settings_of
from tts_trainer.models.kokoro.model import network_digest
from tts_trainer.models.styletts2.synthesizer import TrainingStage
from tts_trainer.text.tokenizer import Tokenizer
from tts_trainer.voice import Voice
from tts_trainer.voice_files import VoiceDescription

PHASES = ("generated_speech", "recordings", "style", "adapters", "layers", "discriminators", "everything")
_NETWORKS = [
    "audio=styletts2_8khz",
    "audio.mel_bands=16",
    "model.text_encoder={width:8,layers:1}",
    "model.plbert={embedding_width:4,width:8,heads:2,feed_forward_width:8,repeats:1,max_tokens:100}",
    "model.predictor={width:8,style_width:4,layers:1,max_duration:8}",
    "model.decoder={text_width:8,width:8,reminder_width:4,blocks:1}",
    "model.decoder.generator={channels:8,style_width:4,kernels:[3],dilations:[1],partials:2}",
    "model.decoder.generator={rates:[5],source_kernels:[3],fft_size:40,fft_hop:20}",
]
SMALL_OBJECTIVE = [
    "objective={pieces:2,piece_frames:8,window_frames:20}",
    "objective.phases={" + ",".join(f"{name}:2" for name in PHASES) + "}",
    "objective.mel_loss={resolutions:[[128,64,128]],bands:16}",
    "objective.discriminators={periods:[2],period_channels:[2,2],resolutions:[[64,64,64]],resolution_channels:2}",
    "objective.weights.contrast=10",
]


def small_kokoro(*overrides, tokenizer=None):
    """As an import leaves it: with no speaker table, and with the digest of its weights."""
    torch.manual_seed(0)
    config = settings_of("kokoro_finetune", [*_NETWORKS, *overrides])
    tokenizer = (tokenizer or Tokenizer("characters", "en-us", "kokoro", tuple("$ abc."))).to_dict()
    spec = {**config.model, "speaker_table": False}
    description = VoiceDescription(config.family, config.audio, spec, tokenizer, ["default"], {})
    model = description.build_model().eval()
    model.stage_reached.fill_(TrainingStage.PROSODY)
    model.published_digest = spec["published_digest"] = network_digest(model.state_dict())
    return Voice(model, description)
