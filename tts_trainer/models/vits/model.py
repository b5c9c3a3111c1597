"""The VITS networks (Kim, Kong and Son 2021, arXiv:2106.06103): synthesis and voice conversion.

Tensors are [batch, channels, time], and masks [batch, 1, time].
"""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tts_trainer.audio.spectra import AudioSettings, Spectrogram
from tts_trainer.contract import Batch, SpeechModel
from tts_trainer.errors import ConfigError
from tts_trainer.models.vits.durations import DeterministicDurationPredictor, StochasticDurationPredictor
from tts_trainer.models.vits.hifigan import HifiGanDecoder
from tts_trainer.models.vits.istft import IstftDecoder
from tts_trainer.models.vits.latent import Flow, PosteriorEncoder
from tts_trainer.models.vits.source import HarmonicSource
from tts_trainer.models.vits.text_encoder import TextEncoder
from tts_trainer.nn.alignment import durations_to_path, paced
from tts_trainer.nn.conditions import Conditions, Offset, SpeakerTable
from tts_trainer.nn.layers import length_mask

DURATION_NOISE = 0.8
CONDITION_CHANNELS = 64  # the speaker_channels of a voice that has one speaker and conditions
MAX_TOKEN_SECONDS = 10  # an untrained predictor could otherwise ask for hours of audio
LOWEST_PITCH, HIGHEST_PITCH = 0.5, 2.0  # times the predicted one
# Weights that synthesis never uses. The first coupling changes only the channel that it discards.
TRAINING_ONLY = (
    "posterior_encoder.",
    "duration_predictor.duration_condition.",
    "duration_predictor.posterior_flow.",
    "duration_predictor.flow.couplings.0.",
)
POSTERIOR_INPUT = "model.posterior_encoder.input.weight"  # fresh if a voice came without its posterior encoder


class Speech(NamedTuple):
    waves: Tensor  # [batch, 1, samples]; not silent past an item's end
    durations: Tensor  # [batch, tokens], in frames


class Utterance(NamedTuple):
    wave: Tensor  # [samples]
    durations: Tensor  # [tokens], in frames


