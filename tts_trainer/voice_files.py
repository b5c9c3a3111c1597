"""A voice on disk: `voice.json` describes it, and `model.safetensors` holds its weights."""

import json
import logging
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor

from tts_trainer.audio.spectra import AudioSettings
from tts_trainer.build import TARGET, Resolver, build, import_class, parse
from tts_trainer.checkpoint import DamagedCheckpoint, read_checkpoint
from tts_trainer.contract import LANGUAGE, SpeechModel
from tts_trainer.errors import ConfigError, UserError
from tts_trainer.files import atomic_write, write_text
from tts_trainer.storage.checkpoints import Checkpoints
from tts_trainer.storage.migration import FORMAT_VERSION, migrated_voice, migrated_weights

logger = logging.getLogger(__name__)

DESCRIPTION_FILE = "voice.json"
WEIGHTS_FILE = "model.safetensors"
MODEL_PREFIX = "model."  # an objective keeps its model under this name


class Variant(NamedTuple):
    """A speaker with one name of each condition."""

    speaker: str
    conditions: dict[str, Any]


@dataclass(frozen=True)
class VoiceDescription:
    """All that synthesis needs beside the weights, in plain values."""

    family: str
    audio: dict[str, Any]
    model: dict[str, Any]
    tokenizer: dict[str, Any]
    speakers: list[str]
    synthesis: dict[str, Any]  # default options
    step: int = 0
    untrained: list[str] = field(default_factory=list)  # prefixes of the weights that an imported voice lacks
    labels: dict[str, list[str]] = field(default_factory=dict)  # the names in each of `data.extras`, by their ids

    @property
    def conditions(self) -> dict[str, Any]:
        """The names that each condition takes, or the size of its vectors."""
        return dict(self.model.get("conditions") or {})

    @property
    def named_conditions(self) -> dict[str, list[str]]:
        return {name: kind for name, kind in self.conditions.items() if not isinstance(kind, int)}

    def variants(self, with_languages: bool = False) -> dict[str, Variant]:
        """Returns them all, by names such as anna_happy. The first are the speakers in order, with their defaults."""
        tables = {name: table for name, table in self.named_conditions.items() if with_languages or name != LANGUAGE}
        variants: dict[str, Variant] = {}
        for *names, speaker in product(*tables.values(), self.speakers):
            name = "_".join([speaker, *names])
            while name in variants:
                name += "_"
            variants[name] = Variant(speaker, dict(zip(tables, names, strict=True)))
        return variants

    def facts(self) -> dict[str, Any]:
        """The constructor arguments that are derived, never typed in."""
        return derived_facts(self.audio, self.tokenizer["symbols"], self.speakers)

    def build_model(self, resolve: Resolver | None = None) -> SpeechModel:
        return build_model(self.model, self.facts(), resolve)


@dataclass(frozen=True)
class StoredVoice:
    description: VoiceDescription
    weights: dict[str, Tensor]  # named as in an objective; from a checkpoint, the training-only networks too
    run: Mapping[str, Any] = field(default_factory=dict)  # from a checkpoint: its config, fresh and global_step

    def model_weights(self) -> dict[str, Tensor]:
        return {
            key.removeprefix(MODEL_PREFIX): item for key, item in self.weights.items() if key.startswith(MODEL_PREFIX)
        }


def derived_facts(audio: Mapping[str, Any], symbols: Collection[object], speakers: Collection[str]) -> dict[str, Any]:
    return {"audio": parse(AudioSettings, audio, "audio"), "symbol_count": len(symbols), "speaker_count": len(speakers)}


def model_class(spec: Mapping[str, Any]) -> type[SpeechModel]:
    if not issubclass(kind := import_class(str(spec.get(TARGET))), SpeechModel):
        raise ConfigError("model._target_ must name a subclass of tts_trainer.contract.SpeechModel.")
    return kind


