"""The interface between a model family and the engine. docs/research.md walks through it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

LANGUAGE, SPEAKER_EMBEDDING = "language", "speaker_embedding"  # the conditions that need no column of the user's


@dataclass(frozen=True)
class InputLimits:
    """What an objective can train on. The corpus check enforces it without knowing the family."""

    sample_rate: int
    hop_length: int  # a clip has samples // hop_length frames, and needs a frame for each token
    multi_speaker: bool
    min_frames: int = 1  # shorter clips are padded with silence
    max_tokens: int | None = None  # blanks and boundary tokens included
    edge_samples: int = 0  # of silence, added at each end of every clip
    pitch_hop: int | None = None  # adds extras["pitch"]: hertz [batch, samples // pitch_hop], 0 where unvoiced
    references: bool = False  # adds extras["reference_waves"] and ["reference_lengths"]: a clip by the same speaker
    extra_texts: bool = False  # lets data.extra_texts add extras["extra_tokens"] and ["extra_token_lengths"]
    text_only: bool = False  # the corpus is lines of text; a token stands for a sample, and extras["spaces"] is added
    token_multiple: int = 1  # a shard's tokens are padded to a multiple of this, so that few shapes occur
    pad_to_class: bool = False  # pads them to the most of any clip in its length class, and sets `Batch.fewest_frames`
    length_classes: int = 16  # at most. Each has one padded length, and one or two numbers of clips in a shard
    speakers_advice: str = "Use a multi-speaker recipe"  # for a corpus of several, where `multi_speaker` is off
    conditions: tuple[str, ...] = ()  # the engine fills it from `model.conditions`: columns that are added to extras


@dataclass(frozen=True)
class Batch:
    """The clips of one shard (a micro-batch), longest first, padded with zeros."""

    clips: tuple[str, ...]  # names, for messages
    tokens: Tensor  # [batch, tokens] int64
    token_lengths: Tensor  # [batch] int64
    waves: Tensor  # [batch, samples] within [-1, 1]
    sample_lengths: Tensor  # [batch] int64
    speakers: Tensor  # [batch] int64
    extras: Mapping[str, Tensor] = field(default_factory=dict)
    _host: Batch | None = field(default=None, repr=False)
    fewest_frames: int | None = None  # of any clip that is padded to this length: a window that long fits them all

    def __len__(self) -> int:
        return len(self.clips)

    @property
    def host(self) -> Batch:
        """The batch as it was before `to`. Read lengths from here, and the host never waits for a device."""
        return self if self._host is None else self._host

    def to(self, device: torch.device | str, dtype: torch.dtype = torch.float32) -> Batch:
        return replace(self._map(lambda tensor: _moved(tensor, device, dtype)), _host=self.host)

    def pin_memory(self) -> Batch:
        return self._map(Tensor.pin_memory)

    def _map(self, change: Callable[[Tensor], Tensor]) -> Batch:
        tensors: dict[str, Any] = {name: change(item) for name, item in vars(self).items() if isinstance(item, Tensor)}
        return replace(self, **tensors, extras={name: change(item) for name, item in self.extras.items()})


def _moved(tensor: Tensor, device: torch.device | str, dtype: torch.dtype) -> Tensor:
    return tensor.to(device, dtype if tensor.is_floating_point() else None, non_blocking=True)


@dataclass(frozen=True)
class Totals:
    """Sums over all the shards of a step, without padding."""

    shards: int
    clips: int
    tokens: int
    frames: int


@dataclass(frozen=True)
class ShardContext:
    """What a shard may know of its step. The shards' losses are summed, so each divides by `totals`.

    The default torch generator of the shard's device is already seeded. Draws on the host come from `rng`.
    """

    step: int
    totals: Totals
    rng: np.random.Generator
    _drawn: Mapping[str, Any] | None = field(default=None, repr=False)

    def drawn(self, draw: HostDraw, batch: Batch) -> Mapping[str, Any]:
        """Returns the result of a pass's `Static.draw`, with its arrays as tensors on the batch's device.

        Call it once in a pass, before anything else that is random. In a graph, the engine has already called `draw`.
        """
        if self._drawn is not None:
            return self._drawn
        drawn = dict(draw(batch, self))
        for name, value in drawn.items():
            if isinstance(value, np.ndarray | Tensor):
                drawn[name] = _moved(torch.as_tensor(value), batch.waves.device, batch.waves.dtype)
        return drawn

    @classmethod
    def alone(cls, batch: Batch, hop_length: int, step: int = 0, seed: int = 0) -> ShardContext:
        """Returns the context of a batch that is a whole step, for a training loop of your own."""
        frames = int((batch.host.sample_lengths // hop_length).sum())
        totals = Totals(1, len(batch), int(batch.host.token_lengths.sum()), frames)
        return cls(step, totals, np.random.default_rng([seed, step]))


@dataclass(frozen=True)
class Losses:
    """A shard's contribution to a pass. A shard with nothing to contribute leaves a group out.

    The `statistics` are summed over all the shards of the step, on every device, and given to `Objective.after_pass`.
    Scalars arrive there as floats, and are logged. Larger tensors arrive on the CPU.
    """

    groups: Mapping[str, Mapping[str, Tensor]]  # parameter group -> named scalar terms, weights applied
    statistics: Mapping[str, Tensor] = field(default_factory=dict)


HostDraw = Callable[[Batch, ShardContext], Mapping[str, Any]]


@dataclass(frozen=True)
class Static:
    """Declares that a pass runs the same operations on all shards of one shape, so that it can be replayed as a graph.

    Only `draw` may read `batch.host`, `batch.clips` and `context.rng`. The arrays and tensors that it returns are the
    graph's inputs. Its other values, such as a window's length or a coin, are part of the shape.
    In a graph, `context.step` and the totals are float64 scalars on the device, so they are for arithmetic only.
    """

    draw: HostDraw = lambda batch, context: {}
    unread_extras: Collection[str] = ()  # hidden from the graph, so that their sizes are no part of the shape


@dataclass(frozen=True)
class Pass:
    """One forward over the shards, then one update of each parameter group in `updates`."""

    name: str
    compute: Callable[[Batch, ShardContext], Losses]
    updates: Mapping[str, Sequence[str]]  # each group that has a loss -> the parts that it trains, if any
    adjust_gradients: Callable[[], None] | None = None  # after the reduction, before clipping
    static: Static | None = None


@dataclass(frozen=True)
class Phase:
    """A stretch of the run. Its length is its `share` of the sum of all phases' shares."""

    name: str
    share: float = 1.0
    part_settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # part -> lr, betas, weight_decay
    fresh_optimizers: bool = False
    recovers: Sequence[str] = ()  # prefixes of weights that `init_from` lacked: untrained until this phase has ended
    steps: int | None = None  # in all phases or in none: a fixed length in place of the share. The last has no end


