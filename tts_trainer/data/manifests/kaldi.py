"""A Kaldi data folder: wav.scp and text, with utt2spk and segments if it has them."""

from pathlib import Path

from tts_trainer.data.check.findings import Findings, Row, Source, quote
from tts_trainer.data.manifests.decoding import check_line_lengths, read_lines
from tts_trainer.data.manifests.listing import Listing, ReadOptions
from tts_trainer.data.manifests.lists import locate_rows, parse_seconds
from tts_trainer.data.manifests.locating import AudioLocator, Folder
from tts_trainer.errors import DataError

Entries = dict[str, tuple[int, str]]  # id -> its line, and the rest of that line


def read_kaldi(folder: Folder, options: ReadOptions) -> Listing:
    findings, rows = Findings(), list[Row]()
    files = {name: folder.file(name) for name in ("wav.scp", "text", "utt2spk", "segments")}
    if not files["text"]:
        raise DataError(f"{folder.path} has a wav.scp but no file named text. Add one, with an id and words a line.")
    recordings, texts, speakers, segments = (_entries(file, options, findings, rows) for file in files.values())
    if files["utt2spk"] and len(speakers) > 1 and all(name == speaker for name, (_, speaker) in speakers.items()):
        files["utt2spk"] = None  # Kaldi's way to say that the speakers are not known

    listed = []
    for name, (line, text) in texts.items():
        row = Row(str(files["text"]), line, None, text, speakers.get(name, (0, ""))[1] if files["utt2spk"] else None)
        rows.append(row)
        span = _segment(segments.get(name, (0, ""))[1]) if files["segments"] else Source(name)
        if span is None:
            findings.on_row(row, "bad_segment", f"segments has no recording, start and end for {quote(name)}.")
        elif span.path not in recordings:
            findings.on_row(row, "missing_audio", f"wav.scp has no entry for {quote(span.path)}.")
        elif (entry := recordings[span.path])[1].endswith("|"):
            findings.on_row(row, "command", f"Line {entry[0]} of wav.scp is a shell command: {quote(entry[1])}.")
        else:
            row.audio = span._replace(path=entry[1])
            listed.append(row)
    clips, clip_file = (segments, files["segments"]) if files["segments"] else (recordings, files["wav.scp"])
    for name, (line, _) in clips.items():
        if name not in texts:
            rows.append(Row(str(clip_file), line, None))
            findings.on_row(rows[-1], "malformed_row", f"The file named text has no line for {quote(name)}.")

    place = locate_rows(listed, AudioLocator(folder.path, options.audio_root), findings)
    used = ", ".join(name for name, file in files.items() if file)
    return Listing(folder.path, f"Kaldi ({used}); {place}", rows, findings)


def _entries(path: Path | None, options: ReadOptions, findings: Findings, rejected: list[Row]) -> Entries:
    entries: Entries = {}
    if path is None:
        return entries
    lines = read_lines(path, options, findings)
    check_line_lengths(path, lines)
    for number, line in enumerate(lines, 1):
        if fields := line.split(None, 1):
            rest = fields[1].strip() if len(fields) > 1 else ""
            first_line, first = entries.setdefault(fields[0], (number, rest))
            if first != rest:
                rejected.append(Row(str(path), number, None))
                findings.on_row(rejected[-1], "malformed_row", f"Line {first_line} has the id {quote(fields[0])} too.")
    return entries


def _segment(entry: str) -> Source | None:
    """`recording start end`, where an end of -1 is the recording's."""
    fields = entry.split()
    if len(fields) < 3 or (start := parse_seconds(fields[1])) is None or (end := parse_seconds(fields[2])) is None:
        return None
    return Source(fields[0], start, None if end == -1 else end)
