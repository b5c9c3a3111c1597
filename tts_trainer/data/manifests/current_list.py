"""A corpus's one current list: its rows, with every saved correction merged in by clip.

Reading writes nothing. `proofread` and `prepare` store the merged list of a prepared corpus as its metadata.csv, and
move the saved corrections into its history. Any other corpus is never written, and its corrections stay beside it.
"""

import csv
import json
import os
import re
import unicodedata
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from io import StringIO
from itertools import groupby
from pathlib import Path
from typing import Any

from tts_trainer.data.check.findings import Findings, Row, Source, quote, spelt_out
from tts_trainer.data.manifests.columns import find_roles, squash
from tts_trainer.data.manifests.corrections import (
    FIELDS,
    SAVED_NAME,
    Correction,
    Cut,
    ListedClip,
    holds_corrections,
    read_corrections,
    tidy,
)
from tts_trainer.data.manifests.listing import Listing, ReadOptions
from tts_trainer.data.manifests.lists import read_list
from tts_trainer.data.manifests.locating import WORK_FOLDER, AudioLocator, Folder, audio_stem, is_prepared
from tts_trainer.data.manifests.packed import PACKED_PATH
from tts_trainer.data.manifests.tables import read_table
from tts_trainer.errors import DataError
from tts_trainer.files import atomic_write, write_text

LIST, PAGE, CLIPS = "metadata.csv", "proofread.html", "clips"
WHOLE_LIST = "proofread.jsonl"  # release 0.1.0 read it in place of any other list
_INDEX, _OLD_INDEX, _HISTORY = "clips.json", "recordings.json", "corrections.jsonl"
_NEXT_LIST, _NEXT_INDEX = "next.csv", "next.json"
_COLUMNS = ("audio", "speaker", "text", "language")
_WITHOUT_WORDS = ("no_transcript", "damaged_text")  # findings that a corrected text answers


def has_own_list(folder: Path, options: ReadOptions) -> bool:
    """Whether `prepare` made the folder, and all that the page saved there is merged into its metadata.csv.

    A run of the second revision goes on reading a whole list alone, until that has been merged.
    """
    if options.revision < 3 and (folder / WHOLE_LIST).exists() and not (folder / WORK_FOLDER / _INDEX).exists():
        return False
    return is_prepared(folder) and (folder / LIST).is_file()


def has_whole_list(path: Path) -> bool:
    """Whether a corpus, or a folder within it, was prepared and has a list that the page of release 0.1.0 saved."""
    return any(
        is_prepared(file.parent)
        for file in (path, path / WHOLE_LIST, *path.glob(f"*/{WHOLE_LIST}"))
        if file.name == WHOLE_LIST and file.is_file()
    )