@dataclass(frozen=True)
class Fresh:
    """What a run's `init_from` did and did not bring. It is stored with the run, and is empty without `init_from`."""

    weights: Sequence[str] = ()  # the names that it lacked, which keep their initial values
    unfinished_phases: Sequence[str] = ()  # the recovering phases that its own run had not finished
    pretrained_parts: Sequence[str] = ()  # what `Objective.pretrained_parts` found in it


@dataclass(frozen=True)
class Situation:
    """What a recipe's `choices` are made from, before the first step of a run from `init_from`.

    The class in `choices._target_` is built from this. It has a method for each topic, which takes the options chosen
    so far, by topic, and returns an option's name with the reason for it.
    """

    on_gpu: bool
    cpu_has_bf16: bool
    given: Sequence[str]  # the keys and sections that the user set
    objective: Mapping[str, Any]  # that section of the config
    model: Mapping[str, Any]  # the voice's
    untrained: Sequence[str]  # prefixes of the weights that its model lacks
    networks: Sequence[str]  # those that it has beside its model, such as discriminators
    voice_language: str
    corpus_language: str
    corpus_seconds: float  # of the speech to train on
    new_symbols: Sequence[str]  # of the corpus
    takes_plain_text: bool  # a clip needs ordinary writing and a speaker, and no phonemes or further columns
    max_steps: int
    budget: float  # seconds, and infinite without one

    def precision(self) -> tuple[str, str]:
        """Returns the choice of a recipe that was measured in bf16 on a CPU."""
        if not self.on_gpu and self.cpu_has_bf16:
            return "bf16", "this CPU has instructions for it"
        return "usual", "the fastest that the device has"

    def is_given(self, *sections: str) -> bool:
        """Whether the user set one of these keys, or a key within it."""
        return any(f"{key}.".startswith(f"{section}.") for key in self.given for section in sections)


