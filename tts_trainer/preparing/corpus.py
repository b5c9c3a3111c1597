"""How a recording's clips enter the corpus. No clip's file is ever deleted, and no proofread clip is cut anew."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
import regex

from tts_trainer.audio.containers import Container
from tts_trainer.audio.io import write_audio
from tts_trainer.audio.repair import peak_of
from tts_trainer.data.cache import short_digest
from tts_trainer.data.folder import progress
from tts_trainer.data.manifests.corrections import Cut, ListedClip
from tts_trainer.data.manifests.current_list import CLIPS, CurrentList
from tts_trainer.evaluation.strangers import SAME_VOICE

DEFAULT_SPEAKER = "speaker"
_NUMBERED = regex.compile(r"(?i)(?:speaker|spk|s)?[ _]?(?:\d+|[a-z])")


@dataclass
class Entry:
    """A recording as it has just been cut."""

    path: str
    name: str  # with which its clips' names begin
    clips: list[ListedClip]
    notes: list[str]
    has_text: bool  # the user's own
    retouched: list[str]  # its earlier clips whose files the user has changed


def name_recording(current: CurrentList, path: Path, digest: str) -> str:
    """Returns a name that no other sound has, and that the recording keeps when its file is renamed."""
    recordings = current.facts["recordings"]
    if digest not in recordings:
        stem = regex.sub(r"[^\w-]+", "_", unicodedata.normalize("NFC", path.stem))[:40]
        is_taken = any(other["name"] == f"{CLIPS}/{stem}_{digest[:6]}" for other in recordings.values())
        recordings[digest] = {"name": f"{CLIPS}/{stem}_{digest if is_taken else digest[:6]}", "path": "", "notes": []}
    return str(recordings[digest]["name"])


def name_speakers(
    current: CurrentList, recording: str, found: Sequence[str | int], voices: Sequence[list[float]], chosen: str
) -> dict[str | int, str]:
    """Returns the corpus's name for each label and each voice of a recording. `chosen` is the user's, if any.

    A voice that was one of several in any recording keeps its name in the others, also after it has been renamed.
    """
    known, clips = current.facts.setdefault("voices", []), current.clips.values()
    for voice in known:
        given = voice.setdefault("given", voice["name"])
        kept = (clip for clip in clips_of(current, voice["recording"]) if not clip.dropped)
        if now := Counter(clip.speaker for clip in kept if _prepared_speaker(clip) == given):
            voice["name"] = now.most_common(1)[0][0]
    elsewhere = {_prepared_speaker(clip) for clip in clips if Cut.of(clip.audio).recording != recording}
    elsewhere |= {voice["name"] for voice in known if voice["recording"] != recording and not voice["embedding"]}
    is_alone, names, own = len(found) == 1, dict[str | int, str](), []
    merged = Counter(voice["name"] for voice in known if voice["recording"] == recording)  # by the user, if over 1
    for speaker in found:
        embedding = np.round(voices[speaker], 4).tolist() if isinstance(speaker, int) and voices else []
        candidates = (one for one in known if one["embedding"] and embedding and not (is_alone and one["is_alone"]))
        likeness, name = max(
            ((np.dot(one["embedding"], embedding), one["name"]) for one in candidates), default=(0, "")
        )
        if is_alone and chosen:
            name = chosen
        elif isinstance(speaker, str):
            is_shared = _NUMBERED.fullmatch(speaker) and speaker in elsewhere  # SPEAKER_00 is someone else there
            name = f"{speaker} of {Path(recording).name}" if is_shared else speaker
        elif likeness < SAME_VOICE or (name in names.values() and merged[name] < 2):
            taken = {*elsewhere, *names.values(), *(voice["name"] for voice in known)}
            numbered = (f"{chosen or DEFAULT_SPEAKER}_{number}" for number in count(1))
            name = DEFAULT_SPEAKER if is_alone else next(one for one in numbered if one not in taken)
        names[speaker] = name
        own.append({"name": name, "recording": recording, "is_alone": is_alone, "embedding": embedding})
    known[:] = [*(voice for voice in known if voice["recording"] != recording), *own]
    return names


def _prepared_speaker(clip: ListedClip) -> str:
    return str(clip.original.get("speaker", clip.speaker))


def clips_of(current: CurrentList, recording: str) -> list[ListedClip]:
    names = (name for name in current.clips if name.startswith(recording) and Cut.of(name).recording == recording)
    return [current.clips[name] for name in names]


def file_digest(path: Path) -> str:
    return short_digest(path.read_bytes()) if path.is_file() else ""


def write_clips(folder: Path, container: Container, cuts: Sequence[Cut]) -> None:
    """Writes those that are not there yet."""
    waiting = [cut for cut in cuts if not (folder / cut.name).exists()]
    waves = container.waves(((cut.start / 1000, cut.end / 1000) for cut in waiting), container.rate)
    with progress("Writing the clips", len(waiting)) as advance:
        for cut, wave in zip(waiting, waves, strict=True):
            write_audio(folder / cut.name, wave / max(1.0, peak_of(wave)), container.rate)
            advance()


def take_entry(current: CurrentList, digest: str, entry: Entry) -> None:
    """Puts the recording's new clips in place of those of its old ones that nobody has worked on."""
    current.facts["recordings"][digest] = {"name": entry.name, "path": entry.path, "notes": entry.notes}
    old = {clip.audio: clip for clip in clips_of(current, entry.name)}
    for name in old.keys() & entry.retouched:
        old[name].original.setdefault("sound", old[name].digest)
    clips = {name: clip for name, clip in old.items() if clip.is_proofread}
    for new in entry.clips:
        if new.audio in clips:
            clips[new.audio].take_prepared(new, entry.has_text)
        else:
            clips[new.audio] = new
    names = list(current.clips)
    if clips.keys() != old.keys():  # they go where the old ones began
        place = next((index for index, name in enumerate(names) if name in old), len(names))
        names[place:] = [*sorted(clips), *(name for name in names[place:] if name not in old)]
    current.clips = {name: clips.get(name) or current.clips[name] for name in names}
    current.settle_overlaps(name for name, clip in clips.items() if not clip.is_proofread)
