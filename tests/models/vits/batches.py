import torch

from tts_trainer.contract import Batch


def batch_of(*frames):
    generator, lengths = torch.Generator().manual_seed(0), torch.tensor(frames)
    tokens = torch.randint(1, 20, (len(frames), 9), generator=generator)
    waves = torch.rand(len(frames), max(frames) * 256, generator=generator) - 0.5
    return Batch(tuple(map(str, frames)), tokens, lengths // 5, waves, lengths * 256, lengths * 0)
