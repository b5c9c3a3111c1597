"""Which clips make up each step. It is a pure function of the clips' lengths, the seed and the step's number."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from torch.nn import functional as F

from tts_trainer.contract import Batch, InputLimits, Totals
from tts_trainer.errors import ConfigError

_BOUNDARY_CHOICES = 192
# The decoder and discriminators take a window from every clip, which costs as much as this much audio.
_CLIP_OVERHEAD_SECONDS = 8


class Lengths(Protocol):
    """What planning needs of `Clips`. It may also have `weights`: how often each clip is drawn, beside the others."""

    limits: InputLimits
    frames: np.ndarray
    token_counts: np.ndarray


@dataclass(frozen=True)
class Shard:
    indices: tuple[int, ...]
    frames: int  # padded
    tokens: int | None = None  # padded; these two are set for `InputLimits.pad_to_class`
    fewest_frames: int | None = None

    def split(self, pieces: int) -> list["Shard"]:
        """Returns up to that many shards with the same padded sizes, which share out this one's clips."""
        return [replace(self, indices=self.indices[first::pieces]) for first in range(min(pieces, len(self.indices)))]

    def pad(self, batch: Batch) -> Batch:
        """Returns the batch of these clips, with the number of tokens that all shards of its class have."""
        if self.tokens is None:
            return batch
        tokens = F.pad(batch.tokens, (0, self.tokens - batch.tokens.shape[1]))
        return replace(batch, tokens=tokens, fewest_frames=self.fewest_frames)


@dataclass(frozen=True)
class Step:
    shards: tuple[Shard, ...]
    totals: Totals


