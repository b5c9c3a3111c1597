"""A trained voice, for synthesis. It knows nothing of training."""

import inspect
import math
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from tts_trainer.audio.io import read_audio, write_audio
from tts_trainer.build import trusted_resolver
from tts_trainer.contract import SpeechModel
from tts_trainer.errors import DataError, TrainerError, UserError, suggest
from tts_trainer.published import open_voice
from tts_trainer.randomness import seeded
from tts_trainer.text.tokenizer import Tokenizer
from tts_trainer.voice_files import VoiceDescription, write_voice

PathLike = str | os.PathLike[str]
SENTENCE_PAUSE_SECONDS = 0.2
SLOWEST, FASTEST = 0.1, 10.0


class Voice:
    """Waves are mono float32 arrays within [-1, 1], at `sample_rate`."""

    def __init__(self, model: SpeechModel, description: VoiceDescription) -> None:
        self.model, self.description = model, description
        self.tokenizer = Tokenizer.from_dict(description.tokenizer)

    @classmethod
    def load(cls, path: PathLike, device: str | torch.device = "cpu", allow: Collection[type] = ()) -> Self:
        """Open a run folder, a voice folder, a checkpoint or a published voice. `allow` lists classes of one's own."""
        stored = open_voice(os.fspath(path))
        with seeded(torch.device("cpu"), 0):  # initialisation must not disturb the caller's generator
            model = stored.description.build_model(trusted_resolver(allow))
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
    def sample_rate(self) -> int:
        return int(self.description.audio["sample_rate"])

    def synthesize(
        self, text: str, speaker: str | None = None, *, speed: float = 1.0, seed: int | None = 0, **options: Any
    ) -> np.ndarray:
        """Speak a text of any length. `options` are the family's, such as `noise`. `seed=None` varies each time."""
        if not SLOWEST <= speed <= FASTEST:
            raise UserError(f"speed must lie between {SLOWEST} and {FASTEST}, not {speed}.")
        if reason := self.model.reason_it_cannot_speak():
            raise UserError(reason)
        speaker_id = 0 if speaker is None and options.get("reference") else self.speaker_id(speaker)
        options = check_options(self.model, {**self.description.synthesis, **options})
        if "reference" in options and self.description.untrained:
            raise UserError("This voice lacks the networks that take a style from a recording. Fine-tune it first.")
        sentences = self.tokenizer.sentences(text, self.model.max_tokens)
        with self._inference(seed) as weight:
            if "reference" in options:  # the model takes a recording's samples, and a caller gives its path
                wave = read_audio(Path(options["reference"]).expanduser(), self.sample_rate)
                options["reference"] = torch.from_numpy(wave).to(weight)
            tokens = (torch.tensor(sentence, device=weight.device) for sentence in sentences)
            waves = [
                _to_array(wave) for wave in self.model.synthesize_passage(tokens, speaker_id, speed=speed, **options)
            ]
        pause = np.zeros(round(SENTENCE_PAUSE_SECONDS * self.sample_rate / speed), dtype=np.float32)
        return np.concatenate([piece for wave in waves for piece in (pause, wave)][1:])

    def convert(
        self, recording: PathLike, source_speaker: str | None, speaker: str | None, *, seed: int | None = 0
    ) -> np.ndarray:
        """Say a recording of `source_speaker` again, as `speaker`."""
        convert = getattr(self.model, "convert", None)
        if convert is None or len(self.speakers) < 2 or self.description.untrained:
            raise UserError(
                "Voice conversion needs a VITS voice with at least two speakers, and its posterior encoder."
            )
        source, target = self.speaker_id(source_speaker, "source_speaker"), self.speaker_id(speaker)
        wave = read_audio(Path(recording).expanduser(), self.sample_rate)
        if len(wave) < self.description.audio["fft_size"]:
            raise DataError(f"{recording} is too short to convert: it lasts {len(wave) / self.sample_rate:.3f} s.")
        with self._inference(seed) as weight:
            return _to_array(convert(torch.from_numpy(wave).to(weight), source, target))

    def write(self, path: PathLike, wave: np.ndarray) -> None:
        """Save a wave of this voice as an audio file."""
        write_audio(Path(path).expanduser(), wave, self.sample_rate)

    def save(self, folder: PathLike) -> None:
        write_voice(Path(folder).expanduser(), self.description, self.weights())

    def weights(self) -> dict[str, Tensor]:
        untrained = tuple(self.description.untrained)
        return {name: tensor for name, tensor in self.model.state_dict().items() if not name.startswith(untrained)}

    def speaker_id(self, name: str | None, key: str = "speaker") -> int:
        if not self.speakers:
            raise UserError("This voice knows no speaker by name. Give reference=RECORDING, or fine-tune it.")
        if name is None:
            if len(self.speakers) == 1:
                return 0
            raise UserError(f"This voice has several speakers, so set {key}. {suggest('', self.speakers)}")
        if str(name) not in self.speakers:
            raise UserError(f"This voice has no speaker {str(name)!r}. {suggest(str(name), self.speakers)}")
        return self.speakers.index(str(name))

    @contextmanager
    def _inference(self, seed: int | None) -> Iterator[Tensor]:
        """Yields one of the weights, for its device and type."""
        weight = next(self.model.parameters())
        with torch.no_grad(), seeded(weight.device, seed):
            yield weight


def check_options(model: SpeechModel, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are not None, if the model's `synthesize` or `synthesize_passage` names them."""
    methods = model.synthesize, model.synthesize_passage
    parameters = [item for method in methods for item in inspect.signature(method).parameters.values()]
    known = {item.name: item for item in parameters if item.kind == item.KEYWORD_ONLY and item.name != "speed"}
    given = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        if name not in known:
            raise UserError(f"This voice has no synthesis option {name!r}. {suggest(name, known)}")
        if isinstance(known[name].default, int | float) and not isinstance(value, Real):
            raise UserError(f"{name} must be a number, not {value!r}.")
        if isinstance(value, int | float) and not 0 <= value < math.inf:
            raise UserError(f"{name} must be zero or more, not {value}.")
    return given


def _to_array(wave: Tensor) -> np.ndarray:
    if not wave.isfinite().all():
        raise TrainerError("The voice produced non-finite samples. Lower the noise, or try an earlier checkpoint.")
    return (wave / wave.abs().max().clamp(min=1)).float().cpu().numpy()  # turned down rather than clipped
