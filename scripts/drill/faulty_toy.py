"""The toy family, with faults on order. It is for the drill and the tests; the product has no such switch.

$DRILL_FOLDER holds `trace`, where each rank notes each step that it begins, and perhaps `order.json`:
{"kind": ..., "rank": 0, "steps": [the steps to strike at; default any], "repeat": false}
"""

import io
import json
import os
import signal
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import torch
from toy import Hummer, HummerObjective

from tts_trainer.contract import Batch, Losses, Pass, ShardContext
from tts_trainer.engine.devices.group import Group

FOLDER = Path(os.environ["DRILL_FOLDER"])
ERRORS = {
    "cuda_error": RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR"),
    "out_of_memory": torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"),
    "bug": KeyError("a mistake in the family's code"),
}
real_save = torch.save


class FaultyObjective(HummerObjective):
    def __init__(self, model: Hummer) -> None:
        super().__init__(model)
        self.step, self.kind = 0, None

    def passes(self, phase: str, step: int) -> Sequence[Pass]:
        if step + 1 != self.step:
            self.step, rank = step + 1, int(os.environ.get("RANK", 0))
            with (FOLDER / "trace").open("a") as trace:
                trace.write(f"{rank} {os.getpid()} {self.step}\n")
            self.kind = _take_order(rank, self.step)
            self._strike()
        return super().passes(phase, step)

    def losses(self, batch: Batch, context: ShardContext, criticised: bool) -> Losses:
        losses = super().losses(batch, context, criticised)
        if self.kind == "nan" and self.training:
            losses.groups["generator"]["mel"] *= float("nan")
        return losses

    def after_pass(self, name: str, statistics: Any) -> None:
        if self.kind in ("drift", "nan_weight"):
            self.critic.bias.data += 1e-6 if self.kind == "drift" else float("nan")

    def _strike(self) -> None:
        if self.kind in ERRORS:
            raise ERRORS[self.kind]
        if self.kind in signal.Signals.__members__:
            os.kill(os.getpid(), signal.Signals[self.kind])
        elif self.kind == "hang":
            time.sleep(3600)
        elif self.kind == "hang_in_samples":
            self.model.synthesize = lambda *_, **__: time.sleep(3600)
        elif self.kind == "lose_reader":  # as when Ctrl-C reaches `tee` too
            reading, writing = os.pipe()
            os.close(reading)
            for stream in (1, 2):
                os.dup2(writing, stream)
            os.kill(os.getpid(), signal.SIGINT)
        elif self.kind == "kill_in_save":
            torch.save = _die_half_way
        elif self.kind == "full_disk":
            torch.save = _save_to_a_full_disk
        elif self.kind == "no_reduction":
            Group.sum_gradients = lambda *_: None


def _take_order(rank: int, step: int) -> str | None:
    path = FOLDER / "order.json"
    try:
        order = json.loads(path.read_text())
    except FileNotFoundError:
        return None
    if order["rank"] not in (rank, "all") or step not in order.get("steps", [step]):
        return None
    if not order.get("repeat"):
        path.unlink()
    return order["kind"]


def _die_half_way(contents: Any, file: BinaryIO) -> None:
    real_save(contents, whole := io.BytesIO())
    file.write(whole.getvalue()[: whole.tell() // 2])
    file.flush()
    os.kill(os.getpid(), signal.SIGKILL)


def _save_to_a_full_disk(contents: Any, file: BinaryIO) -> None:
    with Path("/dev/full").open("wb") as full:
        os.dup2(full.fileno(), file.fileno())
    real_save(contents, file)
