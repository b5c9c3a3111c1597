"""Faster training on an x86 CPU. `cpu_kernels` applies it to plain networks, and outside that block it is off."""

from tts_trainer.nn.cpu.applying import cpu_kernels

__all__ = ["cpu_kernels"]
