"""Where a voice came from, as far as its run folder or its earlier model card tells. No local path is kept."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

import torch
import yaml

from tts_trainer.errors import UserError
from tts_trainer.files import user_path

CARD_KEY = "tts_trainer"  # of a card's metadata, which holds the facts again for a later export
CARD_NAMES = ("README.md", "MODEL_CARD.md")  # the second is for a folder with a README of its own
_HUB_ID = re.compile(r"(?:hf://)?(\w[\w.-]*/[\w.-]+)(/.+)?")
_GENERIC_NAMES = re.compile(r"voice|checkpoints|step_\d+\.ckpt|metadata\.csv|model\.safetensors|voice\.json")


@dataclass
class Origin:
    """`facts` may have license, base_voice, base_model, recipe, corpus, clips, seconds, validation and scores."""

    facts: dict[str, Any] = field(default_factory=dict)
    texts: list[str] = field(default_factory=list)  # the run's transcripts, the held-out ones first


def find_origin(location: str, step: int) -> Origin:
    """`location` is what the voice was loaded from, and `step` is the voice's."""
    path = user_path(location, "voice")
    run = next((folder for folder in (path, *path.parents[:2]) if (folder / "corpus_report.json").is_file()), None)
    try:
        if run and (run / "config.yaml").is_file() and (path == run or _is_part_of_a_run(path.relative_to(run))):
            return _of_run(run, step)
        return Origin(_in_card(path if path.is_dir() else path.parent, path) or _base_voice(location))
    except (OSError, ValueError, KeyError, TypeError, yaml.YAMLError) as error:
        raise UserError(
            f"The record of {location} cannot be read for its model card ({error!r}). "
            "Restore it, or export a copy of the voice's own files."
        ) from None


def read_scores(file: str, step: int) -> dict[str, Any]:
    """Returns the figures in a report of `evaluate`. Of a run's checkpoints, those of this step."""
    try:
        results = json.loads(user_path(file, "scores").read_text(encoding="utf-8-sig"))["checkpoints"]
        steps = [re.fullmatch(r"step_(\d+)\.ckpt", PurePath(result["voice"]).name) for result in results]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"scores={file} is not the JSON that `evaluate report=` writes ({error}).") from None
    for found, result in zip(steps, results, strict=True):
        if not found or int(found[1]) == step:
            return {key: value for key, value in result.items() if isinstance(value, int | float)}
    raise UserError(f"scores={file} has no scores for step {step}, which this voice is from. Evaluate it again.")


def _is_part_of_a_run(relative: Path) -> bool:
    return relative.parts[0] in ("voice", "checkpoints")


def _of_run(run: Path, step: int) -> Origin:
    config = yaml.safe_load((run / "config.yaml").read_text(encoding="utf-8"))
    utterances = json.loads((run / "corpus_report.json").read_text(encoding="utf-8"))["utterances"]
    paths = config["data"]["path"]
    facts = {
        "recipe": PurePath(config["recipe"]).stem,
        "corpus": ", ".join(map(_short_name, [paths] if isinstance(paths, str) else paths or ["the demo corpus"])),
        "clips": len(utterances),
        "seconds": round(sum(utterance["seconds"] for utterance in utterances)),
        "validation": _validation(run / "checkpoints" / f"step_{step:08d}.ckpt", step),
    }
    held_out_first = sorted(utterances, key=lambda utterance: utterance["split"] != "validation")
    texts = list(dict.fromkeys(utterance["text"] for utterance in held_out_first))
    return Origin(facts | (_base_voice(config["init_from"]) if config["init_from"] else {}), texts)


def _validation(checkpoint: Path, step: int) -> dict[str, float]:
    scores = torch.load(checkpoint, "cpu", weights_only=True, mmap=True)["scores"] if checkpoint.is_file() else {}
    return {"loss": float(scores[step])} if step in scores else {}


def _in_card(folder: Path, voice: Path) -> dict[str, Any]:
    cards = [voice.with_suffix(".card.md")] if voice.suffix == ".onnx" else [folder / name for name in CARD_NAMES]
    for card in filter(Path.is_file, cards):
        header = re.match(r"---\n(.*?\n)---\n", card.read_text(encoding="utf-8-sig", errors="replace"), re.DOTALL)
        if header and f"\n{CARD_KEY}:" in header[1]:
            metadata = yaml.safe_load(header[1])
            return {**metadata[CARD_KEY], "license": metadata.get("license")}
    return {}


def _base_voice(location: str) -> dict[str, str]:
    """A name that is no path here is taken for the hub's, as it is when the voice is loaded."""
    found = _HUB_ID.fullmatch(location)
    if found and not Path(PurePath(location).parts[0]).exists() and not location.startswith("runs/"):
        return {"base_voice": location.removeprefix("hf://"), "base_model": found[1]}
    return {"base_voice": _short_name(location)}


def _short_name(path: str) -> str:
    return next((part for part in reversed(PurePath(path).parts) if not _GENERIC_NAMES.fullmatch(part)), path)
