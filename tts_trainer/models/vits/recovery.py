"""Learning the parts that an inference-only voice lacks, from speech that the voice itself generates.

The voice gives any amount of latents with their audio, so the posterior encoder can be fitted to invert the decoder
directly. This is the sleep phase of wake-sleep (Hinton et al. 1995).
"""

from dataclasses import dataclass

import torch

from tts_trainer.contract import Batch, Losses, ShardContext
from tts_trainer.models.vits.model import Vits
from tts_trainer.nn.layers import length_mask

# Weights that synthesis never uses. The first coupling changes only the channel that it discards.
TRAINING_ONLY = (
    "posterior_encoder.",
    "duration_predictor.duration_condition.",
    "duration_predictor.posterior_flow.",
    "duration_predictor.flow.couplings.0.",
)


@dataclass(frozen=True)
class CatchUp:
    """Shares of a run that starts from incomplete weights. A phase is left out if its networks were loaded."""

    generated: float  # the missing posteriors learn from the voice's own speech
    recorded: float  # then from the corpus, with all else still frozen
    discriminators: float  # fresh discriminators learn before the generator has to please them
    rest: float


def generated_speech_losses(model: Vits, batch: Batch, context: ShardContext) -> Losses:
    """The voice speaks the shard's texts, for as many frames as the shard has."""
    hop, speaker = model.audio.hop_length, model.speaker_vectors(batch.speakers)
    token_mask = length_mask(batch.token_lengths, batch.tokens.shape[1])
    with torch.no_grad():
        hidden, mean, log_std = model.text_encoder(batch.tokens, token_mask)
        durations = model.predict_durations(hidden, token_mask, speaker, noise=1.0, length_scale=1.0)
        latent, mask = model.sample_latent(mean, log_std, durations, batch.waves.shape[1] // hop, speaker, noise=1.0)
        magnitudes = model.spectrogram(model.decoder(latent, speaker)[:, 0])

    _, mean, log_std = model.posterior_encoder(magnitudes, mask, speaker)
    surprise = (log_std + 0.5 * ((latent - mean) * (-log_std).exp()).square()) * mask
    duration = model.duration_predictor.loss(hidden, token_mask, speaker, durations)
    totals = context.totals
    return Losses({"generator": {"latent": surprise.sum() / totals.frames, "duration": duration.sum() / totals.tokens}})
