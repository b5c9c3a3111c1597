"""The slow part of the check: every clip into the cache and every text into symbols, skipping what is known."""

import itertools
import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.progress import MofNCompleteColumn, Progress

from tts_trainer.audio.repair import AudioFault
from tts_trainer.console import console, working_on
from tts_trainer.data.cache import AudioCache, Facts, check_length, memo
from tts_trainer.data.check.findings import Source
from tts_trainer.data.manifests.packed import file_of
from tts_trainer.data.resources import allowed_cpus

logger = logging.getLogger(__name__)

Measures = dict[Source, Facts | AudioFault]

_MOST_THREADS = 16  # decoding, resampling and hashing release the interpreter's lock; the rest does not
_SETTLING_NS = 2 * 10**9  # file times are coarse: a file this fresh could change again and keep its times


def measure_audio(sources: Iterable[Source], cache: AudioCache, max_seconds: float, corpus: object) -> Measures:
    """`corpus` names the index of files whose size and times are as they were, and which are not read again."""
    measures: Measures = {}
    with memo(cache.root, "audio", cache.sample_rate, corpus) as index:
        stamps, waiting, earlier = {}, defaultdict(list), index.copy()
        index.clear()  # forget files that are no longer listed
        for source in dict.fromkeys(sources):
            stamp = _stamp(file_of(source.path))
            known = earlier.get(_name(source))
            if known and known[0] == stamp and cache.has((facts := Facts.from_json(known[1])).entry):
                index[_name(source)], measures[source] = known, _within(facts, max_seconds)
            else:
                stamps[source] = stamp
                waiting[source.path].append(source)
        with progress("Reading audio", len(stamps)) as advance:
            for group, results in _in_parallel(lambda group: cache.add(group, max_seconds), waiting.values()):
                for source, result in zip(group, results, strict=True):
                    measures[source] = result
                    if isinstance(result, Facts) and stamps[source]:
                        index[_name(source)] = [stamps[source], result]
                    advance()
    return measures


def _name(source: Source) -> str:
    return f"{source.start} {source.end} {source.path}"


def _stamp(path: str) -> str | None:
    """What changes whenever the file does. The change time cannot be set back, as the modification time can."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return None
    settled = time.time_ns() - status.st_ctime_ns > _SETTLING_NS
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}" if settled else None


def _within(facts: Facts, max_seconds: float) -> Facts | AudioFault:
    try:
        check_length(facts.seconds, max_seconds)
    except AudioFault as fault:
        return fault
    return facts


def _in_parallel(work: Callable[[Any], Any], jobs: Iterable[Sequence[Source]]) -> Iterator[tuple[Any, Any]]:
    """Each job with its result, in order. Few jobs are queued, so that an interruption is prompt."""
    threads = min(allowed_cpus(), _MOST_THREADS)
    running: deque[tuple[Any, Future[Any]]] = deque()
    pool = ThreadPoolExecutor(threads, "corpus")
    try:
        for job in jobs:
            running.append((job, pool.submit(work, job)))
            if len(running) > 8 * threads:
                done, future = running.popleft()
                yield done, future.result()
        for done, future in running:
            yield done, future.result()
    finally:
        pool.shutdown(cancel_futures=True)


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
