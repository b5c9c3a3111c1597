"""The real command, by default on the faulty toy family, as a job that can be watched and hurt."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import psutil
import torch

T = TypeVar("T")
HERE = Path(__file__).resolve().parent
TOY = HERE.parents[1] / "examples" / "toy_family"
TOY_ARGUMENTS = [f"--config-dir={TOY}", "recipe=toy", "objective._target_=faulty_toy.FaultyObjective"]
PATIENCE_SECONDS = 240


def wait_for(condition: Callable[[], T], what: str, seconds: float = PATIENCE_SECONDS) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s for {what}.")
        time.sleep(0.1)
    return result


class Job:
    """Everything about it lies in `folder`. Each `start` is one command, in a session of its own."""

    def __init__(self, folder: Path, *overrides: str, family: Sequence[str] = TOY_ARGUMENTS) -> None:
        self.folder, self.run, self.arguments = folder, folder / "run", [*family, *overrides]
        self.process: subprocess.Popen[bytes] | None = None
        self.log = folder / "output"
        self._traces: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._traced_bytes = 0
        folder.mkdir(parents=True, exist_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for member in self.members():
            with suppress(psutil.NoSuchProcess):
                member.kill()

    def start(self, *overrides: str, launcher: Sequence[str] = (), environment: Mapping[str, str] = {}) -> Self:
        paths = os.pathsep.join(map(str, [HERE, TOY, HERE.parents[1]]))
        own = {
            "DRILL_FOLDER": str(self.folder),
            "PYTHONPATH": paths,
            "OMP_NUM_THREADS": "1",
            "CUDA_VISIBLE_DEVICES": "",
        }
        command = [sys.executable, *launcher, "-m", "tts_trainer", *self.arguments, f"run_dir={self.run}", *overrides]
        self.process = self.spawn(command, {**os.environ, **own, **environment})
        return self

    def spawn(self, command: Sequence[str], environment: Mapping[str, str]) -> Any:
        with self.log.open("wb") as log:
            return subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)

    def wait(self) -> int:
        """The exit status. Every process of the job must go with the command."""
        assert self.process
        status = self.process.wait(PATIENCE_SECONDS)
        wait_for(lambda: not self.members(), "the job's last processes to end", seconds=15)
        return status

    def finish(self, *overrides: str, status: int = 0, **options: Any) -> str:
        """Run the command, require its exit status, and return what it printed."""
        actual = self.start(*overrides, **options).wait()
        assert actual == status, f"Exit status {actual}, not {status}:\n{self.output}"
        return self.output

    @property
    def output(self) -> str:
        return self.log.read_text(encoding="utf-8", errors="replace")

    def members(self) -> list[psutil.Process]:
        found = []
        for pid in psutil.pids() if self.process else ():
            with suppress(psutil.Error, ProcessLookupError):
                if os.getsid(pid) == self.process.pid and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    found.append(psutil.Process(pid))
        return found

    def signal_all(self, number: signal.Signals) -> None:
        os.killpg(self.process.pid, number)

    def order(self, kind: str, rank: int | str = 0, **conditions: Any) -> None:
        (draft := self.folder / "order.draft").write_text(json.dumps({"kind": kind, "rank": rank, **conditions}))
        draft.replace(self.folder / "order.json")

    def trace(self, rank: int = 0) -> list[tuple[int, int]]:
        """The process and the step, for each step that a rank began."""
        with suppress(FileNotFoundError), (self.folder / "trace").open("rb") as file:
            file.seek(self._traced_bytes)
            for line in file.read().split(b"\n")[:-1]:
                own, pid, step = map(int, line.split())
                self._traces[own].append((pid, step))
                self._traced_bytes += len(line) + 1
        return list(self._traces[rank])

    def wait_for_step(self, step: int, rank: int = 0) -> int:
        """The rank's process id, once it has begun that step."""
        return wait_for(lambda: [pid for pid, begun in self.trace(rank) if begun >= step], f"step {step}")[-1]

    def checkpoints(self) -> dict[int, Path]:
        return {int(path.stem.removeprefix("step_")): path for path in sorted(self.run.glob("checkpoints/step_*.ckpt"))}

    def weights(self) -> dict[str, torch.Tensor]:
        return torch.load(list(self.checkpoints().values())[-1], weights_only=True)["state_dict"]

    def distance(self, other: "Job") -> float:
        """The largest difference between the two jobs' final weights."""
        assert max(self.checkpoints()) == max(other.checkpoints())
        own, theirs = self.weights(), other.weights()
        return max(float((own[name].double() - theirs[name].double()).abs().max()) for name in theirs)
