"""Lightning's view of the engine: the true ranks and precision, and checkpoints in this package's format."""

import io
import logging
import pickle
import signal
import socket
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch
from lightning import __version__ as lightning_version
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.pytorch import Trainer
from lightning.pytorch.plugins import CheckpointIO, Precision
from lightning.pytorch.strategies import ParallelStrategy
from lightning.pytorch.utilities import rank_zero_only
from torch import Tensor
from torch.distributed import ReduceOp

from tts_trainer.checkpoint import write_checkpoint
from tts_trainer.engine.state.run import Run

logger = logging.getLogger(__name__)
T = TypeVar("T")
PRECISION_NAMES: dict[str, Any] = {"fp32": "32-true", "fp64": "64-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}
REDUCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    **dict.fromkeys(["mean", "avg"], lambda stacked: stacked.sum(0) / len(stacked)),
    "sum": lambda stacked: stacked.sum(0),
    "max": lambda stacked: stacked.amax(0),
    "min": lambda stacked: stacked.amin(0),
}
# Lightning's own entries in a checkpoint. The run stores the same facts in its way.
LIGHTNING_KEYS = {
    *("epoch", "global_step", "pytorch-lightning_version", "state_dict", "loops", "optimizer_states", "lr_schedulers"),
}


class EngineStrategy(ParallelStrategy):
    """The ranks already exist and the stepper sums their gradients, so this launches nothing and wraps nothing."""

    strategy_name = "tts_trainer"

    def __init__(self, run: Run) -> None:
        self.run, self.group, devices = run, run.group, run.stepper.replicas.devices
        hosts, held = zip(*self.group.gather((socket.gethostname(), devices)), strict=True)
        self._neighbours = [rank for rank, host in enumerate(hosts) if host == hosts[self.group.rank]]
        self._hosts, self._host = list(dict.fromkeys(hosts)), hosts[self.group.rank]
        self._on_sigterm = signal.getsignal(signal.SIGTERM)
        precision = Precision()  # only a label: each shard enters autocast itself
        precision.precision = PRECISION_NAMES[run.stepper.replicas.precision.name]
        super().__init__(
            parallel_devices=[device for rank in self._neighbours for device in held[rank]],
            cluster_environment=LightningEnvironment(),  # or Lightning would manage a SLURM allocation itself
            checkpoint_io=RunCheckpointIO(run),
            precision_plugin=precision,
        )
        rank_zero_only.rank = self.group.rank  # type: ignore[attr-defined]

    @property
    def root_device(self) -> torch.device:
        return self.run.stepper.replicas.devices[0]

    @property
    def global_rank(self) -> int:
        return self.group.rank

    @property
    def world_size(self) -> int:
        return self.group.ranks

    @property
    def is_distributed(self) -> bool:
        """Without it, `self.log` ignores `sync_dist`."""
        return self.group.ranks > 1

    @property
    def local_rank(self) -> int:
        return self._neighbours.index(self.group.rank)

    @property
    def node_rank(self) -> int:
        return self._hosts.index(self._host)

    @property
    def num_nodes(self) -> int:
        return len(self._hosts)

    @num_nodes.setter
    def num_nodes(self, _: int) -> None:
        """The Trainer assigns its default."""

    def barrier(self, name: str | None = None) -> None:
        # Lightning comes here straight after it has put in its own SIGTERM handler, which would run a collective
        # in mid-step and leave the loop without a save.
        if self._on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._on_sigterm)
        self.group.gather(None)

    def broadcast(self, obj: T, src: int = 0) -> T:
        return self.group.gather(obj)[src]

    def all_gather(self, tensor: Tensor, group: Any = None, sync_grads: bool = False) -> Tensor:
        if self.world_size == 1:
            return tensor
        return torch.stack(self.group.gather(tensor.detach().cpu())).to(tensor.device)

    def reduce(self, tensor: Any, group: Any = None, reduce_op: ReduceOp | str | None = "mean") -> Any:
        if self.world_size == 1 or not isinstance(tensor, Tensor):
            return tensor
        return REDUCTIONS[str(reduce_op or "sum").rpartition(".")[2].lower()](self.all_gather(tensor))

    def optimizer_step(self, *arguments: Any, count_only: bool = False, **options: Any) -> Any:
        """Lightning's `global_step` counts these calls. The stepper has made the updates, so it only counts."""
        return None if count_only else super().optimizer_step(*arguments, **options)

    def save_checkpoint(self, checkpoint: dict[str, Any], filepath: Any, storage_options: Any = None) -> None:
        self.group.on_leader(lambda: self.checkpoint_io.save_checkpoint(checkpoint, filepath))

    def lightning_module_state_dict(self) -> dict[str, Any]:
        return self.run.stepper.replicas.primary.state_dict()

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        """The run has loaded its weights."""

    @property
    def lightning_restore_optimizer(self) -> bool:
        return False

    def model_to_device(self) -> None:
        """The replicas are on their devices."""

    def teardown(self) -> None:
        """Leaves the weights where they are: after a device's fault, moving them would raise another error."""


class RunCheckpointIO(CheckpointIO):
    """Writes the run's state with what the callbacks add. The run has read its checkpoint before the loop begins."""

    trainer: Trainer

    def __init__(self, run: Run) -> None:
        self.run = run

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        added = {key: value for key, value in checkpoint.items() if key not in LIGHTNING_KEYS}
        states = _only_plain(added.pop("callbacks", {}))
        self.run.callback_state = _only_plain(added) | {"callbacks": states}
        write_checkpoint(Path(path), self.run.state_dict())

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        """The run's state as a checkpoint of Lightning's, whose counters all stand at the run's step."""
        step, loop = self.run.step, self.trainer.fit_loop.state_dict()
        for progress in ("batch_progress", "manual_optimization.optim_step_progress"):
            for span in ("total", "current"):
                counters = loop[f"epoch_loop.{progress}"][span]
                counters.update(dict.fromkeys(counters, step))
        loop["epoch_loop.state_dict"]["_batches_that_stepped"] = step
        loops = {"fit_loop": loop, "validate_loop": self.trainer.validate_loop.state_dict()}
        framing = {"pytorch-lightning_version": lightning_version, "epoch": 0, "loops": loops, "lr_schedulers": []}
        return {"callbacks": {}, **self.run.state_dict(), **framing}

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


def is_plain(value: object) -> bool:
    """Whether a checkpoint that holds it still loads with `weights_only=True`."""
    try:
        torch.save(value, file := io.BytesIO())
        torch.load(io.BytesIO(file.getvalue()), map_location="cpu", weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError):
        return False
    return True


def _only_plain(entries: Mapping[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in entries.items() if is_plain(value)}
    for name in entries.keys() - kept.keys():
        logger.warning("The checkpoint lacks a callback's %s, which holds more than tensors and plain values.", name)
    return kept
