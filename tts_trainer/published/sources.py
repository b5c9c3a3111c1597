"""Finds the reader for a path or a Hugging Face id."""

import logging
import re
from pathlib import Path
from typing import Any

from tts_trainer.checkpoint import FORMAT, DamagedCheckpoint
from tts_trainer.errors import UserError
from tts_trainer.files import user_path
from tts_trainer.published.files import read_json, read_torch_file
from tts_trainer.published.styletts2 import kokoro
from tts_trainer.published.styletts2 import original as styletts2
from tts_trainer.published.vits import coqui, piper, transformers
from tts_trainer.published.vits import original as vits
from tts_trainer.voice_files import DESCRIPTION_FILE, WEIGHTS_FILE, StoredVoice, read_voice

logger = logging.getLogger(__name__)
HUB_ID = re.compile(r"(?:hf://)?(?:(dataset|space)s/)?([\w][\w.-]*/[\w.-]+)(?:@(refs/pr/\d+|[\w.-]+))?(?:/(.+))?")
_WEIGHT_FILES = ("G_*.pth", "*.onnx", "*.ckpt", "*.pth")
_STYLETTS2_FILE = "Models/*/*.pth"  # within the original's repositories
_NESTED_FILES = [_STYLETTS2_FILE, "Models/*/*.yml", "onnx/model.onnx", "voices/*.pt", "voices/*.bin"]


def open_voice(location: str, for_training: bool = False) -> StoredVoice:
    """Opens our own or a published voice: a file, a folder, or `[datasets/]owner/repository[@revision][/file]`.

    `for_training`, a run folder also gives the networks that only training needs.
    """
    path = user_path(location, "init_from" if for_training else "voice")
    try:
        if not path.exists() and (found := HUB_ID.fullmatch(location)) and not Path(Path(location).parts[0]).exists():
            path = _download(location, *found.groups())
        if (path / "checkpoints").is_dir():
            return read_voice(path, for_training)
        return _read_file(path) if path.is_file() else _read_folder(path)
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, StopIteration) as error:
        raise UserError(f"{path} lacks something that its format should have ({error!r}).") from error
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error}") from error


def _read_folder(folder: Path) -> StoredVoice:
    if any((folder / name).exists() for name in (DESCRIPTION_FILE, "voice", "checkpoints")):
        return read_voice(folder)
    if len(released := list(folder.glob(_STYLETTS2_FILE))) == 1:
        return _read_file(released[0])
    if voice := kokoro.read_repository(folder):
        return voice
    if read_json(folder / "config.json").get("model_type") == "vits":
        return transformers.read(folder)
    files = next((found for pattern in _WEIGHT_FILES if (found := sorted(folder.glob(pattern)))), [])
    if len(files) > 1:
        raise UserError(f"{folder} holds several models. Name one, such as {files[-1]}.")
    return _read_file(files[0]) if files else read_voice(folder)


def _read_file(path: Path) -> StoredVoice:
    if path.name in (DESCRIPTION_FILE, WEIGHTS_FILE) and path.with_name(DESCRIPTION_FILE).exists():
        return read_voice(path)
    if path.name in (WEIGHTS_FILE, "pytorch_model.bin"):
        return _read_folder(path.parent)
    if voice := kokoro.read_pack(path):
        return voice
    with path.open("rb") as file:
        is_onnx = file.read(1) == b"\x08"  # protobuf's tag for the first field of an ONNX model
    if is_onnx:
        return kokoro.read_kokoro(path) if kokoro.is_kokoro(path) else piper.read_onnx_voice(path)
    if (contents := read_torch_file(path)).get("format") == FORMAT:
        return read_voice(path)
    for reader in (kokoro, styletts2, piper, vits, coqui):
        if reader.recognises(contents):
            return reader.read(path, contents)
    raise DamagedCheckpoint(
        f"{path} is no voice that this release knows. It reads its own, the original VITS's G files, Piper's "
        "checkpoints and ONNX voices, Coqui's VITS, transformers' VitsModel, StyleTTS 2 with its aligner, PL-BERT "
        "and Kokoro."
    )


def _download(location: str, kind: str | None, repository: str, revision: str | None, file: str | None) -> Path:
    import huggingface_hub as hub
    from huggingface_hub.errors import EntryNotFoundError

    logger.info("%s is not a local path, so it is fetched from Hugging Face.", location)
    where: dict[str, Any] = {key: value for key, value in (("repo_type", kind), ("revision", revision)) if value}
    try:
        if file is None:
            hub.snapshot_download(repository, allow_patterns=_NESTED_FILES, **where)
            wanted = ["*.json", "*.safetensors", "*.pth", "*.ckpt", "*.onnx", "pytorch_model.bin"]
            return Path(hub.snapshot_download(repository, allow_patterns=wanted, ignore_patterns=["*/*"], **where))
        path, folder = Path(hub.hf_hub_download(repository, file, **where)), file.removesuffix(Path(file).name)
        if file.startswith("voices"):  # a pack needs its model
            hub.snapshot_download(repository, allow_patterns=[*kokoro.MODEL_FILES, "config.json"], **where)
        elif file.endswith(".pth"):
            hub.snapshot_download(repository, allow_patterns=[f"{folder}config*.yml"], **where)
        for config in (f"{file}.json", f"{folder}config.json"):
            try:
                hub.hf_hub_download(repository, config, **where)
                break
            except EntryNotFoundError:
                continue  # the reader says so if it needs one
        return path
    except Exception as error:  # the client's errors share no base class
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise UserError(f"{location} does not exist here, and cannot be fetched from Hugging Face: {cause}") from error
