"""Recognising a corpus from a file or a folder."""

import os
import re
from collections import Counter
from pathlib import Path

import bracex

from tts_trainer.console import quoted
from tts_trainer.data.check.findings import quote
from tts_trainer.data.manifests.corrections import SAVED_NAME, holds_corrections
from tts_trainer.data.manifests.current_list import LIST, WHOLE_LIST, has_own_list, take_corrections
from tts_trainer.data.manifests.kaldi import read_kaldi
from tts_trainer.data.manifests.lhotse import companion
from tts_trainer.data.manifests.listing import Listing, ReadOptions, require_within_limit
from tts_trainer.data.manifests.lists import lists_audio, read_list
from tts_trainer.data.manifests.locating import (
    Folder,
    audio_stem,
    has_audio_suffix,
    is_prepared,
    parts_to_read,
    speakers_by_folder,
    split_of,
    splits_by_folder,
    walk,
)
from tts_trainer.data.manifests.shards import read_shards, shar_audio, tars_among
from tts_trainer.data.manifests.sidecars import TRANSCRIPT_SUFFIXES, read_sidecars
from tts_trainer.errors import DataError, suggest

# Read in preference to any other list in their folder. validated.tsv is all that Common Voice's listeners approved.
_USUAL_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.tsv", "metadata.txt", "validated.tsv")
_LIST_SUFFIXES = (".csv", ".tsv", ".psv", ".jsonl", ".json", ".list", ".txt", ".cleaned")
_LIST_FOLDERS = ("filelists", "data", "manifests")
_KALDI_FILES = ("wav.scp", "text", "utt2spk", "segments")
_PARTS_OF_ONE_READER = ("transcript_utf8.txt", "transcripts_utf8.txt")  # JSUT and JVS
_PROJECT_NAMES = ("txt.done.data", "utts.data", "arctic.data", "content.txt", *_PARTS_OF_ONE_READER)
_CHAPTER_ID = re.compile(r".+_\d+_f\d{6}")  # M-AILABS
# [ascending tones], <beep> or (1 second of silence), but neither [[IPA]] nor a sentence in round brackets
_SOUNDS = re.compile(r"(?:\s*(?:\[[^][]+\]|<[^<>]+>|[(（][^\s().!?。,;]+(?: [^\s().!?,;]+){0,3}[)）]))+[\s.]*")
_MOST_CANDIDATES, _MOST_SHARDS = 40, 1_000_000


def read_corpus(path: Path, options: ReadOptions) -> list[Listing]:
    """Rows that the corpus itself sets aside for validation come back held out. Its test split is not read."""
    listings = read_uncorrected(path, options)
    require_within_limit(sum(len(listing.rows) for listing in listings), path)
    for listing in listings:
        take_corrections(listing, options)
        if options.revision > 2 and not options.wants_phonemes:
            _exclude_sounds(listing)
        if listing.path.name == WHOLE_LIST and is_prepared(listing.path.parent) and options.revision < 3:
            listing.reading += f"; read alone, as when the run began. data.accept_changes=true merges it into {LIST}"
    if not any(listing.rows for listing in listings):
        raise DataError(f"Every clip of {path} is dropped. Take some back in with the verb proofread.")
    for row in (row for listing in listings for row in listing.rows if options.merge_speakers):
        row.speaker = None
    return listings


def read_uncorrected(path: Path, options: ReadOptions) -> list[Listing]:
    """Returns the rows as the corpus's own files have them."""
    try:
        if SAVED_NAME.fullmatch(path.name) and (has_own_list(path.parent, options) or holds_corrections(path)):
            path = path.parent  # it stands for the corpus that it corrects
        if path.is_dir():
            return _read_folder(Folder(path), options)
        if not path.exists() and (shards := _expanded(path)):
            return [read_shards(Path(os.path.commonpath([shard.parent for shard in shards])), shards, options)]
        if not path.exists():
            beside = Folder(path.parent)
            others = sorted(beside.folders + [name for name in beside.files if name.lower().endswith(_LIST_SUFFIXES)])
            raise DataError(f"{path} does not exist. {suggest(path.name, others, 8) if others else 'Check the path.'}")
        if has_audio_suffix(path.name):
            raise DataError(
                f"{path} is one recording, not a corpus. Split it into clips with "
                f"`python -m tts_trainer prepare {quoted(f'source={path}')} out=my_corpus`, and give that folder."
            )
        return [_read_file(path, options)]
    except OSError as error:
        raise DataError(f"Cannot read {error.filename or path}: {error.strerror}.") from None


