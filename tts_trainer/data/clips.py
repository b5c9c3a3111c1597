"""The clips of a split, and how they become a batch."""

import json
import zlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
import torch

from tts_trainer.audio.pitch import track_pitch
from tts_trainer.contract import Batch, InputLimits
from tts_trainer.data.cache import AudioCache, Entry
from tts_trainer.data.check.findings import Source
from tts_trainer.data.extras import Array, batch_extras
from tts_trainer.data.index import Index, IndexWriter
from tts_trainer.data.packs import Place

_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


class Clip(NamedTuple):
    """All that is needed to load one clip. Workers are sent these, and never hold the corpus."""

    source: Source
    entry: Entry
    text: str
    tokens: list[int]
    speaker: int
    frames: int  # with the silence that a short clip is padded with
    gain: float
    reference: "Clip | None" = None  # these two are drawn for each step, by `Clips.select`
    extra_tokens: list[int] | None = None
    extras: dict[str, Any] | None = None  # for `data.extras`: numbers, the ids of labels, and arrays to load
    language: str | None = None  # in which it was read
    places: dict[str, Place] | None = None  # in the packs, of its pitch and of each array among its extras

    @property
    def name(self) -> str:
        path, start, end = self.source
        return f"{path} from {start:g} s" if start or end else path


