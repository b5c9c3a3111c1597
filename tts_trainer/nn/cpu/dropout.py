"""Dropout with numpy's random bits, which come ten times as fast as torch's on a CPU."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tts_trainer.nn.cpu.switch import kernels_apply

FEWEST_ELEMENTS = 50_000  # below that, seeding costs what it saves


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102, TorchScript skips a branch of just this form
            if self.training and 0 < self.p < 1 and kernels_apply(input) and input.numel() >= FEWEST_ELEMENTS:
                return input * _factors(input, self.p)
        return F.dropout(input, self.p, self.training, self.inplace)


def _factors(x: Tensor, rate: float) -> Tensor:
    """Laid in memory as `x` is. torch's generator gives the seed, so it alone decides them."""
    words = np.random.PCG64(int(torch.randint(2**62, ()))).random_raw(-(-x.numel() // 2))
    factors = torch.empty_like(x)
    draws = torch.from_numpy(words.view(np.int32)).as_strided(x.shape, factors.stride())
    return factors.copy_(draws >= int(rate * 2**32) - 2**31).mul_(1 / (1 - rate))
