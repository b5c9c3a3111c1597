"""The clips of a split, and how they become a batch."""

import pickle
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from tts_trainer.contract import Batch, InputLimits
from tts_trainer.data.cache import AudioCache, Entry
from tts_trainer.data.findings import Source


class Clip(NamedTuple):
    """All that is needed to load one clip. Workers are sent these, and never hold the corpus."""

    source: Source
    entry: Entry
    text: str
    tokens: list[int]
    speaker: int
    frames: int  # with the silence that a short clip is padded with
    gain: float

    @property
    def name(self) -> str:
        path, start, end = self.source
        return f"{path} from {start:g} s" if start or end else path


@dataclass(frozen=True)
class BatchReader:
    cache: AudioCache
    hop_length: int

    def read(self, clips: Sequence[Clip], frames: int | None = None) -> Batch:
        clips = sorted(clips, key=lambda clip: -clip.frames)
        if frames is not None and frames < clips[0].frames:
            raise ValueError(f"{clips[0].name} has {clips[0].frames} frames, which do not fit in {frames}")
        waves = np.zeros((len(clips), (frames or clips[0].frames) * self.hop_length), np.float32)
        tokens = np.zeros((len(clips), max(len(clip.tokens) for clip in clips)), np.int64)
        for row, clip in enumerate(clips):
            wave = self.cache.load(clip.entry, clip.source)[: clip.frames * self.hop_length]
            waves[row, : len(wave)] = wave if clip.gain == 1 else np.clip(wave * np.float32(clip.gain), -1, 1)
            tokens[row, : len(clip.tokens)] = clip.tokens
        return Batch(
            clips=tuple(clip.name for clip in clips),
            tokens=torch.from_numpy(tokens),
            token_lengths=torch.tensor([len(clip.tokens) for clip in clips]),
            waves=torch.from_numpy(waves),
            sample_lengths=torch.tensor([clip.frames * self.hop_length for clip in clips]),
            speakers=torch.tensor([clip.speaker for clip in clips]),
        )


class Clips:
    """Held in a few flat buffers, because forked workers would copy Python objects page by page."""

    def __init__(self, clips: Iterable[Clip], cache: AudioCache, limits: InputLimits) -> None:
        self.limits = limits
        self.reader = BatchReader(cache, limits.hop_length)
        self._records = bytearray()
        numbers = []
        for clip in clips:
            self._records += pickle.dumps((tuple(clip.source), tuple(clip.entry), *clip[2:]))
            numbers.append((len(self._records), clip.frames, len(clip.tokens), clip.speaker, clip.entry.samples))
        ends, self.frames, self.token_counts, self.speakers, samples = np.array(numbers, np.int64).reshape(-1, 5).T
        self._offsets = np.concatenate([[0], ends])
        self.seconds = float(samples.sum() / limits.sample_rate)

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: int) -> Clip:
        index = range(len(self))[index]
        source, entry, *rest = pickle.loads(self._records[self._offsets[index] : self._offsets[index + 1]])
        return Clip(Source(*source), Entry(*entry), *rest)

    def name(self, index: int) -> str:
        return self[index].name

    def text(self, index: int) -> str:
        return self[index].text

    def batch(self, indices: Iterable[int], frames: int | None = None) -> Batch:
        """Longest first, padded to `frames` or else to the longest."""
        return self.reader.read([self[index] for index in indices], frames)
