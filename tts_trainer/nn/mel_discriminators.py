"""Discriminators that judge a wave's mel spectrogram. They are deaf to phase, and cheap enough for a CPU."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from tts_trainer.audio.spectra import AudioSettings, Spectrogram
from tts_trainer.nn.discriminators import ConvDiscriminator, Discriminators
from tts_trainer.nn.layers import require_at_least, same_conv
from tts_trainer.nn.losses import FeatureMaps

LOG_MEL_MEAN, LOG_MEL_DEVIATION = -5.0, 2.0


class PatchDiscriminator(ConvDiscriminator):
    """Judges small patches alike at every frequency: the texture."""

    def __init__(self, channels: Sequence[int]) -> None:
        widths = pairwise([1, *channels])
        convs = [nn.Conv2d(*pair, 3, (2, 1 + layer % 2), padding=1) for layer, pair in enumerate(widths)]
        super().__init__(convs, nn.Conv2d(channels[-1], 1, 3, padding=1))

    def arrange(self, mel: Tensor) -> Tensor:
        return mel[:, None]


class FrameDiscriminator(ConvDiscriminator):
    """Judges runs of whole frames: the formants, and how they move."""

    def __init__(self, bands: int, channels: Sequence[int]) -> None:
        super().__init__([same_conv(*pair, 5) for pair in pairwise([bands, *channels])], same_conv(channels[-1], 1, 3))


class MelDiscriminators(Discriminators):
    def __init__(self, audio: AudioSettings, patch_channels: Sequence[int], frame_channels: Sequence[int]) -> None:
        if not patch_channels or not frame_channels:
            raise ValueError("patch_channels and frame_channels each need at least one width")
        require_at_least(1, patch_channels=patch_channels, frame_channels=frame_channels)
        super().__init__([PatchDiscriminator(patch_channels), FrameDiscriminator(audio.mel_bands, frame_channels)])
        self.spectrogram = Spectrogram(audio)

    def forward(self, wave: Tensor) -> list[FeatureMaps]:
        return super().forward(self._mel(wave))

    def compare(self, real: Tensor, fake: Tensor) -> tuple[list[FeatureMaps], list[FeatureMaps]]:
        return super().compare(self._mel(real), self._mel(fake))

    def _mel(self, wave: Tensor) -> Tensor:
        return (self.spectrogram.log_mel(self.spectrogram(wave[:, 0])) - LOG_MEL_MEAN) / LOG_MEL_DEVIATION
