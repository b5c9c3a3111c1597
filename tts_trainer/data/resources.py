"""What this process may use of the machine: containers and schedulers allow less than the hardware has."""

import logging
import math
import os
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

logger = logging.getLogger(__name__)

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
SHARED_MEMORY = Path("/dev/shm")

GIB = 2**30
_TASK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("SUBMITIT_LOCAL_GLOBALID", "SUBMITIT_LOCAL_NTASKS"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)


def own_task() -> tuple[int, int]:
    """Returns this process's number among those that torchrun, submitit or srun started, and their count."""
    for number, count in _TASK_VARIABLES:
        if number in os.environ and _leading_number(number) < _leading_number(count):
            return _leading_number(number), _leading_number(count)
    return 0, 1


def allowed_cpus(local_ranks: int = 1) -> int:
    """The CPUs for each of `local_ranks` ranks, under the affinity, the cgroup's quota and SLURM's allocation."""
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    per_task, on_node = _leading_number("SLURM_CPUS_PER_TASK"), _leading_number("SLURM_CPUS_ON_NODE")
    shares = [min(own, on_node or own) // local_ranks]
    if per_task:  # srun binds each task to CPUs of its own, which only that task's ranks share
        tasks = _leading_number("SLURM_STEP_TASKS_PER_NODE") or 1
        shares = [min(own, per_task) // math.ceil(local_ranks / tasks)]
    shares += [math.ceil(quota) // local_ranks for quota in _cpu_quotas()]
    return max(1, min(shares))


def available_memory() -> int:
    """The bytes that can still be taken, under every cgroup's limit and SLURM's."""
    free = [psutil.virtual_memory().available]
    for folder in _cgroups("memory"):
        limit = _number(folder / "memory.max") or _number(folder / "memory.limit_in_bytes")
        used = _number(folder / "memory.current") or _number(folder / "memory.usage_in_bytes") or 0
        if limit:
            # Cached files count as used, but are given back on demand.
            counts = dict(re.findall(r"(\w+) (\d+)", _read(folder / "memory.stat")))
            cached = sum(
                int(counts.get(f"total_{key}", counts.get(key, 0))) for key in ("inactive_file", "active_file")
            )
            free.append(limit - used + cached)
    per_cpu = _leading_number("SLURM_MEM_PER_CPU") * _leading_number("SLURM_CPUS_ON_NODE")
    if megabytes := _leading_number("SLURM_MEM_PER_NODE") or per_cpu:
        free.append(megabytes * 2**20 - psutil.Process().memory_info().rss)
    return max(0, min(free))


def available_shared_memory() -> int | None:
    """The free bytes in /dev/shm, through which workers hand over batches. None where there is no such limit."""
    try:
        return shutil.disk_usage(SHARED_MEMORY).free
    except OSError:
        return None


class MemoryWatch:
    """Warns when the host's memory runs low, and again each time that what is left halves."""

    def __init__(self, seconds_between_looks: float = 5.0) -> None:
        self._interval = seconds_between_looks
        self._next_look = 0.0
        self._threshold = min(max(available_memory() / 10, GIB / 2), 4 * GIB)

    def check(self) -> None:
        if time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + self._interval
        if (free := available_memory()) < self._threshold:
            self._threshold = free / 2
            logger.warning(
                "Only %.2f GiB of the host's memory is left. When it runs out, the run is killed or fails with an "
                "unrelated CUDA error. Lower data.workers, close other programs, or ask for more.",
                free / GIB,
            )


def _cpu_quotas() -> Iterator[float]:
    for folder in _cgroups("cpu"):
        both = (
            _read(folder / "cpu.max") or f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
        )
        if match := re.fullmatch(r"(\d+) ([1-9]\d*)", both):  # no limit is "max" or -1
            yield int(match[1]) / int(match[2])


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's cgroup and those above it, in version 2 and version 1. A limit on any of them applies."""
    for line in _read(OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            for folder in (own, *own.parents):
                yield CGROUP_ROOT / (controller if controllers else "") / folder


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""


def _number(path: Path) -> int | None:
    return int(text) if (text := _read(path)).isdecimal() else None


def _leading_number(variable: str) -> int:
    """SLURM writes counts such as 4(x2). 0 if there is none."""
    match = re.match(r"\d+", os.environ.get(variable, ""))
    return int(match.group()) if match else 0
