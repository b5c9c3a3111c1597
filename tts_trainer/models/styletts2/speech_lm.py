"""The frozen speech language model that listens to the waves, and the discriminator on top of it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import weight_norm
from torchaudio.transforms import Resample

from tts_trainer.audio.spectra import AudioSettings
from tts_trainer.nn.discriminators import ConvDiscriminator, FeatureMaps
from tts_trainer.nn.layers import same_conv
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


class StaticResample(Resample):
    """torchaudio's filter, without the tensor in which it computes the length: a recorded pass may read no value."""

    def forward(self, waveform: Tensor) -> Tensor:
        if self.orig_freq == self.new_freq:
            return waveform
        stride, length = self.orig_freq // self.gcd, -(-waveform.shape[1] * self.new_freq // self.orig_freq)
        phases = F.conv1d(F.pad(waveform[:, None], (self.width, self.width + stride)), self.kernel, stride=stride)
        return rearrange(phases, "b phase t -> b (t phase)")[:, :length]


class SpeechLm(nn.Module):
    """`source` is the hub id or folder of a model like WavLM, or "untrained" for a small random one.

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
        """[batch, samples] -> every hidden state, [layers, batch, frames, width]."""
        with full_precision(waves.device):
            waves = self.resample(at_least_float32(waves))
        return at_least_float32(torch.stack(self.network(waves, output_hidden_states=True).hidden_states))

    def distance(self, fake: Tensor, real: Tensor) -> Tensor:
        """The mean absolute difference between what it hears in two waves, summed over the layers."""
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
    from transformers import AutoModel  # slow to import
    from transformers.utils import logging as library_logging

    verbosity, had_bar = library_logging.get_verbosity(), library_logging.is_progress_bar_enabled()
    library_logging.disable_progress_bar()
    library_logging.set_verbosity_error()  # it would list a recogniser's head as unexpected; we check what matters
    try:
        with torch.random.fork_rng(devices=[]):
            network, report = AutoModel.from_pretrained(source, output_loading_info=True)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"the speech LM {source!r} could not be loaded ({str(error).splitlines()[0]}). Give the hub id or the "
            f"folder of a model like WavLM or wav2vec 2.0, or {UNTRAINED!r} to try the run without one"
        ) from error
    finally:
        library_logging.set_verbosity(verbosity)
        if had_bar:
            library_logging.enable_progress_bar()
    if network.main_input_name != "input_values" or not hasattr(network.config, "conv_stride"):
        raise ValueError(f"{source!r} is a {type(network).__name__}, and does not listen to waves as WavLM does")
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
