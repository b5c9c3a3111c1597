"""How the speaker vector [batch, channels, 1] enters a network. A single-speaker model passes None."""

from torch import Tensor, nn


def speaker_projection(speaker_channels: int, outputs: int) -> nn.Conv1d | None:
    if speaker_channels < 0:
        raise ValueError(
            f"speaker_channels is {speaker_channels}. Set model.speaker_channels to 0 for one speaker, or to the width "
            "of a speaker's vector, such as 256"
        )
    return nn.Conv1d(speaker_channels, outputs, 1) if speaker_channels else None


def add_speaker(x: Tensor, projection: nn.Module | None, speaker: Tensor | None) -> Tensor:
    return x if projection is None else x + projection(speaker)
