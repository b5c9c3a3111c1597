"""Reads and writes audio files. Speech can be written a piece at a time, so that an interrupted file still plays."""

import os
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from io import BytesIO
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import BinaryIO

import numpy as np
import soundfile

from tts_trainer.audio.containers import Container
from tts_trainer.audio.repair import AudioFault, repair
from tts_trainer.errors import DataError, Stopped, UserError
from tts_trainer.files import atomic_write

# Lossless first: of two files with one name, the earlier suffix is read.
AUDIO_SUFFIXES = (".wav", ".wave", ".flac", ".aiff", ".aif", ".w64", ".caf", ".sph", ".ogg", ".oga", ".opus", ".mp3")
CONTAINER_SUFFIXES = (  # decoded by PyAV. A file that is named in full may have any other suffix too
    *(".m4a", ".aac", ".mp4", ".wma", ".webm", ".m4b", ".mka", ".ape", ".wv", ".tta", ".au", ".ac3", ".mp2", ".g722"),
    *(".spx", ".amr", ".gsm", ".mkv", ".mov", ".m4v", ".avi", ".wmv", ".flv", ".mpg", ".mpeg", ".mts", ".m2ts"),
    *(".3gp", ".ogv"),
)

FORMATS = {".wav": "PCM_16", ".flac": "PCM_16", ".ogg": "VORBIS", ".mp3": "MPEG_LAYER_III"}  # that are written
MARK = "Synthesized by tts_trainer"  # the comment in a file of `write_pieces`
MOST_WAV_SAMPLES = 2**31 - 2**10  # the header counts bytes in 32 bits

_SIGPIPE = 13  # which Windows does not name
_LONGEST_RECORDING_SECONDS = 3600
_SAMPLE_RATES = range(1_000, 768_001)
_BLOCK = 1 << 16

# libsndfile reads a truncated file without an error, and reports it only in its log.
_SHORT_CHUNK = re.compile(r"^\s*(?:data|SSND)\s*: (\d+) \(should be (\d+)\)", re.MULTILINE)
_OPEN_ENDED = 10**9  # a writer to a pipe cannot know the size, and puts in 0, or at least this
# A data chunk of size 0 that is followed by samples, and not by the name of another chunk.
_UNSIZED_WAV = re.compile(rb"(RIFF.{4}WAVE(?:(?!data).)*data)\0{4}(?![A-Za-z\d ]{4}.{2}\0\0)(?=.)", re.DOTALL)
_UNKNOWN_LENGTH = 2**62
_LIBSNDFILE_MARKS = (b"RIFF", b"fLaC", b"OggS", b".snd")  # such a file needs no PyAV, whatever its name
_MOST_BYTES_IN_MEMORY = 2**25


def read_audio(path: str | Path, sample_rate: int) -> np.ndarray:
    """Returns mono float32 samples within [-1, 1] at `sample_rate`, with the repairs that a corpus's clips get."""
    try:
        with open_audio(os.path.expanduser(path)) as file:  # noqa: PTH111 - Path.expanduser raises on ~unknown
            if (seconds := file.frames / file.samplerate) > _LONGEST_RECORDING_SECONDS:
                raise AudioFault("too_long", f"It lasts {seconds / 60:.0f} minutes. Cut it into shorter pieces.")
            return repair(decode(file), file.samplerate, sample_rate).wave
    except AudioFault as fault:
        raise DataError(f"Cannot use the recording {path}. {fault}") from None


def write_audio(path: str | Path, wave: np.ndarray, sample_rate: int) -> None:
    """Writes mono samples, clipped to [-1, 1], in the format that the suffix names."""
    path = Path(os.path.expanduser(path))  # noqa: PTH111
    if path.suffix.lower() not in FORMATS:
        raise UserError(f"Cannot tell an audio format from the name {path}. End it with {', '.join(FORMATS)}.")
    if not np.isfinite(wave).all():
        raise UserError(f"Did not write {path}: the audio holds NaN or infinite samples. Try an earlier checkpoint.")
    try:
        encoded = encode_audio(wave, sample_rate, path.suffix.lower())
        with atomic_write(path, durable=False) as file:
            file.write(encoded)
    except soundfile.LibsndfileError as error:
        raise UserError(f"Cannot write {path} at {sample_rate} Hz: {error.error_string} Use a .wav name.") from None
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def encode_audio(wave: np.ndarray, sample_rate: int, suffix: str) -> bytes:
    samples, encoded = to_int16(np.asarray(wave)), BytesIO()
    with soundfile.SoundFile(encoded, "w", sample_rate, 1, FORMATS[suffix], format=suffix[1:]) as file:
        for start in range(0, len(samples), _BLOCK):  # the Vorbis encoder overflows its stack on a long write
            file.write(samples[start : start + _BLOCK])
    return encoded.getvalue()


