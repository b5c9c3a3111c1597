"""A voice on disk: `voice.json` describes it, and `model.safetensors` holds its weights."""

import json
import logging
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from tts_trainer.audio.spectra import AudioSettings
from tts_trainer.build import Resolver, build, parse
from tts_trainer.checkpoint import DamagedCheckpoint, read_checkpoint, require_readable
from tts_trainer.contract import SpeechModel
from tts_trainer.errors import ConfigError, UserError
from tts_trainer.files import atomic_write, write_text

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
DESCRIPTION_FILE = "voice.json"
WEIGHTS_FILE = "model.safetensors"
MODEL_PREFIX = "model."  # an objective keeps its model under this name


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


def read_voice(path: Path) -> StoredVoice:
    """From a run folder, a voice folder or a checkpoint."""
    try:
        if path.name in (DESCRIPTION_FILE, WEIGHTS_FILE) and path.is_file():
            return _read_folder(path.parent)
        if path.is_file():
            checkpoint = read_checkpoint(path)
            averaged = checkpoint.get("average", {}).get("weights", {})
            weights = checkpoint["state_dict"] | {MODEL_PREFIX + key: item for key, item in averaged.items()}
            run = {key: item for key, item in checkpoint.items() if key in ("config", "fresh", "global_step")}
            return StoredVoice(parse(VoiceDescription, checkpoint["voice"]), weights, run)
        if (path / "checkpoints").is_dir() and (path / "voice" / DESCRIPTION_FILE).is_file():
            return _read_folder(path / "voice")  # a run that began in a voice's folder has outgrown that voice
        for folder in (path, path / "voice"):
            if (folder / DESCRIPTION_FILE).is_file():
                return _read_folder(folder)
        if checkpoint_path := latest_checkpoint(path):
            return read_voice(checkpoint_path)
    except OSError as error:
        raise UserError(f"The voice {path} cannot be read: {error}") from error
    problem = "holds no voice yet" if path.exists() else "does not exist"
    raise UserError(f"{path} {problem}. Give a run folder that has saved once, a voice folder or a checkpoint.")


def latest_checkpoint(run: Path) -> Path | None:
    """The one of the highest step. A regular name tells its step, and a copy that its user renamed is opened."""
    steps = {}
    for path in sorted(run.glob("checkpoints/[!.]*.ckpt")):
        if regular := re.fullmatch(r"step_(\d{8,})\.ckpt", path.name):
            steps[path] = int(regular[1]), True
        else:
            try:
                steps[path] = read_checkpoint(path)["global_step"], False
            except DamagedCheckpoint as error:
                logger.warning("%s It was passed over.", error)
    return max(steps, key=steps.__getitem__, default=None)


def _read_folder(folder: Path) -> StoredVoice:
    try:
        contents = dict(json.loads((folder / DESCRIPTION_FILE).read_text(encoding="utf-8")))
        require_readable(folder, contents.pop("format_version", None), FORMAT_VERSION)
        description = parse(VoiceDescription, contents)
        weights = safetensors.torch.load((folder / WEIGHTS_FILE).read_bytes())
    except (ValueError, TypeError, ConfigError, safetensors.SafetensorError) as error:
        raise UserError(f"The voice in {folder} is damaged ({error}). Use one of the run's checkpoints.") from error
    return StoredVoice(description, {MODEL_PREFIX + key: item for key, item in weights.items()})
