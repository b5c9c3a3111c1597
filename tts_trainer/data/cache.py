"""Clips decoded, repaired and resampled once, and kept in packs under a key made of their content."""

import hashlib
import json
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from io import BytesIO, FileIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
import soxr

from tts_trainer.audio.io import decode, open_audio, to_int16
from tts_trainer.audio.levels import Levels, denoise, measure_levels
from tts_trainer.audio.repair import AudioFault, peak_of, repair
from tts_trainer.data.check.findings import Source
from tts_trainer.data.folder import short_digest
from tts_trainer.data.manifests.packed import read_packed
from tts_trainer.data.packs import Packs, Place, read_record, write_record
from tts_trainer.errors import DataError

logger = logging.getLogger(__name__)

# Raise the first number when a change to decoding, repair, pitch or the front ends changes what is stored.
VERSION = f"4 {soundfile.__libsndfile_version__} {soxr.__version__} {Levels._fields}"

_OVERHANG_SECONDS = 0.1  # segment times are rounded, so an end may lie a little beyond the recording's


class Entry(NamedTuple):
    """Where a clip's samples are."""

    digest: str  # of the user's file and the stretch of it
    samples: int
    exponent: int = 0  # stored as 16-bit values times 2**exponent, so that a quiet 24-bit clip loses nothing audible
    pack: str = ""
    offset: int = 0
    cut: tuple[int, int] = (0, 0)  # samples at the start and the end that are left out on loading

    @property
    def kept(self) -> int:
        return self.samples - sum(self.cut)

    @property
    def place(self) -> Place:
        return Place(self.pack, self.offset, 2 * self.samples)


class Facts(NamedTuple):
    """All that the check needs to know of a clip, so that a second check opens no audio."""

    entry: Entry
    sound: str  # a digest of the samples, equal for a WAV and its FLAC
    seconds: float
    peak: float
    rms: float
    notes: dict[str, str]  # finding code -> cause
    levels: Levels

    @classmethod
    def from_json(cls, values: Sequence[Any]) -> "Facts":
        (digest, samples, exponent, pack, offset, _), sound, seconds, peak, rms, notes, levels = values
        entry = Entry(digest, samples, exponent, sys.intern(pack), offset)
        return cls(entry, sound, seconds, peak, rms, notes, Levels(*levels))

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
    denoises: bool = False

    @property
    def variant(self) -> str:
        """Names all that a clip's samples depend on besides its file. Corpora of one variant share their clips."""
        return f"audio-{self.sample_rate}-{short_digest(f'{VERSION} {self.denoises}'.encode())[:8]}"

    def add(self, sources: Sequence[Source], max_seconds: float, packs: Packs) -> list[Facts | AudioFault]:
        """Stores stretches of one file, unless the packs have them. An over-long one is refused from the header."""
        results: list[Facts | AudioFault] = []
        try:
            with open_recording(sources[0].path) as (file, digest_of):
                for source in sources:
                    try:
                        digest = digest_of(span := stretch(file, source, max_seconds))
                        results.append(_known(digest, packs) or self._store(digest, file, span, packs))
                    except AudioFault as fault:
                        results.append(AudioFault(fault.code, str(fault)))  # without the traceback, which holds audio
        except AudioFault as fault:
            return [AudioFault(fault.code, str(fault))] * len(sources)
        return results

    def load(self, entry: Entry, source: Source) -> np.ndarray:
        """Float32 samples. A missing or damaged entry is made again from the user's file."""
        stored = np.frombuffer(self.mended(entry.digest, entry.place, partial(self._rebuild, entry, source)), "<i2")
        return stored[entry.cut[0] :][: entry.kept] * np.float32(2.0 ** (entry.exponent - 15))

    def mended(self, key: str, place: Place, make: Callable[[], bytes]) -> bytes:
        """Returns a record. One that is not whole is made, and written in its place."""
        if (data := read_record(self.root, key, place)) is None:
            write_record(self.root, key, place, data := make())
        return data

    def _rebuild(self, entry: Entry, source: Source) -> bytes:
        try:
            with open_recording(source.path) as (file, digest_of):
                if digest_of(span := stretch(file, source, float("inf"))) != entry.digest:
                    raise AudioFault("changed", "It has changed since it was checked.")
                wave, *_ = self._decode(file, span)
        except AudioFault as fault:
            raise DataError(
                f"The cached copy of {source.path} is lost, and cannot be made again. {fault} "
                "Restore the recording, and run the same command."
            ) from None
        logger.warning("The cached copy of %s was missing or damaged, and was made again.", source.path)
        return _as_stored(wave, entry.exponent)

    def _decode(self, file: soundfile.SoundFile, span: tuple[int, int]) -> tuple[np.ndarray, dict, Levels, float]:
        """Returns the clip as the model will get it, the notes on it, its levels, and its length in seconds."""
        decoded = decode(file, *span)
        wave, notes = repair(decoded, file.samplerate, self.sample_rate)
        levels = measure_levels(wave, self.sample_rate)
        if self.denoises and levels.is_noisy and not levels.has_music:
            wave = denoise(wave, self.sample_rate, levels.speech - levels.above_noise).clip(-1, 1)
            notes["denoised"] = f"Its speech was only {levels.above_noise:.0f} dB above the noise."
            levels = measure_levels(wave, self.sample_rate)._replace(has_music=False, decay=levels.decay)
        return wave, notes, levels, len(decoded) / file.samplerate

    def _store(self, digest: str, file: soundfile.SoundFile, span: tuple[int, int], packs: Packs) -> Facts:
        wave, notes, levels, seconds = self._decode(file, span)
        peak, rms = peak_of(wave), float(np.sqrt(np.square(wave).mean(dtype=np.float64)))
        exponent = min(int(np.frexp(peak)[1]), 0)
        pack, offset, _ = packs.put(digest, data := _as_stored(wave, exponent))
        entry = Entry(digest, len(wave), exponent, pack, offset)
        facts = Facts(entry, short_digest(data), seconds, peak, rms, notes, levels)
        packs.put(f"facts of {digest}", json.dumps(facts).encode())
        return facts


