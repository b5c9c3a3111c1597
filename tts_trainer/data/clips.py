"""The clips of a split, and how they become a batch."""

import pickle
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch

from tts_trainer.contract import Batch, InputLimits
from tts_trainer.data.cache import AudioCache, Entry
from tts_trainer.data.check.findings import Source
from tts_trainer.data.extras import batch_extras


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
        extras = batch_extras([clip.extras or {} for clip in clips])
        if pitch_hop := self.limits.pitch_hop:
            extras["pitch"], _ = _padded([self.cache.pitch(wave, pitch_hop) for wave in waves], samples // pitch_hop)
        if references := [self._wave(clip.reference) for clip in clips if clip.reference]:
            extras["reference_waves"], extras["reference_lengths"] = _padded(references)
        if texts := [clip.extra_tokens for clip in clips if clip.extra_tokens]:
            extras["extra_tokens"], extras["extra_token_lengths"] = _padded(texts)
        if self.space is not None:
            extras["spaces"] = tokens == self.space
        names, speakers = tuple(clip.name for clip in clips), torch.tensor([clip.speaker for clip in clips])
        return Batch(names, tokens, token_lengths, *_padded(waves, samples), speakers, extras)

    def _wave(self, clip: Clip) -> np.ndarray:
        """A whole number of frames, with any silence around the clip."""
        padded, start = np.zeros(clip.frames * self.limits.hop_length, np.float32), self.limits.edge_samples
        if not self.limits.text_only:
            wave = self.cache.load(clip.entry, clip.source)[: len(padded) - start]
            padded[start : start + len(wave)] = wave if clip.gain == 1 else np.clip(wave * np.float32(clip.gain), -1, 1)
        return padded


def _padded(rows: Sequence[np.ndarray | list[int]], size: int | None = None) -> tuple[torch.Tensor, torch.Tensor]:
    """The rows as one matrix, padded with zeros to `size` or else to the longest, and their lengths."""
    lengths = [len(row) for row in rows]
    matrix = np.zeros((len(rows), size or max(lengths)), getattr(rows[0], "dtype", np.int64))
    for place, row in zip(matrix, rows, strict=True):
        place[: len(row)] = row
    return torch.from_numpy(matrix), torch.tensor(lengths)


class Clips:
    """Held in a few flat buffers, because forked workers would copy Python objects page by page."""

    def __init__(
        self,
        clips: Iterable[Clip],
        cache: AudioCache,
        limits: InputLimits,
        extra_texts: Sequence[list[int]] = (),
        space: int | None = None,
    ) -> None:
        self.limits = limits
        self.weights: np.ndarray | None = None  # from `data.sampling`
        self.reader = BatchReader(cache, limits, space)
        self._extra_tokens = np.fromiter(chain.from_iterable(extra_texts), np.int32)
        self._extra_offsets = np.cumsum([0, *map(len, extra_texts)])
        self._records = bytearray()
        numbers = []
        for clip in clips:
            self._records += pickle.dumps((tuple(clip.source), tuple(clip.entry), *clip[2:]))
            numbers.append((len(self._records), clip.frames, len(clip.tokens), clip.speaker, clip.entry.kept))
        ends, self.frames, self.token_counts, self.speakers, samples = np.array(numbers, np.int64).reshape(-1, 5).T
        self._offsets = np.concatenate([[0], ends])
        self._by_speaker = np.argsort(self.speakers, kind="stable")
        self._speaker_offsets = np.cumsum([0, *np.bincount(self.speakers)])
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

    def select(self, indices: Iterable[int], step: int = 0) -> list[Clip]:
        """The clips, each with the reference and the extra text that follow from its index and the step."""
        clips, texts = [], len(self._extra_offsets) - 1
        for index in indices:
            clip = self[index]
            if self.limits.references or texts:
                first_draw, second_draw = np.random.PCG64([step, index]).random_raw(2).tolist()
                if self.limits.references:
                    start, end = self._speaker_offsets[clip.speaker :][:2].tolist()
                    clip = clip._replace(reference=self[self._by_speaker[start + first_draw % (end - start)]])
                if texts:
                    start, end = self._extra_offsets[second_draw % texts :][:2]
                    clip = clip._replace(extra_tokens=self._extra_tokens[start:end].tolist())
            clips.append(clip)
        return clips

    def batch(self, indices: Iterable[int], frames: int | None = None) -> Batch:
        """Longest first, padded to `frames` or else to the longest."""
        return self.reader.read(self.select(indices), frames)
