"""What all objectives of VITS share: their settings, their parameter groups, validation, and the optional losses."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tts_trainer.audio.spectra import Magnitudes
from tts_trainer.contract import Batch, Fresh, InputLimits, Objective, ShardContext
from tts_trainer.models.vits.durations import DurationDiscriminator, DurationFlow, SeparableNetwork
from tts_trainer.models.vits.model import TRAINING_ONLY, Vits
from tts_trainer.nn.discriminators import Discriminators
from tts_trainer.nn.layers import require_at_least
from tts_trainer.nn.losses import (
    PERIODICITY_STFT,
    adversarial_loss,
    discriminator_loss,
    periodicity_loss,
    spectral_loss,
)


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
    duration_adversarial: float = 0.1  # at 1 it outweighed the regression, and every token came to last one frame


@dataclass(frozen=True)
class CatchUp:
    """The shares of a fine-tune that go to the networks which its voice lacks. See `recovery.py`."""

    generated: float  # the missing posteriors learn from the voice's own speech
    recorded: float  # then from the corpus, with all else still frozen
    discriminators: float  # fresh discriminators learn before the generator trains against them
    rest: float

    def __post_init__(self) -> None:
        if min(self.generated, self.recorded, self.discriminators, self.rest) < 0:
            raise ValueError("a share of the run cannot be negative")


@dataclass(frozen=True)
class AlignedLatent:
    """The decoder's input for whole clips, aligned with their texts."""

    magnitudes: Tensor  # [batch, bins, frames], of the recordings
    latent: Tensor  # [batch, channels, frames]
    speaker: Tensor | None
    path: Tensor  # [batch, frames, tokens]
    duration_loss: Tensor  # summed over tokens
    pitch: Tensor | None  # of the recordings, if the decoder has a source: hertz [batch, frames]
    pitch_loss: Tensor | None  # summed over frames

    @property
    def durations(self) -> Tensor:
        """The frames of each token in the recordings: [batch, tokens]."""
        return self.path.sum(1).long()

    def errors(self, context: ShardContext) -> dict[str, Tensor]:
        """Returns the unweighted losses on it, as means over the step."""
        pitch = {} if self.pitch_loss is None else {"pitch": self.pitch_loss / context.totals.frames}
        return {"duration": self.duration_loss / context.totals.tokens, **pitch}


@dataclass(frozen=True)
class Windows:
    """One window of each clip, as recorded and as decoded."""

    starts: Tensor  # [batch], in frames
    real: Tensor  # [batch, 1, samples]
    fake: Tensor  # [batch, 1, samples]


