"""Faster training on an x86 CPU. Every layer here is torch's own, except within `cpu_kernels()`."""

from tts_trainer.nn.cpu.convolution import Conv1d, ConvTranspose1d, convolve
from tts_trainer.nn.cpu.dropout import Dropout
from tts_trainer.nn.cpu.gates import gated_tanh, halves
from tts_trainer.nn.cpu.switch import cpu_kernels, kernels_apply

__all__ = ["Conv1d", "ConvTranspose1d", "Dropout", "convolve", "cpu_kernels", "gated_tanh", "halves", "kernels_apply"]
