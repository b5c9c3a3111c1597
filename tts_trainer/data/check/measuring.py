"""The slow part of the check: every clip into the cache, skipping what is known."""

import shutil
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from tts_trainer.audio.repair import AudioFault
from tts_trainer.data.cache import AudioCache, Facts, check_length, open_recording, stretch
from tts_trainer.data.check.findings import Source
from tts_trainer.data.folder import CORPORA, CorpusFolder
from tts_trainer.data.manifests.packed import file_of
from tts_trainer.data.packs import Packs
from tts_trainer.data.resources import allowed_cpus
from tts_trainer.data.stamps import source_digest, stamp
from tts_trainer.errors import DataError

Measure = Facts | AudioFault

_MOST_THREADS = 16  # decoding, resampling and hashing release the interpreter's lock; the rest does not
_LASTING_FAULTS = ("silent_audio", "non_finite_audio")  # others may pass with a setting, a package or a better disk
_SAMPLED_FILES = 100
_BYTES_BESIDE_A_CLIP = 2000  # its facts, its reading, and its rows in the index and the report


def measure_audio(
    sources: Iterable[Source], audio: AudioCache, max_seconds: float, folder: CorpusFolder
) -> dict[Source, Measure]:
    """A file whose size and times are as they were is not read again."""
    by_file = defaultdict(list)
    for source in dict.fromkeys(sources):
        by_file[source.path].append(source)
    packs = Packs(folder.root, folder.path / audio.variant, f"{CORPORA}/*/{audio.variant}")
    stamp_of = lru_cache(1)(stamp)

    def key(group: list[Source]) -> str | None:
        return (known := stamp_of(file_of(group[0].path))) and f"{known} {list(map(tuple, group))}"

    def work(groups: list[list[Source]]) -> Iterator[list[Any]]:
        with packs:
            for results in in_threads(lambda group: audio.add(group, max_seconds, packs), groups):
                yield [one if isinstance(one, Facts) else (one.code, str(one)) for one in results]

    def parse(values: list[Any]) -> list[Measure]:
        return [AudioFault(*one) if isinstance(one[0], str) else Facts.from_json(one) for one in values]

    def lasts(results: list[Measure]) -> bool:
        return all(
            folder.has(one.entry.pack) if isinstance(one, Facts) else one.code in _LASTING_FAULTS for one in results
        )

    def before(groups: list[list[Source]]) -> None:
        _require_room(groups, audio, max_seconds, packs)

    groups = list(by_file.values())
    pairs = zip(groups, folder.remembered("audio", groups, key, work, parse, lasts, before), strict=True)
    return {source: _within(one, max_seconds) for pair in pairs for source, one in zip(*pair, strict=True)}


def scan_shards(folder: CorpusFolder, scan: Callable[[Path], Any], shards: Sequence[Path]) -> list[Any]:
    """Returns what `scan` finds in each shard, which it reads only once."""

    def key(shard: Path) -> str | None:
        return (known := stamp(str(shard))) and f"{source_digest()} {known}"

    return folder.remembered("shards", shards, key, partial(in_threads, scan), list)


def in_threads(work: Callable[[Any], Any], jobs: Iterable[Any]) -> Iterator[Any]:
    """Yields each job's result, in order. Few jobs are queued, so that an interruption is prompt."""
    if (threads := min(allowed_cpus(), _MOST_THREADS)) == 1:
        yield from map(work, jobs)
        return
    running: deque[Future[Any]] = deque()
    pool = ThreadPoolExecutor(threads, "corpus")
    try:
        for job in jobs:
            running.append(pool.submit(work, job))
            if len(running) > 8 * threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)
    finally:
        pool.shutdown(cancel_futures=True)


def _require_room(groups: Sequence[list[Source]], audio: AudioCache, max_seconds: float, packs: Packs) -> None:
    """Estimates what the files will take from a sample of them, unless they would fit at any length."""
    free, clips = shutil.disk_usage(audio.root).free, sum(map(len, groups))
    if clips * (2 * max_seconds * audio.sample_rate + _BYTES_BESIDE_A_CLIP) <= free:
        return
    sample, seconds = groups[:: -(-len(groups) // _SAMPLED_FILES)], 0.0
    with packs:
        for group in sample:
            with suppress(AudioFault), open_recording(group[0].path) as (file, digest_of):
                for source in group:
                    with suppress(AudioFault):
                        span = stretch(file, source, max_seconds)
                        seconds += 0 if packs.find(digest_of(span)) else span[1] / file.samplerate
    needed = clips * (2 * audio.sample_rate * seconds / sum(map(len, sample)) + _BYTES_BESIDE_A_CLIP)
    if needed > free:
        raise DataError(
            f"{clips:,} clips will take about {needed / 1e9:,.2f} GB in the cache, and {audio.root} has "
            f"{free / 1e9:,.2f} GB free. Choose another place with data.cache_dir or TTS_TRAINER_CACHE, or see what "
            "can go with: python -m tts_trainer cache"
        )


def _within(measure: Measure, max_seconds: float) -> Measure:
    try:
        if isinstance(measure, Facts):
            check_length(measure.seconds, max_seconds)
    except AudioFault as fault:
        return fault
    return measure
