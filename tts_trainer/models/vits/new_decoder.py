"""Fine-tuning for little compute: the voice's frozen prior drives a new, cheap decoder towards the recordings.

The decoder learns from the latent that it gets at synthesis, stretched to each recording's durations. So no posterior
encoder is needed, and nothing is lost between it and the prior. Discriminators restore the detail that regression
from text averages away.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tts_trainer.audio.spectra import Spectrogram
from tts_trainer.contract import Batch, Losses, Pass, Phase, ShardContext
from tts_trainer.models.vits.encoding import Encoding, Windows
from tts_trainer.models.vits.objective import VitsObjective
from tts_trainer.models.vits.recovery import TRAINING_ONLY
from tts_trainer.nn.alignment import durations_to_path
from tts_trainer.nn.layers import length_mask
from tts_trainer.nn.linear_aligner import LinearAligner
from tts_trainer.precision import at_least_float32

GUESSED_STEPS = 8  # on the voice's own durations, stretched. Then the aligner learns from its own alignments
MEMORY_FRAMES = 15_000  # so that it forgets its first ones
PHRASE_TOKENS = 9
PITCH_RANGE = 0.55, 1.9  # times a clip's median; beyond lie a tracker's octave errors


@dataclass(frozen=True, kw_only=True)
class Stretched(Encoding):
    moments: Tensor  # a zero, for `LinearAligner.fit`


class NewDecoderObjective(VitsObjective):
    """`noise` is the prior's in training, and synthesis should have no more. The decoder is given whole clips."""

    replaces: Sequence[str] = ("decoder",)
    trained: Sequence[str] = ("aligner", "decoder", "duration_predictor")
    alignment_share = 0.03

    def __init__(self, noise: float, **options: Any) -> None:
        super().__init__(**options)
        if not self.model.source:
            raise ValueError("the new decoder needs a source, which excitation=harmonic gives it")
        audio, self.noise = self.model.audio, noise
        self.aligner = LinearAligner(self.aligner_width(), audio.mel_bands, memory_frames=MEMORY_FRAMES)
        halved = {name: getattr(audio, name) // 2 for name in ("fft_size", "window_length", "hop_length")}
        self.short_spectrogram = Spectrogram(replace(audio, **halved, mel_bands=audio.mel_bands * 4 // 5))

    def parameter_groups(self) -> Mapping[str, Mapping[str, nn.Module]]:
        groups = super().parameter_groups()
        return {**groups, "generator": {**groups["generator"], "aligner": self.aligner}}

    def optional_weights(self) -> Sequence[str]:
        return [*super().optional_weights(), "aligner.*"]

    def left_untrained(self) -> Sequence[str]:
        return TRAINING_ONLY if "model.posterior_encoder.input.weight" in self._fresh else ()

    def phases(self) -> Sequence[Phase]:
        start, rest = 1.0 if self.discriminators is None else self.discriminators_from, 1 - self.alignment_share
        shares = {"alignment": self.alignment_share, "reconstruction": rest * start, "adversarial": rest * (1 - start)}
        return [Phase(name, share) for name, share in shares.items() if share]

    def earlier_phases(self, settings: Mapping[str, Any], fresh: Collection[str]) -> Sequence[Phase]:
        return ()

    def passes(self, phase: str, step: int) -> Sequence[Pass]:
        if phase == "alignment":
            compute = partial(self.alignment, guessed=step < GUESSED_STEPS)
            return [Pass("main", compute, {"generator": ["aligner"]}, self.aligner.fit)]
        speakers = [] if self.model.speakers is None else ["speakers"]
        updates = {"generator": [*self.trained, *speakers]}
        if phase == "adversarial":
            updates["discriminator"] = ["discriminators"]
        return [Pass("main", partial(self.losses, adversarial=phase == "adversarial"), updates, self.aligner.fit)]

    def enter_phase(self, phase: str) -> None:
        self.model.text_encoder.eval()
        self.model.duration_predictor.eval()  # dropout would shift the rounded durations

    def aligner_width(self) -> int:
        return self.model.text_encoder.embedding.embedding_dim

    def aligner_inputs(self, batch: Batch, hidden: Tensor) -> Tensor:
        """[batch, tokens, aligner_width]"""
        return hidden.transpose(1, 2)

    def alignment(self, batch: Batch, context: ShardContext, guessed: bool) -> Losses:
        """Fits the aligner alone."""
        model, guess = self.model, None
        with torch.no_grad():
            mask = length_mask(batch.token_lengths, batch.tokens.shape[1])
            hidden, _, _ = model.text_encoder(batch.tokens, mask)
            if guessed:
                ends = model.predict_durations(hidden, mask, model.speaker_vectors(batch.speakers), 0.0, 1.0).cumsum(1)
                frames = batch.sample_lengths[:, None] // model.audio.hop_length
                guess = F.pad(ends * frames // ends[:, -1:], (1, 0)).diff()
        _, moments = self._align(batch, hidden, model.spectrogram(batch.waves, batch.sample_lengths), guess)
        return Losses({"generator": {"aligner": moments}})

    def encode(self, batch: Batch) -> Stretched:
        model, source = self.model, self.model.source
        assert source is not None
        magnitudes = model.spectrogram(batch.waves, batch.sample_lengths)
        frames = magnitudes.shape[2]  # with the padding, since each new shape compiles kernels
        speaker = model.speaker_vectors(batch.speakers)
        token_mask = length_mask(batch.token_lengths, batch.tokens.shape[1])
        hidden, mean, log_std = model.text_encoder(batch.tokens, token_mask)
        durations, moments = self._align(batch, hidden, magnitudes)
        fixed_speaker = None if speaker is None else speaker.detach()  # so that a frozen flow has no backward
        latent, mask = model.sample_latent(mean, log_std, durations, frames, fixed_speaker, self.noise)

        pitch = batch.extras["pitch"] if "pitch" in batch.extras else source.track(batch.host.waves).to(batch.waves)
        pitch = _without_octave_errors(pitch)
        predicted = model.duration_predictor.predict(hidden, token_mask, speaker, 0.0)
        sums = magnitudes.new_zeros(()), _rhythm_error(predicted, durations, token_mask)
        path, pitch_loss = durations_to_path(durations, frames), source.loss(latent, mask, speaker, pitch)
        return Stretched(magnitudes, latent, speaker, path, *sums, pitch, pitch_loss, moments=moments)

    def reconstruct(self, batch: Batch, encoding: Encoding, starts: Tensor) -> Windows:
        fake = at_least_float32(self.model.decode(encoding.latent, encoding.speaker, encoding.pitch))
        mask = length_mask(batch.sample_lengths, fake.shape[2])
        return Windows(torch.zeros_like(starts), batch.waves[:, None, : fake.shape[2]], fake * mask)

    def generator_losses(
        self, batch: Batch, context: ShardContext, encoding: Encoding, windows: Windows
    ) -> dict[str, Tensor]:
        assert isinstance(encoding, Stretched)
        losses = super().generator_losses(batch, context, encoding, windows)
        del losses["kl"]
        short = self.short_spectrogram  # keeps the consonants sharp
        error = short.log_mel(short(windows.fake[:, 0])) - short.log_mel(short(windows.real[:, 0]))
        short_mel = self.weights.mel * len(batch) / context.totals.clips * error.abs().mean()
        return {**losses, "short_mel": short_mel, "aligner": encoding.moments}

    def validate(self, batch: Batch, context: ShardContext) -> Mapping[str, Tensor]:
        return {name: value for name, value in super().validate(batch, context).items() if name != "kl"}

    def _align(
        self, batch: Batch, hidden: Tensor, magnitudes: Tensor, guess: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Returns durations [batch, tokens], and the zero that teaches them to the aligner."""
        mels, hop = self.model.spectrogram.log_mel(magnitudes) / 2, self.model.audio.hop_length
        inputs, durations, moments = self.aligner_inputs(batch, hidden), torch.zeros_like(batch.tokens), []
        for item, (tokens, samples) in enumerate(zip(batch.host.token_lengths, batch.host.sample_lengths, strict=True)):
            clip = inputs[item, :tokens], mels[item, :, : samples // hop]
            durations[item, :tokens] = self.aligner(*clip) if guess is None else guess[item, :tokens]
            moments.append(self.aligner.collect(*clip, durations[item, :tokens]))
        return durations, torch.stack(moments).sum()


def _without_octave_errors(pitch: Tensor) -> Tensor:
    median = pitch.where(pitch > 0, torch.nan).nanquantile(0.5, dim=1, keepdim=True)
    return pitch * ((pitch > PITCH_RANGE[0] * median) & (pitch < PITCH_RANGE[1] * median))


def _rhythm_error(log_frames: Tensor, durations: Tensor, mask: Tensor) -> Tensor:
    """Summed over tokens, of durations as synthesis rounds them. An error of single tokens alone rushes the speech."""
    frames = at_least_float32(log_frames).exp()
    pair = torch.cat([frames + (frames.ceil() - frames).detach(), durations[:, None].to(frames.dtype)], 1) * mask
    phrases = F.avg_pool1d(pair, PHRASE_TOKENS, 1, PHRASE_TOKENS // 2)
    errors = (item.where(mask, 1).log().diff(dim=1).square().sum() for item in (pair, phrases))
    return next(errors) + PHRASE_TOKENS * next(errors)
