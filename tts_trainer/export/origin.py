"""Where a voice came from, as far as its run folder or its earlier model card tells."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from statistics import mode
from typing import Any

import yaml
from huggingface_hub.constants import HF_HUB_CACHE

from tts_trainer.config.recipes import find_recipes
from tts_trainer.errors import UserError
from tts_trainer.files import user_path
from tts_trainer.published.sources import HUB_ID
from tts_trainer.voice import Voice

CARD_KEY = "tts_trainer"  # of a card's metadata, which holds the facts again for a later export
_CARD_NAMES = ("README.md", "MODEL_CARD.md")  # the second is for a folder with a README of its own
SCORED = {"voice": "Voice", "recordings": "Recordings", "base": "Base voice"}
LICENCE_KEYS = ("license", "license_name", "license_link")  # the hub's. The last two describe the licence `other`
NO_LICENCE = "unknown"
_VOICES_OF_A_RUN = ((), ("voice",), ("checkpoints",))  # how a path within it begins
_UNPUBLISHED = "Not named"


@dataclass
class Origin:
    """`facts` are published in the card, so they name no file or folder of the user's, and quote no transcript.

    They may have base_voice, base_model, recipe, teacher, clips, seconds, languages and scores. The scores are a set of
    figures for each key of `SCORED` that was measured.
    """

    facts: dict[str, Any] = field(default_factory=dict)
    licence: dict[str, str] = field(default_factory=dict)  # by `LICENCE_KEYS`
    transcripts: dict[str, list[str]] = field(default_factory=dict)  # by language, the held-out ones first
    languages: dict[str, str] = field(default_factory=dict)  # each speaker's usual one, the main speaker first


def find_origin(location: str, voice: Voice) -> Origin:
    """`location` is what the voice was loaded from."""
    path = user_path(location, "voice")
    run = next((folder for folder in (path, *path.parents[:2]) if (folder / "corpus_report.json").is_file()), None)
    try:
        if run and (run / "config.yaml").is_file() and path.relative_to(run).parts[:1] in _VOICES_OF_A_RUN:
            return _of_run(run, voice.description.step, voice.tokenizer.language)
        return _of_card(path) or Origin(_base_voice(location))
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


def _of_run(run: Path, step: int, language: str) -> Origin:
    config = yaml.safe_load((run / "config.yaml").read_text(encoding="utf-8"))
    utterances = json.loads((run / "corpus_report.json").read_text(encoding="utf-8"))["utterances"]
    transcripts: dict[str, dict[str, None]] = defaultdict(dict)
    spoken: dict[str, list[str]] = defaultdict(list)
    for utterance in sorted(utterances, key=lambda utterance: utterance["split"] != "validation"):
        own = utterance.get("language") or language
        transcripts[own][utterance["text"]] = None
        spoken[utterance["speaker"]].append(own)
    facts = {
        "recipe": _public_recipe(config["recipe"]),
        "clips": len(utterances),
        "seconds": round(sum(utterance["seconds"] for utterance in utterances)),
        "languages": sorted(transcripts),
        "scores": _scores_in_training(run / "voice_scores.json", step),
    }
    if (teacher := config.get("teacher")) and (teacher["voice"] or teacher["recipe"]):
        facts["teacher"] = _UNPUBLISHED if teacher["voice"] else _public_recipe(teacher["recipe"])
    clips = Counter(utterance["speaker"] for utterance in utterances)
    return Origin(
        facts | (_base_voice(config["init_from"]) if config["init_from"] else {}),
        transcripts={own: list(texts) for own, texts in transcripts.items()},
        languages={speaker: mode(spoken[speaker]) for speaker, _ in clips.most_common()},
    )


def _scores_in_training(file: Path, step: int) -> dict[str, Any]:
    board = json.loads(file.read_bytes()) if file.is_file() else {"steps": {}}
    if not (own := board["steps"].get(str(step))):
        return {}
    return _numbers(own | {"clips": len(own["clips"])}, board["recordings"], board["base"])


def _numbers(*figures: dict[str, Any]) -> dict[str, Any]:
    kept = ({key: round(value, 4) for key, value in own.items() if isinstance(value, int | float)} for own in figures)
    return {name: own for name, own in zip(SCORED, kept, strict=True) if own}


def licence_in(card: Path) -> dict[str, str]:
    """Returns the licence that an earlier export's card states, as the keys of the hub's metadata."""
    try:
        return _licence(_metadata(card))
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"The licence in {card} cannot be read ({error}). Mend the card, or give license=.") from None


def _licence(metadata: Mapping[str, Any]) -> dict[str, str]:
    stated = {key: metadata[key] for key in LICENCE_KEYS if metadata.get(key)}
    return {} if stated.get("license", NO_LICENCE) == NO_LICENCE else stated


def _metadata(card: Path) -> dict[str, Any]:
    """Returns the YAML header of a card that `export` wrote, and nothing for any other file."""
    text = card.read_text(encoding="utf-8-sig", errors="replace") if card.is_file() else ""
    header = re.match(r"---\n(.*?\n)---\n", text, re.DOTALL)
    return yaml.safe_load(header[1]) if header and f"\n{CARD_KEY}:" in header[1] else {}


def _of_card(voice: Path) -> Origin | None:
    folder = voice if voice.is_dir() else voice.parent
    cards = [voice.with_suffix(".card.md")] if voice.suffix == ".onnx" else [folder / name for name in _CARD_NAMES]
    if not (metadata := next(filter(None, map(_metadata, cards)), None)):
        return None
    facts = {**metadata[CARD_KEY]}
    if "language" not in facts:  # the card of an earlier release, which named local files and folders
        facts.pop("corpus", None)
        facts |= {"base_voice": _UNPUBLISHED} if "base_voice" in facts and "base_model" not in facts else {}
        facts |= {"recipe": _public_recipe(facts["recipe"])} if "recipe" in facts else {}
    speaker, language = facts.pop("speaker", None), facts.pop("language", None)
    return Origin(facts, _licence(metadata), languages={speaker: language} if speaker and language else {})


def _public_recipe(recipe: str) -> str:
    return recipe if recipe in find_recipes() else _UNPUBLISHED


def _base_voice(location: str) -> dict[str, str]:
    """A relative path may look like a name on the hub, so only a repository that was fetched is named."""
    name = location.removeprefix("hf://")
    if found := HUB_ID.fullmatch(name):
        kind, repository, _, file = found.groups()
        cached = Path(HF_HUB_CACHE, f"{kind or 'model'}s--{repository.replace('/', '--')}", "snapshots")
        if name != location or any((snapshot / (file or "")).exists() for snapshot in cached.glob("*")):
            return {"base_voice": name} | ({} if kind else {"base_model": repository})
    return {"base_voice": _UNPUBLISHED}