def _read_file(path: Path, options: ReadOptions) -> Listing:
    if shard := _as_shard(path):
        return read_shards(path, [shard], options)
    if path.name.lower() in _KALDI_FILES and (folder := Folder(path.parent)).file("wav.scp"):
        return read_kaldi(folder, options)
    return read_list(companion(path, "recordings", "supervisions") or path, options)


def _as_shard(path: Path) -> Path | None:
    """Returns the file that holds the audio, for a tar, a Parquet file or a Shar's cuts."""
    if path.suffix.lower() == ".parquet" or tars_among([path]):
        return path
    return tar if (tar := shar_audio(path)) and tar.exists() else None


def _expanded(pattern: Path) -> list[Path]:
    """Returns the shards of a brace pattern, such as shard-{000..099}.tar, and none for any other path."""
    try:
        paths = list(dict.fromkeys(map(Path, bracex.iexpand(pattern.as_posix(), limit=_MOST_SHARDS))))
    except bracex.ExpansionLimitException:
        raise DataError(f"{pattern} stands for more than {_MOST_SHARDS:,} files, which is the limit.") from None
    if paths == [pattern]:
        return []
    if missing := next((path for path in paths if not path.exists()), None):
        raise DataError(f"{missing} does not exist, and {pattern.name} names it. Fetch it, or change the pattern.")
    if len(shards := list(filter(None, map(_as_shard, paths)))) < len(paths):
        raise DataError(f"{pattern} must name only tars or only Parquet files. Give others as data.path=[first,second]")
    return shards


def _exclude_sounds(listing: Listing) -> None:
    for row in listing.rows:
        if not row.excluded and _SOUNDS.fullmatch(row.text):
            listing.findings.on_row(row, "only_sound", f"{quote(row.text)} describes a sound, and is not speech.")


def _read_folder(folder: Folder, options: ReadOptions) -> list[Listing]:
    if folder.error:
        raise folder.error
    if listings := _read_lists_in(folder, options) or _read_subfolders(folder, options):
        return listings
    below = list(walk(folder.path))
    for one in below:
        if one.error:
            raise DataError(f"Cannot list {one.path}: {one.error}. Make it readable, or move it out of the corpus.")
        one.require_no_lost_folder()
    if listing := read_sidecars(below, options) or _read_parquet(folder.path, below, options):
        return [listing]
    if listings := _read_nested(folder.path, below, options):
        return listings
    if tars := tars_among([one.path / name for one in below for name in one.files]):
        return [read_shards(folder.path, tars, options)]
    # A list whose audio is all missing is better reported row by row than not found.
    tables = [path for path in _candidates(folder) if path.suffix.lower() not in (".txt", ".json")]
    if len(tables) == 1:
        return [read_list(tables[0], options)]
    raise DataError(
        f"Found no corpus in {folder.path}: no list of its audio, and no clips with transcripts beside them. Write "
        "each clip's words in a .txt file of the same name, or give a list with lines such as `clip1.wav|Hello.` "
        "as data.path (with data.audio_root if the audio is elsewhere). The verb prepare splits long recordings."
    )


def _read_lists_in(folder: Folder, options: ReadOptions) -> list[Listing]:
    if named := _named_list(folder, options):
        return [_read_file(named, options)]
    places = [folder, *(Folder(path) for path in map(folder.folder, _LIST_FOLDERS) if path)]
    lists = [path for place in places for path in _candidates(place) if lists_audio(path, options)]
    if any("supervisions" in path.name for path in lists):  # Lhotse's cuts repeat them, and may be augmented
        lists = [path for path in lists if "cuts" not in path.name]
    twins = {path for path in lists if path.suffix == ".cleaned" and path.with_suffix("") in lists}
    unwanted = {path.with_suffix("") for path in twins} if options.wants_phonemes else twins
    splits = {path: split_of(path.name) for path in lists if path not in unwanted}
    counts = Counter(splits.values())
    if len(splits) > 1 and (counts["train"] != 1 or counts["validation"] > 1 or counts[None]):
        names = ", ".join(str(path.relative_to(folder.path)) for path in splits)
        raise DataError(f"{folder.path} has several lists: {names}. Choose one, such as data.path={lists[0]}")
    return list(_read_parts({path: path for path in splits}, splits, options).values())


def _named_list(folder: Folder, options: ReadOptions) -> Path | None:
    """Returns the folder's list, if it has a name that makes it one."""
    whole = folder.file(WHOLE_LIST)
    if whole and not holds_corrections(whole) and not has_own_list(folder.path, options):
        return whole
    if usual := next(filter(None, map(folder.file, ("wav.scp", *_USUAL_NAMES))), None):
        return usual
    if options.revision == 1:
        return None
    if options.revision > 2 and folder.file("segments.txt") and folder.folder("audio"):  # Multilingual LibriSpeech
        return folder.file("transcripts.txt")
    places = [folder, *(Folder(etc) for etc in [folder.folder("etc")] if etc)]  # Festvox keeps its list in etc/
    files = filter(None, (place.file(name) for name in _PROJECT_NAMES for place in places))
    return next((file for file in files if file.suffix == ".data" or lists_audio(file, options)), None)


