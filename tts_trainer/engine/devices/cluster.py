"""Which devices this node has, who started this process, and where it stands among the ranks."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tts_trainer.config.settings import TrainerSettings
from tts_trainer.errors import ConfigError
from tts_trainer.install import cuda_advice

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Placement:
    launcher: Literal["none", "supervisor", "torchrun", "slurm"] = "none"
    rank: int = 0
    ranks: int = 1
    local_rank: int = 0
    local_ranks: int = 1
    meeting_folder: Path | None = None  # where the ranks find each other. None: at MASTER_ADDR and MASTER_PORT


def device_count(trainer: TrainerSettings) -> int:
    """Returns how many devices the config asks for on one node."""
    if trainer.devices != "auto":
        return trainer.devices if isinstance(trainer.devices, int) else len(trainer.devices)
    return 1 if trainer.accelerator == "cpu" else max(1, gpu_count())


def gpu_count() -> int:
    import torch

    return torch.cuda.device_count()


def gpu_caveat() -> str | None:
    """Returns what the user must know if this machine's GPU will lie idle or is AMD's, or None."""
    import torch

    if torch.backends.mps.is_available():
        return "This trainer does not use Apple's GPU (MPS), so it trains on the CPU."
    if torch.version.hip and gpu_count():
        return (
            f"This torch drives AMD's GPUs through ROCm {torch.version.hip}, where this trainer has never run. It "
            "treats them as CUDA devices. If steps are slow or non-finite, try trainer.precision=fp16 or fp32."
        )
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not (torch.version.cuda or hidden or gpu_count()) and (advice := cuda_advice()):
        return f"torch {torch.__version__} was built without CUDA, so it trains on the CPU, far more slowly. {advice}"
    return None


def outer_placement(trainer: TrainerSettings) -> Placement | None:
    """Returns this rank's place if torchrun or srun started it. Their allocation must agree with the config."""
    if all(name in os.environ for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR")):
        ranks = _number("WORLD_SIZE")
        local = _number("LOCAL_RANK", 0), _number("LOCAL_WORLD_SIZE", ranks)
        placement = Placement("torchrun", _number("RANK"), ranks, *local)
        _require_agreement(trainer, placement, nodes=_number("GROUP_WORLD_SIZE", max(1, ranks // local[1])))
        return placement
    if "SLURM_NTASKS" in os.environ and os.environ.get("SLURM_JOB_NAME") not in ("bash", "interactive"):
        return _slurm_placement(trainer)
    if trainer.num_nodes not in ("auto", 1):
        raise ConfigError(
            f"trainer.num_nodes={trainer.num_nodes} needs a launcher on each node. Start it with torchrun "
            f"--nnodes={trainer.num_nodes}, or with srun as in the template that --sbatch prints."
        )
    return None


def _slurm_placement(trainer: TrainerSettings) -> Placement | None:
    tasks, nodes = _number("SLURM_NTASKS"), _number("SLURM_NNODES", _number("SLURM_JOB_NUM_NODES", 1))
    per_node = _number("SLURM_NTASKS_PER_NODE", max(1, tasks // nodes))
    if per_node * nodes != tasks:
        raise ConfigError(
            f"SLURM gives {tasks} task(s), which is not {nodes} node(s) times {per_node} a node. "
            f"Remove --ntasks, and use:\n{_sbatch_lines(nodes, per_node)}"
        )
    if "," in (spread := os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")):  # an even one reads like 2(x2)
        raise ConfigError(f"SLURM spread the tasks unevenly ({spread}). Use:\n{_sbatch_lines(nodes, per_node)}")
    if tasks == 1 and trainer.devices in ("auto", 1) and trainer.num_nodes in ("auto", 1):
        return None  # a lone task is like any machine: the supervisor starts a rank for each of its GPUs
    placement = Placement("slurm", _number("SLURM_PROCID", 0), tasks, _number("SLURM_LOCALID", 0), per_node)
    _require_agreement(trainer, placement, nodes)
    if tasks > 1 and "SLURM_STEP_ID" not in os.environ:
        logger.warning("SLURM allotted %d tasks, but srun did not start this one. Put srun before the command.", tasks)
    return placement


def _require_agreement(trainer: TrainerSettings, placement: Placement, nodes: int) -> None:
    wanted_nodes = nodes if trainer.num_nodes == "auto" else trainer.num_nodes
    wanted = placement.local_ranks if trainer.devices == "auto" else device_count(trainer)
    if trainer.strategy == "dp":
        if placement.ranks > 1:
            raise ConfigError(
                f"trainer.strategy=dp runs in one process, but {placement.launcher} started {placement.ranks}. "
                "Use trainer.strategy=ddp, or start one process."
            )
        wanted = 1
    if (wanted_nodes, wanted) != (nodes, placement.local_ranks):
        torchrun = f"  torchrun --nnodes={wanted_nodes} --nproc-per-node={wanted} -m tts_trainer ..."
        raise ConfigError(
            f"The config asks for {wanted_nodes} node(s) with {wanted} device(s) each (trainer.num_nodes, "
            f"trainer.devices), but {placement.launcher} started {placement.local_ranks} process(es) on each of "
            f"{nodes} node(s). Leave both keys at auto, or start the job with:\n"
            + (_sbatch_lines(wanted_nodes, wanted) if placement.launcher == "slurm" else torchrun)
        )


def _sbatch_lines(nodes: int, per_node: int) -> str:
    options = [f"nodes={nodes}", f"ntasks-per-node={per_node}", f"gpus-per-node={per_node}"]
    return "".join(f"  #SBATCH --{option}\n" for option in options) + "  srun python -m tts_trainer ..."


def _number(name: str, default: int = 0) -> int:
    text = os.environ.get(name)
    if text is not None and not text.isdecimal():
        raise ConfigError(f"The environment variable {name} must be a whole number, not {text!r}.")
    return default if text is None else int(text)
