"""Less work in a training step on a GPU, for plain networks. It uses only torch's operations, so it runs anywhere."""

from tts_trainer.nn.gpu.applying import GpuLayers

__all__ = ["GpuLayers"]