def _read_subfolders(folder: Folder, options: ReadOptions) -> list[Listing]:
    """A list in each subfolder: Hugging Face's splits, a folder for each speaker, or an unpacked archive."""
    subfolders = [sub for name in folder.folders if not (sub := Folder(folder.path / name)).is_run]
    if not (lists := {sub.path: named for sub in subfolders if (named := _named_list(sub, options))}):
        return []
    folder.require_no_lost_folder()
    found = _read_parts(lists, {path: split_of(path.name) for path in lists}, options)
    listings = _with_speakers(found, {path: None if split_of(path.name) else path.name for path in found}, options)
    listings[-1].note_unread(sub.path for sub in subfolders if sub.stems and sub.path not in lists)
    return listings


def _read_nested(root: Path, below: list[Folder], options: ReadOptions) -> list[Listing]:
    """Lists further down, as in M-AILABS's by_book/female/reader/book."""
    lists = {one.path: named for one in below if one.path.name != "etc" and (named := _named_list(one, options))}
    found = _read_parts(lists, splits_by_folder(root, lists), options)
    return _with_speakers(found, speakers_by_folder(root, found, options.revision), options)


def _read_parts(lists: dict[Path, Path], splits: dict[Path, str | None], options: ReadOptions) -> dict[Path, Listing]:
    """Reads the list of each part of a corpus. Those for validation are held out, and those for testing left."""
    found = {}
    for part, held_out in parts_to_read(splits).items():
        found[part] = _read_file(lists[part], options)
        if held_out:
            found[part].hold_out()
    if found:
        found[part].note_unread(lists.keys() - found.keys())
    return found


def _read_parquet(root: Path, below: list[Folder], options: ReadOptions) -> Listing | None:
    """A Hugging Face dataset: data/train-00000-of-00002.parquet, or train/0000.parquet."""
    files = [folder.path / name for folder in below for name in folder.files if name.lower().endswith(".parquet")]
    subsets = list(dict.fromkeys(file.parents[1] if split_of(file.parent.name) else file.parent for file in files))
    if len(subsets) > 1:
        names = ", ".join(str(subset.relative_to(root.parent)) for subset in subsets[:10])
        raise DataError(f"{root} has several datasets: {names}. Choose one, such as data.path={subsets[-1]}")
    return read_shards(root, files, options) if files else None


def _with_speakers(found: dict[Path, Listing], names: dict[Path, str | None], options: ReadOptions) -> list[Listing]:
    """Gives lists without speakers their folder's name, or for a book or a set of prompts that of the folder above."""
    for path, listing in found.items():
        stem = next((audio_stem(Path(row.audio.path).name) for row in listing.rows if row.audio), "")
        if path.parent.name == "mix":  # M-AILABS's books of many readers
            names[path] = path.name
        elif options.revision > 1 and (_CHAPTER_ID.fullmatch(stem) or listing.path.name in _PARTS_OF_ONE_READER):
            names[path] = path.parent.name
    for path, name in names.items() if len(set(names.values())) > 1 else ():
        if name:
            found[path].assume_speaker(name)
    return list(found.values())


def _candidates(folder: Folder) -> list[Path]:
    """Files that may be lists: not the transcripts or the JSON of single clips."""

    def is_transcript(name: str) -> bool:
        stems = (name[: -len(suffix)] for suffix in TRANSCRIPT_SUFFIXES if name.lower().endswith(suffix))
        return ".trans." in name or name.endswith(".book.tsv") or any(folder.audio(stem) for stem in stems)

    names = [name for name in folder.files if name.lower().removesuffix(".gz").endswith(_LIST_SUFFIXES)]
    names = [name for name in names if not (name.endswith(".gz") and folder.file(name.removesuffix(".gz")))]
    described = {name for name in names if name.endswith(".json") and folder.audio(name.removesuffix(".json"))}
    names = [name for name in names if not (is_transcript(name) or (len(described) > 1 and name in described))]
    paths = [path for name in names if not (_as_shard(path := folder.path / name) or name == "corpus_report.json")]
    paths = [path for path in paths if not (companion(path, "recordings", "supervisions") or holds_corrections(path))]
    return sorted(paths, key=lambda path: path.suffix == ".txt")[:_MOST_CANDIDATES]