@dataclass(frozen=True)
class _LengthClass:
    members: np.ndarray  # longest first
    empty: Shard  # holds the padded sizes
    shards: int  # in each epoch
    weighted: tuple[np.ndarray, np.ndarray] | None = None  # clips and weights; `members` is then one likely draw

    def epoch(self, bits: Callable[[int], np.ndarray]) -> np.ndarray:
        """Returns the class's clips for one epoch, shuffled."""
        drawn = self.members
        if self.weighted:
            clips, weights = self.weighted
            order = np.argsort(bits(len(clips)), kind="stable")
            drawn = _draw(clips[order], weights[order], len(drawn), offset=(int(bits(1)[0]) >> 11) / 2**53)
        return drawn[np.argsort(bits(len(drawn)), kind="stable")]

    def shard(self, order: np.ndarray, number: int) -> Shard:
        """Dealt like cards, so that the shards differ by at most one clip."""
        return replace(self.empty, indices=tuple(order[number :: self.shards].tolist()))

    def fullest(self) -> Shard:
        return replace(self.empty, indices=tuple(self.members[: -(-len(self.members) // self.shards)].tolist()))


class StepPlan:
    """Steps are cut from an endless run of epochs, each of which has every clip once in a constant number of shards.

    With `splits`, each shard is cut into that many, so that the same steps need less memory.
    """

    def __init__(self, clips: Lengths, *, seed: int, shard_seconds: float, shards: int, splits: int = 1) -> None:
        if shards < 1:
            raise ConfigError(f"batch.shards={shards} is not possible: it must be at least 1.")
        if not len(clips.frames):
            raise ValueError("a plan needs at least one clip")
        self._clips, self._seed, self._shards, self._splits = clips, seed, shards, splits
        self._classes = _length_classes(clips, shard_seconds)
        counts = [kind.shards for kind in self._classes]
        numbers = np.concatenate([np.arange(count) for count in counts])
        self._slots = np.stack([np.repeat(np.arange(len(counts)), counts), numbers], 1)  # a class, and a shard of it
        self._costs = np.concatenate([_costs(clips, kind) for kind in self._classes])
        self._latest: tuple[int, np.ndarray, list[np.ndarray]] | None = None

    @property
    def steps_per_epoch(self) -> float:
        return len(self._slots) / self._shards

    @property
    def padding(self) -> float:
        """The share of an epoch's frames that is padding."""
        filled = sum(int(self._clips.frames[kind.members].sum()) for kind in self._classes)
        return 1 - filled / sum(len(kind.members) * kind.empty.frames for kind in self._classes)

    def step(self, number: int) -> Step:
        shards = map(self._shard, range(number * self._shards, (number + 1) * self._shards))
        return _step(self._clips, [piece for shard in shards for piece in shard.split(self._splits)])

    def fullest(self) -> list[Step]:
        """Returns for each length class, the shortest first, a step of one shard that is as full as any of it."""
        return [_step(self._clips, kind.fullest().split(self._splits)[:1]) for kind in self._classes]

    @property
    def can_split(self) -> bool:
        return any(step.totals.clips > 1 for step in self.fullest())

    def _shard(self, position: int) -> Shard:
        epoch, place = divmod(position, len(self._slots))
        latest = self._latest
        if latest is None or latest[0] != epoch:
            # Sorting raw bits, because numpy keeps those the same across its versions but not its shuffles.
            bits = np.random.PCG64([self._seed % 2**64, epoch]).random_raw
            slots = np.argsort(bits(len(self._slots)), kind="stable")
            orders = [kind.epoch(bits) for kind in self._classes]
            if self._shards > 1:
                self._match_costs(slots[-epoch * len(slots) % self._shards :], bits)
            latest = self._latest = epoch, slots, orders
        _, slots, orders = latest
        index, number = self._slots[slots[place]].tolist()
        return self._classes[index].shard(orders[index], number)

    def _match_costs(self, slots: np.ndarray, bits: Callable[[int], np.ndarray]) -> None:
        """Regroup the whole steps among `slots`, in place, so that no device waits long for another's shard."""
        whole = slots[: len(slots) - len(slots) % self._shards]
        steps = whole[np.argsort(self._costs[whole], kind="stable")].reshape(-1, self._shards)
        whole[:] = steps[np.argsort(bits(len(steps)), kind="stable")].flatten()


def validation_step(clips: Lengths, shard_seconds: float) -> Step:
    """Every clip once, in fixed shards, longest first."""
    budget, shards = _budget(clips, shard_seconds), []
    waiting = np.argsort(-clips.frames, kind="stable").tolist()
    while waiting:
        frames = int(clips.frames[waiting[0]])
        count = max(1, budget // frames)
        shards.append(Shard(tuple(waiting[:count]), frames))
        del waiting[:count]
    return _step(clips, shards)


def _step(clips: Lengths, shards: Sequence[Shard]) -> Step:
    indices = [index for shard in shards for index in shard.indices]
    tokens, frames = int(clips.token_counts[indices].sum()), int(clips.frames[indices].sum())
    return Step(tuple(shards), Totals(len(shards), len(indices), tokens, frames))


def _costs(clips: Lengths, kind: _LengthClass) -> np.ndarray:
    """A guess at the memory and time of each shard of a class, in frames."""
    overhead = _CLIP_OVERHEAD_SECONDS * clips.limits.sample_rate / clips.limits.hop_length
    return -((np.arange(kind.shards) - len(kind.members)) // kind.shards) * (kind.empty.frames + overhead)


def _budget(clips: Lengths, shard_seconds: float) -> int:
    """The padded frames in a shard."""
    if not 0 < shard_seconds < 1e6:
        raise ConfigError(f"batch.seconds={shard_seconds} is not possible: it must be above 0, such as 60.")
    return int(shard_seconds * clips.limits.sample_rate / clips.limits.hop_length)


def _length_classes(clips: Lengths, shard_seconds: float) -> list[_LengthClass]:
    budget = _budget(clips, shard_seconds)
    order = np.argsort(clips.frames, kind="stable")
    lengths = clips.frames[order].astype(np.int64)
    classes, start, weights = [], 0, getattr(clips, "weights", None)
    for frames in _padded_lengths(lengths, budget, clips.limits.length_classes):
        end = int(np.searchsorted(lengths, frames, side="right"))
        members, empty = order[start:end][::-1], Shard((), frames)
        if clips.limits.pad_to_class:
            most = int(clips.token_counts[members].max())
            empty = Shard((), frames, most + -most % clips.limits.token_multiple, int(lengths[start]))
        start, weighted = end, None
        if weights is not None:
            if not len(members := members[weights[members] > 0]):
                continue
            weighted = members, weights[members]
            members = _draw(*weighted, max(1, round(len(weights) * weights[members].sum() / weights.sum())), offset=0)
        classes.append(_LengthClass(members, empty, -(-len(members) // max(1, budget // frames)), weighted))
    return classes


def _draw(clips: np.ndarray, weights: np.ndarray, count: int, offset: float) -> np.ndarray:
    """Systematic sampling: each clip comes as often as its weight asks, rounded up or down."""
    ends = np.cumsum(weights)
    return clips[np.searchsorted(ends[:-1], (np.arange(count) + offset) * ends[-1] / count, side="right")]


def _padded_lengths(lengths: np.ndarray, budget: int, most: int) -> list[int]:
    """The class boundaries that waste least, by dynamic programming over the sorted `lengths`.

    A padded frame counts twice and an unfilled place in a shard once, so a small corpus gets few, full shards.
    """
    distinct = np.unique(lengths)
    spread = np.arange(1, _BOUNDARY_CHOICES + 1)
    choices = [distinct[spread * len(distinct) // (_BOUNDARY_CHOICES + 1)], distinct[distinct <= budget][-1:]]
    tops = np.unique(np.concatenate([*choices, lengths[(spread * len(lengths) - 1) // _BOUNDARY_CHOICES]]))
    below = np.concatenate([[0], np.searchsorted(lengths, tops, side="right")])

    # cost[i, j]: one class of the clips after the first below[i], up to and including those of length tops[j].
    count = below[None, 1:] - below[:-1, None]
    capacity = np.maximum(1, budget // tops)
    cost = ((2 * count + -count % capacity) * tops).astype(np.float64)
    overfills = (lengths[below[:-1], None] <= budget) & (tops > budget)  # would pad a clip that fits beyond the budget
    cost[(count <= 0) | overfills] = np.inf

    best, starts = cost[0], [np.zeros(len(tops), np.int64)]  # the least cost up to each top, and its last class's start
    for _ in range(most - 1):
        options = np.concatenate([[0], best[:-1]])[:, None] + cost
        best = options.min(axis=0)
        starts.append(options.argmin(axis=0))
    chosen, last = [], len(tops) - 1
    while last >= 0:
        chosen.append(int(tops[last]))
        last = int(starts.pop()[last]) - 1
    return chosen[::-1]
