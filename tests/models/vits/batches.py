import torch

from tts_trainer.contract import Batch

SMALL_PAPER = [  # the paper's parts, narrow and shallow
    *("size=tiny", "durations=stochastic", "decoder=hifigan", "excitation=none", "model.text_encoder.channels=16"),
    "model.duration_predictor={inner_channels:16,layers:2,couplings:2}",
    "model.decoder={channels:32,block_kernels:[3],block_dilations:[[1,3]]}",
    "objective.discriminators={periods:[3],period_channels:[4,8],scale_channels:[4,8,8]}",
]


def batch_of(*frames):
    generator, lengths = torch.Generator().manual_seed(0), torch.tensor(frames)
    tokens = torch.randint(1, 20, (len(frames), 9), generator=generator)
    waves = torch.rand(len(frames), max(frames) * 256, generator=generator) - 0.5
    pitch = 200 * torch.rand(len(frames), max(frames), generator=generator)
    extras = {"pitch": pitch * (pitch > 60)}
    return Batch(tuple(map(str, frames)), tokens, lengths // 5, waves, lengths * 256, lengths * 0, extras)
