"""The frozen speech language model (SLM), its discriminator head, and the adversarial pass of the joint phase.

Departures: one clip that is long enough will do, where the original needs two; and the head's gradient comes from
the generator's forward.
"""

import logging
import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import weight_norm
from torchaudio.transforms import Resample

from tts_trainer.audio.spectra import AudioSettings
from tts_trainer.console import log_levels
from tts_trainer.contract import Losses, ShardContext
from tts_trainer.models.styletts2.denoiser import Condition
from tts_trainer.models.styletts2.model import StyleTts2
from tts_trainer.models.styletts2.predictor import differentiable_alignment, expected_durations
from tts_trainer.models.styletts2.sampling import (
    SAMPLER_STEPS,
    Sampling,
    ShardFeatures,
    Window,
    draw_reference,
    on_device,
    reference_styles,
    utterance_styles,
)
from tts_trainer.nn.discriminators import ConvDiscriminator, FeatureMaps
from tts_trainer.nn.layers import same_conv
from tts_trainer.nn.losses import adversarial_loss, discriminator_loss
from tts_trainer.precision import at_least_float32, full_precision

SAMPLE_RATE = 16_000
UNTRAINED = "untrained"
UNTRAINED_SIZES: dict[str, Any] = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 64,
    "conv_dim": (16, 32, 32),
    "conv_kernel": (40, 8, 8),
    "conv_stride": (20, 4, 4),
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 4,
    "mask_time_prob": 0.0,
}
SLM_TRAINS = ("plbert", "plbert_projection", "predictor", "diffusion")


class StaticResample(Resample):
    """Resamples as torchaudio does, but computes the length without a tensor, which a CUDA graph could not read."""

    def forward(self, waveform: Tensor) -> Tensor:
        if self.orig_freq == self.new_freq:
            return waveform
        stride, length = self.orig_freq // self.gcd, -(-waveform.shape[1] * self.new_freq // self.orig_freq)
        phases = F.conv1d(F.pad(waveform[:, None], (self.width, self.width + stride)), self.kernel, stride=stride)
        return rearrange(phases, "b phase t -> b (t phase)")[:, :length]


class SpeechLm(nn.Module):
    """A frozen speech LM. `source` is the hub id or folder of one like WavLM, or "untrained" for a small random one.

    It stays in evaluation mode, and its weights stay out of the state dict: `source` gives them again.
    With `limits_only`, the caller wants nothing but the objective's input limits, and no model is loaded.
    """

    def __init__(self, audio: AudioSettings, source: str, limits_only: bool = False) -> None:
        super().__init__()
        self.source, self.channels = source, 1
        if limits_only:
            return
        with torch.device("cpu"):
            self.resample = StaticResample(audio.sample_rate, SAMPLE_RATE)
            self.network = _untrained() if source == UNTRAINED else _pretrained(source)
        self.channels = (self.network.config.num_hidden_layers + 1) * self.network.config.hidden_size
        self.requires_grad_(False).eval()
        self.register_state_dict_post_hook(_leave_out)
        self.register_load_state_dict_pre_hook(_keep_own)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, waves: Tensor) -> Tensor:
        """Returns every hidden state [layers, batch, frames, width] of waveforms [batch, samples]."""
        with full_precision(waves.device):
            waves = self.resample(at_least_float32(waves))
        return at_least_float32(torch.stack(self.network(waves, output_hidden_states=True).hidden_states))

    def feature_loss(self, fake: Tensor, real: Tensor) -> Tensor:
        """Returns the mean absolute difference of two waves' hidden states, summed over the layers."""
        with torch.no_grad():
            target = self(real)
        return (self(fake) - target).abs().mean((1, 2, 3)).sum()


class SpeechLmHead(ConvDiscriminator):
    """Scores each frame of the speech LM's hidden states. `channels` begins with the width that they are mixed to."""

    def __init__(self, inputs: int, channels: Sequence[int]) -> None:
        super().__init__([same_conv(a, b, 5) for a, b in pairwise(channels)], same_conv(channels[-1], 1, 3))
        self.input = weight_norm(nn.Conv1d(inputs, channels[0], 1))

    def forward(self, x: Tensor) -> FeatureMaps:
        mixed = self.input(rearrange(x, "layer b t c -> b (layer c) t"))
        return [mixed, *super().forward(mixed)]


def _untrained() -> Any:
    from transformers import Wav2Vec2Config, Wav2Vec2Model  # slow to import

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return Wav2Vec2Model(Wav2Vec2Config(**UNTRAINED_SIZES))


def _pretrained(source: str) -> Any:
    from transformers import AutoModel, utils  # slow to import

    utils.logging.disable_progress_bar()
    try:  # it would list a recogniser's head as unexpected; what matters is checked below
        with torch.random.fork_rng(devices=[]), log_levels({"transformers": logging.ERROR}):
            network, report = AutoModel.from_pretrained(source, output_loading_info=True)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"the speech LM {source!r} could not be loaded ({str(error).splitlines()[0]}). Give the hub id or the "
            f"folder of a model like WavLM or wav2vec 2.0, or {UNTRAINED!r} to try the run without one"
        ) from error
    if network.main_input_name != "input_values" or not hasattr(network.config, "conv_stride"):
        raise ValueError(f"{source!r} is a {type(network).__name__}, and does not take waveforms as WavLM does")
    # Only training reads the embedding of masked frames, and recognisers are published without it.
    if missing := sorted(set(report["missing_keys"]) - {"masked_spec_embed"}):
        raise ValueError(f"the speech LM {source!r} lacks {len(missing)} of its weights, such as {missing[0]}")
    return network.float()


