"""The training objective of VITS, with the paper's symbols as variable names. docs/vits.md maps the paper to it.

    L_vae = L_recon + L_kl + L_dur + L_adv(G) + L_fm(G), and the discriminators minimise L_adv(D).

Departures from the paper:
- The generator's and the discriminators' gradients come from one forward, at the same weights. The original
  updates the discriminators first, and runs them again.
- A run may begin without the discriminators, or have none, and may add the losses of `BaseObjective.optional_losses`.
- A decoder with a harmonic source is given the recordings' pitch.

The noise in the alignment search and the duration discriminator are VITS2's (Kong et al. 2023, arXiv:2307.16430).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from tts_trainer.contract import Batch, Losses, Objective, Pass, Phase, ShardContext, Static
from tts_trainer.models.vits.base import AlignedLatent, BaseObjective, Windows
from tts_trainer.nn.alignment import durations_to_path, search_durations
from tts_trainer.nn.layers import crop, length_mask
from tts_trainer.precision import at_least_float32, full_precision


@dataclass(frozen=True)
class Encoding(AlignedLatent):
    """A sample of the posterior, with its divergence from the aligned prior."""

    kl: Tensor  # summed over channels and frames
    text: Tensor  # h_text: [batch, channels, tokens]

    def errors(self, context: ShardContext) -> dict[str, Tensor]:
        return {"kl": self.kl / context.totals.frames, **super().errors(context)}


class VitsObjective(BaseObjective):
    static = True  # not inherited: a subclass whose losses keep the rules of `Static` says so again
    step: int | Tensor = 0  # of the shard that is being trained on. In a graph it is a tensor, for arithmetic only

    def losses(self, batch: Batch, context: ShardContext, adversarial: bool = True) -> Losses:
        """Returns every loss of one shard. The decoder and the discriminators see one random window of each clip."""
        self.step, starts = context.step, context.drawn(self.draw_windows, batch)["starts"]
        encoding = self.encode(batch)
        windows = self.reconstruct(batch, encoding, starts)
        groups = {"generator": self.generator_losses(batch, context, encoding, windows)}
        if adversarial:
            self.add_adversarial_losses(groups, context, windows)
        if self.duration_discriminator is not None:
            mask, tokens = length_mask(batch.token_lengths, batch.tokens.shape[1]), context.totals.tokens
            d_hat = self.model.duration_predictor.predict(encoding.text, mask, encoding.speaker, noise=1.0)
            of_g, of_d = self.duration_discriminator.losses(encoding.text, mask, encoding.durations, d_hat)
            groups["generator"]["duration_adversarial"] = self.weights.duration_adversarial * of_g / tokens
            groups["duration_discriminator"] = {"duration_discriminator": of_d / tokens}
        return Losses(groups)

    def encode(self, batch: Batch) -> Encoding:
        """Samples the posterior of each whole clip, aligns it with the text's prior, and computes L_kl and L_dur."""
        model = self.model
        speaker = model.speakers_of(batch)
        x_lin = model.spectrogram(batch.waves, batch.sample_lengths)
        frame_lengths = batch.sample_lengths // model.audio.hop_length
        frame_mask = length_mask(frame_lengths, x_lin.shape[2])
        token_mask = length_mask(batch.token_lengths, batch.tokens.shape[1])

        h_text, mu_p, log_sigma_p = model.encode_text(batch.tokens, token_mask, speaker)  # the prior of each token
        z, _, log_sigma_q = model.posterior_encoder(x_lin, frame_mask, speaker)  # z ~ q(z | x_lin)
        pitch = pitch_loss = None
        if source := model.source:
            pitch = self.recorded_pitch(batch)
            z = z + source.melody(pitch)
            pitch_loss = source.loss(z, frame_mask, speaker, pitch)
        f_z = model.flow(z, frame_mask, speaker)

        with full_precision(z.device):
            f_z, mu_p, log_sigma_p = map(at_least_float32, (f_z, mu_p, log_sigma_p))
            with torch.no_grad():
                scores = self.alignment_scores(batch, f_z, mu_p, log_sigma_p)
            d = search_durations(scores, frame_lengths, batch.token_lengths)  # monotonic alignment search
            path = durations_to_path(d, z.shape[2]).to(mu_p.dtype)  # the alignment A
            mu_p, log_sigma_p = mu_p @ path.mT, log_sigma_p @ path.mT  # the prior of each frame
            kl = log_sigma_p - log_sigma_q - 0.5 + 0.5 * (f_z - mu_p).square() * (-2 * log_sigma_p).exp()

        l_dur = model.duration_predictor.loss(h_text, token_mask, speaker, d).sum()
        return Encoding(x_lin, z, speaker, path, l_dur, pitch, pitch_loss, (kl * frame_mask).sum(), h_text)

    def alignment_scores(self, batch: Batch, f_z: Tensor, mu: Tensor, log_sigma: Tensor) -> Tensor:
        """Returns what the search maximises: the log-density [batch, frames, tokens] of each frame under each token.

        Override it to change the alignment. The padding's scores are ignored, and no gradient passes.
        """
        precision, frames = (-2 * log_sigma).exp(), f_z.mT
        constant = (0.5 * math.log(2 * math.pi) + log_sigma + 0.5 * mu.square() * precision).sum(1, keepdim=True)
        scores = frames @ (mu * precision) - 0.5 * frames.square() @ precision - constant
        if not self.training or not self.alignment_noise:
            return scores
        frame_mask = length_mask(batch.sample_lengths // self.model.audio.hop_length, scores.shape[1])
        spread = _deviation(scores, frame_mask.mT & length_mask(batch.token_lengths, scores.shape[2]))
        left = 1 - self.step / self.alignment_noise_steps
        return scores + torch.randn_like(scores) * spread * (self.alignment_noise * (left * (left > 0)))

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
        """Returns the weighted losses that need no discriminator. Override it to add one on the latent or the wave.

        The shards' losses are summed, so each is divided by one of `context.totals`.
        """
        spectrogram, weights, share = self.model.spectrogram, self.weights, len(batch) / context.totals.clips
        y, y_hat = windows.real[:, 0], windows.fake[:, 0]
        frames = y.shape[1] // self.model.audio.hop_length
        x_mel = spectrogram.log_mel(crop(encoding.magnitudes, windows.starts, frames))
        return {
            "mel": weights.mel * share * (spectrogram.log_mel(spectrogram(y_hat)) - x_mel).abs().mean(),  # L_recon
            "kl": weights.kl * encoding.kl / context.totals.frames,
            "duration": weights.duration * encoding.duration_loss / context.totals.tokens,
            **self.optional_losses(context, encoding, y, y_hat),
        }

    def draw_windows(self, batch: Batch, context: ShardContext) -> dict[str, np.ndarray]:
        frames = batch.host.sample_lengths.numpy() // self.model.audio.hop_length
        if frames.min() < self.window_frames:
            raise ValueError(
                f"{batch.clips[frames.argmin()]} has under {self.window_frames} frames. Pad it with zeros."
            )
        return {"starts": context.rng.integers(0, frames - self.window_frames, endpoint=True)}

    def phases(self) -> Sequence[Phase]:
        start = 1.0 if self.discriminators is None else self.discriminators_from
        whole = self.catch_up.rest if self.catch_up else 1.0  # 0 in a recipe that is only for `recovery.py`
        shares = {"reconstruction": whole * start, "adversarial": whole * (1 - start)}
        return [Phase(name, share) for name, share in shares.items() if share]

    def passes(self, phase: str, step: int) -> Sequence[Pass]:
        updates = {group: list(parts) for group, parts in self.parameter_groups().items()}
        if not (adversarial := phase != "reconstruction"):
            updates.pop("discriminator", None)
        static = Static(self.draw_windows) if self.declares_static() else None
        return [Pass("main", partial(self.losses, adversarial=adversarial), updates, static=static)]

    @classmethod
    def for_init_from(cls) -> type[Objective]:
        from tts_trainer.models.vits.recovery import with_recovery  # that module imports this one

        return with_recovery(cls)


def _deviation(scores: Tensor, inside: Tensor) -> Tensor:
    """Returns the standard deviation [batch, 1, 1] of each clip's scores, without those of the padding."""

    def mean(values: Tensor) -> Tensor:
        return values.where(inside, 0).sum((1, 2), keepdim=True) / inside.sum((1, 2), keepdim=True)

    return mean((scores - mean(scores)).square()).sqrt()
