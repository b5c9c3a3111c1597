"""Corpora whose audio lies in shards: WebDataset's tars, Lhotse's Shar, and Hugging Face's Parquet files."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tts_trainer.console import working_on
from tts_trainer.data.check.findings import quote
from tts_trainer.data.manifests.columns import is_column_name
from tts_trainer.data.manifests.decoding import json_items, json_object, read_lines
from tts_trainer.data.manifests.lhotse import flatten
from tts_trainer.data.manifests.listing import Item, Listing, ReadOptions, Table, require_within_limit, sample
from tts_trainer.data.manifests.lists import add_rows
from tts_trainer.data.manifests.locating import (
    AudioLocator,
    has_audio_suffix,
    parts_to_read,
    speakers_by_folder,
    split_of,
    splits_by_folder,
)
from tts_trainer.data.manifests.packed import PACKED_PATH, Member, open_parquet, parquet_items, scan_tar
from tts_trainer.data.manifests.tables import object_table
from tts_trainer.errors import DataError

COMPRESSED_TARS = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
_SHAR_CUTS, _SHAR_AUDIO = re.compile(r"cuts(\..+)?\.jsonl(?:\.gz)?"), re.compile(r"recording(\..+)?\.tar")
_TEXT_FIELDS = ("txt", "lab", "original.txt")


def shar_audio(cuts: Path) -> Path | None:
    """Returns the tar that holds the audio of a Shar's file of cuts, whether it exists or not."""
    return cuts.with_name(f"recording{found[1] or ''}.tar") if (found := _SHAR_CUTS.fullmatch(cuts.name)) else None


def tars_among(files: Sequence[Path]) -> list[Path]:
    """Returns the tars of audio. A Shar has one for each file of cuts, and others for features."""
    if shar := {file for file in files if _SHAR_AUDIO.fullmatch(file.name)}:
        return sorted(shar.union(filter(None, map(shar_audio, files))))
    return [file for file in files if file.name.lower().endswith((".tar", *COMPRESSED_TARS))]


def read_shards(root: Path, shards: Sequence[Path], options: ReadOptions) -> Listing:
    """Reads tars, or Parquet files. The name of a shard or of its folder gives its split."""
    held_out = parts_to_read({shard: split_of(shard.name) or split_of(shard.parent.name) for shard in shards})
    used = list(held_out)
    listing, are_tars = Listing(root, ""), used[0].suffix.lower() != ".parquet"
    require_within_limit(_fewest_rows(used, options) if are_tars else sum(map(_parquet_rows, used)), root)
    scans = options.scan_all(scan_tar, used) if are_tars else [None] * len(used)
    with working_on("listing shards") as activity:
        for number, (shard, members) in enumerate(zip(used, scans, strict=True), 1):
            activity.what, before = f"listing shards: {number:,} of {len(used):,}", len(listing.rows)
            if (table := _table(shard, members, options, listing)).records:
                add_rows(listing, table, AudioLocator(shard.parent, options.audio_root), options)
            for row in listing.rows[before:]:
                row.held_out = held_out[shard]
            require_within_limit(len(listing.rows), root)
    if not listing.rows:
        raise DataError(f"{root} holds no clips. In a tar, each is an audio file with a .txt or .json of its name.")
    listing.reading += f"; {len(used):,} shards" * (len(used) > 1)
    listing.note_unread(set(shards) - set(used))
    if are_tars:
        _follow_folders(listing)
    return listing


def _parquet_rows(shard: Path) -> int:
    with open_parquet(shard) as table:
        return int(table.metadata.num_rows)


def _fewest_rows(tars: Sequence[Path], options: ReadOptions) -> float:
    """A tar does not state its length. For many, this is a low estimate from the emptiest of five."""
    if len(tars) < 100:
        return 0
    probe, sizes = sample(tars, 5), {tar: tar.stat().st_size for tar in tars}
    clips = (sum(has_audio_suffix(name) for name, _, _ in members) for members in options.scan_all(scan_tar, probe))
    return min(count / sizes[tar] for tar, count in zip(probe, clips, strict=True)) * sum(sizes.values()) * 0.8


