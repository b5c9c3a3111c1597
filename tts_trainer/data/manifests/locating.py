"""The folders of a corpus: what they hold, what their names say, and which files a manifest's paths mean."""

import mimetypes
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from tts_trainer.audio.io import AUDIO_SUFFIXES, CONTAINER_SUFFIXES
from tts_trainer.data.manifests.listing import REVISION
from tts_trainer.data.settings import full_path
from tts_trainer.errors import DataError

AUDIO_FOLDERS = ("wavs", "wav", "clips", "audio", "audios", "wav48_silence_trimmed", "wav48")
WORK_FOLDER = ".prepare"  # in a corpus that `prepare` made
SPLITS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation", "dev", "eval"),
    "test": ("test", "testing"),
}

_PROMPT_GROUP = re.compile(r"\d{10}_\d{10}_.+")  # Piper Recording Studio's 0000000001_0300000050_General
_SUFFIXES = {suffix: rank for rank, suffix in enumerate(AUDIO_SUFFIXES + CONTAINER_SUFFIXES)}
_MOST_FOLDERS_SEARCHED = 20_000  # without audio
_DEEPEST_PATH = 40


def fold(name: str) -> str:
    """A name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def has_audio_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in _SUFFIXES


def audio_stem(name: str) -> str:
    return name.rpartition(".")[0] if has_audio_suffix(name) else name


def is_prepared(folder: Path) -> bool:
    return (folder / WORK_FOLDER).is_dir()


class Folder:
    """The entries of a folder, listed once. Hidden ones, such as macOS's ._ stubs, are left out."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.error: OSError | None = None
        self.files: list[str] = []
        self.folders: list[str] = []
        self._dangling: list[str] = []
        try:
            with os.scandir(path) as entries:
                for entry in entries:
                    if not entry.name.startswith(".") and entry.name != "__MACOSX":
                        is_lost = entry.is_symlink() and not os.path.exists(entry)  # noqa: PTH110 - Path's may raise
                        (self.folders if not is_lost and entry.is_dir() else self.files).append(entry.name)
                        self._dangling += [entry.name] * is_lost
        except OSError as error:
            self.error = error
        self.files.sort()
        self.folders.sort()

    @cached_property
    def is_run(self) -> bool:
        """Whether a training writes here. Its samples are not recordings."""
        if checkpoints := self.folder("checkpoints"):
            return any(checkpoints.glob("step_*.ckpt")) or bool(self.file("train.log"))
        return bool(self.file("train.log") and self.file("config.yaml"))

    def require_no_lost_folder(self) -> None:
        """A link to nowhere may have been a speaker's folder, on a disk that is not mounted."""
        for name in sorted(self._dangling):
            if not (has_audio_suffix(name) or name.lower().endswith(".lab") or mimetypes.guess_type(name)[0]):
                link = self.path / name
                raise DataError(
                    f"{link} is a link to {link.readlink()}, which does not exist. "
                    "Mount or restore what it points to, or remove the link."
                )

    def file(self, name: str) -> Path | None:
        """The file of that name in any letter case."""
        found = name if name in self._exact else self._folded.get(fold(name))
        return self.path / found if found else None

    def folder(self, name: str) -> Path | None:
        found = self._subfolders.get(name) or self._subfolders.get(fold(name))
        return self.path / found if found else None

    def audio(self, name: str) -> str | None:
        """The audio file that a name means, with any letter case and with any suffix or none."""
        if name in self._exact and has_audio_suffix(name):
            return f"{self.path}{os.sep}{name}"
        stem = audio_stem(name)
        found = (stem != name and self._folded.get(fold(name))) or self.stems.get(stem) or self.stems.get(fold(stem))
        found = found or self.stems.get(f"{fold(stem)}_mic1") or self._numbered.get(name)
        return f"{self.path}{os.sep}{found}" if found else None

    @cached_property
    def stems(self) -> dict[str, str]:
        """The audio files, by their names without the suffix, both as written and folded."""
        ranked = sorted(
            filter(has_audio_suffix, self.files),
            key=lambda name: _SUFFIXES[name[name.rfind(".") :].lower()],
            reverse=True,
        )
        written = {name.rpartition(".")[0]: name for name in ranked}
        return {fold(name.rpartition(".")[0]): name for name in ranked} | written

    @cached_property
    def _subfolders(self) -> dict[str, str]:
        return {fold(name): name for name in self.folders} | {name: name for name in self.folders}

    @cached_property
    def _exact(self) -> frozenset[str]:
        return frozenset(self.files)

    @cached_property
    def _folded(self) -> dict[str, str]:
        return {fold(name): name for name in self.files}

    @cached_property
    def _numbered(self) -> dict[str, str]:
        """A spreadsheet turns the id 007 into 7."""
        groups = defaultdict(list)
        for stem, name in self.stems.items():
            if stem.isdecimal():
                groups[stem.lstrip("0") or "0"].append(name)
        return {number: names[0] for number, names in groups.items() if len(names) == 1}