def build_model(spec: Mapping[str, Any], facts: Mapping[str, Any], resolve: Resolver | None = None) -> SpeechModel:
    model = build(spec, "model", facts, resolve)
    if not isinstance(model, SpeechModel):
        raise ConfigError("model._target_ must name a subclass of tts_trainer.contract.SpeechModel.")
    return model


def write_voice(folder: Path, description: VoiceDescription, weights: Mapping[str, Tensor]) -> None:
    with atomic_write(folder / WEIGHTS_FILE) as file:
        file.write(safetensors.torch.save({key: item.cpu().contiguous().clone() for key, item in weights.items()}))
    contents = {"format_version": FORMAT_VERSION, **asdict(description)}
    write_text(folder / DESCRIPTION_FILE, json.dumps(contents, indent=2, ensure_ascii=False) + "\n")


def read_voice(path: Path, for_training: bool = False) -> StoredVoice:
    """Reads a run folder, a voice folder or a checkpoint.

    A run folder means the weights in its voice/. `for_training` adds the networks that only training needs, from the
    checkpoint of the same step.
    """
    try:
        if path.name in (DESCRIPTION_FILE, WEIGHTS_FILE) and path.is_file():
            return _read_folder(path.parent)
        if path.is_file():
            return _voice_in(read_checkpoint(path))
        is_run = (path / "checkpoints").is_dir()
        # A run that began in a voice's folder has outgrown that voice.
        for folder in (path / "voice", path) if is_run else (path, path / "voice"):
            if (folder / DESCRIPTION_FILE).is_file():
                voice = _read_folder(folder)
                if is_run:
                    logger.info("The voice of %s is that of step %d.", path, voice.description.step)
                return _with_training_networks(voice, path) if is_run and for_training else voice
        latest = Checkpoints(path / "checkpoints").latest()
        for reason in latest.damaged.values():
            logger.warning("%s It was passed over.", reason)
        if latest.path is not None:
            logger.info("%s has no voice/, so its checkpoint of step %d is used.", path, latest.contents["global_step"])
            return _voice_in(latest.contents)
    except OSError as error:
        raise UserError(f"The voice {path} cannot be read: {error}") from error
    problem = "holds no voice yet" if path.exists() else "does not exist"
    raise UserError(f"{path} {problem}. Give a run folder that has saved once, a voice folder or a checkpoint.")


def _voice_in(checkpoint: Mapping[str, Any]) -> StoredVoice:
    averaged = checkpoint.get("average", {}).get("weights", {})
    weights = checkpoint["state_dict"] | {MODEL_PREFIX + key: item for key, item in averaged.items()}
    run = {key: checkpoint[key] for key in ("config", "fresh", "global_step")}
    return StoredVoice(parse(VoiceDescription, checkpoint["voice"]), weights, run)


def _with_training_networks(voice: StoredVoice, run: Path) -> StoredVoice:
    checkpoints, step = Checkpoints(run / "checkpoints"), voice.description.step
    for path in [*filter(Path.exists, [checkpoints.path_of(step)]), *checkpoints.renamed()]:
        try:
            if (checkpoint := read_checkpoint(path))["global_step"] == step:
                return replace(_voice_in(checkpoint), description=voice.description)
        except DamagedCheckpoint as error:
            logger.warning("%s It was passed over.", error)
    logger.warning("%s has no whole checkpoint of step %d, so what only training needs starts fresh.", run, step)
    return voice


def _read_folder(folder: Path) -> StoredVoice:
    try:
        contents = dict(json.loads((folder / DESCRIPTION_FILE).read_text(encoding="utf-8")))
        description = parse(VoiceDescription, migrated_voice(contents, folder))
        weights = safetensors.torch.load((folder / WEIGHTS_FILE).read_bytes())
    except (ValueError, TypeError, KeyError, ConfigError, safetensors.SafetensorError) as error:
        raise UserError(f"The voice in {folder} is damaged ({error}). Use one of the run's checkpoints.") from error
    weights = {MODEL_PREFIX + key: item for key, item in weights.items()}
    return StoredVoice(description, migrated_weights(weights, contents, folder))