class CurrentList:
    """The clips whose transcripts lie in one folder. `own` says that the rows are a prepared corpus's metadata.csv."""

    def __init__(self, folder: Path, rows: Sequence[Row] | None, own: bool) -> None:
        self.folder, self.work, self.own = folder, folder / WORK_FOLDER, own
        self.facts, self.clips = _read_index(self.work if own else None)
        self.rows: dict[str, list[Row]] = defaultdict(list)
        self.unused: list[Correction] = []  # for clips that are not in this corpus
        self.merged: list[Correction] = []
        self.unseen: list[str] = []  # clips that are newer than the copy of the list that an editor saved
        self._set_by_page: set[tuple[str, str]] = set()
        for row in rows or ():
            if row.audio:
                self.rows[self._name_of(row, row.audio)].append(row)
        history = read_corrections(self.work / _HISTORY) if (self.work / _HISTORY).exists() else []
        self.ids = {one.item.get("id") for one in history if own}
        if rows is not None:  # a list that is gone is written again, and does not drop every clip
            self._take_rows()
        self.saved = {
            path: path.read_bytes()
            for name in Folder(folder).files
            if SAVED_NAME.fullmatch(name) and (holds_corrections(path := folder / name) or own)
        }
        self.merge([*(() if own else history), *(one for path in self.saved for one in read_corrections(path))])

    def merge(self, corrections: Iterable[Correction]) -> None:
        """Applies those that are new, the oldest first."""
        waiting = sorted(corrections, key=lambda one: (one.item.get("time", 0), one.file.name != WHOLE_LIST))
        known = set(self.clips)
        for one in waiting:
            if "id" in one.item and one.item["id"] in self.ids:
                continue
            if clip := self._clip_for(one):
                item = one.item if "was" in one.item else _as_correction(one.item, clip)
                self._apply(item, clip)
                self.ids.add(item["id"])
                self.merged += [one._replace(item=item)] * bool(item.keys() & {*FIELDS, "checked", "settles"})
            else:
                self.unused.append(one)
        revived = self.clips.keys() - known
        if whole := {one.item["audio"] for one in waiting if one.file.name == WHOLE_LIST and "was" not in one.item}:
            self._take_deletions(whole, revived)
        self.settle_overlaps(revived)

    def settle_overlaps(self, names: Iterable[str]) -> None:
        """Keeps these clips from repeating the sound of another cut. Of two, the one that is proofread stays."""
        cuts = defaultdict(list)
        for name in self.clips if (names := list(names)) else ():
            cuts[Cut.of(name).recording].append(Cut.of(name))
        for cut in map(Cut.of, names):
            for other in [other for other in cuts[cut.recording] if other != cut and cut.overlap(other) > 1]:
                if cut.name in self.clips and other.name in self.clips:
                    loser, winner = sorted((self.clips[cut.name], self.clips[other.name]), key=lambda c: c.is_proofread)
                    lost = Cut.of(loser.audio)
                    if not loser.is_proofread and cut.overlap(other) == lost.end - lost.start:
                        del self.clips[loser.audio]
                    elif winner.is_proofread and (loser.is_proofread or not loser.dropped):
                        loser.dropped |= not loser.is_proofread
                        loser.dispute("overlap", winner.audio)

    def source_of(self, name: str) -> Source:
        return next((row.audio for row in self.rows.get(name, ()) if row.audio), Source(str(self.folder / name)))

    def problems(self) -> Findings:
        findings = Findings()
        if kept := [name for name in self.unseen if not _is_out(self.clips.get(name))]:
            cause = f"It lacks all {len(kept):,} clips that were added last, such as {quote(kept[0])}. They are kept."
            findings.general("old_list", f"{cause} An editor may have saved its old copy.", str(self.folder / LIST))
        for name, clip in self.clips.items():
            place = next(((row.file, row.line) for row in self.rows.get(name, ())), (str(self.folder / LIST), None))
            for conflict in clip.describe_conflicts():
                findings.general("conflict", f"{name}: {conflict}", *place)
        for path, count in Counter(one.file for one in self.unused).items():
            first = next(one for one in self.unused if one.file == path)
            cause = f"{count:,} of its lines name clips that are not here, such as {quote(first.item['audio'])}."
            findings.general("unused_correction", cause, str(path), first.line)
        return findings

    def _name_of(self, row: Row, source: Source) -> str:
        path = Path(source.path)
        if packed := PACKED_PATH.fullmatch(source.path):  # without the position, which changes when a tar is made anew
            name = f"{Path(packed[1]).name}/{packed[4]}"
        else:
            name = os.path.relpath(path, self.folder) if path.drive == self.folder.drive else source.path
        name = unicodedata.normalize("NFC", spelt_out(name.replace(os.sep, "/")))
        return f"{name} from {source.start:.3f} s" if source.start else name

    def _take_rows(self) -> None:
        """Whatever differs from the list as it was last stored is an edit by hand.

        An editor that stayed open saves an older list. It lacks the latest clips, and has values that were replaced.
        """
        added, replaced = self.facts["added"], set(map(tuple, self.facts["replaced"]))
        seen = max((added.get(name, 1) for name in self.rows), default=1)
        for name, rows in self.rows.items():
            if name not in self.clips:
                self.clips[name] = _added_by_hand(name) if self.own else ListedClip(name, **_fields_of(rows[0]))
        for name, clip in self.clips.items():
            rows = self.rows.get(name, [])
            first = rows[0] if rows else None
            if added.get(name, 1) > seen and not clip.dropped and (self.folder / name).exists():
                self.unseen.append(name)
                continue
            for key, value in (_fields_of(first) if first else {"dropped": True}).items():
                if value == (before := getattr(clip, key)):
                    continue
                is_damaged = isinstance(value, str) and _has_lost_letters(value, before)
                if not (is_damaged and _is_only_damaged(str(value), before)):
                    clip.correct(key, value)
                    if is_damaged or (name, key, value) in replaced:
                        clip.dispute(key, before)
            if first and self.own:
                clip.extras = dict(first.extras or {})
                for row in rows[1:]:
                    clip.dispute("text", tidy(row.text))
        listed = iter(self.rows)  # they keep the user's order
        self.clips = {
            name: self.clips[name] for name in (next(listed) if old in self.rows else old for old in self.clips)
        }
        if self.own:
            self.settle_overlaps(name for name, clip in self.clips.items() if clip.original.get("text") == "")

    def _clip_for(self, correction: Correction) -> ListedClip | None:
        name, was = unicodedata.normalize("NFC", correction.item["audio"]), correction.item.get("was")
        if name in self.clips:
            return self.clips[name]
        if not os.path.isfile(self.folder / name.partition(" from ")[0]):  # noqa: PTH113 - Path's may raise
            stem = audio_stem(name.rpartition("/")[2])  # the audio may have been moved or converted
            alike = [other for other in self.clips if stem in other and audio_stem(other.rpartition("/")[2]) == stem]
            return self.clips[alike[0]] if len(alike) == 1 else None
        cut = Cut.of(name)
        if not was:
            clip = _added_by_hand(name, **{key: correction.item[key] for key in FIELDS.keys() & correction.item.keys()})
        elif cut.recording and (self.own or (was["dropped"] and not is_prepared(self.folder))):
            clip = ListedClip(name, seconds=(cut.end - cut.start) / 1000, **was)  # it has been cut anew since
        else:
            return ListedClip(name, **was)  # its row was deleted, or is in another list of this folder
        return self.clips.setdefault(name, clip)

    def _apply(self, item: dict[str, Any], clip: ListedClip) -> None:
        for key, value in item.get("settles", ()):
            clip.settle(key, value)
        if self.own and clip.dropped and "dropped" not in clip.original and not item["was"]["dropped"]:
            clip.correct("dropped", False)  # the person saw it kept, and `prepare` has left it out since
        for key in FIELDS.keys() & item.keys():
            value, was, now = item[key], item["was"][key], getattr(clip, key)
            if key != "dropped":
                value, was = tidy(value), tidy(was)
            clip.settle(key, was)
            is_prepared_value = self.own and key not in clip.original
            if now in (was, value) or is_prepared_value or (clip.audio, key) in self._set_by_page:
                clip.correct(key, value)
                self._set_by_page.add((clip.audio, key))
                if now != was:
                    clip.dispute(key, now)
            else:  # a person has changed the list since
                clip.dispute(key, value)
        clip.checked = item.get("checked", clip.checked)

    def _take_deletions(self, whole: set[str], revived: set[str]) -> None:
        """A whole list had every clip of its recordings. One that it lacks was cut later, or deleted by hand."""
        recordings, older = {Cut.of(name).recording for name in whole} - {""}, list(map(Cut.of, revived))
        for name, clip in list(self.clips.items()) if not (self.work / _INDEX).exists() else ():
            if name not in whole and (cut := Cut.of(name)).recording in recordings and not clip.is_proofread:
                if any(map(cut.overlap, older)):
                    del self.clips[name]
                else:
                    clip.correct("dropped", True)


