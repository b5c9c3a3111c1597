"""A corpus's folder in the cache: its packs, its indexes, who uses it, and the work that the tasks of a check share."""

import hashlib
import itertools
import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from rich.progress import MofNCompleteColumn, Progress

from tts_trainer.console import console, working_on
from tts_trainer.data.index import DamagedIndex, Index
from tts_trainer.data.packs import Packs, new_name, writing_to
from tts_trainer.files import write_text

logger = logging.getLogger(__name__)
Job = TypeVar("Job")
Result = TypeVar("Result")

CORPORA = "corpora"
ABOUT = "corpus.about"
_JOBS_IN_A_ROW = 1024  # in one part, since neighbours in a corpus are neighbours on the disk


class CorpusFolder:
    """That of the corpus at `paths`, as audio of one `kind`. This process is task `task` of the `tasks` of a check."""

    def __init__(self, root: Path, paths: Sequence[Path], kind: str, task: int = 0, tasks: int = 1) -> None:
        self.root, self.task, self.tasks = root, task, tasks
        self.about = " + ".join(map(str, paths)) or "the demo corpus"
        name = re.sub(r"[^A-Za-z0-9]", "_", paths[0].name[:20]) if paths else "demo"
        self.path = root / CORPORA / f"{name}-{short_digest(ascii((self.about, kind)).encode())[:12]}"
        self.needed: set[str] = set()  # the packs that a check has come to rely on
        self._lease: FileLock | None = None

    def hold(self) -> None:
        """Keeps the verb `cache` from removing the folder for as long as this object lives."""
        if self._lease:
            return
        with exclusive(self.root / CORPORA), writing_to(self.root):
            if not (self.path / ABOUT).exists():
                write_text(self.path / ABOUT, json.dumps(self.about), durable=False)
            users(self.path)
            self._lease = FileLock(self.path / f"{new_name()}.user", thread_local=False)
            self._lease.acquire()

    def note_run(self, run: Path) -> None:
        """Tells the verb `cache` that a run needs this folder."""
        path, note = self.path.with_name(f"{short_digest(bytes(run))}.run"), json.dumps([str(run), self.path.name])
        with writing_to(self.root), suppress(PermissionError):  # on Windows, another rank may be writing the same
            if not path.exists() or path.read_bytes() != note.encode():
                write_text(path, note, durable=False)

    def has(self, pack: str) -> bool:
        """Returns whether a pack exists. It may be another corpus's, as for a moved one, which is then noted."""
        if pack not in self.needed and (self.root / pack).exists():
            self.needed.add(pack)
            if (owner := pack.split("/")[1]) != self.path.name:
                with writing_to(self.root):
                    (self.path / f"{owner}.lender").touch()
        return pack in self.needed

    def packs(self, name: str) -> Packs:
        return Packs(self.root, self.path / name)

    def indexes(self) -> Iterator[Index]:
        """Yields the newest first."""
        for path in sorted(self.path.glob("*.index"), reverse=True):
            try:
                yield Index(path, owner=self)
            except DamagedIndex as error:
                logger.warning("%s", error)
            except FileNotFoundError:
                continue

    def remove_replaced_indexes(self) -> None:
        """On a network's disk, a file that is removed is lost to those who have it mapped. So they must be gone."""
        with exclusive(self.root / CORPORA):
            if users(self.path) <= 1:
                remove_replaced_indexes(self.path)

    def remembered(
        self,
        what: str,
        jobs: Sequence[Job],
        key: Callable[[Job], str | None],
        work: Callable[[list[Job]], Iterable[Any]],
        parse: Callable[[Any], Result],
        lasts: Callable[[Result], bool] = lambda result: True,
        before: Callable[[list[Job]], None] = lambda jobs: None,
    ) -> list[Result]:
        """Returns each job's result, and does only the jobs that no earlier check and no other task has done.

        `work` yields a JSON value for each job that it is given, and `parse` makes a result of it. That is kept under
        the job's `key`, if it has one and the result `lasts`. `before` is first shown all the jobs that are left.

        The jobs fall into a part for each task. A task begins with its own, and goes on through the others: it waits
        at one that is being worked on, and finishes one whose task has died or not begun.
        """
        keys, notes = list(map(key, jobs)), self.packs(what)
        results: list[Any] = [None] * len(jobs)

        def unknown(indices: Iterable[int]) -> list[int]:
            for index in (indices := list(indices)):
                if (name := keys[index]) and (note := notes.get(name)) and lasts(result := parse(json.loads(note))):
                    results[index] = result
            return [index for index in indices if results[index] is None]

        with notes:
            left = unknown(range(len(jobs)))
        before([jobs[index] for index in left])
        parts, in_a_row = [list[int]() for _ in range(self.tasks)], min(_JOBS_IN_A_ROW, -(-len(jobs) // self.tasks))
        for index in left:
            parts[index // in_a_row % self.tasks].append(index)
        for part in (number for number in (*range(self.task, self.tasks), *range(self.task)) if parts[number]):
            with exclusive(self.path / f"{what}-{part + 1}-of-{self.tasks}"), notes:
                left = unknown(parts[part])
                if left and self.tasks > 1:
                    logger.info("Part %d of %d: reading the %s of %d.", part + 1, self.tasks, what, len(left))
                with progress(f"Reading {what}", len(left)) as advance:
                    for index, value in zip(left, work([jobs[index] for index in left]), strict=True):
                        results[index] = parse(value)
                        if lasts(results[index]) and (name := keys[index]):
                            notes.put(name, json.dumps(value).encode())
                        advance()
        return results


def users(folder: Path) -> int:
    """Counts the holders of a folder, and forgets those who have gone. Call it within `exclusive(root / CORPORA)`."""
    count = 0
    for path in folder.glob("*.user"):
        try:
            FileLock(path, timeout=0).acquire().lock.release()
            path.unlink(missing_ok=True)
        except OSError:  # also a Timeout
            count += 1
    return count


def remove_replaced_indexes(folder: Path) -> None:
    """Removes, with their reports, those whose request was checked again, and those of other code than the newest."""
    answered, code = set[str](), None
    for path in sorted(folder.glob("*.index"), reverse=True):
        with suppress(DamagedIndex, KeyError, OSError):  # another version's header, or a file that Windows has mapped
            header = Index(path).header
            code, is_replaced = code or header["code"], not answered.isdisjoint(header["requests"])
            answered.update(header["requests"], header["asked"])
            for suffix in (".index", ".json", ".html") if is_replaced or header["code"] != code else ():
                path.with_suffix(suffix).unlink(missing_ok=True)


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Keep other processes from building `path` too. The system releases the lock of one that dies."""
    lock = FileLock(f"{path}.lock")
    with ExitStack() as held:
        with writing_to(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                held.enter_context(lock.acquire(timeout=2))
            except Timeout:
                logger.info("Waiting for another process that is preparing the same corpus (%s).", lock.lock_file)
                held.enter_context(lock.acquire())
        yield


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[], None]]:
    """A bar on a terminal, and elsewhere a line whenever nothing else has been printed for a while."""
    if total and console.is_terminal and logger.isEnabledFor(logging.INFO):
        with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console, transient=True) as bar:
            task = bar.add_task(title, total=total)
            yield lambda: bar.advance(task)
        return
    with working_on(title.lower()) as activity:
        counts = itertools.count(1)

        def advance() -> None:
            activity.what = f"{title.lower()}: {next(counts):,} of {total:,}"

        yield advance


def short_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
