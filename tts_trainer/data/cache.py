"""Clips decoded, repaired and resampled once, and kept under a key made of their content and the settings.

Every file here is replaced atomically and carries a checksum, so that a race or a crash costs only repeated work.
"""

import hashlib
import json
import logging
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
import soxr
from filelock import FileLock, Timeout

from tts_trainer.audio.io import decode, open_audio, to_int16
from tts_trainer.audio.pitch import track_pitch
from tts_trainer.audio.repair import AudioFault, Levels, measure_levels, peak_of, repair
from tts_trainer.data.check.findings import Source
from tts_trainer.data.manifests.packed import read_packed
from tts_trainer.errors import DataError
from tts_trainer.files import atomic_write

logger = logging.getLogger(__name__)

# Raise the first number when a change to decoding, repair, pitch or the front ends changes what is stored.
VERSION = f"2 {soundfile.__libsndfile_version__} {soxr.__version__}"

_OVERHANG_SECONDS = 0.1  # segment times are rounded, so an end may lie a little beyond the recording's


class Entry(NamedTuple):
    """Where a clip's samples are, and how to tell that they are intact."""

    digest: str  # of the user's file and the stretch of it
    samples: int
    checksum: int
    exponent: int  # stored as 16-bit values times 2**exponent, so that a quiet 24-bit clip loses nothing audible
    cut: tuple[int, int] = (0, 0)  # samples at the start and the end that are left out on loading

    @property
    def kept(self) -> int:
        return self.samples - sum(self.cut)


class Facts(NamedTuple):
    """All that the check needs to know of a clip, so that a second start opens no audio."""

    entry: Entry
    sound: str  # a digest of the samples, equal for a WAV and its FLAC
    seconds: float
    peak: float
    rms: float
    notes: dict[str, str]  # finding code -> cause
    levels: Levels = Levels(0, None, 0, 0)

    @classmethod
    def from_json(cls, values: list[Any]) -> "Facts":
        entry, sound, seconds, peak, rms, notes, levels = values
        return cls(Entry(*entry[:4]), sound, seconds, peak, rms, notes, Levels(*levels))

    @property
    def spoken_samples(self) -> int:
        return self.entry.samples - self.levels.lead - self.levels.tail

    def trimmed(self, margin: float, sample_rate: int) -> "Facts":
        """Returns the facts of the clip with at most `margin` seconds of silence at each edge."""
        start, end = (max(0, edge - round(margin * sample_rate)) for edge in (self.levels.lead, self.levels.tail))
        entry = self.entry._replace(cut=(start, end))
        return self._replace(entry=entry, seconds=entry.kept / sample_rate) if entry != self.entry else self


@dataclass(frozen=True)
class AudioCache:
    root: Path
    sample_rate: int

    def add(self, sources: Sequence[Source], max_seconds: float) -> list[Facts | AudioFault]:
        """Store stretches of one file, unless they are here already. An over-long one is refused from the header."""
        results: list[Facts | AudioFault] = []
        try:
            with open_audio(sources[0].path, contents := read_packed(sources[0].path)) as file:
                file_digest = None
                for source in sources:
                    try:
                        start, frames = _stretch(file, source, max_seconds)
                        file_digest = file_digest or _file_digest(source.path, contents)
                        digest = short_digest(f"{file_digest} {start} {frames}".encode())
                        results.append(self._known(digest) or self._store(digest, file, start, frames))
                    except AudioFault as fault:
                        results.append(AudioFault(fault.code, str(fault)))  # without the traceback, which holds audio
        except AudioFault as fault:
            return [AudioFault(fault.code, str(fault))] * len(sources)
        return results

    def has(self, entry: Entry) -> bool:
        try:
            return self._path(entry.digest).stat().st_size > 2 * entry.samples
        except OSError:
            return False

    def load(self, entry: Entry, source: Source) -> np.ndarray:
        """Float32 samples. A missing or damaged entry is made again from the user's file."""
        stored = self._read(entry)
        if stored is None:
            self._rebuild(entry, source)
            stored = self._read(entry)
        if stored is None:
            raise DataError(
                f"The cache in {self.root} does not keep what is written to it. Set another data.cache_dir."
            )
        return stored[entry.cut[0] :][: entry.kept] * np.float32(2.0 ** (entry.exponent - 15))

    def pitch(self, wave: np.ndarray, hop_length: int) -> np.ndarray:
        """The pitch of a wave, tracked the first time that it is asked for."""
        path = self._path(f"pitch {hop_length} {short_digest(wave.tobytes())}").with_suffix(".pitch")
        try:
            stored = path.read_bytes()
        except OSError:
            stored = b""
        if len(stored) < 8 or stored[:8] != b"%08x" % zlib.crc32(stored[8:]):
            data = track_pitch(wave, self.sample_rate, hop_length).astype("<f4").tobytes()
            _write(path, stored := b"%08x%s" % (zlib.crc32(data), data))
        return np.frombuffer(stored[8:], "<f4")

    def _read(self, entry: Entry) -> np.ndarray | None:
        try:
            data = memoryview(self._path(entry.digest).read_bytes())[-2 * entry.samples :]
        except OSError:
            return None
        intact = len(data) == 2 * entry.samples and zlib.crc32(data) == entry.checksum
        return np.frombuffer(data, "<i2") if intact else None

    def _rebuild(self, entry: Entry, source: Source) -> None:
        try:
            with open_audio(source.path, contents := read_packed(source.path)) as file:
                start, frames = _stretch(file, source, float("inf"))
                if short_digest(f"{_file_digest(source.path, contents)} {start} {frames}".encode()) != entry.digest:
                    raise AudioFault("changed", "It has changed since it was checked.")
                self._store(entry.digest, file, start, frames)
        except AudioFault as fault:
            raise DataError(
                f"The cached copy of {source.path} is lost, and cannot be made again. {fault} "
                "Restore the recording, and run the same command."
            ) from None
        logger.warning("The cached copy of %s was missing or damaged, and was made again.", source.path)

    def _known(self, digest: str) -> Facts | None:
        try:
            with self._path(digest).open("rb") as file:
                values = _unseal(file.readline(1 << 16))
        except OSError:
            return None
        return facts if values and self.has((facts := Facts.from_json(values)).entry) else None

    def _store(self, digest: str, file: soundfile.SoundFile, start: int, frames: int) -> Facts:
        decoded = decode(file, start, frames)
        wave, notes = repair(decoded, file.samplerate, self.sample_rate)
        peak, rms = peak_of(wave), float(np.sqrt(np.square(wave).mean(dtype=np.float64)))
        exponent = min(int(np.frexp(peak)[1]), 0)
        data = to_int16(wave * np.float32(2.0**-exponent)).tobytes()
        entry = Entry(digest, len(wave), zlib.crc32(data), exponent)
        levels = measure_levels(wave, self.sample_rate)
        facts = Facts(entry, short_digest(data), len(decoded) / file.samplerate, peak, rms, notes, levels)
        _write(self._path(digest), _seal(facts) + data)
        return facts

    def _path(self, digest: str) -> Path:
        key = short_digest(f"{VERSION} {digest}".encode())
        return Path(f"{self.root}/audio/{self.sample_rate}/{key[:2]}/{key}.pcm")


