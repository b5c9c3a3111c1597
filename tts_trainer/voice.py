"""A trained voice, for synthesis. It knows nothing of training."""

import inspect
import json
import logging
import math
import os
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import groupby
from numbers import Real
from typing import Any, ParamSpec, Self, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from tts_trainer.audio.io import read_audio, write_audio
from tts_trainer.build import parameters_of, trusted_resolver
from tts_trainer.contract import LANGUAGE, SPEAKER_EMBEDDING, SpeechModel
from tts_trainer.errors import DataError, TrainerError, UserError, suggest
from tts_trainer.files import user_path
from tts_trainer.install import first_usable_device, require_usable
from tts_trainer.nn.conditions import Offset, SpeakerTable
from tts_trainer.nn.substitution import substituted
from tts_trainer.nn.tiling import tiling_substitutes
from tts_trainer.published import open_voice
from tts_trainer.randomness import OwnGenerator
from tts_trainer.speaking.conversion import converted_in_windows
from tts_trainer.speaking.delivery import Delivery
from tts_trainer.speaking.embeddings import SpeakerEncoder
from tts_trainer.speaking.script import LONGEST_PAUSE_SECONDS, Manner, Script
from tts_trainer.speaking.timings import Word, WordTimer
from tts_trainer.text.settings import PHONETIC
from tts_trainer.text.tokenizer import Tokenizer
from tts_trainer.voice_files import VoiceDescription, write_voice

logger = logging.getLogger(__name__)
T = TypeVar("T")
P = ParamSpec("P")
PathLike = str | os.PathLike[str]
Progress = Callable[[float], None]  # is told the share that is done
SENTENCE_PAUSE_SECONDS, PARAGRAPH_PAUSE_SECONDS = 0.2, 0.6
SLOWEST, FASTEST, STRONGEST = 0.1, 10.0, 3.0
# Threads take turns with a model, whose layers are substituted while it speaks. A Voice holds no lock, so it pickles.
_TURNS: WeakKeyDictionary[SpeechModel, Any] = WeakKeyDictionary()


def _with_arguments_of(_: Callable[P, Any]) -> Callable[[Callable[..., T]], Callable[P, T]]:
    """Tells a type checker that the decorated method passes all its arguments on to this one."""
    return lambda method: method


