"""The choices of the recipe vits_finetune."""

import math
from collections.abc import Mapping, Sequence

from tts_trainer.situation import Situation

Chosen = Mapping[str, str]  # topic -> option
Choice = tuple[str, str]  # an option, and the reason

NEAR_SEMITONES = 4  # from the voice's pitch: what its decoder already makes in ordinary intonation
SHORT_GPU_SECONDS = 15 * 60  # too short to train discriminators from nothing
LONG_CPU_SECONDS = 4 * 3600
MUCH_SPEECH_SECONDS = 3600


class FinetuneChoices:
    """A method for each topic. The options' values are in the recipe."""

    def __init__(self, situation: Situation) -> None:
        self.situation = situation
        self.has_hifigan = "strides" in situation.model["decoder"]
        self.lacks_posterior = any(prefix.startswith("posterior_encoder") for prefix in situation.untrained)

    def objective(self, _: Chosen) -> Choice:
        situation = self.situation
        if situation.objective.get("discriminators") is None:
            return "spectral", "the run has no discriminators"
        if situation.is_given("objective.discriminators"):
            return "adversarial", "you chose discriminators"
        if not situation.on_gpu:
            reason = "the paper's discriminators are too slow on a CPU"
        elif "discriminators" not in situation.networks and (situation.budget or math.inf) < SHORT_GPU_SECONDS:
            reason = "the voice has no discriminators, and the budget is too short to train the paper's"
        else:
            return "adversarial", "a GPU can afford the paper's discriminators"
        if situation.is_given("model.decoder", "objective._target_", "objective.catch_up", "optimizer.frozen"):
            return "spectral", f"{reason}, and you chose the decoder or what trains"
        if new := self._new_text():
            return "spectral", f"{reason}, and {new}"
        if not self.has_hifigan and not self.lacks_posterior:
            return "spectral", f"{reason}, and the voice's decoder is cheap already"
        return "new_decoder", reason

    def source(self, chosen: Chosen) -> Choice:
        voice, corpus = self.situation.voice_pitches, self.situation.corpus_pitches
        if chosen["objective"] == "new_decoder":
            return "unchanged", "the new decoder has one"
        if self.situation.is_given("model.decoder", "objective._target_"):
            return "unchanged", "you chose the decoder or the objective"
        if not self.has_hifigan or self.situation.model["decoder"].get("source"):
            return "unchanged", "the decoder has one already, or takes none"
        if not voice or not corpus:
            return "unchanged", f"no pitch was found in the {'corpus' if voice else 'voice'}"
        semitones = max(min(abs(12 * math.log2(theirs / own)) for own in voice) for theirs in corpus)
        gap = f"the corpus, at {_hertz(corpus)}, is {semitones:.0f} semitones from the voice, at {_hertz(voice)}"
        if semitones <= NEAR_SEMITONES:
            return "unchanged", gap
        if chosen["objective"] == "adversarial":
            return "grafted", gap
        return "unchanged", f"{gap}. If it comes out buzzing, start from a nearer voice"

    def recovery(self, chosen: Chosen) -> Choice:
        situation = self.situation
        if chosen["objective"] == "new_decoder":
            return "none", "the new decoder learns without a posterior encoder"
        if not self.lacks_posterior:
            return "none", "the voice has its posterior encoder"
        if (situation.on_gpu and chosen["objective"] == "adversarial") or (situation.budget or 0) >= LONG_CPU_SECONDS:
            return "brief", "the voice lacks its posterior encoder, and the run has many steps"
        return "full", "the voice lacks its posterior encoder, and the run has few steps"

    def frozen(self, chosen: Chosen) -> Choice:
        if chosen["objective"] == "new_decoder":
            return "text", "the new decoder learns from the voice's own prior"
        if new := self._new_text():
            return "nothing", new
        speech = f"{self.situation.corpus_seconds / 60:.1f} min of speech"
        if self.situation.corpus_seconds >= MUCH_SPEECH_SECONDS:
            return "nothing", f"{speech} can train every network"
        return "text", f"{speech} is too little for the text encoder"

    def precision(self, _: Chosen) -> Choice:
        if not self.situation.on_gpu and self.situation.cpu_has_bf16:
            return "bf16", "this CPU has instructions for it"
        return "usual", "the fastest that the device has"

    def _new_text(self) -> str | None:
        situation = self.situation
        before, now = (name.partition("-")[0] for name in (situation.voice_language, situation.corpus_language))
        if before != now:
            return f"the voice must learn {situation.corpus_language}"
        return f"the voice must learn {len(situation.new_symbols)} new symbol(s)" if situation.new_symbols else None


def _hertz(pitches: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(f"{pitch:.0f}" for pitch in (min(pitches), max(pitches)))) + " Hz"