def walk(root: Path) -> Iterator[Folder]:
    """Yields the folders from `root` down, in order, without what runs wrote. Links are followed, each place once."""
    waiting, seen = [root], set()
    while waiting:
        path = waiting.pop()
        if (real := os.path.realpath(path)) not in seen:
            seen.add(real)
            folder = Folder(path)
            if path == root or not folder.is_run or folder.stems:
                yield folder
                below = [name for name in folder.folders if not (name == "samples" and folder.is_run)]
                waiting += [path / name for name in reversed(below)]


def split_of(name: str) -> str | None:
    """Returns the split that a word of `name` stands for."""
    words = set(re.split(r"[^a-z]+", fold(name)))
    return next((split for split, names in SPLITS.items() if words & set(names)), None)


def _split_of_folder(name: str) -> str | None:
    """Returns the split that the whole of `name` stands for. Val and Dev may be people, so only lower case counts."""
    return next((split for split, names in SPLITS.items() if name in names), None)


def speakers_by_folder(root: Path, folders: Collection[Path], revision: int = REVISION) -> dict[Path, str | None]:
    """A speaker is the first folder below the root, apart from wrappers such as wavs/ or an archive's name."""
    below = {folder: folder.relative_to(root).parts for folder in folders}
    has_splits = any(_split_of_folder(part) == "train" for parts in below.values() for part in parts)

    def is_wrapper(name: str) -> bool:
        groups_clips = _PROMPT_GROUP.fullmatch(name) or (has_splits and _split_of_folder(name))
        return name.lower() in AUDIO_FOLDERS or (revision > 1 and bool(groups_clips))

    names = {folder: [part for part in parts if not is_wrapper(part)] for folder, parts in below.items()}
    while all(len(parts) > 1 for parts in names.values()) and len({parts[0] for parts in names.values()}) == 1:
        names = {folder: parts[1:] for folder, parts in names.items()}
    unnamed = "" if any(names.values()) else None
    return {folder: parts[0] if parts else unnamed for folder, parts in names.items()}


def splits_by_folder(root: Path, folders: Collection[Path]) -> dict[Path, str | None]:
    """Returns the split that each folder lies in. There are none unless one is for training."""
    splits = {path: next(filter(None, map(_split_of_folder, path.relative_to(root).parts)), None) for path in folders}
    return splits if "train" in splits.values() else dict.fromkeys(splits)


def parts_to_read(splits: dict[Path, str | None]) -> dict[Path, bool]:
    """Returns the parts that are not for testing, each with whether it is held out. A lone split is trained on."""
    used = [path for path, split in splits.items() if split != "test"] or list(splits)
    has_training = any(splits[path] != "validation" for path in used)
    return {path: has_training and splits[path] == "validation" for path in used}


