"""Dropout that drops the same values whichever way its input lies in memory. torch's draws in memory's order."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tts_trainer.nn.cpu.switch import kernels_apply


class Dropout(nn.Dropout):
    """For what follows a convolution, and would be contiguous after torch's."""

    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102, TorchScript skips a branch of just this form
            if self.training and kernels_apply(input) and not input.is_contiguous():
                factors = F.dropout(input.new_ones(input.shape), self.p, inplace=True)
                return input.mul_(factors) if self.inplace else input * factors
        return F.dropout(input, self.p, self.training, self.inplace)
