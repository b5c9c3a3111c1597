"""The layout of a run folder, and the lock that keeps a second job out of it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from tts_trainer.errors import UserError
from tts_trainer.files import PARTIAL_SUFFIX, write_text

FORMAT_VERSION = 1
CONFIG_HEADER = "# The settings of this tts_trainer run, for reading. A resume takes them from the checkpoint.\n"
LOCK_WAIT_SECONDS = 3  # a job that was just killed may still be going


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.checkpoints = path / "checkpoints"
        self.voice = path / "voice"
        self.samples = path / "samples"
        self.tensorboard = path / "tensorboard"
        self.log = path / "train.log"
        self.faults = path / "faults.jsonl"

    def samples_of(self, step: int) -> Path:
        return self.samples / f"step_{step:08d}"

    def trace_of(self, step: int, rank: int) -> Path:
        return self.path / "traces" / f"step_{step:08d}_rank{rank}.json"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """The system releases the lock however its holder dies, so it is never stale."""
        if any(path.is_file() for path in (self.path, *self.path.parents)):
            raise UserError(f"run_dir {self.path} is a file, or lies under one. Choose a folder.")
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=LOCK_WAIT_SECONDS)
        except Timeout:
            raise UserError(f"Another job is training in {self.path}. Stop it, or choose another run_dir.") from None
        try:
            yield
        finally:
            lock.release()

    def require_unused(self) -> None:
        """Before a run without checkpoints begins: it must overwrite nothing."""
        foreign = self.config.exists() and not self.config.read_bytes().startswith(CONFIG_HEADER.encode())
        traces = [*([self.config] if foreign else []), *self.voice.glob("*"), *self.checkpoints.glob("*.damaged")]
        if traces:
            raise UserError(
                f"{self.path} has no checkpoint to resume from, and a new run would overwrite {traces[0]}. "
                "Restore a checkpoint, or choose another run_dir (init_from= can start it from a voice)."
            )

    def write_config(self, config: Mapping[str, Any]) -> None:
        contents = {"format_version": FORMAT_VERSION, **config}
        write_text(self.config, CONFIG_HEADER + yaml.safe_dump(contents, sort_keys=False, allow_unicode=True))

    def remove_partial_files(self) -> None:
        """What a kill in mid-write left behind."""
        for folder in (self.checkpoints, self.voice):
            for path in folder.glob(f".*{PARTIAL_SUFFIX}"):
                path.unlink()