class PreparedList(CurrentList):
    """The list of a prepared corpus, read so that it can be stored again. `obstacle` says why it cannot, if so."""

    def __init__(self, folder: Path, options: ReadOptions) -> None:
        self.path, self.obstacle, rows = folder / LIST, "", None
        self._as_read = self._contents()
        self._columns: list[str] = []
        self._comments: list[str] = []
        self.findings = Findings()
        if self._as_read.decode(errors="ignore").encode() == self._as_read:  # a named one was the earlier list's
            options = replace(options, encoding="utf-8")
        if self._as_read.strip():  # a spreadsheet may have saved it in the code page of its language
            marked = Counter(clip.language for clip in _read_index(folder / WORK_FOLDER)[1].values())
            rows = self._read(replace(options, language=max(marked, key=marked.__getitem__, default="") or "en"))
        super().__init__(folder, rows, own=True)

    def store(self) -> None:
        """Renaming the list commits it with its index, so that no crash makes a new row look like an edit by hand."""
        if self.obstacle:
            raise DataError(self.obstacle)
        self._note_changes()
        next_list, next_index, text = self.work / _NEXT_LIST, self.work / _NEXT_INDEX, self._as_csv().encode()
        if next_index.exists():
            next_index.unlink() if next_list.exists() else next_index.replace(self.work / _INDEX)
        with atomic_write(next_list) as file:
            file.write(text)
        write_text(next_index, json.dumps(self.facts | {"clips": list(map(vars, self.clips.values()))}))
        if self._contents() != self._as_read:
            raise DataError(f"{self.path} was saved by another program just now. Repeat the command.")
        try:
            next_list.unlink() if text == self._as_read else next_list.replace(self.path)
        except PermissionError:
            raise DataError(f"Cannot write {self.path}. Close it in your spreadsheet, and try again.") from None
        next_index.replace(self.work / _INDEX)
        (self.work / _OLD_INDEX).unlink(missing_ok=True)
        append_corrections(self.work / _HISTORY, [one.item for one in self.merged])
        foreign = {one.file for one in self.unused if "was" in one.item}  # it stays, for the user to move
        for path, contents in self.saved.items():
            if path not in foreign and path.is_file() and path.read_bytes() == contents:
                kept = self.work / f"{uuid.uuid4().hex[:8]}_{path.name}"
                path.unlink() if holds_corrections(path) else path.replace(kept)
        self._as_read, self.merged, self.saved = text, [], {}

    def _note_changes(self) -> None:
        """Numbers the lists in which clips first appear, and keeps the values that the new list replaces."""
        added, replaced = self.facts["added"], self.facts["replaced"]
        added |= dict.fromkeys(self.rows.keys() - added.keys(), 1)
        number = max(added.values(), default=0) + 1
        for name, clip in self.clips.items():
            if name in added:
                listed = _fields_of(self.rows[name][0]) if name in self.rows else {"dropped": name not in self.unseen}
                replaced += [[name, key, value] for key, value in listed.items() if value != getattr(clip, key)]
            elif not clip.dropped:
                added[name] = number

    def _contents(self) -> bytes:
        return self.path.read_bytes() if self.path.exists() else b""

    def _read(self, options: ReadOptions) -> list[Row]:
        locator = AudioLocator(self.path.parent, None)
        table = read_table(self.path, options, locator, Findings())
        self._comments = [table.separator.join(record.cells).lstrip("# ") for record in table.skipped]
        if not table.records:
            return []
        roles, width = find_roles(table, locator, options)
        others = [column for column in range(width) if column not in map(roles.get, _COLUMNS)]
        self._columns = [table.header[column] for column in others if table.header]
        listing = read_list(self.path, replace(options, extras=tuple(self._columns), audio_root=None))
        self.findings += [one for one in listing.findings if one.code == "legacy_encoding"]
        if broken := next((one for one in listing.findings if one.code == "malformed_row"), None):
            self.obstacle = f"{self.path}:{broken.line}: {broken.cause} {broken.fix}"
        elif "text" not in roles or roles.keys() & {"normalized", "start"} or self.path.is_symlink():
            self.obstacle = (
                f"{self.path} must stay a plain file with one text for each whole clip. Keep yours elsewhere."
            )
        elif len(set(map(squash, self._columns))) < len(others):
            self.obstacle = f"{self.path} has columns without a name of their own. Name them in its first line."
        return listing.rows

    def _as_csv(self) -> str:
        kept = [clip for clip in self.clips.values() if not clip.dropped]
        columns = _COLUMNS if any(clip.language for clip in kept) else _COLUMNS[:-1]
        extras = list(dict.fromkeys([*self._columns, *(name for clip in kept for name in clip.extras)]))
        rows = csv.writer(text := StringIO(), lineterminator="\n")
        rows.writerow([*columns, *extras])
        for clip in kept:  # the space keeps a spreadsheet from taking a cell for a formula
            cells = [re.sub(r"^(?=[-=+@－＝＋＠])", " ", getattr(clip, column)) for column in columns]
            rows.writerow([*cells, *(clip.extras.get(name, "") for name in extras)])
        return text.getvalue() + "".join(f"# {comment}\n" for comment in self._comments)


