"""Fine-tuning VITS from a voice that was published without its posterior encoders or its discriminators.

The voice gives any amount of latents with their audio, so the posterior encoder can first be fitted to invert the
decoder. This is the sleep phase of wake-sleep (Hinton et al. 1995).
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from tts_trainer.contract import Batch, Fresh, Losses, Pass, Phase, ShardContext
from tts_trainer.models.vits.base import CatchUp
from tts_trainer.models.vits.istft import Filters
from tts_trainer.models.vits.model import POSTERIOR_INPUT, TRAINING_ONLY, Vits
from tts_trainer.models.vits.objective import VitsObjective
from tts_trainer.nn.layers import length_mask

GENERATED, RECORDED, WARM_UP = "recovery from generated speech", "recovery from recordings", "discriminator warm-up"


class FinetuneObjective(VitsObjective):
    """Puts phases that train the missing networks before the paper's. Every VITS run from `init_from` uses it."""

    static = True

    def phases(self) -> Sequence[Phase]:
        start = 1.0 if self.discriminators is None else self.discriminators_from
        return _phases(self.catch_up, start, self.fresh) if self.catch_up else super().phases()

    def earlier_phases(self, settings: Mapping[str, Any], fresh: Fresh) -> Sequence[Phase]:
        start = settings["discriminators_from"] if settings.get("discriminators") else 1.0
        return _phases(CatchUp(**settings["catch_up"]), start, fresh) if settings.get("catch_up") else ()

    def passes(self, phase: str, step: int) -> Sequence[Pass]:
        if phase not in (GENERATED, RECORDED, WARM_UP):
            return super().passes(phase, step)
        (main,) = super().passes("adversarial" if phase == WARM_UP else "reconstruction", step)
        frozen: dict[str, Sequence[str]] = dict.fromkeys(main.updates, ())
        if phase == WARM_UP:
            return [replace(main, updates=frozen | {"discriminator": main.updates["discriminator"]})]
        compute = partial(generated_speech_losses, self.model) if phase == GENERATED else main.compute
        missing = frozen | {"generator": ["posterior_encoder", "duration_predictor"]}
        return [Pass("main", compute, missing, self._drop_pretrained_gradients, main.static)]

    def enter_phase(self, phase: str) -> None:
        if phase in (GENERATED, RECORDED):
            for module in self.model.modules():  # no dropout, and none of the emphasis that evaluation mode adds
                module.training = isinstance(module, Filters) and module.emphasis > 0

    def _drop_pretrained_gradients(self) -> None:
        """The duration predictor has both missing weights and ones that synthesis uses, which must not change."""
        for name, parameter in self.model.named_parameters():
            if not name.startswith(TRAINING_ONLY):
                parameter.grad = None


def with_recovery(kind: type[VitsObjective]) -> type[VitsObjective]:
    """Returns `FinetuneObjective`, or for a user's subclass of `VitsObjective` a class that derives from both."""
    if issubclass(kind, FinetuneObjective):
        return kind
    if kind is VitsObjective:
        return FinetuneObjective
    attributes = {name: item for name, item in vars(kind).items() if name in ("__module__", "static")}
    return type(kind.__name__, (kind, FinetuneObjective), attributes)


def _phases(shares: CatchUp, discriminators_from: float, fresh: Fresh) -> list[Phase]:
    """A recovering phase runs if its weights are fresh, or if the run in `init_from` left it unfinished."""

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