class SpeechModel(nn.Module, ABC):
    """The networks that a voice keeps."""

    max_tokens: int = 400  # a longer sentence is split before synthesis

    @abstractmethod
    def synthesize(self, tokens: Tensor, speaker: int, *, speed: float = 1.0) -> Tensor:
        """Speaks [tokens] as [samples]. A family adds its own options, such as `noise`, as keywords with defaults."""

    def reason_it_cannot_speak(self) -> str | None:
        """Returns why these weights cannot synthesize and what to do, or None. Such a run leaves no samples."""
        return None

    @classmethod
    def has_speaker_table(cls, config: Mapping[str, Any]) -> bool:
        """Returns whether a model with this config has a row for each speaker, which a fine-tune must preserve."""
        return True

    @classmethod
    def adapt_inherited_config(cls, inherited: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the model config of a fine-tune, given that of `init_from` and the run's `own`."""
        return dict(inherited)

    @classmethod
    def with_conditions(cls, config: Mapping[str, Any], conditions: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the config of a model with these conditions, for its `SpeakerTable`."""
        return {**config, "conditions": dict(conditions)}

    def synthesize_passage(self, sentences: Iterable[Tensor], speaker: int, **options: Any) -> Iterator[Tensor]:
        """Yields one wave for each sentence. Override it to carry something from one sentence to the next."""
        for tokens in sentences:
            yield self.synthesize(tokens, speaker, **options)

    def timed_passage(
        self, sentences: Iterable[Tensor], speaker: int, **options: Any
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields the waves of `synthesize_passage`, each with the samples that each token is to last.

        Word times come from them. Above speed 1, a `Voice` compresses a wave that is longer than their sum.
        """
        raise NotImplementedError


class Objective(nn.Module, ABC):
    """How a model is trained: the losses, and the networks that only training needs."""

    replaces: Sequence[str] = ()  # parts of the model that follow the run's config, and not that of `init_from`
    aligned_after: str | None = None  # the phase by whose end `aligned_durations` should be right, if there is one

    def __init__(self, model: SpeechModel) -> None:
        super().__init__()
        self.model = model

    @abstractmethod
    def limits(self) -> InputLimits: ...

    @abstractmethod
    def parameter_groups(self) -> Mapping[str, Mapping[str, nn.Module]]:
        """Returns each group's parts by name. A group has one optimiser, and one loss in a pass."""

    @abstractmethod
    def passes(self, phase: str, step: int) -> Sequence[Pass]:
        """Returns the passes of a step. They may depend only on the arguments, so that all ranks agree."""

    @abstractmethod
    def validate(self, batch: Batch, context: ShardContext) -> Mapping[str, Tensor]:
        """Returns scalars to sum over the validation set of `context.totals`. The first one ranks the checkpoints."""

    def phases(self) -> Sequence[Phase]:
        return [Phase("main")]

    def remarks(self, sample_lengths: Sequence[int]) -> Sequence[str]:
        """Returns warnings for the start of a run on clips of these lengths, such as that a loss can never apply."""
        return []

    def aligned_durations(self, batch: Batch) -> Tensor | None:
        """Returns the frames of each token in the recordings [batch, tokens], or None if nothing aligns them."""
        return None

    def pictures(self, batch: Batch, context: ShardContext) -> Mapping[str, Tensor]:
        """Returns matrices [height, width] to show in TensorBoard."""
        return {}

    def compilable(self) -> Sequence[nn.Module]:
        """Returns the networks for `trainer.compile`. They cannot take two backwards, so only one loss may cross."""
        return ()

    @classmethod
    def declares_static(cls) -> bool:
        """Returns whether this very class sets `static = True`. A subclass may have broken the rules of `Static`."""
        return bool(vars(cls).get("static"))

    @classmethod
    def for_init_from(cls) -> type[Objective]:
        """Returns the class that a run from `init_from` builds in place of this one, from the same settings."""
        return cls

    def optional_weights(self) -> Sequence[str]:
        """Returns patterns for the names that `init_from` may lack, in a network whose other weights it has.

        A network that only training needs also starts fresh if such a weight has another shape there.
        """
        return ()

    def pretrained_parts(self) -> Sequence[str]:
        """Returns the parts that `init_from` has just loaded trained, if that changes how they are to learn."""
        return ()

    def note_fresh(self, fresh: Fresh) -> None:
        """Tells the objective what `init_from` brought. Called before `phases`, and on a resume before loading."""

    def left_untrained(self) -> Sequence[str]:
        """Returns prefixes of the model's weights that `init_from` lacked, and that this run never uses."""
        return ()

    def earlier_phases(self, settings: Mapping[str, Any], fresh: Fresh) -> Sequence[Phase]:
        """Returns the phases of the run in `init_from`, given that run's `objective` section and its `Fresh`."""
        return ()

    def enter_phase(self, phase: str) -> None:
        """Sets modes and switches. Called after `train()` whenever training goes on, so it must be repeatable."""

    def begin_phase(self, phase: str) -> None:
        """Changes weights once, before the first step of a phase."""

    def before_step(self, phase: str) -> None:
        """Advances running buffers that need no data, such as those of spectral norm."""

    def after_pass(self, name: str, statistics: Mapping[str, Any]) -> None:
        """Advances running buffers from the summed statistics of a pass that was not skipped."""