def append_corrections(path: Path, items: Sequence[dict[str, Any]]) -> None:
    if items:
        before = path.read_bytes().rstrip() if path.exists() else b""
        lines = [json.dumps(item, ensure_ascii=False).encode("utf-8", "backslashreplace") for item in items]
        with atomic_write(path) as file:
            file.write(b"\n".join([*filter(None, [before]), *lines, b""]))


def rows_by_folder(listings: Iterable[Listing]) -> dict[Path, list[Row]]:
    """A row's corrections lie in the folder of its transcript, wherever the corpus is read from."""
    groups = defaultdict[str, list[Row]](list)
    for listing in listings:
        for file, rows in groupby(listing.rows, lambda row: row.file):
            groups[os.path.dirname(file)].extend(rows)  # noqa: PTH120 - a Path for each of a million files is slow
    return {Path(folder): rows for folder, rows in groups.items()}


def take_corrections(listing: Listing, options: ReadOptions) -> None:
    """Makes the listing's rows those of the current list."""
    for folder, rows in (rows_by_folder([listing]) or {listing.path.parent: []}).items():
        if not (is_prepared(folder) or any(map(SAVED_NAME.fullmatch, Folder(folder).files))):
            continue
        current = CurrentList(folder, rows, own=listing.path == folder / LIST and has_own_list(folder, options))
        gone = {id(row) for name, own in current.rows.items() for row in own if _is_out(current.clips.get(name))}
        listing.rows = [row for row in listing.rows if id(row) not in gone]
        worded, places = set(), {one.item["audio"]: (str(one.file), one.line) for one in current.merged}
        for name, clip in current.clips.items():
            if not clip.dropped and name not in current.rows:
                current.rows[name] = [Row(*places.get(name, (str(listing.path), 1)), current.source_of(name))]
                listing.rows += current.rows[name]
            for row in current.rows.get(name, ())[:1]:
                before = _fields_of(row)
                for key in ("text", "speaker", "language"):
                    if before[key] != getattr(clip, key):
                        setattr(row, key, getattr(clip, key))
                        worded.add(id(row))
        answered = [one for one in listing.findings if id(one.row) in worded and one.code in _WITHOUT_WORDS]
        for row in filter(None, (one.row for one in answered)):
            row.excluded = False
        gone |= {id(one.row) for one in answered}
        listing.findings[:] = [one for one in listing.findings if id(one.row) not in gone] + current.problems()
        if current.merged:
            names = ", ".join(dict.fromkeys(one.file.name for one in current.merged))
            listing.reading += f"; with the corrections in {names}"
        if dropped := sum(clip.dropped and "dropped" in clip.original for clip in current.clips.values()):
            listing.reading += f"; {dropped:,} dropped in proofreading"