def write_pieces(path: Path, pieces: Iterable[np.ndarray], sample_rate: int) -> int:
    """Writes the pieces as they come, and returns the number of samples. An old file stays until the first piece."""
    pieces, suffix, written = iter(pieces), path.suffix.lower(), 0
    first = next(pieces)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        name = os.fsencode(path) if os.name == "posix" else path
        with soundfile.SoundFile(name, "w", sample_rate, 1, FORMATS[suffix], format=suffix[1:]) as file:
            file.comment = MARK
            for piece in chain([first], pieces):
                if suffix == ".wav" and written + len(piece) > MOST_WAV_SAMPLES:
                    raise UserError(f"{path} ends early, since a WAV file holds at most 4 GB. Use a .flac name.")
                for start in range(0, len(piece), _BLOCK):
                    file.write(to_int16(piece[start : start + _BLOCK]))
                written += len(piece)
    except soundfile.LibsndfileError as error:
        if not written:
            path.unlink(missing_ok=True)
        raise UserError(
            f"Cannot write {path} at {sample_rate} Hz: {error.error_string} Check the disk, or use a .wav name."
        ) from None
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
    return written


def pipe_pieces(pipe: BinaryIO, pieces: Iterable[np.ndarray], sample_rate: int) -> None:
    """Writes the pieces as a WAV stream. Its header states the largest length, since the true one is not known yet."""
    size, layout = 0x7FFFF000, struct.pack("<IHHIIHH", 16, 1, 1, sample_rate, 2 * sample_rate, 2, 16)  # mono, 16-bit
    header = b"RIFF%bWAVEfmt %bdata%b" % (struct.pack("<I", size + 36), layout, struct.pack("<I", size))
    try:
        for piece in pieces:
            pipe.write(header + to_int16(piece).tobytes())
            pipe.flush()
            header = b""
    except BrokenPipeError:
        with Path(os.devnull).open("wb") as nowhere:  # or Python would fail again, flushing it at exit
            os.dup2(nowhere.fileno(), pipe.fileno())
        raise Stopped(_SIGPIPE) from None
    except OSError as error:
        raise UserError(f"Cannot write the audio to standard output: {error.strerror}.") from None


def is_audio(path: Path) -> bool:
    return _comment(path) is not None


def is_synthesized(path: Path) -> bool:
    return _comment(path) == MARK


def _comment(path: Path) -> str | None:
    try:
        with path.open("rb") as raw, soundfile.SoundFile(raw) as file:
            return str(file.comment)
    except soundfile.LibsndfileError:
        return None


def to_int16(wave: np.ndarray) -> np.ndarray:
    return np.clip(np.rint(wave * np.float32(32768)), -32768, 32767).astype("<i2")


@contextmanager
def open_audio(path: str, contents: bytes | None = None) -> Iterator[soundfile.SoundFile]:
    """Opens a file and checks its header. Every failure, here or while it is read, raises an AudioFault.

    With `contents`, those bytes are the file, and `path` only names it.
    """
    try:
        if contents is None and not Path(path).is_file():
            raise AudioFault("missing_audio", "There is no such file.")
        # libsndfile would hide the system's reason for a failure.
        with Path(path).open("rb") if contents is None else BytesIO(contents) as raw:
            if not (top := raw.read(4096)):
                raise AudioFault("empty_audio", "The file has no bytes.")
            unsized = _UNSIZED_WAV.match(top)
            mended = unsized and BytesIO(unsized[1] + b"\xff" * 4 + top[unsized.end() :] + raw.read())
        with ExitStack() as stack:
            is_container = path.lower().endswith(CONTAINER_SUFFIXES) and not top.startswith(_LIBSNDFILE_MARKS)
            try:
                source = mended or (BytesIO(contents) if contents else path)
                file = stack.enter_context(_decoded_container(path, contents) if is_container else _plain_file(source))
            except soundfile.LibsndfileError as error:
                try:  # another format, another codec in a WAV file, or an M4A that is named .mp3
                    file = stack.enter_context(_decoded_container(path, contents))
                except AudioFault as fault:
                    is_unknown = fault.code == "unreadable_audio" and path.lower().endswith(AUDIO_SUFFIXES)
                    raise (error if is_unknown else fault) from None
            yield file
    except soundfile.LibsndfileError as error:
        raise AudioFault("unreadable_audio", f"It is not WAV, FLAC, OGG or MP3: {error.error_string}") from None
    except (OSError, TypeError) as error:  # soundfile wants a rate for a file that is named .raw
        raise AudioFault("unreadable_audio", f"It cannot be opened: {getattr(error, 'strerror', error)}.") from None


