"""Where a voice came from, as far as its run folder or its earlier model card tells. No local path is kept."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from statistics import mode
from typing import Any

import yaml
from huggingface_hub.constants import HF_HUB_CACHE

from tts_trainer.errors import UserError
from tts_trainer.files import user_path

CARD_KEY = "tts_trainer"  # of a card's metadata, which holds the facts again for a later export
_CARD_NAMES = ("README.md", "MODEL_CARD.md")  # the second is for a folder with a README of its own
SCORED = {"voice": "Voice", "recordings": "Recordings", "base": "Base voice"}
_HUB_ID = re.compile(r"(?:hf://)?(\w[\w.-]*/[\w.-]+)(/.+)?")
_GENERIC_NAMES = re.compile(r"voice|checkpoints|step_\d+\.ckpt|metadata\.csv|model\.safetensors|voice\.json")


@dataclass
class Origin:
    """`facts` may have license, base_voice, base_model, recipe, corpus, clips, seconds and scores.

    The scores are a set of figures for each key of `SCORED` that was measured.
    """

    facts: dict[str, Any] = field(default_factory=dict)
    texts: list[str] = field(default_factory=list)  # the run's transcripts, the held-out ones first
    speaker: str | None = None  # the one with most clips in the run's corpus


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
        report = json.loads(user_path(file, "scores").read_text(encoding="utf-8-sig"))
        results = report["checkpoints"]
        steps = [re.fullmatch(r"step_(\d+)\.ckpt", PurePath(result["voice"]).name) for result in results]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"scores={file} is not the JSON that `evaluate report=` writes ({error}).") from None
    for found, result in zip(steps, results, strict=True):
        if not found or int(found[1]) == step:
            recorded = {key.removeprefix("recordings_"): result[key] for key in result if key.startswith("recordings_")}
            own = {key: value for key, value in result.items() if not key.startswith("recordings_")}
            return _numbers(own, recorded, report.get("base") or {})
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
        "scores": _scores_in_training(run / "voice_scores.json", step),
    }
    held_out_first = sorted(utterances, key=lambda utterance: utterance["split"] != "validation")
    texts = list(dict.fromkeys(utterance["text"] for utterance in held_out_first))
    speaker = mode(utterance["speaker"] for utterance in utterances)
    return Origin(facts | (_base_voice(config["init_from"]) if config["init_from"] else {}), texts, speaker)


def _scores_in_training(file: Path, step: int) -> dict[str, Any]:
    board = json.loads(file.read_bytes()) if file.is_file() else {"steps": {}}
    if not (own := board["steps"].get(str(step))):
        return {}
    return _numbers(own | {"clips": len(own["clips"])}, board["recordings"], board["base"])


def _numbers(*figures: dict[str, Any]) -> dict[str, Any]:
    kept = ({key: round(value, 4) for key, value in own.items() if isinstance(value, int | float)} for own in figures)
    return {name: own for name, own in zip(SCORED, kept, strict=True) if own}


def _in_card(folder: Path, voice: Path) -> dict[str, Any]:
    cards = [voice.with_suffix(".card.md")] if voice.suffix == ".onnx" else [folder / name for name in _CARD_NAMES]
    for card in filter(Path.is_file, cards):
        header = re.match(r"---\n(.*?\n)---\n", card.read_text(encoding="utf-8-sig", errors="replace"), re.DOTALL)
        if header and f"\n{CARD_KEY}:" in header[1]:
            metadata = yaml.safe_load(header[1])
            return {**metadata[CARD_KEY], "license": metadata.get("license")}
    return {}


def _base_voice(location: str) -> dict[str, str]:
    """A relative path may look like a name on the hub, so the card links only to a repository that was fetched."""
    if not (found := _HUB_ID.fullmatch(location)):
        return {"base_voice": _short_name(location)}
    on_hub = location.startswith("hf://") or Path(HF_HUB_CACHE, f"models--{found[1].replace('/', '--')}").is_dir()
    return {"base_voice": location.removeprefix("hf://")} | ({"base_model": found[1]} if on_hub else {})


def _short_name(path: str) -> str:
    return next((part for part in reversed(PurePath(path).parts) if not _GENERIC_NAMES.fullmatch(part)), path)
