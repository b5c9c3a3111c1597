"""Turning opaque failures into likely causes."""

import errno
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from tts_trainer.data.resources import available_memory
from tts_trainer.errors import TrainerError

GIB = 2**30
STALL_HINT = (
    "A rank died or stalled. If several GPUs hang from the start, try NCCL_P2P_DISABLE=1; between nodes, check "
    "NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME. If a step or a save really takes so long, raise trainer.stall_seconds."
)
KILLED_HINT = (
    "It was killed from outside, most often because the host ran out of memory. If so, lower data.workers or ask "
    "for more memory."
)
_CAUSES = [  # the first that matches counts
    (
        # cuDNN finds no engine, or in older versions no algorithm, when none of their workspaces fits.
        r"out of memory|ALLOC(ATION)?_FAILED|unable to find an engine|find a valid cuDNN algorithm|MemoryError"
        r"|can't allocate memory|not enough memory|paging file is too small",
        "Memory ran out. Check that nothing else uses the device. If a single clip does not fit, lower "
        "data.max_seconds or choose a smaller model.",
    ),
    (
        r"launch timed out",
        "The driver ended a slow kernel because this GPU also drives a display. Raise batch.splits, which makes the "
        "shards smaller, or train on a card without a display.",
    ),
    (
        r"device-side assert triggered",  # any CUDA error may end with advice on "device-side assertions"
        "An index was out of range on the GPU. Token and speaker ids are checked on the host, so look at the model's "
        "own code, with CUDA_LAUNCH_BLOCKING=1.",
    ),
    (r"^DamagedIndex", "If that recurs, check the cache's disk."),
    (r"DataLoader worker|shared memory|Bus error", f"A loader worker died, or /dev/shm is full. {KILLED_HINT}"),
    (r"NCCL|gloo|Dist\w+Error|Connection (reset|closed)|[Tt]imed out", STALL_HINT),
    (
        r"CUDA|cuDNN|CUDNN|CUBLAS|cuBLAS|cuFFT",
        "The GPU or its libraries failed. The usual causes are device or host memory running out, then a faulty "
        "driver or card: see `nvidia-smi -q` and Xid lines in `dmesg`.",
    ),
]
_DISK_FIXES = {
    errno.ENOSPC: "The disk is full. Free some space, or lower checkpoint.keep",
    errno.EDQUOT: "The disk quota is used up. Free some space, or lower checkpoint.keep",
    errno.EFBIG: "A file exceeds the size limit of this disk or process. Lift the limit",
    errno.EROFS: "The disk is read-only. Make it writable, or move the run folder and set run_dir",
    errno.EACCES: "Permission is lacking. Make the folder writable, or move it and set run_dir",
}


def likely_cause(error: BaseException) -> str | None:
    """Explains a fault of the hardware or its libraries, which a restart may cure. Returns None for other errors."""
    text = f"{type(error).__name__}: {error}"
    return next((cause for pattern, cause in _CAUSES if re.search(pattern, text)), None)


def is_out_of_memory(error: BaseException) -> bool:
    return likely_cause(error) == _CAUSES[0][1]


@contextmanager
def disk_errors_explained() -> Iterator[None]:
    """Report a full or read-only disk in plain words, whichever write meets it."""
    try:
        yield
    except OSError as error:
        if error.errno not in _DISK_FIXES:
            raise
        raise TrainerError(
            f"Cannot write{f' {error.filename}' if error.filename else ''}: {error.strerror}. "
            f"{_DISK_FIXES[error.errno]}, then repeat the command. Earlier checkpoints are intact."
        ) from error


def memory_report() -> str:
    host = psutil.virtual_memory()
    parts = [f"host {available_memory() / GIB:.1f} of {host.total / GIB:.1f} GiB free"]
    if sys.platform == "linux":
        parts.append(f"/dev/shm {shutil.disk_usage('/dev/shm').free / GIB:.1f} GiB free")
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        # The allocator's own counters, since a call to the driver would fail again after a fault.
        for index in range(torch.cuda.device_count()):
            if peak := torch.cuda.max_memory_reserved(index):
                total = torch.cuda.get_device_properties(index).total_memory
                used = torch.cuda.memory_allocated(index)
                parts.append(f"GPU {index} {used / GIB:.1f} GiB in use, {peak / GIB:.1f} at most, of {total / GIB:.1f}")
    return "Memory: " + "; ".join(parts) + "."
