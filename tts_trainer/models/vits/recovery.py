"""Fine-tuning VITS from a voice that was published without its posterior encoders or its discriminators.

The voice gives any amount of latents with their audio, so the posterior encoder can first be fitted to invert the
decoder. This is the sleep phase of wake-sleep (Hinton et al. 1995).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch

from tts_trainer.contract import Batch, Fresh, Losses, Pass, Phase, ShardContext
from tts_trainer.models.vits.istft import Filters
from tts_trainer.models.vits.model import POSTERIOR_INPUT, TRAINING_ONLY, Vits
from tts_trainer.nn.layers import length_mask

GENERATED, RECORDED, WARM_UP = "recovery from generated speech", "recovery from recordings", "discriminator warm-up"


@dataclass(frozen=True)
class CatchUp:
    """The shares of a fine-tune that go to the networks which its voice lacks."""

    generated: float  # the missing posteriors learn from the voice's own speech
    recorded: float  # then from the corpus, with all else still frozen
    discriminators: float  # fresh discriminators learn before the generator trains against them
    rest: float

    def __post_init__(self) -> None:
        if min(self.generated, self.recorded, self.discriminators, self.rest) < 0:
            raise ValueError("a share of the run cannot be negative")


def phases(shares: CatchUp, discriminators_from: float, fresh: Fresh) -> list[Phase]:
    """Returns the paper's phases, with a recovering one wherever `init_from` lacked weights or left it unfinished."""

    def recovering(name: str, share: float, missing: bool, prefixes: list[str]) -> Phase:
        return Phase(name, share * (missing or name in fresh.unfinished_phases), recovers=prefixes)

    posteriors = POSTERIOR_INPUT in fresh.weights, [f"model.{prefix}" for prefix in TRAINING_ONLY]
    discriminators = any(name.startswith("discriminators.") for name in fresh.weights), ["discriminators."]
    phases = [
        recovering(GENERATED, shares.generated, *posteriors),
        recovering(RECORDED, shares.recorded, *posteriors),
        Phase("reconstruction", shares.rest * discriminators_from),
        recovering(WARM_UP, shares.discriminators * (discriminators_from < 1), *discriminators),
        Phase("adversarial", shares.rest * (1 - discriminators_from)),
    ]
    return [phase for phase in phases if phase.share]


def recovering_pass(main: Pass, phase: str, model: Vits) -> Pass:
    """Narrows the paper's pass to the networks that a recovering phase trains."""
    frozen: dict[str, Sequence[str]] = dict.fromkeys(main.updates, ())
    if phase == WARM_UP:
        return replace(main, updates=frozen | {"discriminator": main.updates["discriminator"]})
    compute = partial(generated_speech_losses, model) if phase == GENERATED else main.compute
    missing = frozen | {"generator": ["posterior_encoder", "duration_predictor"]}
    return Pass("main", compute, missing, partial(_drop_pretrained_gradients, model), main.static)


def set_modes(model: Vits) -> None:
    """For the posteriors' phases: no dropout, and none of the emphasis that evaluation mode adds."""
    for module in model.modules():
        module.training = isinstance(module, Filters) and module.emphasis > 0


def _drop_pretrained_gradients(model: Vits) -> None:
    """The duration predictor has both missing weights and ones that synthesis uses, which must not change."""
    for name, parameter in model.named_parameters():
        if not name.startswith(TRAINING_ONLY):
            parameter.grad = None


def generated_speech_losses(model: Vits, batch: Batch, context: ShardContext) -> Losses:
    """Has the voice speak the shard's texts, and returns the posteriors' losses on its latents and durations."""
    hop, speaker = model.audio.hop_length, model.speakers_of(batch)
    token_mask = length_mask(batch.token_lengths, batch.tokens.shape[1])
    with torch.no_grad():
        hidden, mean, log_std = model.encode_text(batch.tokens, token_mask, speaker)
        durations = model.predict_durations(hidden, token_mask, speaker, noise=1.0, length_scale=1.0)
        latent, mask = model.sample_latent(mean, log_std, durations, batch.waves.shape[1] // hop, speaker, noise=1.0)
        magnitudes = model.spectrogram(model.decoder(latent, speaker)[:, 0])

    _, mean, log_std = model.posterior_encoder(magnitudes, mask, speaker)
    nll = (log_std + 0.5 * ((latent - mean) * (-log_std).exp()).square()) * mask
    duration = model.duration_predictor.loss(hidden, token_mask, speaker, durations)
    totals = context.totals
    return Losses({"generator": {"latent": nll.sum() / totals.frames, "duration": duration.sum() / totals.tokens}})