def _is_out(clip: ListedClip | None) -> bool:
    return clip is None or clip.dropped


def _fields_of(row: Row) -> dict[str, Any]:
    return {"text": tidy(row.text), "speaker": tidy(row.speaker or ""), "language": row.language, "dropped": False}


def _has_lost_letters(value: str, before: str) -> bool:
    """A spreadsheet writes ? for a letter that its code page lacks, or garbles UTF-8 that it took for one."""
    lost = [one for one in set(before) - set(value) if not one.isascii()]
    is_replaced = value.count("?") > before.count("?") and any(map(str.isalpha, lost))
    return is_replaced or any(_garbled(one) in value for one in lost)


def _is_only_damaged(value: str, before: str) -> bool:
    return value == tidy(_garbled(before)) or value.encode("ascii", "replace") == before.encode("ascii", "replace")


def _garbled(text: str) -> str:
    """Returns UTF-8 as Western Windows shows it, which keeps the five bytes that its code page lacks."""
    return "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in text.encode())


def _added_by_hand(name: str, text: str = "", **values: Any) -> ListedClip:
    """Returns a clip of which `prepare` knows nothing, so that all of it counts as a person's work."""
    cut, original = Cut.of(name), {"text": "", "speaker": "", "language": "", "dropped": False}
    return ListedClip(name, text, (cut.end - cut.start) / 1000, original=original, **values)


