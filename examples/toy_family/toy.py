"""A toy model family: each token hums for a while, and a critic judges the hum.

It will never speak, but it has all that a real family has: dropout, noise, a draw on the host, a loss that divides
by the step's totals, a second parameter group that joins in a later phase, and a pass that a graph can replay.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from tts_trainer.audio.spectra import AudioSettings, Spectrogram
from tts_trainer.contract import Batch, InputLimits, Losses, Objective, Pass, Phase, ShardContext, SpeechModel, Static
from tts_trainer.nn.layers import length_mask


class Hummer(SpeechModel):
    def __init__(self, audio: AudioSettings, symbol_count: int, speaker_count: int, channels: int) -> None:
        super().__init__()
        self.audio = audio
        self.symbols = nn.Embedding(symbol_count, channels)
        self.speakers = nn.Embedding(speaker_count, channels)
        self.decoder = nn.Sequential(nn.Dropout(0.1), nn.Linear(channels, audio.hop_length), nn.Tanh())

    def forward(self, frame_tokens: Tensor, speakers: Tensor) -> Tensor:
        """The token of each frame [batch, frames] -> [batch, samples]."""
        hidden = self.symbols(frame_tokens) + self.speakers(speakers)[:, None]
        return self.decoder(hidden + 0.1 * torch.randn_like(hidden)).flatten(1)

    def synthesize(self, tokens: Tensor, speaker: int, *, speed: float = 1.0) -> Tensor:
        return self(tokens.repeat_interleave(max(1, round(2 / speed)))[None], tokens.new_tensor([speaker]))[0]


class HummerObjective(Objective):
    model: Hummer

    def __init__(self, model: Hummer) -> None:
        super().__init__(model)
        self.spectrogram = Spectrogram(model.audio)
        self.critic = nn.Conv1d(model.audio.mel_bands, 1, 1)

    def limits(self) -> InputLimits:
        return InputLimits(self.model.audio.sample_rate, self.model.audio.hop_length, multi_speaker=True, min_frames=4)

    def parameter_groups(self) -> Mapping[str, Mapping[str, nn.Module]]:
        return {"generator": {"hummer": self.model}, "critic": {"critic": self.critic}}

    def phases(self) -> Sequence[Phase]:
        return [Phase("alone", share=1), Phase("criticised", share=3)]

    def passes(self, phase: str, step: int) -> Sequence[Pass]:
        updates = {"generator": ["hummer"]} | ({"critic": ["critic"]} if phase == "criticised" else {})
        return [Pass("main", partial(self.losses, criticised="critic" in updates), updates, static=Static(self.draw))]

    def draw(self, batch: Batch, context: ShardContext) -> dict[str, np.ndarray]:
        return {"shift": np.array(context.rng.random())}

    def losses(self, batch: Batch, context: ShardContext, criticised: bool) -> Losses:
        frame_lengths = batch.sample_lengths // self.model.audio.hop_length
        real = self.spectrogram.log_mel(self.spectrogram(batch.waves, batch.sample_lengths))
        frames = torch.arange(real.shape[2], device=real.device) + context.drawn(self.draw, batch)["shift"]
        spread = (frames * batch.token_lengths[:, None] / frame_lengths[:, None]).long()  # tokens, evenly over frames
        waves = self.model(batch.tokens.gather(1, spread.clamp(max=batch.tokens.shape[1] - 1)), batch.speakers)
        fake = self.spectrogram.log_mel(self.spectrogram(waves))

        def mean(values: Tensor) -> Tensor:
            """This shard's part of the mean over all the frames of the step."""
            return (
                values.mean(1, keepdim=True) * length_mask(frame_lengths, len(frames))
            ).sum() / context.totals.frames

        generator = {"mel": mean((fake - real).abs())}
        if not criticised:
            return Losses({"generator": generator})
        real_score, fake_score = self.critic(real).sigmoid(), self.critic(fake).sigmoid()
        generator["adversarial"] = mean((1 - fake_score).square())
        critic = {"critic": mean((1 - real_score).square() + fake_score.square())}
        return Losses({"generator": generator, "critic": critic})

    def validate(self, batch: Batch, context: ShardContext) -> Mapping[str, Tensor]:
        return self.losses(batch, context, criticised=False).groups["generator"]
