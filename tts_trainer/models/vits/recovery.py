"""Learning the parts that an inference-only voice lacks, from speech that the voice itself generates.

The voice gives any amount of latents with their audio, so the posterior encoder can be fitted to invert the decoder
directly. This is the sleep phase of wake-sleep (Hinton et al. 1995).
"""

from collections.abc import Collection
from dataclasses import dataclass

import torch

from tts_trainer.contract import Batch, Losses, Phase, ShardContext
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

    def __post_init__(self) -> None:
        if min(self.generated, self.recorded, self.discriminators, self.rest) < 0:
            raise ValueError("a share of the run cannot be negative")


def plan_phases(catch_up: CatchUp | None, discriminators_from: float, fresh: Collection[str]) -> list[Phase]:
    """A recovering phase runs if its weights are `fresh`, or if `fresh` names it as left unfinished."""
    shares = catch_up or CatchUp(generated=0, recorded=0, discriminators=0, rest=1)

    def recovering(name: str, share: float, missing: bool, prefixes: list[str]) -> Phase:
        return Phase(name, share * (missing or name in fresh), recovers=prefixes)

    posteriors = "model.posterior_encoder.input.weight" in fresh, [f"model.{prefix}" for prefix in TRAINING_ONLY]
    discriminators = any(name.startswith("discriminators.") for name in fresh), ["discriminators."]
    phases = [
        recovering("recovery from generated speech", shares.generated, *posteriors),
        recovering("recovery from recordings", shares.recorded, *posteriors),
        Phase("reconstruction", shares.rest * discriminators_from),
        recovering("discriminator warm-up", shares.discriminators * (discriminators_from < 1), *discriminators),
        Phase("adversarial", shares.rest * (1 - discriminators_from)),
    ]
    return [phase for phase in phases if phase.share]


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
