"""`doctor`: whether this machine and this installation can train."""

import logging
import platform
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch

from tts_trainer.build import parse
from tts_trainer.data.settings import cache_folder
from tts_trainer.data.workers import worker_budget
from tts_trainer.engine.devices.cluster import Placement, gpu_caveat
from tts_trainer.engine.devices.group import FIRST_CONTACT_SECONDS, join_group
from tts_trainer.engine.devices.hardware import best_precision
from tts_trainer.engine.launch.faults import GIB, memory_report
from tts_trainer.engine.launch.signals import noted_signals
from tts_trainer.engine.launch.status import Heartbeat
from tts_trainer.engine.launch.supervisor import Supervisor
from tts_trainer.errors import TrainerError
from tts_trainer.files import user_path
from tts_trainer.install import installed_version, require_torch_pair, require_usable
from tts_trainer.text import espeak

logger = logging.getLogger(__name__)
PACKAGES = ("tts-trainer", "torch", "torchaudio", "lightning", "hydra-core", "tensorboard", "einops")


@dataclass
class _Trainer:
    devices: int | Literal["auto"]


@dataclass
class _Data:
    workers: int | Literal["auto"]
    cache_dir: str | None


@dataclass
class Request:
    run_dir: str
    trainer: _Trainer
    data: _Data


def doctor(config: Mapping[str, Any]) -> None:
    request, gpus = parse(Request, config), torch.cuda.device_count()
    ranks = max(1, gpus if request.trainer.devices == "auto" else request.trainer.devices)
    checks: dict[str, Callable[[], str]] = {
        "versions": _versions,
        "devices": _devices,
        "precision": lambda: best_precision(
            [torch.device("cuda", index) for index in range(gpus)] or [torch.device("cpu")]
        ),
        "espeak-ng": _espeak,
        "workers": lambda: worker_budget(request.data.workers, local_ranks=ranks).explanation,
        "memory": lambda: memory_report().removeprefix("Memory: "),
        "disk for runs": lambda: _disk(user_path(request.run_dir, "run_dir")),
        "disk for the cache": lambda: _disk(cache_folder(request.data.cache_dir)),
        "all-reduce": lambda: _all_reduce(max(2, ranks), cuda=gpus >= max(2, ranks)),
    }
    failures = []
    for name, check in checks.items():
        try:
            logger.info("ok      %-20s%s", name, check())
        except (TrainerError, OSError, RuntimeError, ImportError) as error:
            logger.info("FAILED  %-20s%s", name, error)
            failures.append(error)
    if failures:
        kind = type(failures[0]) if isinstance(failures[0], TrainerError) else TrainerError
        raise kind(f"{len(failures)} of {len(checks)} checks failed.")


def _versions() -> str:
    require_torch_pair()
    return ", ".join(
        [f"Python {platform.python_version()}", *(f"{name} {installed_version(name)}" for name in PACKAGES)]
    )


def _devices() -> str:
    if caveat := gpu_caveat():
        logger.warning(caveat)
    for index in range(torch.cuda.device_count()):
        require_usable(torch.device("cuda", index))
    cards = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    if not cards:
        build = f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "a build without CUDA"
        return f"CPU, {torch.get_num_threads()} thread(s); no GPU is visible (torch is {build})"
    names = ", ".join(f"{card.name} ({card.total_memory / GIB:.0f} GiB)" for card in cards)
    return f"{names}; CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"


def _espeak() -> str:
    return "; ".join(
        f"{espeak.version(build)} reads 'hello' as {espeak.phonemize('hello', 'en-us', build)[0]!a}"
        for build in ("bundled", "piper")
    )


def _disk(path: Path) -> str:
    existing = next(folder for folder in (path, *path.parents) if folder.exists())
    with tempfile.TemporaryFile(dir=existing, buffering=0) as file:
        file.write(b"writable")
    return f"{path}: {shutil.disk_usage(existing).free / GIB:.1f} GiB free"


def _all_reduce(ranks: int, cuda: bool) -> str:
    began = time.monotonic()
    with noted_signals() as signals:
        if fault := Supervisor(partial(_join, cuda), ranks, FIRST_CONTACT_SECONDS).attempt(signals.received):
            raise TrainerError(fault.message)
    return f"{ranks} {'GPU' if cuda else 'CPU'} ranks started and summed correctly in {time.monotonic() - began:.1f} s"


def _join(cuda: bool, placement: Placement, heartbeat: Heartbeat) -> None:
    device = torch.device("cuda", placement.rank) if cuda else torch.device("cpu")
    if cuda:
        torch.cuda.set_device(device)
    with join_group(placement, device, FIRST_CONTACT_SECONDS) as group:  # which tries an all-reduce
        group.gather(None)