class AudioLocator:
    """Finds the audio of one manifest. A folder that the manifest names is mapped once, for all its files."""

    def __init__(self, manifest_folder: Path, audio_root: Path | None) -> None:
        if audio_root and not audio_root.is_dir():
            raise DataError(f"data.audio_root={audio_root} is not a folder. Give the folder that holds the audio.")
        self.root = audio_root or manifest_folder
        self._homes = [audio_root] if audio_root else [manifest_folder, manifest_folder.parent, Path.cwd()]
        self._explicit = audio_root is not None
        self._folders: dict[Path, Folder] = {}
        self._expected: dict[str, Path] = {}

    def names_audio(self, cell: str) -> bool:
        return has_audio_suffix(_split(cell)[1]) or self.exists(cell)

    def exists(self, cell: str) -> bool:
        directory, name = _split(cell)
        return any(folder.audio(name) for _, folder in self._candidates(directory))

    def locate(self, written: Sequence[str]) -> list[str | None]:
        """The file that each path means, or None."""
        paths = [_split(path) for path in written]
        names_in: dict[str, set[str]] = defaultdict(set)
        for directory, name in paths:
            names_in[directory].add(name)
        found = {directory: self._best_match(directory, names) for directory, names in names_in.items()}
        if not any(files for _, files in found.values()):
            found = {directory: (1, self._search(directory, names)) for directory, names in names_in.items()}

        # Where leading folders were dropped, bob/1.wav must not fall back on the file of anna/1.wav.
        claims = Counter(file for _, files in found.values() if len(found) > 1 for file in set(files.values()))
        files = ((found[directory][0], found[directory][1].get(name, "")) for directory, name in paths)
        return [None if dropped and claims.get(file, 0) > 1 else file or None for dropped, file in files]

    def expected(self, written: str) -> str:
        """Where a file that was not found would lie."""
        directory, name = _split(written)
        if directory not in self._expected:
            folders = (folder.path for dropped, folder in self._candidates(directory) if not dropped and folder.stems)
            self._expected[directory] = next(folders, self.root / directory)
        return str(self._expected[directory] / name)

    def _best_match(self, directory: str, names: set[str]) -> tuple[int, dict[str, str]]:
        best: dict[str, str] = {}
        best_dropped, best_path = 0, self.root
        for dropped, folder in self._candidates(directory):
            rival = folder.path.parent == best_path.parent and folder.path.name.lower() in AUDIO_FOLDERS
            rival = rival and dropped == best_dropped and best_path != self.root and not directory
            if len(best) == len(names) and not rival:
                if dropped > best_dropped or directory:
                    break
                continue
            files = {name: file for name in names if (file := folder.audio(name))} if folder.stems else {}
            if rival and files and files.keys() == best.keys() and not folder.path.samefile(best_path):
                raise DataError(
                    f"Both {best_path} and {folder.path} hold the listed audio. "
                    f"Choose one, such as data.audio_root={best_path}"
                )
            if rival:
                best = files | best
            elif len(files) > len(best):
                best, best_dropped, best_path = files, dropped, folder.path
        return best_dropped, best

    def _candidates(self, directory: str) -> Iterator[tuple[int, Folder]]:
        """Folders that `directory` may mean, likeliest first, each with the count of leading folders dropped."""
        parts = [part for part in directory.split("/") if part not in ("", ".")][-_DEEPEST_PATH:]
        absolute = bool(re.match(r"/|~|[A-Za-z]:", directory))
        as_written = [(0, self._folder(full_path(directory)))] if absolute else []
        if not self._explicit:
            yield from as_written
        for dropped in range(len(parts) + 1):
            for base in self._bases:
                if folder := self._descend(base, parts[dropped:]):
                    yield dropped + absolute, folder
        if self._explicit:
            yield from as_written

    @cached_property
    def _bases(self) -> list[Path]:
        bases = (path for home in self._homes for path in (home, *map(self._folder(home).folder, AUDIO_FOLDERS)))
        return list(dict.fromkeys(filter(None, bases)))

    def _descend(self, path: Path, parts: Iterable[str]) -> Folder | None:
        for part in parts:
            if part == "..":
                path = path.resolve().parent
            elif found := self._folder(path).folder(part):
                path = found
            elif os.path.isdir(path / part):  # noqa: PTH112 - a hidden folder; Path.is_dir raises on a long name
                path /= part
            else:
                return None
        return self._folder(path)

    def _folder(self, path: Path) -> Folder:
        if path not in self._folders:
            self._folders[path] = Folder(path)
        return self._folders[path]

    def _search(self, directory: str, names: set[str]) -> dict[str, str]:
        """For each name, the one file of that name anywhere below the root."""
        files, parent = {}, fold(directory.rpartition("/")[2])
        for name in names:
            key = fold(audio_stem(name))
            folders = self._holders.get(key) or self._holders.get(f"{key}_mic1") or []
            folders = [folder for folder in folders if len(folders) == 1 or fold(folder.path.name) == parent]
            if len(folders) == 1 and (file := folders[0].audio(name)):
                files[name] = file
        return files

    @cached_property
    def _holders(self) -> dict[str, list[Folder]]:
        holders, silent = defaultdict(list), 0
        for folder in walk(self.root):
            for stem in folder.stems:
                holders[stem].append(folder)
            if (silent := silent + (not folder.stems)) > _MOST_FOLDERS_SEARCHED:
                break
        return holders


def _split(written: str) -> tuple[str, str]:
    """The folder and the name of a path, whatever its slashes and quotes."""
    path = written.strip().replace("\\", "/").replace("\0", "\ufffd")
    if len(path) > 2 and path[0] == path[-1] and path[0] in "\"'":
        path = path[1:-1]
    if path.lower().startswith("file://"):
        path = unquote(path[len("file://") :]).replace("\0", "\ufffd")
    directory, slash, name = path.rpartition("/")
    return directory or slash, name
