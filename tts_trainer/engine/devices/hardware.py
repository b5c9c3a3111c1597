"""Choosing devices, precision and threads from the config and the machine."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from tts_trainer.config.settings import TrainerSettings
from tts_trainer.data.resources import allowed_cpus
from tts_trainer.engine.devices.cluster import Placement, device_count, gpu_caveat
from tts_trainer.errors import ConfigError, UserError
from tts_trainer.precision import autocast_device

logger = logging.getLogger(__name__)
HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
CPU_KERNELS_KEPT = 8192  # VITS compiles 400 for each batch size, so the default of 1,024 would compile them all again


@dataclass(frozen=True)
class Precision:
    name: str

    @property
    def weights(self) -> torch.dtype:
        return torch.float64 if self.name == "fp64" else torch.float32

    def autocast(self, device: torch.device) -> AbstractContextManager[object]:
        half = HALF_TYPES.get(self.name)
        return torch.autocast(autocast_device(device), half) if half else nullcontext()


def node_devices(trainer: TrainerSettings, placement: Placement) -> list[torch.device]:
    """The devices that the run uses on this node: one for each rank, or with dp for each replica."""
    gpus = 0 if trainer.accelerator == "cpu" else torch.cuda.device_count()
    if trainer.accelerator != "cpu" and (caveat := gpu_caveat()):
        logger.warning(caveat)
    if not gpus and trainer.accelerator in ("cuda", "gpu"):
        raise ConfigError(
            "trainer.accelerator asks for a GPU, but torch sees none. Run `python -m tts_trainer doctor`."
        )
    count = device_count(trainer) if trainer.strategy == "dp" else placement.local_ranks
    if not gpus:
        return [torch.device("cpu")] * count

    numbers = trainer.devices if isinstance(trainer.devices, list) else list(range(count))
    if max(numbers) >= gpus:
        raise ConfigError(
            f"The run needs GPUs {numbers} on this node, but torch sees only {gpus}. Lower trainer.devices, or check "
            "CUDA_VISIBLE_DEVICES. Under SLURM, use --gpus-per-node, and not --gpus-per-task."
        )
    if placement.launcher == "slurm" and trainer.devices == "auto" and count < gpus:
        logger.warning("Only %d of this node's %d GPUs have a task. Set --ntasks-per-node=%d.", count, gpus, gpus)
    return [torch.device("cuda", number) for number in numbers]


def require_usable(device: torch.device) -> None:
    """Run a kernel. torch lists a GPU even when its build or the driver cannot use it."""
    try:
        ones = torch.ones(1, 1, 4, device=device)
        torch.conv1d(ones, ones).item()
    except RuntimeError as error:
        if not re.search(r"no kernel image|driver|not compatible", str(error), re.IGNORECASE):
            raise
        raise UserError(
            f"torch {torch.__version__}, built for CUDA {torch.version.cuda}, cannot use {device}: "
            f"{str(error).splitlines()[0]} Install a build of torch that suits this card and its driver, or pass "
            "trainer.accelerator=cpu."
        ) from error


def best_precision(devices: Sequence[torch.device]) -> str:
    """The fastest that all of them have."""
    if devices[0].type != "cuda":
        return "fp32"
    capability = min(map(torch.cuda.get_device_capability, devices))
    return "bf16" if capability >= (8, 0) else "fp16" if capability >= (7, 0) else "fp32"


def describe_device(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


@contextmanager
def tuned_torch(
    devices: Sequence[torch.device], local_ranks: int, deterministic: bool, tf32: bool = True
) -> Iterator[None]:
    """Set torch's process-wide switches for training, and give the caller theirs back. Environment variables stay."""
    threads = torch.get_num_threads()
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    warned_only = torch.is_deterministic_algorithms_warn_only_enabled()
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, min(threads, allowed_cpus() // local_ranks)))
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True, warn_only=True)  # torch names each operation that has no such kernel
    if devices[0].type == "cuda":
        torch.cuda.set_device(devices[0])
    else:
        for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):  # read at the first convolution
            os.environ.setdefault(name, str(CPU_KERNELS_KEPT))
    try:
        with cuda_kernels(deterministic, tf32) if devices[0].type == "cuda" else nullcontext():
            yield
    finally:
        torch.set_num_threads(threads)
        if deterministic:
            torch.use_deterministic_algorithms(was_deterministic, warn_only=warned_only)


@contextmanager
def cuda_kernels(deterministic: bool, tf32: bool) -> Iterator[None]:
    """Chooses attention's kernels, and whether cuDNN may round float32 inputs to TF32.

    The fused kernels' backward sums in no fixed order. cuDNN's own is never used, since it plans each shape anew.
    """
    fused = [] if deterministic else [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, tf32
    try:
        with sdpa_kernel([*fused, SDPBackend.MATH]):
            yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


@contextmanager
def convolution_search(wanted: bool) -> Iterator[None]:
    """Lets cuDNN time its algorithms for each new shape, which pays only where the shapes come again."""
    before = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = before or wanted
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before