@dataclass(frozen=True)
class BatchReader:
    cache: AudioCache
    limits: InputLimits
    space: int | None = None  # the token between words

    def read(self, clips: Sequence[Clip], frames: int | None = None) -> Batch:
        clips, hop = sorted(clips, key=lambda clip: -clip.frames), self.limits.hop_length
        if frames is not None and frames < clips[0].frames:
            raise ValueError(f"{clips[0].name} has {clips[0].frames} frames, which do not fit in {frames}")
        waves, samples = [self._wave(clip) for clip in clips], (frames or clips[0].frames) * hop
        longest = max(len(clip.tokens) for clip in clips)
        tokens, token_lengths = _padded(
            [clip.tokens for clip in clips], longest + -longest % self.limits.token_multiple
        )
        extras = batch_extras([self._extras(clip) for clip in clips])
        if pitch_hop := self.limits.pitch_hop:
            extras["pitch"], _ = _padded(list(map(self._pitch, clips, waves)), samples // pitch_hop)
        if references := [self._wave(clip.reference) for clip in clips if clip.reference]:
            extras["reference_waves"], extras["reference_lengths"] = _padded(references)
        if texts := [clip.extra_tokens for clip in clips if clip.extra_tokens]:
            extras["extra_tokens"], extras["extra_token_lengths"] = _padded(texts)
        if self.space is not None:
            extras["spaces"] = tokens == self.space
        names, speakers = tuple(clip.name for clip in clips), torch.tensor([clip.speaker for clip in clips])
        return Batch(names, tokens, token_lengths, *_padded(waves, samples), speakers, extras)

    def pitch_key(self, clip: Clip) -> str:
        """Returns all that the clip's pitch depends on."""
        limits = self.limits.hop_length, self.limits.edge_samples, self.limits.pitch_hop
        return f"{clip.entry.digest} {clip.entry.cut} {clip.frames} {clip.gain} {limits}"

    def tracked_pitch(self, clip: Clip, wave: np.ndarray | None = None) -> bytes:
        assert self.limits.pitch_hop
        wave = self._wave(clip) if wave is None else wave
        return track_pitch(wave, self.limits.sample_rate, self.limits.pitch_hop).astype("<f4").tobytes()

    def _pitch(self, clip: Clip, wave: np.ndarray) -> np.ndarray:
        """Unless `check` has tracked it, that is done the first time that it is asked for."""
        assert clip.places
        track = partial(self.tracked_pitch, clip, wave)
        return np.frombuffer(self.cache.mended(self.pitch_key(clip), clip.places["pitch"], track), "<f4")

    def _extras(self, clip: Clip) -> dict[str, Any]:
        extras = dict(clip.extras or {})
        for name in (name for name, value in extras.items() if isinstance(value, list)):
            assert clip.places
            saved = partial(array_bytes, Array(*extras[name]))
            extras[name] = np.load(BytesIO(self.cache.mended(json.dumps(extras[name]), clip.places[name], saved)))
        return extras

    def _wave(self, clip: Clip) -> np.ndarray:
        """A whole number of frames, with any silence around the clip."""
        padded, start = np.zeros(clip.frames * self.limits.hop_length, np.float32), self.limits.edge_samples
        if not self.limits.text_only:
            wave = self.cache.load(clip.entry, clip.source)[: len(padded) - start]
            padded[start : start + len(wave)] = wave if clip.gain == 1 else np.clip(wave * np.float32(clip.gain), -1, 1)
        return padded


def array_bytes(array: Array) -> bytes:
    np.save(saved := BytesIO(), array.load())
    return saved.getvalue()


def _padded(rows: Sequence[np.ndarray | list[int]], size: int | None = None) -> tuple[torch.Tensor, torch.Tensor]:
    """The rows as one matrix, padded with zeros to `size` or else to the longest, and their lengths."""
    lengths = [len(row) for row in rows]
    matrix = np.zeros((len(rows), size or max(lengths)), getattr(rows[0], "dtype", np.int64))
    for place, row in zip(matrix, rows, strict=True):
        place[: len(row)] = row
    return torch.from_numpy(matrix), torch.tensor(lengths)


def write_clips(index: IndexWriter, split: str, clips: Iterable[Clip], extra_texts: Sequence[list[int]] = ()) -> None:
    """Adds a split to an index: a record of JSON for each clip, and the numbers that a step plan needs."""
    numbers = array("q")

    def records() -> Iterator[bytes]:
        end = 0
        for clip in clips:
            record = _ENCODER.encode(clip).encode(errors="surrogatepass")
            end += len(record)
            numbers.extend((end, zlib.crc32(record), clip.frames, len(clip.tokens), clip.speaker, clip.entry.kept))
            yield record

    index.add_pieces(f"{split} clips", records())
    table = np.array(numbers, np.int64).reshape(-1, 6)
    index.add(f"{split} ends", table[:, :2])
    index.add(f"{split} lengths", table[:, 2:5].T.astype(np.int32))
    index.add(f"{split} extra tokens", np.array([token for text in extra_texts for token in text], np.int32))
    index.add(f"{split} extra offsets", np.cumsum([0, *map(len, extra_texts)]))
    index.header[f"{split} samples"] = int(table[:, 5].sum())


class Clips:
    """A split of an index. It holds only its clips' lengths and speakers, and reads the rest when it is asked for."""

    def __init__(self, index: Index, split: str, reader: BatchReader) -> None:
        self.limits, self.reader, self._index, self._split = reader.limits, reader, index, split
        self.weights: np.ndarray | None = None  # from `data.sampling`
        self.frames, self.token_counts, self.speakers = index.copy(f"{split} lengths").reshape(3, -1)
        self.seconds: float = index.header[f"{split} samples"] / self.limits.sample_rate
        self._extra_tokens, self._extra_offsets = (
            index.copy(f"{split} extra tokens"),
            index.copy(f"{split} extra offsets"),
        )

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: int) -> Clip:
        index, ends = range(len(self))[index], self._index.mapped(f"{self._split} ends").reshape(-1, 2)
        record = self._index.mapped(f"{self._split} clips")[ends[index - 1, 0] if index else 0 : ends[index, 0]]
        if not len(record) or zlib.crc32(record.data) != ends[index, 1]:
            raise self._index.damaged()
        source, (*entry, cut), *rest = json.loads(record.tobytes())
        clip = Clip(Source(*source), Entry(*entry)._replace(cut=tuple(cut)), *rest)
        return clip._replace(places={name: Place(*place) for name, place in (clip.places or {}).items()})

    @cached_property
    def _by_speaker(self) -> tuple[np.ndarray, np.ndarray]:
        """The clips' indices in the order of their speakers, and where each speaker's begin."""
        return np.argsort(self.speakers, kind="stable"), np.cumsum([0, *np.bincount(self.speakers)])

    def name(self, index: int) -> str:
        return self[index].name

    def text(self, index: int) -> str:
        return self[index].text

    def select(self, indices: Iterable[int], step: int = 0) -> list[Clip]:
        """The clips, each with the reference and the extra text that follow from its index and the step."""
        clips, texts = [], len(self._extra_offsets) - 1
        for index in indices:
            clip = self[index]
            if self.limits.references or texts:
                first_draw, second_draw = np.random.PCG64([step, index]).random_raw(2).tolist()
                if self.limits.references:
                    order, offsets = self._by_speaker
                    start, end = offsets[clip.speaker :][:2].tolist()
                    clip = clip._replace(reference=self[order[start + first_draw % (end - start)]])
                if texts:
                    start, end = self._extra_offsets[second_draw % texts :][:2]
                    clip = clip._replace(extra_tokens=self._extra_tokens[start:end].tolist())
            clips.append(clip)
        return clips

    def batch(self, indices: Iterable[int], frames: int | None = None) -> Batch:
        """Longest first, padded to `frames` or else to the longest."""
        return self.reader.read(self.select(indices), frames)