class Vits(SpeechModel):
    """The networks of a VITS voice. With `speaker_channels=0` there is one speaker, and no speaker table."""

    def __init__(
        self,
        audio: AudioSettings,
        speaker_count: int,
        speaker_channels: int,
        text_encoder: TextEncoder,
        posterior_encoder: PosteriorEncoder,
        flow: Flow,
        duration_predictor: StochasticDurationPredictor | DeterministicDurationPredictor,
        decoder: HifiGanDecoder | IstftDecoder,
        conditions: Conditions | None = None,
    ) -> None:
        super().__init__()
        if decoder.hop_length != audio.hop_length:
            raise ValueError(
                f"audio.hop_length is {audio.hop_length}, but the decoder makes {decoder.hop_length} samples a frame. "
                f"Set audio.hop_length={decoder.hop_length}, or make the product of model.decoder.strides (for the "
                f"inverse-STFT decoder, spectra_per_frame times fft_hop) {audio.hop_length}"
            )
        self.audio = audio
        self.spectrogram = Spectrogram(audio)
        self.text_encoder = text_encoder
        self.posterior_encoder = posterior_encoder
        self.flow = flow
        self.duration_predictor = duration_predictor
        self.decoder = decoder
        self._decoder_takes_pitch = len(inspect.signature(decoder.forward).parameters) > 2  # a subclass's may not
        self.speakers = SpeakerTable(speaker_count, speaker_channels, conditions) if speaker_channels else None

    @property
    def source(self) -> HarmonicSource | None:
        return getattr(self.decoder, "source", None)  # a decoder of one's own need not know of it

    @classmethod
    def has_speaker_table(cls, config: Mapping[str, Any]) -> bool:
        return config.get("speaker_channels") != 0

    @classmethod
    def adapt_inherited_config(cls, inherited: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
        """Gives a single-speaker voice the run's speaker inputs, and a HiFi-GAN decoder the run's harmonic source.

        All parts then agree on the widths between them.
        """
        decoder, source = inherited["decoder"], own["decoder"].get("source")
        if source and "strides" in decoder and "strides" in own["decoder"]:
            inherited = {**inherited, "decoder": {**decoder, "source": decoder.get("source") or source}}
        if inherited["text_encoder"].get("knows_speaker"):
            inherited = {**inherited, "text_encoder": {"speaker_channels": 0, **inherited["text_encoder"]}}
        widths = {"speaker_channels": inherited.get("speaker_channels") or own.get("speaker_channels", 0)}
        if "latent_channels" in inherited["flow"]:
            widths["latent_channels"] = inherited["flow"]["latent_channels"]

        def fitted(config: Mapping[str, Any]) -> dict[str, Any]:
            return {key: fitted(v) if isinstance(v, Mapping) else widths.get(key, v) for key, v in config.items()}

        return fitted(inherited)

    @classmethod
    def with_conditions(cls, config: Mapping[str, Any], conditions: Mapping[str, Any]) -> dict[str, Any]:
        """Conditions enter where the speaker does, so a voice of one speaker gains those inputs."""
        if not cls.has_speaker_table(config):
            config = cls.adapt_inherited_config(config, {**config, "speaker_channels": CONDITION_CHANNELS})
        return super().with_conditions(config, conditions)

    def speaker_vectors(self, ids: Tensor, offset: Offset = 0.0) -> Tensor | None:
        return None if self.speakers is None else self.speakers(ids, offset)[:, :, None]

    def speakers_of(self, batch: Batch) -> Tensor | None:
        """Returns the vectors of a batch's speakers, moved by each clip's conditions."""
        offset = 0.0 if self.speakers is None else self.speakers.offsets(batch.speakers, batch.extras)
        return self.speaker_vectors(batch.speakers, offset)

    def encode_text(self, tokens: Tensor, mask: Tensor, speaker: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Calls the text encoder, with the speaker only if it has an input for one. A subclass's may not take it."""
        knows_speaker = getattr(self.text_encoder, "speaker", None) is not None
        return self.text_encoder(tokens, mask, speaker) if knows_speaker else self.text_encoder(tokens, mask)

    def forward(
        self,
        tokens: Tensor,
        token_lengths: Tensor,
        speakers: Tensor,
        noise: float | Tensor,
        duration_noise: float | Tensor,
        length_scale: float | Tensor,
        durations: Tensor | None = None,
        pitch: float = 1.0,
        offset: Offset = 0.0,
    ) -> Speech:
        """Speaks a padded batch of tokens [batch, tokens], with the predicted durations unless they are given."""
        speaker = self.speaker_vectors(speakers, offset)
        token_mask = length_mask(token_lengths, tokens.shape[1])
        hidden, mean, log_std = self.encode_text(tokens, token_mask, speaker)
        if durations is None:
            durations = self.predict_durations(hidden, token_mask, speaker, duration_noise, length_scale)
        latent, _ = self.sample_latent(mean, log_std, durations, durations.sum(1).max().clamp(min=1), speaker, noise)
        return Speech(self.decode(latent, speaker, self._scaled_pitch(latent, speaker, pitch)), durations)

    def decode(self, latent: Tensor, speaker: Tensor | None, pitch: Tensor | None = None) -> Tensor:
        """Waves [batch, 1, samples]. `pitch`, in hertz [batch, frames], replaces what the decoder's source predicts."""
        if pitch is None or not self._decoder_takes_pitch:
            return self.decoder(latent, speaker)
        return self.decoder(latent, speaker, pitch)

    def _scaled_pitch(self, latent: Tensor, speaker: Tensor | None, scale: float) -> Tensor | None:
        if scale == 1:
            return None
        if self.source is None or not self._decoder_takes_pitch:
            raise ConfigError("pitch needs a decoder that follows a harmonic source. Train with excitation=harmonic.")
        if not LOWEST_PITCH <= scale <= HIGHEST_PITCH:
            raise ConfigError(f"pitch is a factor from {LOWEST_PITCH} to {HIGHEST_PITCH}, such as 1.1, not {scale}.")
        return scale * self.source.predict(latent, speaker)

    def predict_durations(
        self, hidden: Tensor, mask: Tensor, speaker: Tensor | None, noise: float | Tensor, length_scale: float | Tensor
    ) -> Tensor:
        """Returns each token's duration in whole frames: [batch, tokens]."""
        longest = MAX_TOKEN_SECONDS * self.audio.sample_rate / self.audio.hop_length
        frames = self.duration_predictor.predict(hidden, mask, speaker, noise).exp().clamp(max=longest)
        return ((frames * length_scale).ceil() * mask)[:, 0].long()

    def sample_latent(
        self,
        mean: Tensor,
        log_std: Tensor,
        durations: Tensor,
        frames: int | Tensor,
        speaker: Tensor | None,
        noise: float | Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Samples the tokens' prior at these durations, and returns the decoder's input with its mask."""
        path = durations_to_path(durations, frames).transpose(1, 2).to(mean.dtype)
        mask = path.sum(1, keepdim=True) > 0
        mean, log_std = mean @ path, log_std @ path
        return self.flow.inverse(mean + torch.randn_like(mean) * log_std.exp() * noise, mask, speaker) * mask, mask

    def synthesize(
        self,
        tokens: Tensor,
        speaker: int,
        *,
        speed: float = 1.0,
        noise: float = 0.667,
        duration_noise: float = DURATION_NOISE,
        pitch: float = 1.0,
        offset: Offset = 0.0,
    ) -> Tensor:
        return self.synthesize_batch(
            [tokens], speaker, speed=speed, noise=noise, duration_noise=duration_noise, pitch=pitch, offset=offset
        )[0].wave

    def timed_passage(
        self, sentences: Iterable[Tensor], speaker: int, **options: Any
    ) -> Iterator[tuple[Tensor, Tensor]]:
        speed, noise = options.pop("speed", 1.0), options.get("duration_noise", DURATION_NOISE)
        for tokens in sentences:
            frames = due = None
            if speed != 1:
                mask = length_mask(tokens.new_tensor([len(tokens)]), len(tokens))
                vector = self.speaker_vectors(tokens.new_tensor([speaker]), options.get("offset", 0.0))
                hidden, _, _ = self.encode_text(tokens[None], mask, vector)
                frames, due = paced(self.predict_durations(hidden, mask, vector, noise, 1.0)[0], speed)
            (said,) = self.synthesize_batch(
                [tokens], speaker, durations=None if frames is None else [frames], **options
            )
            yield said.wave, (said.durations if due is None else due) * self.audio.hop_length

    def synthesize_batch(
        self,
        sentences: Sequence[Tensor],
        speakers: int | Sequence[int],
        *,
        speed: float = 1.0,
        noise: float = 0.667,
        duration_noise: float = DURATION_NOISE,
        durations: Sequence[Tensor] | None = None,
        pitch: float = 1.0,
        offset: Offset = 0.0,
    ) -> list[Utterance]:
        """Speaks several sentences [tokens] at once. `durations`, in frames, replace the predicted ones and `speed`.

        The decoder sees the padding, so the last frames of a shorter sentence differ a little from what it is alone.
        """
        lengths = [len(sentence) for sentence in sentences]
        ids = list(speakers) if isinstance(speakers, Sequence) else [speakers] * len(lengths)
        if not lengths or not all(lengths) or len(ids) != len(lengths):
            raise ValueError("Give at least one sentence, none of them empty, and one speaker or one for each.")
        tokens, given = pad_sequence(list(sentences), batch_first=True), None
        if durations is not None:
            given = pad_sequence(list(durations), batch_first=True).to(tokens.device)
            if [len(item) for item in durations] != lengths or given.is_floating_point() or given.min() < 0:
                raise ValueError("durations must give each token of each sentence a whole number of frames, 0 or more.")
        options = {"offset": offset} if isinstance(offset, Tensor) else {}  # a subclass's forward may lack it
        speech = self(
            tokens, *tokens.new_tensor([lengths, ids]), noise, duration_noise, 1 / speed, given, pitch, **options
        )
        ends = (speech.durations.sum(1) * self.audio.hop_length).tolist()
        return [
            Utterance(wave[0, :end], frames[:length])
            for wave, frames, end, length in zip(speech.waves, speech.durations, ends, lengths, strict=True)
        ]

    def convert_spectra(
        self, magnitudes: Tensor, frame_lengths: Tensor, sources: Tensor, targets: Tensor, pitch: Tensor | None = None
    ) -> Tensor:
        """Converts spectrograms [batch, bins, frames] of the speakers `sources` to waveforms of the `targets`.

        With a harmonic source, the recordings' `pitch` [batch, frames] gives the melody.
        """
        mask = length_mask(frame_lengths, magnitudes.shape[2])
        source, target = self.speaker_vectors(sources), self.speaker_vectors(targets)
        latent, _, _ = self.posterior_encoder(magnitudes, mask, source)
        if self.source and pitch is not None:
            latent = latent + self.source.melody(pitch)
        return self.decoder(self.flow.inverse(self.flow(latent, mask, source), mask, target) * mask, target)

    def convert(self, wave: Tensor, source: int, target: int) -> Tensor:
        """Converts one recording [samples] from the speaker `source` to the speaker `target`."""
        magnitudes = self.spectrogram(wave[None])
        frames, sources, targets = torch.tensor([[magnitudes.shape[2]], [source], [target]], device=wave.device)
        pitch = self.source.track(wave[None]) if self.source else None
        return self.convert_spectra(magnitudes, frames, sources, targets, pitch)[0, 0]
