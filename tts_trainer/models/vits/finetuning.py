"""Fine-tuning a VITS voice: the choices of the recipe vits_finetune, and the objective for a voice's new decoder."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tts_trainer.contract import Batch, Pass
from tts_trainer.errors import ConfigError
from tts_trainer.models.vits.encoding import Encoding, Windows
from tts_trainer.models.vits.objective import VitsObjective
from tts_trainer.models.vits.recovery import generated_speech_losses
from tts_trainer.nn.layers import length_mask
from tts_trainer.precision import at_least_float32
from tts_trainer.situation import Situation

Chosen = Mapping[str, str]  # topic -> option
Choice = tuple[str, str]  # an option, and the reason

NEAR_SEMITONES = 4  # from the voice's pitch: what its decoder already makes in ordinary intonation
FAR_BELOW_SEMITONES = 8
LOWERED_FROM = 22050  # hertz: the rate that the option `lowered` is meant for
SHORT_GPU_SECONDS = 15 * 60  # too short to train discriminators from nothing
LONG_CPU_SECONDS = 4 * 3600
MUCH_SPEECH_SECONDS = 3600


class FinetuneChoices:
    """A method for each topic. The options' values are in the recipe."""

    def __init__(self, situation: Situation) -> None:
        self.situation = situation
        self.has_hifigan = "strides" in situation.model["decoder"]
        self.lacks_posterior = any(prefix.startswith("posterior_encoder") for prefix in situation.untrained)
        if self.lacks_posterior and not self.has_hifigan:
            raise ConfigError(
                "init_from was stopped during recovery, before its new decoder had learnt anything. Resume that run, "
                "or start from the voice that it began with."
            )

    def objective(self, _: Chosen) -> Choice:
        situation = self.situation
        if situation.objective.get("discriminators") is None:
            return "spectral", "the run has no discriminators"
        if self._is_given("objective.discriminators"):
            return "adversarial", "you chose discriminators"
        if not situation.on_gpu:
            return "spectral", "discriminators are too slow on a CPU"
        if "discriminators" not in situation.networks and (situation.budget or math.inf) < SHORT_GPU_SECONDS:
            return "spectral", "the voice has no discriminators, and the budget is too short to train them"
        return "adversarial", "a GPU can afford discriminators"

    def decoder(self, chosen: Chosen) -> Choice:
        voice, corpus = self.situation.voice_pitches, self.situation.corpus_pitches
        if self._is_given("model.decoder") or self._is_given("objective._target_"):
            return "kept", "you chose the decoder or the objective"
        if not self.has_hifigan or self.situation.model["decoder"].get("source"):
            return "kept", "it has a harmonic source already, or takes none"
        if not voice or not corpus:
            return "kept", f"no pitch was found in the {'corpus' if voice else 'voice'}"
        semitones = max(min(abs(12 * math.log2(theirs / own)) for own in voice) for theirs in corpus)
        gap = f"the corpus, at {_hertz(corpus)}, is {semitones:.0f} semitones from the voice, at {_hertz(voice)}"
        if semitones <= NEAR_SEMITONES:
            return "kept", gap
        if chosen["objective"] == "adversarial":
            return "grafted", f"{gap}: it gains a harmonic source"
        is_far_below = 12 * math.log2(min(voice) / max(corpus)) > FAR_BELOW_SEMITONES
        if is_far_below and self.situation.sample_rate == LOWERED_FROM and not self._is_given("init_sample_rate"):
            return "lowered", f"{gap}: a lower sample rate lowers its pitch"
        return "kept", f"{gap}. If it comes out buzzing, start from a nearer voice"

    def recovery(self, chosen: Chosen) -> Choice:
        situation = self.situation
        if not self.lacks_posterior:
            return "none", "the voice has its posterior encoder"
        if (situation.on_gpu and chosen["objective"] == "adversarial") or (situation.budget or 0) >= LONG_CPU_SECONDS:
            return "brief", "the voice lacks its posterior encoder, and the run has many steps"
        return "full", "the voice lacks its posterior encoder, and the run has few steps"

    def frozen(self, _: Chosen) -> Choice:
        situation = self.situation
        before, now = (name.partition("-")[0] for name in (situation.voice_language, situation.corpus_language))
        if before != now:
            return "nothing", f"the voice must learn {situation.corpus_language}"
        if situation.new_symbols:
            return "nothing", f"the voice must learn {len(situation.new_symbols)} new symbol(s)"
        speech = f"{situation.corpus_seconds / 60:.1f} min of speech"
        if situation.corpus_seconds >= MUCH_SPEECH_SECONDS:
            return "nothing", f"{speech} can train every network"
        return "text", f"{speech} is too little for the text encoder"

    def precision(self, _: Chosen) -> Choice:
        if not self.situation.on_gpu and self.situation.cpu_has_bf16:
            return "bf16", "this CPU has instructions for it"
        return "usual", "the fastest that the device has"

    def _is_given(self, section: str) -> bool:
        return any(f"{key}.".startswith(f"{section}.") for key in self.situation.given)


class NewDecoderObjective(VitsObjective):
    """Trains a decoder that replaces the voice's own, and is cheap enough to decode whole clips.

    `former["decoder"]` is the replaced one. It stays frozen, and speaks while the posterior encoder is recovered.
    """

    static = True

    def __init__(self, former: Mapping[str, nn.Module], **options: Any) -> None:
        super().__init__(**options)
        self.former = nn.ModuleDict(former).requires_grad_(False)

    def passes(self, phase: str, step: int) -> Sequence[Pass]:
        (main,) = super().passes(phase, step)
        if not phase.endswith("generated speech"):
            return [main]
        return [replace(main, compute=partial(generated_speech_losses, self.model, decoder=self.former["decoder"]))]

    def reconstruct(self, batch: Batch, encoding: Encoding, starts: Tensor) -> Windows:
        fake = at_least_float32(self.model.decode(encoding.latent, encoding.speaker, encoding.pitch))
        samples = fake.shape[2]
        mask = length_mask(batch.sample_lengths, samples)
        return Windows(torch.zeros_like(starts), batch.waves[:, None, :samples], fake * mask)


def _hertz(pitches: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(f"{pitch:.0f}" for pitch in (min(pitches), max(pitches)))) + " Hz"
