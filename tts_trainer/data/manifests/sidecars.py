"""A folder of clips with a transcript file for each: beside the clip, in a txt/ tree (VCTK), or LibriTTS's."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tts_trainer.data.check.findings import Findings, Row, Source
from tts_trainer.data.manifests.columns import roles_by_name
from tts_trainer.data.manifests.decoding import check_line_lengths, json_object, read_lines
from tts_trainer.data.manifests.listing import Listing, ReadOptions, require_within_limit
from tts_trainer.data.manifests.locating import Folder, audio_stem, fold, speakers_by_folder, splits_by_folder
from tts_trainer.errors import DataError

TRANSCRIPT_SUFFIXES = (".normalized.txt", ".txt", ".lab", ".original.txt")

_TEXT_FOLDERS = ("txt", "txts", "text", "texts", "transcripts")
_LIBRI_ID = re.compile(r"(\d+)[_-](\d+)[_-]\d+(?:_\d+)?")  # speaker, chapter, ...
_MICROPHONE = re.compile(r"_mic[12]$")


def read_sidecars(below: list[Folder], options: ReadOptions) -> Listing | None:
    """Reads the first folder and those below it. Returns None if no clip has a transcript."""
    root, folders = below[0].path, {folder.path: folder for folder in below}
    text_root = next(filter(None, map(folders[root].folder, _TEXT_FOLDERS)), None)
    with_audio = [folder for folder in folders.values() if folder.stems]
    require_within_limit(sum(len(set(folder.stems.values())) for folder in with_audio), root)
    splits = splits_by_folder(root, [folder.path for folder in with_audio]) if options.revision > 1 else {}
    with_audio = [folder for folder in with_audio if splits.get(folder.path) != "test"]
    speakers = speakers_by_folder(root, [folder.path for folder in with_audio], options.revision)

    listing, kinds = Listing(root, ""), Counter[str]()
    for folder in with_audio:
        inside = folder.path.relative_to(root).parts
        twin = folders.get(text_root.joinpath(*inside[1:])) if text_root else None
        if text_root and not twin and inside[:1] and inside[0].startswith("wav48"):
            cause = f"{folder.path.name} has audio but no transcripts, and is left out."
            listing.findings.general("untranscribed_speaker", cause, str(folder.path))
            continue
        for row in _rows(folder, twin, options, listing.findings):
            name = Path(row.audio.path if row.audio else row.file).name
            libri = _LIBRI_ID.fullmatch(audio_stem(name))
            by_path = libri[1] if libri and libri[2] == folder.path.name else speakers[folder.path]
            row.speaker = row.speaker or by_path
            row.held_out = splits.get(folder.path) == "validation"
            listing.rows.append(row)
            if not row.excluded:
                kinds["".join(Path(row.file.lower()).suffixes[-2:])] += 1
    if not kinds:
        return None
    where = f"in {text_root.name}/" if text_root else "beside them"
    listing.reading = f"clips with {kinds.most_common(1)[0][0]} transcripts {where}"
    listing.reading += "; the test folder is not read" if "test" in splits.values() else ""
    return listing


def _rows(folder: Folder, twin: Folder | None, options: ReadOptions, findings: Findings) -> Iterator[Row]:
    chapter = _chapter_transcripts(folder, options, findings)
    heard = set()
    for name in sorted(set(folder.stems.values())):
        stem = _MICROPHONE.sub("", audio_stem(name))
        if name != folder.stems.get(f"{stem}_mic1", name):  # VCTK has each sentence from two microphones
            continue
        heard.add(fold(stem))
        audio = Source(str(folder.path / name))
        names = [base + suffix for suffix in TRANSCRIPT_SUFFIXES for base in (audio_stem(name), stem, name)]
        file = next(filter(None, (place.file(n) for place in (folder, twin) if place for n in names)), None)
        if file:
            yield _read_row(file, audio, options, findings)
        elif stem in chapter:
            chapter[stem].audio = audio
            yield chapter[stem]
        elif options.revision > 2 and (file := folder.file(f"{stem}.json")):
            yield _described(_read_row(file, audio, options, findings), options, findings)
        else:
            row = Row(audio.path, 1, audio)
            findings.on_row(row, "no_transcript", "The clip has no .txt or .lab file.")
            yield row

    # Beside the clips there may be a README, so only a name like the clips' counts as a transcript.
    shapes = {_shape(stem) for stem in heard}
    for place in filter(None, (folder, twin)):
        for name in place.files:
            stem = next((name[: -len(suffix)] for suffix in TRANSCRIPT_SUFFIXES if name.lower().endswith(suffix)), "")
            if stem and fold(stem) not in heard and _shape(fold(stem)) in shapes:
                heard.add(fold(stem))
                row = Row(str(place.path / name), 1, Source(str(folder.path / stem)))
                findings.on_row(row, "missing_audio", "The transcript has no clip.")
                yield row


def _read_row(file: Path, audio: Source, options: ReadOptions, findings: Findings) -> Row:
    row = Row(str(file), 1, audio)
    try:
        lines = read_lines(file, options, findings)
        check_line_lengths(file, lines)
    except DataError as error:
        findings.on_row(row, "damaged_text", str(error))
    else:
        row.text = " ".join(filter(None, (line.strip() for line in lines)))
    return row


def _described(row: Row, options: ReadOptions, findings: Findings) -> Row:
    """Reads the row's text as a JSON object about its clip, as in Emilia and other unpacked WebDataset shards."""
    item = json_object(row.text)
    if isinstance(item, str) or not (roles := roles_by_name(list(item))).keys() & {"normalized", "text"}:
        if not row.excluded:
            findings.on_row(row, "malformed_row", 'It is not a JSON object with a "text".')
        return row
    values = list(item.values())
    cell = {role: str(values[column]).strip() for role, column in roles.items() if values[column] is not None}
    row.text = cell.get("normalized") or cell.get("text", "")
    row.speaker, row.language = cell.get("speaker"), cell.get("language", "")
    row.extras = {name: str(item.get(name, "")) for name in options.extras} or None
    return row


def _chapter_transcripts(folder: Folder, options: ReadOptions, findings: Findings) -> dict[str, Row]:
    """LibriTTS's `id, original, normalised` and LibriSpeech's `id words`, by id."""
    rows = {}
    for name in folder.files:
        if name.endswith((".trans.tsv", ".trans.txt")):
            for number, line in enumerate(read_lines(folder.path / name, options, findings), 1):
                cells = line.strip().split("\t") if name.endswith(".tsv") else line.split(None, 1)
                if len(cells) > 1:
                    rows[cells[0]] = Row(str(folder.path / name), number, None, cells[-1].strip())
    return rows


def _shape(stem: str) -> str:
    return re.sub(r"\d+", "0", stem)
