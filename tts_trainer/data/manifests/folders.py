"""What the names of a corpus's folders and lists say: whose clips they hold, and of which split."""

import re
from collections.abc import Iterable
from pathlib import Path

from tts_trainer.data.manifests.locating import AUDIO_FOLDERS, fold

SPLITS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation", "dev", "eval"),
    "test": ("test", "testing"),
}
_PROMPT_GROUP = re.compile(r"\d{10}_\d{10}_.+")  # Piper Recording Studio's 0000000001_0300000050_General


def split_of(name: str) -> str | None:
    """Returns the split that a word of `name` stands for."""
    words = set(re.split(r"[^a-z]+", fold(name)))
    return next((split for split, names in SPLITS.items() if words & set(names)), None)


def split_of_folder(name: str) -> str | None:
    """Returns the split that the whole of `name` stands for. Val and Dev may be people, so only lower case counts."""
    return next((split for split, names in SPLITS.items() if name in names), None)


def speakers_by_folder(root: Path, folders: Iterable[Path], revision: int) -> dict[Path, str | None]:
    """A speaker is the first folder below the root, apart from wrappers such as wavs/ or an archive's name."""
    below = {folder: folder.relative_to(root).parts for folder in folders}
    has_splits = any(split_of_folder(part) == "train" for parts in below.values() for part in parts)

    def is_wrapper(name: str) -> bool:
        groups_clips = _PROMPT_GROUP.fullmatch(name) or (has_splits and split_of_folder(name))
        return name.lower() in AUDIO_FOLDERS or (revision > 1 and bool(groups_clips))

    names = {folder: [part for part in parts if not is_wrapper(part)] for folder, parts in below.items()}
    while all(len(parts) > 1 for parts in names.values()) and len({parts[0] for parts in names.values()}) == 1:
        names = {folder: parts[1:] for folder, parts in names.items()}
    unnamed = "" if any(names.values()) else None
    return {folder: parts[0] if parts else unnamed for folder, parts in names.items()}


def splits_by_folder(root: Path, folders: Iterable[Path]) -> dict[Path, str | None]:
    """Returns the split that each folder lies in. There are none unless one is for training."""
    splits = {path: next(filter(None, map(split_of_folder, path.relative_to(root).parts)), None) for path in folders}
    return splits if "train" in splits.values() else dict.fromkeys(splits)
