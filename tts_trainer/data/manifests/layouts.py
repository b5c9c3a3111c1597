"""Recognising a corpus from a file or a folder."""

import re
from pathlib import Path

from tts_trainer.data.manifests.kaldi import read_kaldi
from tts_trainer.data.manifests.listing import Listing, ReadOptions
from tts_trainer.data.manifests.lists import lists_audio, read_list
from tts_trainer.data.manifests.locating import Folder, fold, has_audio_suffix
from tts_trainer.data.manifests.sidecars import TRANSCRIPT_SUFFIXES, read_sidecars
from tts_trainer.errors import DataError, suggest

# Read in preference to any other list in their folder. validated.tsv is all that Common Voice's listeners approved.
_USUAL_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.tsv", "metadata.txt", "validated.tsv")
_LIST_SUFFIXES = (".csv", ".tsv", ".psv", ".jsonl", ".json", ".list", ".txt", ".cleaned")
_LIST_FOLDERS = ("filelists", "data", "manifests")
_KALDI_FILES = ("wav.scp", "text", "utt2spk", "segments")
_SPLITS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation", "dev", "eval"),
    "test": ("test", "testing"),
}
_MOST_CANDIDATES = 40


def read_corpus(path: Path, options: ReadOptions) -> list[Listing]:
    """Rows that the corpus itself sets aside for validation come back held out. Its test split is not read."""
    try:
        if path.is_dir():
            return _read_folder(Folder(path), options)
        if not path.exists():
            beside = Folder(path.parent)
            others = sorted(beside.folders + [name for name in beside.files if name.lower().endswith(_LIST_SUFFIXES)])
            raise DataError(f"{path} does not exist. {suggest(path.name, others, 8) if others else 'Check the path.'}")
        if has_audio_suffix(path.name):
            raise DataError(
                f"{path} is one recording, not a corpus. Split it into clips of a sentence or two, "
                "write each clip's words in a .txt file beside it, and give their folder."
            )
        if path.name in _KALDI_FILES and (folder := Folder(path.parent)).file("wav.scp"):
            return [read_kaldi(folder, options)]
        return [read_list(path, options)]
    except OSError as error:
        raise DataError(f"Cannot read {error.filename or path}: {error.strerror}.") from None


def _read_folder(folder: Folder, options: ReadOptions) -> list[Listing]:
    if folder.error:
        raise folder.error
    if listings := _read_lists_in(folder, options) or _read_subfolders(folder, options):
        return listings
    if listing := read_sidecars(folder.path, options):
        return [listing]
    # A list whose audio is all missing is better reported row by row than not found.
    tables = [path for path in _candidates(folder) if path.suffix.lower() not in (".txt", ".json")]
    if len(tables) == 1:
        return [read_list(tables[0], options)]
    raise DataError(
        f"Found no corpus in {folder.path}: no list of its audio, and no clips with transcripts beside them. Write "
        "each clip's words in a .txt file of the same name, or give a list with lines such as `clip1.wav|Hello.` "
        "as data.path (with data.audio_root if the audio is elsewhere). Long recordings must be split first."
    )


def _read_lists_in(folder: Folder, options: ReadOptions) -> list[Listing]:
    if folder.file("wav.scp"):
        return [read_kaldi(folder, options)]
    if usual := next(filter(None, map(folder.file, _USUAL_NAMES)), None):
        return [read_list(usual, options)]
    places = [folder, *(Folder(path) for path in map(folder.folder, _LIST_FOLDERS) if path)]
    lists = [path for place in places for path in _candidates(place) if lists_audio(path, options)]
    twins = {path for path in lists if path.suffix == ".cleaned" and path.with_suffix("") in lists}
    unwanted = {path.with_suffix("") for path in twins} if options.wants_phonemes else twins
    lists = [path for path in lists if path not in unwanted]
    if len(lists) <= 1:
        return [read_list(path, options) for path in lists]
    by_split = {split: [path for path in lists if _split_of(path.name) == split] for split in (*_SPLITS, None)}
    if len(by_split["train"]) != 1 or len(by_split["validation"]) > 1 or by_split[None]:
        names = ", ".join(str(path.relative_to(folder.path)) for path in lists)
        raise DataError(f"{folder.path} has several lists: {names}. Choose one, such as data.path={lists[0]}")
    return _by_split({path: [read_list(path, options)] for path in lists if path not in by_split["test"]}, lists)


def _read_subfolders(folder: Folder, options: ReadOptions) -> list[Listing]:
    """A list in each subfolder: Hugging Face's splits, a folder for each speaker, or an unpacked archive."""
    subfolders = [Folder(folder.path / name) for name in folder.folders]
    listed = [sub for sub in subfolders if any(map(sub.file, ("wav.scp", *_USUAL_NAMES)))]
    used = [sub for sub in listed if _split_of(sub.path.name) != "test" or len(listed) == 1]
    found = {sub.path: _read_lists_in(sub, options) for sub in used}
    for path, listings in found.items():
        if len(found) > 1 and not _split_of(path.name):
            for listing in listings:
                listing.assume_speaker(path.name)
    return _by_split(found, [sub.path for sub in subfolders if sub in listed or sub.stems]) if found else []


def _by_split(found: dict[Path, list[Listing]], everything: list[Path]) -> list[Listing]:
    listings = [listing for group in found.values() for listing in group]
    if any(_split_of(path.name) != "validation" for path in found):
        for listing in (one for path, group in found.items() if _split_of(path.name) == "validation" for one in group):
            listing.hold_out()
    if unread := [path.name for path in everything if path not in found]:
        listings[-1].reading += f"; not read: {', '.join(unread[:10])}"
    return listings


def _candidates(folder: Folder) -> list[Path]:
    """Files that may be lists: not the transcripts of single clips."""

    def is_transcript(name: str) -> bool:
        stems = (name[: -len(suffix)] for suffix in TRANSCRIPT_SUFFIXES if name.lower().endswith(suffix))
        return ".trans." in name or name.endswith(".book.tsv") or any(folder.audio(stem) for stem in stems)

    names = [name for name in folder.files if name.lower().endswith(_LIST_SUFFIXES) and not is_transcript(name)]
    ours = [name for name in names if name != "corpus_report.json"]
    return [folder.path / name for name in sorted(ours, key=lambda name: name.endswith(".txt"))[:_MOST_CANDIDATES]]


def _split_of(name: str) -> str | None:
    words = set(re.split(r"[^a-z]+", fold(name)))
    return next((split for split, names in _SPLITS.items() if words & set(names)), None)
