"""What a rank tells its supervisor, through a small file: that it lives, how far it is, and why it failed."""

import json
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from tts_trainer.files import write_text

T = TypeVar("T")
REPLACE_ATTEMPTS, REPLACE_PAUSE_SECONDS = 50, 0.01


@dataclass(frozen=True)
class Status:
    beats: int = 0
    step: int | None = None  # the step in progress, counted from 1
    clips: list[str] = field(default_factory=list)  # this rank's share of that step
    saved_step: int = 0
    failure: str | None = None
    failed_at: float = 0.0
    exit_status: int | None = None  # set when a restart would only repeat the failure
    details: str = ""
    adjusted: bool = False  # the run has changed something so that the failure does not come again
    splits: int = 0  # batch.splits, if smaller shards would take less of the host's memory

    @classmethod
    def read(cls, path: Path) -> "Status":
        try:
            return cls(**json.loads(path.read_text(encoding="utf-8")))
        except (FileNotFoundError, PermissionError):  # not written yet, or on Windows being replaced
            return cls()


class Heartbeat:
    """Without a path, it only remembers the status."""

    def __init__(self, path: Path | None = None) -> None:
        self.path, self.status = path, Status()
        self._lock = threading.Lock()

    def beat(self, **changes: Any) -> None:
        with self._lock:
            self.status = replace(self.status, beats=self.status.beats + 1, **changes)
            for _ in range(REPLACE_ATTEMPTS):  # if all fail, the next beat carries the same news
                try:
                    if self.path is not None:
                        write_text(self.path, json.dumps(asdict(self.status)), durable=False)
                    return
                except PermissionError:  # Windows cannot replace a file that the supervisor or a virus scanner reads
                    time.sleep(REPLACE_PAUSE_SECONDS)

    def fail(self, failure: str, exit_status: int | None, details: str = "") -> None:
        self.beat(failure=failure, exit_status=exit_status, details=details, failed_at=time.time())

    @contextmanager
    def while_alive(self) -> Iterator[None]:
        """Beat from a thread, through work that has no time limit, such as the first check of a corpus."""
        done = threading.Event()

        def keep_beating() -> None:
            while not done.wait(0.5):
                self.beat()

        thread = threading.Thread(target=keep_beating, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def in_background(work: Callable[[], T]) -> Future[T]:
    """Starts work that may hang. Unlike an executor's thread, this one does not keep the process from ending."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return result
