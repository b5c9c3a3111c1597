"""Faults on order, inside a rank. They are for the drill and the tests; the product has no such switch.

$DRILL_FOLDER holds `trace`, where each rank notes each step that it begins, and perhaps `order.json`:
{"kind": ..., "rank": 0, "steps": [the steps to strike at; default any], "repeat": false}
"""

import io
import json
import os
import signal
import time
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from tts_trainer.engine.devices.group import Group

ERRORS = {
    "cuda_error": RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR"),
    "out_of_memory": torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
    "bug": KeyError("a mistake in the family's code"),
}
real_save = torch.save


class Saboteur(Callback):
    """Brings the faults to any family."""

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        begin_step(trainer.global_step + 1)


def begin_step(step: int) -> str | None:
    """Notes the step, and strikes if there is an order. Returns its kind, which may be the caller's to carry out."""
    folder, rank = Path(os.environ["DRILL_FOLDER"]), int(os.environ.get("RANK", 0))
    with (folder / "trace").open("a") as trace:
        trace.write(f"{rank} {os.getpid()} {step}\n")
    kind = _take_order(folder / "order.json", rank, step)
    if kind in ERRORS:
        raise ERRORS[kind]
    if kind in signal.Signals.__members__:
        os.kill(os.getpid(), signal.Signals[kind])
    elif kind == "hang":
        time.sleep(3600)
    elif kind == "lose_reader":  # as when Ctrl-C reaches `tee` too
        reading, writing = os.pipe()
        os.close(reading)
        for stream in (1, 2):
            os.dup2(writing, stream)
        os.kill(os.getpid(), signal.SIGINT)
    elif kind in ("kill_in_save", "full_disk"):
        torch.save = partial(_spoil_checkpoint, kind)
    elif kind == "no_reduction":
        Group.sum_gradients = lambda *_, **__: None
    return kind


def _take_order(path: Path, rank: int, step: int) -> str | None:
    try:
        order = json.loads(path.read_text())
    except FileNotFoundError:
        return None
    if order["rank"] not in (rank, "all") or step not in order.get("steps", [step]):
        return None
    if not order.get("repeat"):
        path.unlink()
    return order["kind"]


def _spoil_checkpoint(kind: str, contents: Any, file: BinaryIO, **options: Any) -> None:
    if isinstance(file, io.BytesIO):  # not a checkpoint
        real_save(contents, file, **options)
    elif kind == "full_disk":
        with Path("/dev/full").open("wb") as full:
            os.dup2(full.fileno(), file.fileno())
        real_save(contents, file)
    else:
        real_save(contents, whole := io.BytesIO())
        file.write(whole.getvalue()[: whole.tell() // 2])
        file.flush()
        os.kill(os.getpid(), signal.SIGKILL)