def _leave_out(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for key in [key for key in state if key.startswith(prefix)]:
        del state[key]


def _keep_own(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name, child in module.named_children():
        state.update(child.state_dict(prefix=f"{prefix}{name}."))


class SlmAdversarialLoss(nn.Module):
    """The paper's L_slm: speaks texts from end to end, and has a discriminator on the speech LM score the result.

    It scores `min_frames` to `max_frames` frames from up to `clip_share` of a shard's clips, among those long enough.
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

    def score(self, waves: Tensor) -> Tensor:
        return at_least_float32(self.head(self.speech_lm(waves))[-1])

    def losses(
        self,
        model: StyleTts2,
        shard: ShardFeatures,
        sampling: Sampling,
        context: ShardContext,
        weight: float,
        reconstruct: Callable[[np.random.Generator], tuple[Tensor, Tensor]],
    ) -> Losses:
        """Returns the generator's loss, and the head's on the steps at which it learns.

        `reconstruct` returns a window of each clip as the decoder reconstructs it, and as it was recorded.
        """
        recorded_lengths = shard.batch.host.sample_lengths.numpy() // model.frame_samples
        spoken = self._speak(model, shard, recorded_lengths, sampling, context.rng)
        if spoken is None:
            return Losses({}, {"adversarial_pass_fired": shard.mel.new_zeros(())})
        fake, chosen = spoken
        share, scores = len(shard.batch) / context.totals.clips, self.score(fake)
        groups = {"generator": {"speech_lm_adversarial": weight * share * adversarial_loss([[scores]])}}
        if self.head_learns(context.step):
            if context.rng.random() < 0.5:
                frames = fake.shape[1] // model.frame_samples
                window = Window.draw(recorded_lengths[chosen], frames, context.rng, fake)
                real = window.of(shard.batch.waves[on_device(chosen, fake)], model.frame_samples)
                loss = discriminator_loss([[self.score(real)]], [[scores]])
            else:
                loss = self._loss_against_reconstruction(fake.detach(), scores, *reconstruct(context.rng), context.rng)
            groups["speech_lm_discriminator"] = {"speech_lm_head": share * loss}
        return Losses(groups, {"adversarial_pass_fired": shard.mel.new_full((), 1 / context.totals.shards)})

    def head_learns(self, step: int) -> bool:
        return step % self.head_every == 0

    @torch.no_grad()
    def scale_gradients(self, model: StyleTts2) -> None:
        """Scales this pass's summed gradients down. Adam does not undo that, since the main pass shares its state."""

        def gradients(*parts: nn.Module) -> list[Tensor]:
            return [weight.grad for part in parts for weight in part.parameters() if weight.grad is not None]

        if of_predictor := gradients(model.predictor):
            norm = nn.utils.get_total_norm(of_predictor)
            divisor = torch.where(norm > self.norm_limit, norm, 1)  # as in the original: to 1, not to the limit
            torch._foreach_div_(gradients(*map(model.get_submodule, SLM_TRAINS)), divisor)
        if damped := gradients(model.predictor.duration_head, model.diffusion):
            torch._foreach_mul_(damped, self.damping)

    def _speak(
        self,
        model: StyleTts2,
        shard: ShardFeatures,
        recorded_lengths: np.ndarray,
        sampling: Sampling,
        rng: np.random.Generator,
    ) -> tuple[Tensor, np.ndarray] | None:
        """Returns windows of generated speech [chosen, samples] and their items, or None if all are too short."""
        batch = shard.batch
        if recorded_lengths.max() <= self.min_frames:
            return None
        out_of_distribution = "extra_tokens" in batch.extras and rng.random() < 0.5
        tokens = batch.extras["extra_tokens"] if out_of_distribution else batch.tokens
        lengths = batch.extras["extra_token_lengths"] if out_of_distribution else batch.token_lengths
        text = model.plbert(tokens, lengths)
        if out_of_distribution or rng.random() < 0.5:
            noise = model.diffusion.draw_noise(rng.choice(SAMPLER_STEPS), len(batch))
            reference = reference_styles(model, draw_reference(model, sampling, batch, rng))
            styles = model.diffusion.sample(noise, Condition(text, lengths, reference))
            styles = styles + model.speaker_styles.offsets(batch.speakers, batch.extras)
        else:
            styles = utterance_styles(model, shard).detach()
        features, logits = model.predictor(model.plbert_projection(text), lengths, styles.chunk(2, dim=1)[1])

        predicted = expected_durations(logits.detach(), lengths).sum(1).round().nan_to_num()
        spoken_lengths = predicted.long().cpu().numpy()  # the one place where the pass waits for the device
        frames = min(max(int(spoken_lengths.min()) // 2 - 1, self.min_frames), self.max_frames)
        if sampling.few_shapes:  # the shortest window, the longest, or the one midway
            choices = self.min_frames, (self.min_frames + self.max_frames) // 2, self.max_frames
            frames = max(choice for choice in choices if choice <= frames)
        eligible = np.flatnonzero(np.minimum(spoken_lengths, recorded_lengths) > frames)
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
        """Treats reconstructions as real speech, so that the head must score prosody and not the decoder's sound.

        Two more terms keep it from telling waves apart by their length, or recordings from their reconstructions.
        """
        waves, scores = [reconstruction, fake], [self.score(reconstruction), fake_scores]
        loss = F.l1_loss(self.score(recording), scores[0])
        if reconstruction.shape[1] != fake.shape[1]:
            longer = int(fake.shape[1] > reconstruction.shape[1])
            cut = self.score(waves[longer][:, : waves[1 - longer].shape[1]])
            loss = loss + F.l1_loss(cut, scores[longer][:, :, : cut.shape[2]])
            if rng.random() < 0.5:
                scores[longer] = cut
        return loss + discriminator_loss([scores[:1]], [scores[1:]])