def _as_correction(row: dict[str, Any], clip: ListedClip) -> dict[str, Any]:
    """The row of a whole list corrects whatever differs from the clip as it was prepared."""
    was = {key: clip.original.get(key, getattr(clip, key)) for key in FIELDS}
    now = was | row | {"text": tidy(row["text"]), "dropped": row.get("dropped") or not tidy(row["text"])}
    changes = {key: now[key] for key in FIELDS if now[key] != was[key]}
    return {"audio": clip.audio, **changes, "was": was, "id": uuid.uuid4().hex[:12], "time": 0}


def _read_index(work: Path | None) -> tuple[dict[str, Any], dict[str, ListedClip]]:
    """Returns what is known of a prepared corpus, and all its clips, as they were last stored."""
    facts: dict[str, Any] = {"id": uuid.uuid4().hex, "recordings": {}, "notes": [], "added": {}, "replaced": []}
    if not work:
        return facts, {}
    path = work / (_NEXT_INDEX if (work / _NEXT_INDEX).exists() and not (work / _NEXT_LIST).exists() else _INDEX)
    try:
        if path.exists():
            facts |= json.loads(path.read_bytes())
        elif (path := work / _OLD_INDEX).exists():
            facts |= _from_release_1(json.loads(path.read_bytes()))
        clips = {unicodedata.normalize("NFC", clip["audio"]): clip for clip in facts.pop("clips", ())}
        return facts, {name: ListedClip(**clip | {"audio": name}) for name, clip in clips.items()}
    except (ValueError, TypeError, KeyError):
        raise DataError(
            f"{path} is damaged. Restore it, or delete it: {LIST} then stays as it is, but the next prepare takes "
            "dropped clips in again."
        ) from None


def _from_release_1(entries: Sequence[dict[str, Any]]) -> dict[str, Any]:
    recordings = {
        entry["digest"]: {"path": entry["path"], "notes": entry["notes"], "name": Cut.of(clip["audio"]).recording}
        for entry in entries
        for clip in entry["clips"][:1]
    }
    return {"recordings": recordings, "clips": [c for entry in entries for c in entry["clips"]], "had_old_page": True}