@contextmanager
def open_recording(path: str) -> Iterator[tuple[soundfile.SoundFile, Callable[[tuple[int, int]], str]]]:
    """Yields the file, and a function that gives the digest of a stretch of it."""
    with open_audio(path, contents := read_packed(path)) as file:
        digests: list[str] = []

        def digest_of(span: tuple[int, int]) -> str:
            if not digests:
                digests.append(_file_digest(path, contents))
            return short_digest(f"{digests[0]} {span[0]} {span[1]}".encode())

        yield file, digest_of


def check_length(seconds: float, max_seconds: float) -> None:
    if seconds > max_seconds:
        length = f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.0f} minutes"
        raise AudioFault("too_long", f"It lasts {length}, and the limit is {max_seconds:g} s.")


def stretch(file: soundfile.SoundFile, source: Source, max_seconds: float) -> tuple[int, int]:
    """The first frame, and the number of frames."""
    rate, whole = file.samplerate, file.frames / file.samplerate
    end = whole if source.end is None else source.end
    if not 0 <= source.start < min(end, whole) or end > whole + _OVERHANG_SECONDS:
        raise AudioFault("bad_segment", f"It runs from {source.start:g} s to {end:g} s of a {whole:.2f} s recording.")
    start = round(source.start * rate)
    frames = min(round(end * rate), file.frames) - start
    check_length(frames / rate, max_seconds)
    return start, frames


def _known(digest: str, packs: Packs) -> Facts | None:
    if not (stored := packs.get(f"facts of {digest}")):
        return None
    facts = Facts.from_json(json.loads(stored))
    return facts if read_record(packs.root, digest, facts.entry.place) else None


def _as_stored(wave: np.ndarray, exponent: int) -> bytes:
    return to_int16(wave * np.float32(2.0**-exponent)).tobytes()


def _file_digest(path: str, contents: bytes | None) -> str:
    digest = hashlib.sha256()
    with BytesIO(contents) if contents else FileIO(path) as file:
        while block := file.read(2**16):
            digest.update(block)
    return digest.hexdigest()
