"""Objectives for little compute, in which the text drives a new, cheap decoder with no posterior encoder.

A linear aligner gives each recording's durations within seconds. The decoder then learns from the latent that it gets
at synthesis, stretched to those durations, and discriminators restore the detail that regression averages away.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from tts_trainer.audio.spectra import Spectrogram
from tts_trainer.contract import Batch, Losses, Pass, Phase, ShardContext
from tts_trainer.models.vits.base import AlignedLatent, BaseObjective, Windows
from tts_trainer.models.vits.model import POSTERIOR_INPUT, TRAINING_ONLY
from tts_trainer.nn.alignment import durations_to_path
from tts_trainer.nn.layers import length_mask
from tts_trainer.nn.linear_aligner import LinearAligner, with_neighbours
from tts_trainer.precision import at_least_float32

GUESSED_STEPS = 8  # on the voice's own durations, stretched. Then the aligner learns from its own alignments
MEMORY_FRAMES = 15_000  # so that the aligner forgets its first alignments
PHRASE_TOKENS = 9
PITCH_RANGE = 0.55, 1.9  # times a clip's median; beyond lie a tracker's octave errors


@dataclass(frozen=True)
class StretchedPrior(AlignedLatent):
    """A sample of the text's prior, at the recordings' durations."""

    statistics: Mapping[str, Tensor]  # for `LinearAligner.fit`


class PosteriorFreeObjective(BaseObjective):
    """Decodes whole clips from the prior, sampled with `noise`. Synthesis should use no more noise than that."""

    trained: Sequence[str]  # the parts that learn, beside the speaker table
    alignment_share: float  # of the run, in which only the aligner is fitted

    def __init__(self, noise: float = 0.0, **options: Any) -> None:
        super().__init__(**options)
        if not self.model.source:
            raise ValueError("the new decoder needs a source, which excitation=harmonic gives it")
        if self.alignment_noise or self.duration_discriminator:
            raise ValueError("alignment_noise and duration_discriminator need the paper's objective, VitsObjective")
        audio, self.noise = self.model.audio, noise
        self.aligner = LinearAligner(self.aligner_width(), audio.mel_bands, memory_frames=MEMORY_FRAMES)
        halved = {name: getattr(audio, name) // 2 for name in ("fft_size", "window_length", "hop_length")}
        self.short_spectrogram = Spectrogram(replace(audio, **halved, mel_bands=audio.mel_bands * 4 // 5))

    @abstractmethod
    def aligner_width(self) -> int: ...

    @abstractmethod
    def aligner_inputs(self, batch: Batch, hidden: Tensor) -> Tensor:
        """Returns what the aligner predicts each token's sound from: [batch, tokens, aligner_width]."""

    def optional_weights(self) -> Sequence[str]:
        return [*super().optional_weights(), "aligner.*"]

    def phases(self) -> Sequence[Phase]:
        start, rest = 1.0 if self.discriminators is None else self.discriminators_from, 1 - self.alignment_share
        shares = {"alignment": self.alignment_share, "reconstruction": rest * start, "adversarial": rest * (1 - start)}
        return [Phase(name, share) for name, share in shares.items() if share]

    def passes(self, phase: str, step: int) -> Sequence[Pass]:
        if phase == "alignment":
            return [Pass("main", partial(self.alignment, guessed=step < GUESSED_STEPS), {})]
        updates = {"generator": [*self.trained, *([] if self.model.speakers is None else ["speakers"])]}
        if phase == "adversarial":
            updates["discriminator"] = ["discriminators"]
        return [Pass("main", partial(self.losses, adversarial=phase == "adversarial"), updates)]

    def enter_phase(self, phase: str) -> None:
        self.model.text_encoder.train("text_encoder" in self.trained)
        self.model.duration_predictor.eval()  # dropout would shift the rounded durations

    def after_pass(self, name: str, statistics: Mapping[str, Any]) -> None:
        self.aligner.fit(statistics)

    @torch.no_grad()
    def alignment(self, batch: Batch, context: ShardContext, guessed: bool) -> Losses:
        """Returns the aligner's statistics alone."""
        model, speaker, guess = self.model, self.model.speakers_of(batch), None
        mask = length_mask(batch.token_lengths, batch.tokens.shape[1])
        hidden, _, _ = model.encode_text(batch.tokens, mask, speaker)
        if guessed:
            ends = model.predict_durations(hidden, mask, speaker, 0.0, 1.0).cumsum(1)
            frames = batch.sample_lengths[:, None] // model.audio.hop_length
            guess = F.pad(ends * frames // ends[:, -1:], (1, 0)).diff()
        return Losses({}, self._align(batch, hidden, model.spectrogram(batch.waves, batch.sample_lengths), guess)[1])

    def losses(self, batch: Batch, context: ShardContext, adversarial: bool = True) -> Losses:
        encoding = self.encode(batch)
        fake = at_least_float32(self.model.decode(encoding.latent, encoding.speaker, encoding.pitch))
        real, mask = batch.waves[:, None, : fake.shape[2]], length_mask(batch.sample_lengths, fake.shape[2])
        windows = Windows(torch.zeros_like(batch.speakers), real, fake * mask)
        groups = {"generator": self.generator_losses(batch, context, encoding, windows)}
        if adversarial:
            self.add_adversarial_losses(groups, context, windows)
        return Losses(groups, encoding.statistics)

    def encode(self, batch: Batch) -> StretchedPrior:
        model, source = self.model, self.model.source
        assert source is not None
        magnitudes = model.spectrogram(batch.waves, batch.sample_lengths)
        frames = magnitudes.shape[2]  # with the padding, since each new shape compiles kernels
        speaker = model.speakers_of(batch)
        token_mask = length_mask(batch.token_lengths, batch.tokens.shape[1])
        hidden, mean, log_std = model.encode_text(batch.tokens, token_mask, speaker)
        durations, statistics = self._align(batch, hidden, magnitudes)
        fixed_speaker = None if speaker is None else speaker.detach()  # so that a frozen flow has no backward
        latent, mask = model.sample_latent(mean, log_std, durations, frames, fixed_speaker, self.noise)

        pitch = _without_octave_errors(self.recorded_pitch(batch))
        predicted = model.duration_predictor.predict(hidden, token_mask, speaker, 0.0)
        duration_loss = _rhythm_error(predicted, durations, token_mask)
        path, pitch_loss = durations_to_path(durations, frames), source.loss(latent, mask, speaker, pitch)
        return StretchedPrior(magnitudes, latent, speaker, path, duration_loss, pitch, pitch_loss, statistics)

    def generator_losses(
        self, batch: Batch, context: ShardContext, encoding: StretchedPrior, windows: Windows
    ) -> dict[str, Tensor]:
        """Returns the weighted losses that need no discriminator. Here the windows are whole clips."""
        long, short = self.model.spectrogram, self.short_spectrogram  # short spectra keep the consonants sharp
        weight, clips = self.weights.mel, context.totals.clips
        real, fake = windows.real[:, 0], windows.fake[:, 0]
        error = long.log_mel(long(fake)) - long.log_mel(encoding.magnitudes.contiguous())
        losses = {
            "mel": weight * (len(batch) / clips) * error.abs().mean(),
            "duration": self.weights.duration * encoding.duration_loss / context.totals.tokens,
            **self.optional_losses(context, encoding, real, fake),
        }
        error = short.log_mel(short(windows.fake[:, 0])) - short.log_mel(short(real))
        return {**losses, "short_mel": weight * len(batch) / clips * error.abs().mean()}

    def _align(
        self, batch: Batch, hidden: Tensor, magnitudes: Tensor, guess: Tensor | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Returns durations [batch, tokens], and the statistics that fit the aligner to them."""
        mels, hop = self.model.spectrogram.log_mel(magnitudes) / 2, self.model.audio.hop_length
        inputs, durations, clips = self.aligner_inputs(batch, hidden), torch.zeros_like(batch.tokens), []
        for item, (tokens, samples) in enumerate(zip(batch.host.token_lengths, batch.host.sample_lengths, strict=True)):
            text, mel = inputs[item, :tokens], mels[item, :, : samples // hop]
            durations[item, :tokens] = self.aligner(text, mel) if guess is None else guess[item, :tokens]
            clips.append((text, mel, durations[item, :tokens]))
        return durations, self.aligner.statistics(clips)


class NewDecoderObjective(PosteriorFreeObjective):
    """Fine-tunes a voice by training a new decoder on its frozen prior."""

    replaces = ("decoder",)
    trained = ("decoder", "duration_predictor")
    alignment_share = 0.03

    def left_untrained(self) -> Sequence[str]:
        return TRAINING_ONLY if POSTERIOR_INPUT in self.fresh.weights else ()

    def aligner_width(self) -> int:
        return self.model.text_encoder.embedding.embedding_dim

    def aligner_inputs(self, batch: Batch, hidden: Tensor) -> Tensor:
        return hidden.mT


class DirectObjective(PosteriorFreeObjective):
    """Trains a voice from scratch, with the text encoder driving the decoder as in JETS (arXiv:2203.16852)."""

    trained = ("decoder", "duration_predictor", "text_encoder", "flow")
    alignment_share = 0.01

    def left_untrained(self) -> Sequence[str]:
        return TRAINING_ONLY

    def aligner_width(self) -> int:
        return 3 * self.model.text_encoder.embedding.num_embeddings

    def aligner_inputs(self, batch: Batch, hidden: Tensor) -> Tensor:
        """Returns the tokens themselves, since a text encoder that is learning would confirm its own mistakes."""
        return with_neighbours(batch.tokens, self.model.text_encoder.embedding.num_embeddings)


class TrainedPriorObjective(DirectObjective):
    """Fine-tunes a voice whose text encoder and flow learn beside a new decoder, as another language needs."""

    replaces = ("decoder",)


def _without_octave_errors(pitch: Tensor) -> Tensor:
    median = pitch.where(pitch > 0, torch.nan).nanquantile(0.5, dim=1, keepdim=True)
    return pitch * ((pitch > PITCH_RANGE[0] * median) & (pitch < PITCH_RANGE[1] * median))


def _rhythm_error(log_frames: Tensor, durations: Tensor, mask: Tensor) -> Tensor:
    """Returns the summed error of rounded durations, by token and by phrase. Tokens alone would rush the speech."""
    frames = at_least_float32(log_frames).exp()
    pair = torch.cat([frames + (frames.ceil() - frames).detach(), durations[:, None].to(frames.dtype)], 1) * mask
    phrases = F.avg_pool1d(pair, PHRASE_TOKENS, 1, PHRASE_TOKENS // 2)
    errors = (item.where(mask, 1).log().diff(dim=1).square().sum() for item in (pair, phrases))
    return next(errors) + PHRASE_TOKENS * next(errors)