class BaseObjective(Objective):
    model: Vits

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
        alignment_noise: float = 0.0,
        alignment_noise_steps: int = 5000,
        duration_discriminator: bool = False,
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
        require_at_least(1, token_multiple=token_multiple, alignment_noise_steps=alignment_noise_steps)
        require_at_least(4, spectral_fft_sizes=spectral_fft_sizes)
        self.discriminators = discriminators
        self.discriminators_from = discriminators_from
        self.window_frames = window_frames
        self.weights = weights
        self.catch_up = catch_up
        self.token_multiple = token_multiple
        self.pad_to_class = pad_to_class
        self.alignment_noise, self.alignment_noise_steps = alignment_noise, alignment_noise_steps
        self.duration_discriminator = (
            DurationDiscriminator(model.text_encoder.embedding.embedding_dim) if duration_discriminator else None
        )
        self.fresh = Fresh()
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
        groups = {"generator": generator}
        if self.discriminators is not None:
            groups["discriminator"] = {"discriminators": self.discriminators}
        if self.duration_discriminator is not None:
            groups["duration_discriminator"] = {"duration_discriminator": self.duration_discriminator}
        return groups

    def compilable(self) -> Sequence[nn.Module]:
        model = self.model
        durations = [
            part for part in model.duration_predictor.children() if isinstance(part, SeparableNetwork | DurationFlow)
        ]
        return [model.text_encoder, model.posterior_encoder, model.flow, model.decoder, *durations]

    def optional_weights(self) -> Sequence[str]:
        grafts = "model.*.speaker.*", "model.decoder.source*", "model.duration_predictor.noise.*"
        return [*(f"model.{prefix}*" for prefix in TRAINING_ONLY), *grafts, "discriminators.*"]

    def note_fresh(self, fresh: Fresh) -> None:
        self.fresh = fresh
        for name, parameter in self.named_parameters():
            # A new speaker input starts at zero, so that a single-speaker voice sounds as it did.
            if ".speaker." in name and name in fresh.weights and not name.endswith("original1"):
                nn.init.zeros_(parameter)

    @abstractmethod
    def encode(self, batch: Batch) -> AlignedLatent: ...

    def aligned_durations(self, batch: Batch) -> Tensor:
        return self.encode(batch).durations

    def recorded_pitch(self, batch: Batch) -> Tensor:
        """Returns the pitch from the loader's cache, or tracks it if a batch of one's own lacks it."""
        assert self.model.source is not None
        if "pitch" in batch.extras:
            return batch.extras["pitch"]
        return self.model.source.track(batch.host.waves).to(batch.waves)

    def optional_losses(
        self, context: ShardContext, encoding: AlignedLatent, real: Tensor, fake: Tensor
    ) -> dict[str, Tensor]:
        """Returns the weighted losses that the paper lacks, for waveforms [batch, samples]."""
        weights, share, losses = self.weights, len(real) / context.totals.clips, {}
        if encoding.pitch_loss is not None:
            losses["pitch"] = weights.pitch * encoding.pitch_loss / context.totals.frames
        if weights.spectral:
            distances = [spectral_loss(stft(fake), stft(real)) for stft in self.resolutions]
            losses["spectral"] = weights.spectral * share * torch.stack(distances).mean()
        if weights.periodicity:
            magnitudes = self.periodicity_stft(fake), self.periodicity_stft(real)
            losses["periodicity"] = weights.periodicity * share * periodicity_loss(*magnitudes)
        return losses

    def add_adversarial_losses(
        self, groups: dict[str, dict[str, Tensor]], context: ShardContext, windows: Windows
    ) -> None:
        """Adds L_adv(G) and L_fm(G) to the generator's losses, and L_adv(D) as the discriminators', if any."""
        if self.discriminators is None:
            return
        weights, share, generator = self.weights, len(windows.real) / context.totals.clips, groups["generator"]
        real_maps, fake_maps = self.discriminators.compare(windows.real, windows.fake)
        generator["adversarial"] = weights.adversarial * share * adversarial_loss(fake_maps)
        generator["feature"] = weights.feature * share * self.discriminators.feature_loss(real_maps, fake_maps)
        groups["discriminator"] = {"discriminator": share * discriminator_loss(real_maps, fake_maps)}

    def validate(self, batch: Batch, context: ShardContext) -> Mapping[str, Tensor]:
        """Returns the unweighted losses, with the mel error taken over whole clips."""
        encoding, error = self.encode(batch), batch.waves.new_zeros(())
        for item in range(len(batch)):  # one at a time: whole waves would need more memory than a training step
            real, fake = self._reconstructed_mels(batch, encoding, item)
            error += (real - fake).abs().mean(0).sum()
        return {"mel": error / context.totals.frames, **encoding.errors(context)}

    def pictures(self, batch: Batch, context: ShardContext) -> Mapping[str, Tensor]:
        encoding = self.encode(batch)
        real, fake = self._reconstructed_mels(batch, encoding, 0)
        alignment = encoding.path[0, : real.shape[1], : int(batch.host.token_lengths[0])].T
        return {"alignment": alignment, "spectrogram/recording": real, "spectrogram/reconstruction": fake}

    def _reconstructed_mels(self, batch: Batch, encoding: AlignedLatent, item: int) -> tuple[Tensor, Tensor]:
        frames = int(batch.host.sample_lengths[item]) // self.model.audio.hop_length
        spectrogram = self.model.spectrogram
        speaker = None if encoding.speaker is None else encoding.speaker[item, None]
        pitch = None if encoding.pitch is None else encoding.pitch[item, None, :frames]
        wave = self.model.decode(encoding.latent[item, None, :, :frames], speaker, pitch)
        return spectrogram.log_mel(encoding.magnitudes[item, :, :frames]), spectrogram.log_mel(spectrogram(wave[0])[0])