def decode(file: soundfile.SoundFile, start: int = 0, frames: int | None = None) -> np.ndarray:
    """Returns [samples, channels] as float32, on the scale of the file's sample format."""
    frames = file.frames - start if frames is None else frames
    try:
        if start or file.tell():
            file.seek(start)
        samples = file.read(frames, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise AudioFault("truncated_audio", f"It breaks off before its end: {error.error_string}") from None
    slack = max(frames // 50, 2304) if file.format == "MP3" else 0  # an MP3's length may be an estimate
    if len(samples) < frames - slack:
        found, promised = len(samples) / file.samplerate, frames / file.samplerate
        raise AudioFault("truncated_audio", f"It holds {found:.2f} s of the {promised:.2f} s that its header gives.")
    return samples


@contextmanager
def _plain_file(source: str | BytesIO) -> Iterator[soundfile.SoundFile]:
    with soundfile.SoundFile(os.fsencode(source) if isinstance(source, str) and os.name == "posix" else source) as file:
        _check_header(file)
        with nullcontext(file) if file.seekable() else _as_pcm(file) as seekable:
            yield seekable


@contextmanager
def _decoded_container(path: str, contents: bytes | None) -> Iterator[soundfile.SoundFile]:
    """Yields a decoded copy of the file, which allows seeking to an exact sample."""
    try:
        container = Container(Path(path), contents=contents)
    except UserError as error:  # PyAV is missing, which the other clips of a corpus may not need
        raise AudioFault("unreadable_audio", str(error)) from None
    with SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY) as copy:
        with soundfile.SoundFile(copy, "w", container.rate, container.channels, "FLOAT", format="RF64") as file:
            for block in container.blocks():
                file.write(block)
        if container.damaged:
            raise AudioFault("truncated_audio", f"It is damaged at {container.damaged[0]:.2f} s.")
        if cause := container.breaks_off(file.frames / container.rate):
            raise AudioFault("truncated_audio", cause)
        copy.seek(0)
        with soundfile.SoundFile(copy) as file:
            _check_header(file)
            yield file


def _as_pcm(file: soundfile.SoundFile) -> soundfile.SoundFile:
    """Returns a copy in memory of a file in a telephone codec, such as GSM, in which libsndfile cannot seek."""
    with soundfile.SoundFile(copy := BytesIO(), "w", file.samplerate, file.channels, "PCM_16", format="WAV") as pcm:
        while len(block := file.read(_BLOCK, dtype="int16")):
            pcm.write(block)
    copy.seek(0)
    return soundfile.SoundFile(copy)


def _check_header(file: soundfile.SoundFile) -> None:
    log = file.extra_info
    if short := _SHORT_CHUNK.search(log):
        promised, found = map(int, short.groups())
        if found + 8 < promised < _OPEN_ENDED:
            raise AudioFault("truncated_audio", f"It holds {found:,} of the {promised:,} bytes that its header gives.")
    if file.format == "OGG" and (file.frames >= _UNKNOWN_LENGTH or "lacks an end-of-stream" in log):
        raise AudioFault("truncated_audio", "Its stream has no end.")
    if file.frames >= _UNKNOWN_LENGTH:
        raise AudioFault("unreadable_audio", "Its header gives no length, as happens when it is written to a pipe.")
    if not file.frames:
        raise AudioFault("empty_audio", "The file has no samples.")
    if file.samplerate not in _SAMPLE_RATES:
        raise AudioFault("unreadable_audio", f"Its header gives a rate of {file.samplerate} Hz.")