def _table(shard: Path, members: list[Member] | None, options: ReadOptions, listing: Listing) -> Table:
    if members is None:
        return object_table(shard, "Parquet", parquet_items(shard), options.extras)
    if not (found := _SHAR_AUDIO.fullmatch(shard.name)):
        return object_table(shard, "WebDataset", _samples(shard, members, options), options.extras)
    plain = shard.with_name(f"cuts{found[1] or ''}.jsonl")
    path = plain if plain.exists() else plain.with_suffix(".jsonl.gz")
    cuts = _with_audio(json_items(path, read_lines(path, options, listing.findings)) or iter(()), shard, members)
    return object_table(path, "Lhotse Shar", flatten(path, cuts, options, listing.findings), options.extras)


def _with_audio(cuts: Iterator[Item], tar: Path, members: list[Member]) -> Iterator[Item]:
    """A Shar's tar has two members for each cut, in the cuts' order: its audio, and a description of that."""
    clips = iter(members[::2])
    for line, cut in cuts:
        name, offset, _ = next(clips, ("", 0, ""))
        if isinstance(cut, dict):
            if name.rpartition(".")[0] != str(cut.get("id")):
                raise DataError(f"{tar} has {quote(name)} for the cut {quote(str(cut.get('id')))}. Write both again.")
            if isinstance(recording := cut.get("recording"), dict):
                source = {"type": "file", "source": f"{tar}@{offset}/{name}"}
                recording["sources"] = [source | {"channels": recording.get("channel_ids", [0])}]
        yield line, cut
    if left := next(clips, None):
        raise DataError(f"{tar} has {quote(left[0])}, which its file of cuts lacks. Write both again.")


def _samples(tar: Path, members: list[Member], options: ReadOptions) -> Iterator[Item]:
    """Returns WebDataset's samples, numbered from 1. Their members share a key: the name up to its first dot."""
    texts = {name.rpartition(".")[0] for name, _, text in members if text is not None}
    paired = texts & {name.rpartition(".")[0] for name, _, _ in members if has_audio_suffix(name)}
    groups = defaultdict(list)
    for member in members:
        folder, slash, base = member[0].rpartition("/")
        stem = member[0].rpartition(".")[0]  # talk.1.wav and talk.1.txt belong together too
        groups[stem if stem in paired else folder + slash + base.partition(".")[0]].append(member)
    return enumerate(filter(None, (_sample(tar, key, group, options) for key, group in groups.items())), 1)


def _sample(tar: Path, key: str, members: list[Member], options: ReadOptions) -> dict[str, Any] | str | None:
    """Returns a sample's columns, or what is wrong with it. They are its JSON's keys, and members like .speaker."""
    audio = [f"{tar}@{offset}/{name}" for name, offset, _ in members if has_audio_suffix(name)]
    fields = {name[len(key) + 1 :].lower(): text for name, _, text in members if text is not None}
    if not audio:
        return f"The sample {quote(key)} has no audio." if fields else None
    if len(audio) > 1 or len(members) > len({name for name, _, _ in members}):
        return f"The key {quote(key)} is there more than once, so its audio and its text may not belong together."
    encoding = options.encoding or "utf-8-sig"
    fields = {name: text.encode("latin-1").decode(encoding, "replace") for name, text in fields.items()}
    described = json_object(fields["json"]) if "json" in fields else {}
    if isinstance(described, str):
        return f"{quote(f'{key}.json')}: {described}"
    for name, text in fields.items():
        column = "text" if name in _TEXT_FIELDS else name.removesuffix(".txt")
        if is_column_name(column) or column in options.extras:
            described[column] = " ".join(text.split())
    return described | {"audio_file": audio[0]} if described else f"The sample {quote(key)} has no .txt or .json."


def _follow_folders(listing: Listing) -> None:
    """Folders within the tars name speakers and splits, as they would if they were unpacked."""
    members = (row.audio and PACKED_PATH.fullmatch(row.audio.path) for row in listing.rows)
    inside = [found[4].rpartition("/")[0] if found else "" for found in members]
    folders = {name: Path("/", name) for name in set(inside)}
    speakers, splits = speakers_by_folder(Path("/"), folders.values()), splits_by_folder(Path("/"), folders.values())
    unnamed = all(row.speaker is None for row in listing.rows)
    for row, name in zip(listing.rows, inside, strict=True):
        row.speaker = speakers[folders[name]] if unnamed else row.speaker
        row.held_out |= splits[folders[name]] == "validation"
    if "test" in splits.values():
        listing.rows = [row for row, name in zip(listing.rows, inside, strict=True) if splits[folders[name]] != "test"]
        listing.reading += "; the test folder is not read"
