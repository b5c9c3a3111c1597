"""The layout of a run folder, and the lock that keeps a second job out of it."""

import os
import re
import time
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import yaml
from filelock import FileLock, Timeout

from tts_trainer.errors import UserError
from tts_trainer.files import PARTIAL_SUFFIX, discard, write_text
from tts_trainer.storage.migration import FORMAT_VERSION

CONFIG_HEADER = "# The settings of this tts_trainer run, for reading. A resume takes them from the checkpoint.\n"
LOCK_WAIT_SECONDS = 3  # a job that was just killed may still be going
CLAIM_FILE = ".claim"  # holds a random word while a job trains, by which it knows its folder after a remount
MISSING_SECONDS, OUTAGE_SECONDS = 2, 120  # how long a folder may be missing from its disk, and the disk may be away


def step_in(name: str) -> int | None:
    """Returns the step of a name exactly as a run writes it, such as step_00000004, and None for any other name."""
    found = re.fullmatch(r"step_([0-9]{8}|[1-9][0-9]{8,})", name)
    return int(found[1]) if found else None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.checkpoints = path / "checkpoints"
        self.voice = path / "voice"
        self.samples = path / "samples"
        self.tensorboard = path / "tensorboard"
        self.csv, self.wandb, self.mlflow = path / "csv", path / "wandb", path / "mlflow"
        self.traces = path / "traces"
        self.log = path / "train.log"
        self.faults = path / "faults.jsonl"
        self.scores = path / "voice_scores.json"
        self.teacher = path / "teacher"  # a run folder too
        self.teacher_state = self.teacher / "state.json"
        self.teacher_speech = self.teacher / "speech" / "list.jsonl"
        self.watch = FolderWatch(path)

    def samples_of(self, step: int) -> Path:
        return self.samples / f"step_{step:08d}"

    def trace_of(self, step: int, rank: int) -> Path:
        return self.traces / f"step_{step:08d}_rank{rank}.json"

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
        claim, word = self.path / CLAIM_FILE, uuid.uuid4().hex.encode()
        try:
            claim.write_bytes(word)
            yield
        finally:
            with suppress(OSError):
                if claim.read_bytes() == word:
                    claim.unlink()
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
                if re.fullmatch(r"\.(rehearsal|.+\.[0-9a-f]{8})", path.stem):
                    discard(path)

    def prune_samples(self, kept: Collection[int], own_files: Collection[str]) -> None:
        """Removes `own_files` from the folders of other steps than the newest and `kept`, then the emptied folders."""
        folders = (path for path in self.samples.glob("step_*") if path.is_dir() and not path.is_symlink())
        steps = sorted(step for path in folders if (step := step_in(path.name)) is not None)
        for folder in (self.samples_of(step) for step in steps[:-1] if step not in kept):
            for path in folder.iterdir():
                if path.name in own_files and path.is_file():
                    discard(path)
            with suppress(OSError):  # somebody keeps something else in it
                folder.rmdir()


class FolderWatch:
    """Notices that a folder was renamed, moved or deleted, and tells that from a hiccup of its disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._identity: os.stat_result | None = None
        self._claim: bytes | None = None
        self._gone = False
        self._outage: OSError | None = None
        with suppress(OSError):
            self._identity = path.stat()
            self._claim = (path / CLAIM_FILE).read_bytes()

    def has_gone(self) -> bool:
        """While the disk does not answer, this waits for it, so that the caller's next write finds it again."""
        if not (self._gone or self._identity is None or self._is_at(self.path)):
            self._gone = self.new_path() is not None or not self._comes_back()
        return self._gone

    def new_path(self) -> Path | None:
        """Where it is now, as the run's open log shows."""
        homes = (Path(file.path).parent for file in psutil.Process().open_files())
        return next(filter(self._is_at, homes), None)

    def error(self, saved_step: int | None = None) -> UserError:
        if self._outage is not None:
            return UserError(
                f"The disk of the run folder {self.path} has been away for {OUTAGE_SECONDS} s "
                f"({self._outage.strerror}). Mount it again, and repeat the command to resume."
            )
        if (moved := self.new_path()) is None:
            return UserError(
                f"The run folder {self.path} was moved or deleted during training. If it was moved, repeat the "
                "command with run_dir set to its new path."
            )
        saved = "" if saved_step is None else f" Step {saved_step} was saved there."
        return UserError(
            f"The run folder {self.path} was moved to {moved} during training.{saved} To go on, repeat the command "
            f"with run_dir={moved}."
        )

    def _comes_back(self) -> bool:
        """A network disk may fail for a while, and then give the same folder another inode."""
        began = time.monotonic()
        while True:
            try:
                if (self.path / CLAIM_FILE).read_bytes() != self._claim:
                    return False  # another job has made a folder of this name
                self._identity = self.path.stat()
                return True
            except OSError as error:
                missing = isinstance(error, FileNotFoundError | NotADirectoryError) and self._disk_is_there()
                if time.monotonic() - began >= (MISSING_SECONDS if missing else OUTAGE_SECONDS):
                    self._outage = None if missing else error
                    return False
            time.sleep(0.2)

    def _disk_is_there(self) -> bool:
        for parent in self.path.resolve().parents:
            with suppress(OSError):
                return self._identity is not None and parent.stat().st_dev == self._identity.st_dev
        return False

    def _is_at(self, path: Path) -> bool:
        try:
            return self._identity is not None and os.path.samestat(path.stat(), self._identity)
        except OSError:
            return False