class Voice:
    """Waves are mono float32 arrays within [-1, 1], at `sample_rate`. Threads may share a voice."""

    def __init__(self, model: SpeechModel, description: VoiceDescription) -> None:
        self.model, self.description = model, description
        self.tokenizer = Tokenizer.from_dict(description.tokenizer)

    @classmethod
    def load(cls, path: PathLike, device: str | torch.device = "cpu", allow: Collection[type | str] = ()) -> Self:
        """Open a run folder, a voice folder, a checkpoint or a published voice. `allow` lists classes of one's own."""
        stored = open_voice(os.fspath(path))
        resolve = trusted_resolver(allow)
        Tokenizer.from_dict(stored.description.tokenizer, resolve)  # it may name a front end of one's own
        with OwnGenerator(torch.device("cpu"), 0):  # initialisation must not disturb the caller's generator
            model = stored.description.build_model(resolve)
        untrained = tuple(stored.description.untrained)
        fresh = {name: tensor for name, tensor in model.state_dict().items() if name.startswith(untrained)}
        try:
            model.load_state_dict(fresh | stored.model_weights())
        except RuntimeError as error:
            raise UserError(f"The weights in {path} do not fit its description: {str(error)[:400]}") from error
        return cls(model.to(device).eval(), stored.description)

    @property
    def speakers(self) -> list[str]:
        return list(self.description.speakers)

    @property
    def conditions(self) -> dict[str, list[str] | int]:
        """The names that each condition takes, its default first, or the size of its vectors."""
        return self.description.conditions

    @property
    def takes_reference(self) -> bool:
        """Whether it can speak as the speaker of a recording."""
        has_encoder = "reference" in synthesis_options(type(self.model)) and not self.description.untrained
        return has_encoder or SPEAKER_EMBEDDING in self.conditions

    @property
    def sample_rate(self) -> int:
        return int(self.description.audio["sample_rate"])

    def stream(
        self,
        text: str,
        speaker: str | None = None,
        *,
        speed: float = 1.0,
        seed: int | None = 0,
        language: str | None = None,
        lexicon: PathLike | Mapping[str, str] | None = None,
        sentence_pause: float = SENTENCE_PAUSE_SECONDS,
        paragraph_pause: float = PARAGRAPH_PAUSE_SECONDS,
        loudness: float | None = None,
        markdown: bool = True,
        normalize: bool | None = None,
        progress: Progress = lambda share: None,
        on_word: Callable[[Word], None] | None = None,
        **options: Any,
    ) -> Iterator[np.ndarray]:
        """Yields a wave for each sentence as it is spoken, with the pause before it.

        `options` are the family's, such as `noise`, and the voice's `conditions` with their `strength`. A `reference`
        is a path, or a wave at `sample_rate`. `seed=None` varies each time. `loudness` is in LUFS.
        `on_word` is given each word with its times, before the wave that holds it. Without `markdown`, the text is read
        as it stands, apart from the tags <break>, <voice> and <prosody>. `normalize` overrides the voice's own
        `text.normalize`.
        """
        _require_within("speed", speed, SLOWEST, FASTEST)
        _require_within("sentence_pause", sentence_pause, 0, LONGEST_PAUSE_SECONDS)
        _require_within("paragraph_pause", paragraph_pause, 0, LONGEST_PAUSE_SECONDS)
        if loudness is not None:
            _require_within("loudness", loudness, -60, -5)
        if reason := self.model.reason_it_cannot_speak():
            raise UserError(reason)
        if speaker is not None:
            self.speaker_id(speaker)
        (options, chosen), device = self._model_options(options), next(self.model.parameters()).device
        tokenizer = self.tokenizer.with_lexicon(os.fspath(lexicon) if isinstance(lexicon, os.PathLike) else lexicon)
        tokenizer = tokenizer if normalize is None else replace(tokenizer, normalize=normalize)
        language = tokenizer.reader.find_language(language) if language else None
        if learnt := self.description.named_conditions.get(LANGUAGE):
            chosen[LANGUAGE] = language or tokenizer.language
            if chosen[LANGUAGE] not in learnt:
                logger.warning("The voice has not learnt %s, and speaks it as %s.", chosen.pop(LANGUAGE), learnt[0])
        tokenize = partial(tokenizer.sentences, max_tokens=self.model.max_tokens, language=language)
        markdown &= tokenizer.frontend in (*PHONETIC, "characters")  # to any other, such marks may be symbols
        script = Script(text, tokenize, sentence_pause / speed, paragraph_pause / speed, markdown)
        gives_durations = _gives_durations(type(self.model))
        if on_word and not gives_durations:
            raise UserError(
                f"{type(self.model).__name__} has no timed_passage that matches its way of speaking, so it gives no "
                "word times. Remove timings, or add that method."
            )
        speed *= self.description.synthesis.get("speed") or 1  # a published voice's own, which leaves the pauses

        def settings(manner: Manner) -> tuple[int, dict[str, Any]]:
            _require_within("The speed, with the voice's own and any <prosody>,", speed * manner.rate, SLOWEST, FASTEST)
            own, values = {**options, "speed": speed * manner.rate}, dict(chosen)
            if manner.speaker is not None:
                own.pop("reference", None)
                values.pop(SPEAKER_EMBEDDING, None)
            name = speaker if manner.speaker is None else manner.speaker
            row = 0 if SPEAKER_EMBEDDING in values or (name is None and "reference" in own) else self.speaker_id(name)
            return row, own | ({"offset": self.offset(row, **values)} if values else {})

        def spoken() -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
            for manner, cues in groupby(script.sentences(), lambda cue: cue.manner):
                row, own = settings(manner)
                sentences = (torch.tensor(cue.tokens, device=device) for cue in cues)
                if gives_durations and (own["speed"] != 1 or on_word is not None):
                    for wave, durations in self.model.timed_passage(sentences, row, **own):
                        yield _to_array(wave), durations.cpu().numpy()
                else:
                    for wave in self.model.synthesize_passage(sentences, row, **own):
                        yield _to_array(wave), None

        for manner in script.manners():  # a wrong name on the last page is told before the first is spoken
            settings(manner)
        delivery = Delivery(
            script, self.sample_rate, speed, loudness, WordTimer(tokenizer, language), on_word, progress
        )
        return delivery.waves(self._in_inference(spoken(), seed))

    @_with_arguments_of(stream)
    def synthesize(self, *arguments: Any, **options: Any) -> np.ndarray:
        """Speak a text as one wave. It takes the arguments of `stream`."""
        return np.concatenate(list(self.stream(*arguments, **options)))

    def convert(
        self, recording: PathLike, source_speaker: str | None, speaker: str | None, *, seed: int | None = 0
    ) -> np.ndarray:
        """Say a recording of `source_speaker` again, as `speaker`."""
        return np.concatenate(list(self.stream_conversion(recording, source_speaker, speaker, seed=seed)))

    def stream_conversion(
        self,
        recording: PathLike,
        source_speaker: str | None,
        speaker: str | None,
        *,
        seed: int | None = 0,
        progress: Progress = lambda share: None,
    ) -> Iterator[np.ndarray]:
        """Yields the result of `convert` in pieces, in memory that does not grow with the recording."""
        convert = getattr(self.model, "convert", None)
        if convert is None or len(self.speakers) < 2 or self.description.untrained:
            raise UserError(
                "Voice conversion needs a VITS voice with at least two speakers, and its posterior encoder."
            )
        source, target = self.speaker_id(source_speaker, "source_speaker"), self.speaker_id(speaker)
        weight = next(self.model.parameters())

        def convert_window(wave: np.ndarray) -> np.ndarray:
            if len(wave) < self.description.audio["fft_size"]:
                raise DataError(f"{recording} is too short to convert: it lasts {len(wave) / self.sample_rate:.3f} s.")
            return _to_array(convert(torch.from_numpy(wave).to(weight), source, target))

        pieces = converted_in_windows(user_path(recording, "source"), self.sample_rate, convert_window, progress)
        return self._in_inference(pieces, seed)

    def write(self, path: PathLike, wave: np.ndarray) -> None:
        """Save a wave of this voice as an audio file."""
        write_audio(user_path(path, "path"), wave, self.sample_rate)

    def save(self, folder: PathLike) -> None:
        write_voice(user_path(folder, "folder"), self.description, self.weights())

    def weights(self) -> dict[str, Tensor]:
        untrained = tuple(self.description.untrained)
        return {name: tensor for name, tensor in self.model.state_dict().items() if not name.startswith(untrained)}

    def speaker_id(self, name: str | None, key: str = "speaker") -> int:
        if not self.speakers:
            raise UserError("This voice knows no speaker by name. Give reference=RECORDING, or fine-tune it.")
        if name is None and key == "speaker":
            name = self.description.synthesis.get("speaker")
        if name is None:
            if len(self.speakers) == 1:
                return 0
            raise UserError(f"This voice has several speakers, so set {key}. {suggest('', self.speakers)}")
        if str(name) not in self.speakers:
            raise UserError(f"This voice has no speaker {str(name)!r}. {suggest(str(name), self.speakers)}")
        return self.speakers.index(str(name))

    @torch.no_grad()
    def offset(self, speaker_id: int, /, strength: float = 1.0, **conditions: Any) -> Offset:
        """Returns the `offset` that the model's own methods take, for such conditions as emotion="happy"."""
        _require_within("strength", strength, 0, STRONGEST)
        if unknown := [name for name in conditions if name not in self.conditions]:
            raise UserError(f"This voice has no condition {unknown[0]!r}. {suggest(unknown[0], self.conditions)}")
        if (table := SpeakerTable.find(self.model)) is None:
            return 0.0
        values = {name: self._condition(name, value).to(table.weight.device) for name, value in conditions.items()}
        return table.offsets(torch.tensor([speaker_id], device=table.weight.device), values, strength)

    def _condition(self, name: str, value: Any) -> Tensor:
        """Returns a name's id [1], or a vector [1, size] from numbers, their JSON or a .npy file."""
        if not isinstance(kind := self.conditions[name], int):
            if str(value) not in kind:
                raise UserError(f"This voice has no {name} {str(value)!r}. {suggest(str(value), kind)}")
            return torch.tensor([kind.index(str(value))])
        try:
            if isinstance(value, str | os.PathLike):
                value = np.load(user_path(value, name)) if str(value).endswith(".npy") else json.loads(str(value))
            return torch.tensor(np.asarray_chkfinite(value, np.float32).reshape(1, kind))
        except (OSError, EOFError, ValueError, TypeError) as error:
            raise UserError(f"{name} takes {kind} number(s), as a list or in a .npy file: {error}.") from None

    def _in_inference(self, pieces: Iterator[T], seed: int | None) -> Iterator[T]:
        """Makes each piece without gradients and from one seeded stream. The caller's generator is left alone."""
        device, turn = next(self.model.parameters()).device, _TURNS.setdefault(self.model, threading.RLock())
        randomness = nullcontext() if seed is None else OwnGenerator(device, seed)
        tiles = list(tiling_substitutes(self.model)) if device.type == "cpu" else []
        while True:
            with turn, torch.no_grad(), substituted(tiles), randomness:
                piece = next(pieces, None)
            if piece is None:
                return
            yield piece

    def _model_options(self, given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the options that the model takes, and those of `offset`."""
        options = {name: value for name, value in {**self.description.synthesis, **given}.items() if value is not None}
        chosen = {name: options.pop(name) for name in self.conditions if name in options}
        if "strength" in options and "strength" not in synthesis_options(type(self.model)):
            if not chosen:
                raise UserError(f"strength scales a condition, and none is given. {suggest('', self.conditions)}")
            chosen["strength"] = options.pop("strength")
        if "reference" in options and SPEAKER_EMBEDDING in self.conditions:
            chosen[SPEAKER_EMBEDDING] = SpeakerEncoder().embed(self._wave(options.pop("reference")), self.sample_rate)
        options = check_options(self.model, options, also=self.conditions)
        for name, item in synthesis_options(type(self.model)).items():
            if item.default is item.empty and name not in options:
                raise UserError(f"This voice needs the synthesis option {name}.")
        if "reference" in options:
            if not self.takes_reference:
                raise UserError("This voice lacks the networks that take a style from a recording. Fine-tune it first.")
            options["reference"] = torch.from_numpy(self._wave(options["reference"])).to(next(self.model.parameters()))
        return options, chosen

    def _wave(self, reference: PathLike | np.ndarray) -> np.ndarray:
        if not isinstance(reference, np.ndarray):
            reference = read_audio(user_path(reference, "reference"), self.sample_rate)
        if not reference.any():
            raise DataError("The reference recording is silent. Give one with a few seconds of speech.")
        return reference


def check_options(model: SpeechModel, options: Mapping[str, Any], also: Collection[str] = ()) -> dict[str, Any]:
    """Returns the options that are not None, if the model takes them. An error suggests the names in `also` too.

    A voice's default `speed` and `speaker` are left out, since `Voice` applies them itself.
    """
    known = synthesis_options(type(model))
    given = {name: value for name, value in options.items() if value is not None and name not in ("speed", "speaker")}
    for name, value in given.items():
        if name not in known:
            raise UserError(f"This voice has no synthesis option {name!r}. {suggest(name, [*known, *also])}")
        if isinstance(known[name].default, int | float) and not isinstance(value, Real):
            raise UserError(f"{name} must be a number, not {value!r}.")
        if isinstance(value, int | float) and not 0 <= value < math.inf:
            raise UserError(f"{name} must be zero or more, not {value}.")
    return given


def choose_device(name: str) -> torch.device:
    """`auto` is the first GPU that works, or else the CPU. A named GPU that torch cannot use is an error."""
    if name == "auto":
        return first_usable_device()
    available = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if (chosen := "cuda:0" if name == "cuda" else name) not in available:
        raise UserError(f"There is no device {name!r} here. Choose from: {', '.join(available)}.")
    require_usable(torch.device(chosen))
    return torch.device(chosen)


def synthesis_options(kind: type[SpeechModel]) -> dict[str, inspect.Parameter]:
    """Returns the keywords of `synthesize` and `synthesize_passage`, apart from those that a `Voice` derives."""
    found = parameters_of(kind, "synthesize") | parameters_of(kind, "synthesize_passage")
    keywords = {name: item for name, item in found.items() if item.kind == item.KEYWORD_ONLY}
    return {name: item for name, item in keywords.items() if name not in ("speed", "offset")}


def _gives_durations(kind: type[SpeechModel]) -> bool:
    """False also where `timed_passage` is inherited, and would go round a subclass's own way of speaking."""
    methods = {"synthesize", "synthesize_passage", "timed_passage"}
    latest = next(base for base in kind.__mro__ if methods & vars(base).keys())
    return "timed_passage" in vars(latest)


def _require_within(name: str, value: float, least: float, most: float) -> None:
    if isinstance(value, str) or not least <= value <= most:
        raise UserError(f"{name} must lie between {least} and {most}, not {value}.")


def _to_array(wave: Tensor) -> np.ndarray:
    if not wave.isfinite().all():
        raise TrainerError("The voice produced non-finite samples. Lower the noise, or try an earlier checkpoint.")
    return (wave / wave.abs().max().clamp(min=1)).float().cpu().numpy()  # turned down rather than clipped
