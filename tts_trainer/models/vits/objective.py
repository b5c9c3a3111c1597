"""How VITS is trained.

Departures from the paper:
- The generator's and the discriminators' gradients come from one forward, at the same weights. The original
  updates the discriminators first, and runs them again.
- A run may begin without the discriminators, or have none, and may add losses on spectra and on periodicity.
- A decoder with a harmonic source is given the recordings' pitch, and its predictor has a loss of its own.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tts_trainer.audio.spectra import Magnitudes
from tts_trainer.contract import Batch, InputLimits, Losses, Objective, Pass, Phase, ShardContext, Static
from tts_trainer.models.vits.durations import DurationFlow, SeparableNetwork
from tts_trainer.models.vits.encoding import Encoding, Windows, alignment_scores
from tts_trainer.models.vits.model import Vits
from tts_trainer.models.vits.recovery import TRAINING_ONLY, CatchUp, generated_speech_losses, plan_phases
from tts_trainer.nn.alignment import durations_to_path, search_durations
from tts_trainer.nn.discriminators import Discriminators
from tts_trainer.nn.layers import crop, length_mask, require_at_least
from tts_trainer.nn.losses import (
    PERIODICITY_STFT,
    adversarial_loss,
    discriminator_loss,
    periodicity_loss,
    spectral_loss,
)
from tts_trainer.precision import at_least_float32, full_precision


@dataclass(frozen=True)
class LossWeights:
    mel: float
    spectral: float
    kl: float
    duration: float
    adversarial: float
    feature: float
    periodicity: float = 0.0
    pitch: float = 0.0


class VitsObjective(Objective):
    model: Vits
    static = True  # not inherited: a subclass whose losses keep the rules of `Static` says so again

    def __init__(
        self,
        model: Vits,
        discriminators: Discriminators | None,
        discriminators_from: float,
        window_frames: int,
        spectral_fft_sizes: Sequence[int],
        weights: LossWeights,
        catch_up: CatchUp | None = None,
        token_multiple: int = 1,
        pad_to_class: bool = False,
    ) -> None:
        super().__init__(model)
        if not 0 <= discriminators_from < 1:
            raise ValueError(
                f"discriminators_from is a share of the run from 0 to below 1, not {discriminators_from}. "
                "To train without them, pass discriminators=none"
            )
        longest = max([model.audio.fft_size, *spectral_fft_sizes, PERIODICITY_STFT[0] if weights.periodicity else 0])
        if window_frames * model.audio.hop_length < longest:
            raise ValueError(f"window_frames ({window_frames}) must cover the longest FFT, of {longest} samples")
        if weights.spectral and not spectral_fft_sizes:
            raise ValueError("weights.spectral needs spectral_fft_sizes, such as [256,512,1024]")
        if model.source and not weights.pitch:
            raise ValueError("the decoder's source needs weights.pitch, such as 20, or its predictor never learns")
        require_at_least(1, token_multiple=token_multiple)
        require_at_least(4, spectral_fft_sizes=spectral_fft_sizes)
        self.discriminators = discriminators
        self.discriminators_from = discriminators_from
        self.window_frames = window_frames
        self.weights = weights
        self.catch_up = catch_up
        self.token_multiple = token_multiple
        self.pad_to_class = pad_to_class
        self._fresh: frozenset[str] = frozenset()
        self.resolutions = nn.ModuleList(Magnitudes(size, size, size // 4) for size in spectral_fft_sizes)
        self.periodicity_stft = Magnitudes(*PERIODICITY_STFT)

    def limits(self) -> InputLimits:
        return InputLimits(
            self.model.audio.sample_rate,
            self.model.audio.hop_length,
            multi_speaker=self.model.speakers is not None,
            min_frames=self.window_frames,
            pitch_hop=self.model.audio.hop_length if self.model.source else None,
            token_multiple=self.token_multiple,
            pad_to_class=self.pad_to_class,
            speakers_advice="Use a multi-speaker recipe, such as recipe=vits_ms",
        )

    def parameter_groups(self) -> Mapping[str, Mapping[str, nn.Module]]:
        generator = {name: part for name, part in self.model.named_children() if name != "spectrogram"}
        if self.discriminators is None:
            return {"generator": generator}
        return {"generator": generator, "discriminator": {"discriminators": self.discriminators}}

    def compilable(self) -> Sequence[nn.Module]:
        model = self.model
        durations = [
            part for part in model.duration_predictor.children() if isinstance(part, SeparableNetwork | DurationFlow)
        ]
        return [model.text_encoder, model.posterior_encoder, model.flow, model.decoder, *durations]

    def optional_weights(self) -> Sequence[str]:
        grafts = "model.*.speaker.*", "model.decoder.source*"
        return [*(f"model.{prefix}*" for prefix in TRAINING_ONLY), *grafts, "discriminators.*"]

    def note_fresh(self, names: Collection[str]) -> None:
        self._fresh = frozenset(names)
        for name, parameter in self.named_parameters():
            # A new speaker input starts silent, so that a single-speaker voice sounds as it did.
            if name in self._fresh and ".speaker." in name and not name.endswith("original1"):
                nn.init.zeros_(parameter)

    def phases(self) -> Sequence[Phase]:
        start = 1.0 if self.discriminators is None else self.discriminators_from
        return plan_phases(self.catch_up, start, self._fresh)

    def earlier_phases(self, settings: Mapping[str, Any], fresh: Collection[str]) -> Sequence[Phase]:
        if not settings.get("catch_up"):
            return ()
        start = settings["discriminators_from"] if settings.get("discriminators") else 1.0
        return plan_phases(CatchUp(**settings["catch_up"]), start, fresh)

    def passes(self, phase: str, step: int) -> Sequence[Pass]:
        groups = {group: list(parts) for group, parts in self.parameter_groups().items()}
        static = Static(self._draw_windows) if vars(type(self)).get("static") else None
        if phase.startswith("recovery"):
            compute = partial(self.losses, adversarial=False)
            if phase.endswith("generated speech"):
                compute = partial(generated_speech_losses, self.model)
            missing = {"generator": ["posterior_encoder", "duration_predictor"]}
            return [Pass("main", compute, missing, self._spare_loaded, static)]
        trained = {"reconstruction": ["generator"], "discriminator warm-up": ["discriminator"]}.get(phase, list(groups))
        compute = partial(self.losses, adversarial="discriminator" in trained)
        return [Pass("main", compute, {group: groups[group] for group in trained}, static=static)]

    def enter_phase(self, phase: str) -> None:
        if phase.startswith("recovery"):
            self.model.eval()  # the frozen voice speaks without dropout

    def encode(self, batch: Batch) -> Encoding:
        model = self.model
        speaker = model.speaker_vectors(batch.speakers)
        magnitudes = model.spectrogram(batch.waves, batch.sample_lengths)
        frame_lengths = batch.sample_lengths // model.audio.hop_length
        frame_mask = length_mask(frame_lengths, magnitudes.shape[2])
        token_mask = length_mask(batch.token_lengths, batch.tokens.shape[1])

        hidden, mean, log_std = model.text_encoder(batch.tokens, token_mask)
        latent, _, posterior_log_std = model.posterior_encoder(magnitudes, frame_mask, speaker)
        pitch = pitch_loss = None
        if source := model.source:  # the loader has the pitch in its cache; a batch of one's own may lack it
            pitch = batch.extras["pitch"] if "pitch" in batch.extras else source.track(batch.host.waves).to(batch.waves)
            latent = latent + source.melody(pitch)
            pitch_loss = source.loss(latent, frame_mask, speaker, pitch)
        flowed = model.flow(latent, frame_mask, speaker)

        with full_precision(latent.device):
            flowed, mean, log_std = map(at_least_float32, (flowed, mean, log_std))
            with torch.no_grad():
                scores = alignment_scores(flowed, mean, log_std)
            durations = search_durations(scores, frame_lengths, batch.token_lengths)
            path = durations_to_path(durations, latent.shape[2]).to(mean.dtype)
            mean, log_std = mean @ path.transpose(1, 2), log_std @ path.transpose(1, 2)
            kl = log_std - posterior_log_std - 0.5 + 0.5 * (flowed - mean).square() * (-2 * log_std).exp()

        duration_loss = model.duration_predictor.loss(hidden, token_mask, speaker, durations)
        sums = (kl * frame_mask).sum(), duration_loss.sum()
        return Encoding(magnitudes, latent, speaker, path, *sums, pitch, pitch_loss)

    def reconstruct(self, batch: Batch, encoding: Encoding, starts: Tensor) -> Windows:
        """Decodes one window of each clip, from the frames `starts` [batch]."""
        hop = self.model.audio.hop_length
        pitch = None if encoding.pitch is None else crop(encoding.pitch[:, None], starts, self.window_frames)[:, 0]
        fake = self.model.decode(crop(encoding.latent, starts, self.window_frames), encoding.speaker, pitch)
        real = crop(batch.waves[:, None], starts * hop, self.window_frames * hop)
        return Windows(starts, real, at_least_float32(fake))

    def generator_losses(
        self, batch: Batch, context: ShardContext, encoding: Encoding, windows: Windows
    ) -> dict[str, Tensor]:
        """The weighted losses that need no discriminator. Override it to add one on the latent or on the wave.

        The shards' losses are summed, so each is divided by one of `context.totals`.
        """
        spectrogram, weights, share = self.model.spectrogram, self.weights, len(batch) / context.totals.clips
        real, fake = windows.real[:, 0], windows.fake[:, 0]
        frames = real.shape[1] // self.model.audio.hop_length
        target = spectrogram.log_mel(crop(encoding.magnitudes, windows.starts, frames))
        losses = {
            "mel": weights.mel * share * (spectrogram.log_mel(spectrogram(fake)) - target).abs().mean(),
            "kl": weights.kl * encoding.kl / context.totals.frames,
            "duration": weights.duration * encoding.duration_loss / context.totals.tokens,
        }
        if encoding.pitch_loss is not None:
            losses["pitch"] = weights.pitch * encoding.pitch_loss / context.totals.frames
        if weights.spectral:
            distances = [spectral_loss(stft(fake), stft(real)) for stft in self.resolutions]
            losses["spectral"] = weights.spectral * share * torch.stack(distances).mean()
        if weights.periodicity:
            magnitudes = self.periodicity_stft(fake), self.periodicity_stft(real)
            losses["periodicity"] = weights.periodicity * share * periodicity_loss(*magnitudes)
        return losses

    def losses(self, batch: Batch, context: ShardContext, adversarial: bool = True) -> Losses:
        """Every loss of one shard. The decoder and the discriminators see one random window of each clip."""
        starts = context.drawn(self._draw_windows, batch)["starts"]
        encoding = self.encode(batch)
        windows = self.reconstruct(batch, encoding, starts)
        generator = self.generator_losses(batch, context, encoding, windows)
        if not adversarial or self.discriminators is None:
            return Losses({"generator": generator})

        weights, share = self.weights, len(batch) / context.totals.clips
        real_maps, fake_maps = self.discriminators.compare(windows.real, windows.fake)
        generator["adversarial"] = weights.adversarial * share * adversarial_loss(fake_maps)
        generator["feature"] = weights.feature * share * self.discriminators.feature_loss(real_maps, fake_maps)
        discriminator = {"discriminator": share * discriminator_loss(real_maps, fake_maps)}
        return Losses({"generator": generator, "discriminator": discriminator})

    def validate(self, batch: Batch, context: ShardContext) -> Mapping[str, Tensor]:
        """Unweighted losses, with the mel error taken over whole clips."""
        encoding, error = self.encode(batch), batch.waves.new_zeros(())
        for item in range(len(batch)):  # one at a time: whole waves would need more memory than a training step
            real, fake = self._reconstructed_mels(batch, encoding, item)
            error += (real - fake).abs().mean(0).sum()
        frames, tokens = context.totals.frames, context.totals.tokens
        losses = {"mel": error / frames, "kl": encoding.kl / frames, "duration": encoding.duration_loss / tokens}
        return losses if encoding.pitch_loss is None else {**losses, "pitch": encoding.pitch_loss / frames}

    def pictures(self, batch: Batch, context: ShardContext) -> Mapping[str, Tensor]:
        encoding = self.encode(batch)
        real, fake = self._reconstructed_mels(batch, encoding, 0)
        alignment = encoding.path[0, : real.shape[1], : int(batch.host.token_lengths[0])].T
        return {"alignment": alignment, "spectrogram/recording": real, "spectrogram/reconstruction": fake}

    def _spare_loaded(self) -> None:
        """The duration predictor mixes missing weights with ones that synthesis uses."""
        for name, parameter in self.model.named_parameters():
            if not name.startswith(TRAINING_ONLY):
                parameter.grad = None

    def _draw_windows(self, batch: Batch, context: ShardContext) -> dict[str, np.ndarray]:
        frames = batch.host.sample_lengths.numpy() // self.model.audio.hop_length
        if frames.min() < self.window_frames:
            raise ValueError(
                f"{batch.clips[frames.argmin()]} has under {self.window_frames} frames. Pad it with zeros."
            )
        return {"starts": context.rng.integers(0, frames - self.window_frames, endpoint=True)}

    def _reconstructed_mels(self, batch: Batch, encoding: Encoding, item: int) -> tuple[Tensor, Tensor]:
        frames, spectrogram = (
            int(batch.host.sample_lengths[item]) // self.model.audio.hop_length,
            self.model.spectrogram,
        )
        speaker = None if encoding.speaker is None else encoding.speaker[item, None]
        pitch = None if encoding.pitch is None else encoding.pitch[item, None, :frames]
        wave = self.model.decode(encoding.latent[item, None, :, :frames], speaker, pitch)
        return spectrogram.log_mel(encoding.magnitudes[item, :, :frames]), spectrogram.log_mel(spectrogram(wave[0])[0])