@contextmanager
def memo(root: Path, *key: object) -> Iterator[dict[str, Any]]:
    """A dictionary of JSON values, kept between runs and after an interruption. One process has it at a time."""
    path = root / "index" / f"{short_digest(ascii((VERSION, *key)).encode())}.json"
    with exclusive(path):
        try:
            values = _unseal(path.read_bytes()) or {}
        except OSError:
            values = {}
        before = dict(values)
        try:
            yield values
        finally:
            if values != before:
                _write(path, _seal(values))


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Keep other processes from building `path` too. The system releases the lock of one that dies."""
    lock = FileLock(f"{path}.lock")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=2)
        except Timeout:
            logger.info("Waiting for another process that is preparing the same corpus.")
            lock.acquire()
    except NotImplementedError:
        logger.info("%s has no file locks, so processes may repeat each other's work.", path.parent)
    except OSError as error:
        raise cannot_write(path.parent, error) from None
    try:
        yield
    finally:
        lock.release()


def cannot_write(path: Path, error: OSError) -> DataError:
    return DataError(
        f"Cannot write the cache in {path}: {error.strerror}. "
        "Make room there, or choose another place with data.cache_dir or TTS_TRAINER_CACHE."
    )


def short_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def check_length(seconds: float, max_seconds: float) -> None:
    if seconds > max_seconds:
        length = f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.0f} minutes"
        raise AudioFault("too_long", f"It lasts {length}, and the limit is {max_seconds:g} s.")


def _stretch(file: soundfile.SoundFile, source: Source, max_seconds: float) -> tuple[int, int]:
    """The first frame, and the number of frames."""
    rate, whole = file.samplerate, file.frames / file.samplerate
    end = whole if source.end is None else source.end
    if not 0 <= source.start < min(end, whole) or end > whole + _OVERHANG_SECONDS:
        raise AudioFault("bad_segment", f"It runs from {source.start:g} s to {end:g} s of a {whole:.2f} s recording.")
    start = round(source.start * rate)
    frames = min(round(end * rate), file.frames) - start
    check_length(frames / rate, max_seconds)
    return start, frames


def _file_digest(path: str, contents: bytes | None) -> str:
    with BytesIO(contents) if contents else Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write(path: Path, data: bytes) -> None:
    try:
        with atomic_write(path, durable=False) as file:
            file.write(data)
    except OSError as error:
        raise cannot_write(path.parent, error) from None


def _seal(values: object) -> bytes:
    """One line: a checksum, then JSON."""
    line = json.dumps(values).encode() + b"\n"
    return b"%08x%s" % (zlib.crc32(line), line)


def _unseal(sealed: bytes) -> Any:
    line = sealed[8:]
    return json.loads(line) if line and sealed[:8] == b"%08x" % zlib.crc32(line) else None
