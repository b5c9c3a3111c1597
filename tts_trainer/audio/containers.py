"""Decodes the sound of any audio or video file with FFmpeg, through PyAV, a block at a time."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import soxr

from tts_trainer.audio.repair import AudioFault, to_mono
from tts_trainer.install import require_extra

BLOCK_SECONDS = 4
_LENGTH_SLACK = 0.02  # a stated length may be an estimate, or count the encoder's padding


class Container:
    """An audio track of a file, counted from 1, or else its main one. Every failure raises an AudioFault."""

    def __init__(self, path: Path, track: int | None = None, contents: bytes | None = None) -> None:
        self.path, self.track, self.contents = path, track or 0, contents
        self.damaged: list[float] = []  # the times, in seconds, of the undecodable packets that became silence
        with self._open() as (file, stream):
            streams = list(file.streams.audio)
            self.tracks = [_describe(one) for one in streams]
            self.track, self.main_track = (streams.index(one) + 1 for one in (stream, file.streams.best("audio")))
            self.rate, self.channels = int(stream.rate or 0), int(stream.channels)
            if not (self.rate and self.channels):
                raise AudioFault("unreadable_audio", "Its audio track states no sample rate.")
            self.stated_seconds = float(stream.duration * stream.time_base) if stream.duration else None
            self.rough_seconds = self.stated_seconds or (file.duration or 0) / 1e6
            self.delay = max(0.0, float((stream.start_time or 0) * stream.time_base) - (file.start_time or 0) / 1e6)

    def blocks(self) -> Iterator[np.ndarray]:
        """Yields [samples, channels] as float32 at `rate`."""
        waiting, count = [], 0
        for samples in self._frames():
            waiting.append(samples)
            if (count := count + len(samples)) >= BLOCK_SECONDS * self.rate:
                yield np.concatenate(waiting)
                waiting, count = [], 0
        if count:
            yield np.concatenate(waiting)

    def waves(self, spans: Iterable[tuple[float, float]], rate: int) -> Iterator[np.ndarray]:
        """Yields each (start, end) in seconds as a mono wave, in one pass over the file. Sort them by their starts."""
        blocks, held, first = self.blocks(), np.zeros((0, self.channels), np.float32), 0
        for span in spans:
            start, end = (round(seconds * self.rate) for seconds in span)
            while first + len(held) < end and (block := next(blocks, None)) is not None:
                passed = min(len(held), start - first)
                held, first = np.concatenate([held[passed:], block]), first + passed
            yield soxr.resample(to_mono(held[start - first : end - first], {}), self.rate, rate)

    def breaks_off(self, decoded_seconds: float) -> str | None:
        """Returns a message if the file is shorter than its header says, and otherwise None."""
        stated = self.stated_seconds or 0
        if decoded_seconds < stated * (1 - _LENGTH_SLACK) - 0.2:
            return f"It holds {decoded_seconds:.2f} s of the {stated:.2f} s that its header gives."
        return None

    def _frames(self) -> Iterator[np.ndarray]:
        av, position, self.damaged = require_extra("av", "prepare"), 0, []
        with self._open() as (file, track):
            layout, converters = track.layout, {}  # files that were joined change their format on the way
            for packet in file.demux(track):
                try:
                    frames = packet.decode()
                except av.FFmpegError:
                    self.damaged.append(position / self.rate)
                    lost = round((packet.duration or 0) * track.time_base * self.rate)
                    position += lost
                    yield np.zeros((lost, self.channels), np.float32)
                    continue
                for frame in frames:
                    kind = frame.format.name, frame.layout.name, frame.rate
                    if kind not in converters:
                        converters[kind] = av.AudioResampler("flt", layout, self.rate)
                    for converted in converters[kind].resample(frame):
                        position += converted.samples
                        yield converted.to_ndarray().reshape(-1, self.channels)

    @contextmanager
    def _open(self) -> Iterator[tuple[Any, Any]]:
        av = require_extra("av", "prepare")
        only_this_file = {"protocol_whitelist": "none"}  # a playlist may name other files, and addresses
        try:
            raw = BytesIO(self.contents) if self.contents else self.path.open("rb")
            if self.contents:
                vars(raw)["name"] = self.path.name  # the suffix tells a format that has no header
            with raw, av.open(raw, options=only_this_file, metadata_errors="ignore") as file:
                if self.track > (count := len(file.streams.audio)) > 0:
                    raise AudioFault("unreadable_audio", f"It has no track={self.track}. Its audio tracks: {count}.")
                track = file.streams.audio[self.track - 1] if self.track and count else file.streams.best("audio")
                if track is None or track.codec_context is None:
                    raise AudioFault("unreadable_audio", "It has no audio track that can be decoded.")
                if file.format.long_name.startswith("PCM "):  # FFmpeg would assume a rate
                    raise AudioFault("unreadable_audio", "It holds raw samples, and no header gives their rate.")
                yield file, track
        except (av.FFmpegError, OSError) as error:
            raise AudioFault("unreadable_audio", f"It cannot be read as audio or video: {error.strerror}.") from None


def _describe(stream: Any) -> str:
    facts = [stream.metadata.get("title") or stream.metadata.get("name"), stream.language]
    facts += [stream.codec_context.name, stream.layout.name] if stream.codec_context else []
    return ", ".join(fact for fact in facts if fact and fact != "und")
