"""The joint phase's second pass: speak a text from end to end, and have a head on the speech LM judge the wave.

Departures: one clip that is long enough will do, where the original needs two; and the head's gradient comes from
the generator's forward.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tts_trainer.contract import Losses, ShardContext
from tts_trainer.models.styletts2.denoiser import Condition
from tts_trainer.models.styletts2.draws import SAMPLER_STEPS
from tts_trainer.models.styletts2.forward import Forward
from tts_trainer.models.styletts2.model import StyleTts2
from tts_trainer.models.styletts2.predictor import differentiable_alignment, expected_durations
from tts_trainer.models.styletts2.shard import Window, on_device
from tts_trainer.models.styletts2.speech_lm import SpeechLm, SpeechLmHead
from tts_trainer.nn.losses import adversarial_loss, discriminator_loss
from tts_trainer.precision import at_least_float32

TRAINS = ("plbert", "plbert_projection", "predictor", "diffusion")


class Adversary(nn.Module):
    """The speech LM, and the pass that it judges.

    It judges `min_frames` to `max_frames` frames from `clip_share` of a shard's clips, if so many are longer than that.
    """

    def __init__(
        self,
        speech_lm: SpeechLm,
        head_channels: Sequence[int],
        head_every: int,
        min_frames: int,
        max_frames: int,
        clip_share: float,
        norm_limit: float,
        damping: float,
    ) -> None:
        super().__init__()
        if not 2 <= min_frames <= max_frames:
            raise ValueError(f"min_frames ({min_frames}) must be from 2 to max_frames ({max_frames})")
        if not 0 < clip_share <= 1 or head_every < 1:
            raise ValueError("clip_share must be above 0 and at most 1, and head_every at least 1")
        self.speech_lm, self.head = speech_lm, SpeechLmHead(speech_lm.channels, head_channels)
        self.head_every, self.min_frames, self.max_frames = head_every, min_frames, max_frames
        self.clip_share, self.norm_limit, self.damping = clip_share, norm_limit, damping

    def judge(self, waves: Tensor) -> Tensor:
        return at_least_float32(self.head(self.speech_lm(waves))[-1])

    def losses(self, forward: Forward, context: ShardContext, weight: float) -> Losses:
        """The head has a loss only on the steps at which it learns."""
        model, shard, spoken = forward.model, forward.shard, self._speak(forward)
        if spoken is None:
            return Losses({}, {"adversarial_pass_fired": shard.mel.new_zeros(())})
        fake, chosen = spoken
        share, scores = len(shard.batch) / context.totals.clips, self.judge(fake)
        groups = {"generator": {"speech_lm_adversarial": weight * share * adversarial_loss([[scores]])}}
        if self.head_learns(context.step):
            if context.rng.random() < 0.5:
                frames = fake.shape[1] // model.frame_samples
                window = Window.draw(shard.host_frame_lengths[chosen], frames, context.rng, fake)
                real = window.of(shard.batch.waves[on_device(chosen, fake)], model.frame_samples)
                loss = discriminator_loss([[self.judge(real)]], [[scores]])
            else:
                loss = self._loss_against_reconstruction(fake.detach(), scores, *forward.reconstruction(), context.rng)
            groups["speech_lm_discriminator"] = {"speech_lm_head": share * loss}
        return Losses(groups, {"adversarial_pass_fired": shard.mel.new_full((), 1 / context.totals.shards)})

    def head_learns(self, step: int) -> bool:
        return step % self.head_every == 0

    @torch.no_grad()
    def scale_gradients(self, model: StyleTts2) -> None:
        """Tame the summed gradients. It works because the main pass shares its Adam state with this one."""

        def gradients(*parts: nn.Module) -> list[Tensor]:
            return [weight.grad for part in parts for weight in part.parameters() if weight.grad is not None]

        if of_predictor := gradients(model.predictor):
            norm = nn.utils.get_total_norm(of_predictor)
            divisor = torch.where(norm > self.norm_limit, norm, 1)  # as in the original: to 1, not to the limit
            torch._foreach_div_(gradients(*map(model.get_submodule, TRAINS)), divisor)
        if damped := gradients(model.predictor.duration_head, model.diffusion):
            torch._foreach_mul_(damped, self.damping)

    def _speak(self, forward: Forward) -> tuple[Tensor, np.ndarray] | None:
        """Windows of generated speech [chosen, samples], and the items that they are of. None if all are too short."""
        model, shard, batch, rng = forward.model, forward.shard, forward.shard.batch, forward.rng
        if shard.host_frame_lengths.max() <= self.min_frames:
            return None
        foreign = "extra_tokens" in batch.extras and rng.random() < 0.5
        tokens = batch.extras["extra_tokens"] if foreign else batch.tokens
        lengths = batch.extras["extra_token_lengths"] if foreign else batch.token_lengths
        text = model.plbert(tokens, lengths)
        if foreign or rng.random() < 0.5:
            noise = model.diffusion.draw_noise(rng.choice(SAMPLER_STEPS), len(batch))
            styles = model.diffusion.sample(noise, Condition(text, lengths, forward.reference))
        else:
            styles = forward.styles.detach()
        features, logits = model.predictor(model.plbert_projection(text), lengths, styles.chunk(2, dim=1)[1])

        spoken_lengths = predicted_lengths(logits, lengths)
        frames = min(max(int(spoken_lengths.min()) // 2 - 1, self.min_frames), self.max_frames)
        if forward.sampling.few_shapes:  # the shortest window, the longest, or the one midway
            choices = self.min_frames, (self.min_frames + self.max_frames) // 2, self.max_frames
            frames = max(choice for choice in choices if choice <= frames)
        eligible = np.flatnonzero(np.minimum(spoken_lengths, shard.host_frame_lengths) > frames)
        chosen = eligible[: math.ceil(self.clip_share * len(batch))]
        if not len(chosen):
            return None

        index = on_device(chosen, tokens)
        alignment = differentiable_alignment(logits[index], lengths[index], int(spoken_lengths[chosen].max()))
        alignment = Window.draw(spoken_lengths[chosen], frames, rng, tokens).of(alignment)
        acoustic, prosodic = styles[index].chunk(2, dim=1)
        pitch, energy = model.predictor.contours(features[index] @ alignment, prosodic)
        encoded = model.text_encoder(tokens[index], lengths[index]).detach()
        return model.decoder(encoded @ alignment, pitch, energy, acoustic), chosen

    def _loss_against_reconstruction(
        self, fake: Tensor, fake_scores: Tensor, reconstruction: Tensor, recording: Tensor, rng: np.random.Generator
    ) -> Tensor:
        """Reconstructions stand for real speech, so that the head must judge prosody and not the decoder's sound.

        Two more terms keep it from telling waves apart by their length, or recordings from their reconstructions.
        """
        waves, scores = [reconstruction, fake], [self.judge(reconstruction), fake_scores]
        loss = F.l1_loss(self.judge(recording), scores[0])
        if reconstruction.shape[1] != fake.shape[1]:
            longer = int(fake.shape[1] > reconstruction.shape[1])
            cut = self.judge(waves[longer][:, : waves[1 - longer].shape[1]])
            loss = loss + F.l1_loss(cut, scores[longer][:, :, : cut.shape[2]])
            if rng.random() < 0.5:
                scores[longer] = cut
        return loss + discriminator_loss([scores[:1]], [scores[1:]])


def predicted_lengths(logits: Tensor, token_lengths: Tensor) -> np.ndarray:
    """Each item's frames. This is the one place where the pass waits for the device."""
    return expected_durations(logits.detach(), token_lengths).sum(1).round().nan_to_num().long().cpu().numpy()
