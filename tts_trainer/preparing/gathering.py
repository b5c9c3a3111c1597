"""Every recording of a source into one corpus, with an account of what was left out."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from tts_trainer.audio.containers import Container
from tts_trainer.audio.repair import AudioFault
from tts_trainer.console import quoted, working_on
from tts_trainer.data.check.findings import quote, spelt_out
from tts_trainer.data.manifests.corrections import Cut, ListedClip
from tts_trainer.data.manifests.current_list import LIST, PAGE, PreparedList
from tts_trainer.data.manifests.listing import ReadOptions
from tts_trainer.data.manifests.locating import WORK_FOLDER
from tts_trainer.data.report.proofreading import editing
from tts_trainer.errors import DataError, UserError
from tts_trainer.evaluation.strangers import load_encoder
from tts_trainer.preparing.corpus import (
    Entry,
    clips_of,
    file_digest,
    name_recording,
    name_speakers,
    take_entry,
    write_clips,
)
from tts_trainer.preparing.hearing import Listener
from tts_trainer.preparing.recording import Preparation, Result, clock
from tts_trainer.preparing.settings import PrepareSettings
from tts_trainer.preparing.sources import Recording, find_recordings
from tts_trainer.preparing.texts import is_subtitles
from tts_trainer.speaking.embeddings import RESEMBLYZER
from tts_trainer.text.languages import find_language, locale_of
from tts_trainer.text.settings import DEFAULT_LANGUAGE

logger = logging.getLogger(__name__)

LEAST_KEPT = 0.7  # of a recording's speech; less earns a warning
NOTES_PRINTED = 5  # for each recording; the page has all
SPEAKERS_PRINTED = 20


def gather(source: Path, out: Path, settings: PrepareSettings, device: torch.device) -> None:
    """Recordings that an earlier command took stay in the corpus, also if their file now holds another sound."""
    recordings, settings = find_recordings(source, not settings.recognizer), _in_known_language(settings)
    _require_usable(recordings, settings)

    @cache
    def listener() -> Listener:
        with working_on(f"loading {settings.recognizer}"):
            return Listener(settings.recognizer or "", device)

    encoder = cache(lambda: load_encoder(RESEMBLYZER, device))
    with _alone_in(out):
        before, entries, failures = PreparedList(out, ReadOptions()), dict[str, Entry](), []
        if before.obstacle:
            raise DataError(before.obstacle)
        for recording in recordings:
            try:
                digest = _digest(container := Container(recording.path, settings.track))
                if digest in entries:
                    raise AudioFault("duplicate", f"It is a copy of {entries[digest].path}.")
                preparation = Preparation(recording, container, out / WORK_FOLDER / digest, settings, listener, encoder)
                entries[digest] = _entry(preparation, digest, before)
            except (AudioFault, DataError) as fault:
                if len(recordings) == 1:
                    raise DataError(f"Cannot use the recording {recording.path}. {fault}") from None
                failures.append(f"{recording.path} is left out. {fault}")
                logger.warning("%s", failures[-1])
        if not entries:
            raise DataError(f"None of the {len(recordings)} recordings in {source} can be used.")
        with editing(out, ReadOptions()) as current:  # read again, since a person may have proofread meanwhile
            saved = [path.name for path in current.saved]
            for digest, entry in entries.items():
                _warn_of_earlier_sound(current, digest, entry)
                take_entry(current, digest, entry)
            current.facts |= {"notes": failures, "voices": before.facts["voices"]}
    if saved:
        logger.info("The corrections in %s are now in %s.", ", ".join(saved), LIST)
    _conclude(current, settings.out or "", settings.keep_music)


def _require_usable(recordings: Sequence[Recording], settings: PrepareSettings) -> None:
    """Refuses what it can before the corpus's folder is made."""
    for recording in recordings:
        if not (settings.recognizer or (recording.text and is_subtitles(recording.text))):
            raise DataError(f"{recording.path} needs the recogniser: no subtitles with its name lie beside it.")
    if len(recordings) == 1:
        try:
            Container(recordings[0].path, settings.track)
        except AudioFault as fault:
            raise DataError(f"Cannot use the recording {recordings[0].path}. {fault}") from None


def _entry(preparation: Preparation, digest: str, before: PreparedList) -> Entry:
    recording, settings, out = preparation.recording, preparation.settings, before.folder
    logger.info("%s, with %s.", recording.path, recording.text.name if recording.text else "no text beside it")
    if len(tracks := preparation.container.tracks) > 1:
        listed = "; ".join(f"{number}: {quote(track)}" for number, track in enumerate(tracks, 1))
        level, taken = logging.INFO if settings.track else logging.WARNING, preparation.container.track
        logger.log(level, "  Its audio tracks are %s. It is read with track=%d.", listed, taken)
    name = name_recording(before, recording.path, digest)
    old = clips_of(before, name)
    retouched = [clip.audio for clip in old if clip.digest and file_digest(out / clip.audio) not in (clip.digest, "")]
    fixed = [Cut.of(clip.audio) for clip in old if clip.is_proofread or clip.audio in retouched]
    result = preparation.run([(cut.start / 1000, cut.end / 1000) for cut in fixed])
    cuts = [Cut(name, round(clip.start * 1000), round(clip.end * 1000)) for clip in result.clips]
    write_clips(out, preparation.container, cuts)
    language = find_language(result.language, DEFAULT_LANGUAGE)
    if not language:
        logger.warning("espeak-ng has no voice for %s. Train with text.frontend=characters.", result.language)
    marked = "" if language in (None, DEFAULT_LANGUAGE) else language
    found = list(dict.fromkeys(clip.speaker for clip in result.clips if not clip.left_out)) or [0]
    chosen = spelt_out((recording.subfolder if settings.speaker_folders else "") or settings.speaker or "")
    speakers = name_speakers(before, name, found, result.voices, chosen)
    clips = [
        ListedClip(
            audio=cut.name,
            text=clip.text,
            seconds=round(clip.end - clip.start, 3),
            speaker=speakers.get(clip.speaker, speakers[found[0]]),
            doubt=clip.doubt,
            note=clip.note,
            dropped=clip.left_out,
            language=marked or "",
            heard=clip.heard,
            unsure=clip.unsure,
            digest=file_digest(out / cut.name),
        )
        for cut, clip in zip(cuts, result.clips, strict=True)
    ]
    _describe(recording, result, found, len(fixed))
    notes = [f"{recording.path.name}: {note}" for note in result.notes]
    return Entry(str(recording.path.resolve()), name, clips, notes, bool(recording.text), retouched)


def _describe(recording: Recording, result: Result, found: Sequence[str | int], proofread: int) -> None:
    share, left_out = result.kept_seconds / result.speech_seconds, [clip for clip in result.clips if clip.left_out]
    kept = f"{len(result.clips) - len(left_out)} clips hold {share:.1%} of its {clock(result.speech_seconds)} of speech"
    logger.info("  %s, in the language %s. Stretches left out: %d.", kept, result.language, len(left_out))
    if len(found) > 1:
        told = "labels" if all(isinstance(speaker, str) for speaker in found) else "voices"
        logger.info(
            "  %d speakers, told apart by their %s. If it is one person, add speaker_count=1.", len(found), told
        )
    if proofread:
        logger.info("  Clips that were proofread, and keep their cuts and their corrections: %d.", proofread)
    remarks = [
        f"Left out at {clock(clip.start)}{f': {clip.text[:80]!r}' if clip.text else ''}. {clip.note}"[:240]
        for clip in left_out
    ]
    for line in (*result.notes[:NOTES_PRINTED], *remarks[:NOTES_PRINTED]):
        logger.info("  %s", line)
    if share < LEAST_KEPT:
        suspects = f"that {recording.text.name} is its text, and " if recording.text else ""
        logger.warning("Much of %s is left out. See why above, and check %sits language.", recording.path, suspects)


def _warn_of_earlier_sound(current: PreparedList, digest: str, entry: Entry) -> None:
    for other in current.facts["recordings"].values() if digest not in current.facts["recordings"] else ():
        if other["path"] == entry.path and (kept := sum(not c.dropped for c in clips_of(current, other["name"]))):
            logger.warning(
                "%s held another sound before, whose %d clips stay in the corpus. If this one replaces it, delete the "
                "rows of %s that begin with %s",
                *(entry.path, kept, LIST, other["name"]),
            )


def _in_known_language(settings: PrepareSettings) -> PrepareSettings:
    """The code of a language that espeak-ng lacks is passed on, since the recogniser may know it."""
    if not settings.language:
        return settings
    language = find_language(settings.language, DEFAULT_LANGUAGE)
    if not (language or locale_of(settings.language)):
        raise UserError(f"language={settings.language} is unknown. Give a code such as de or pt-br, or leave it out.")
    return replace(settings, language=language or settings.language)


def _digest(container: Container) -> str:
    with working_on(f"reading {container.path.name}"), container.path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    if container.track != container.main_track:
        digest.update(f"track {container.track}".encode())
    return digest.hexdigest()[:24]


@contextmanager
def _alone_in(out: Path) -> Iterator[None]:
    (out / WORK_FOLDER).mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(out / WORK_FOLDER / "lock", timeout=0):
            yield
    except Timeout:
        raise UserError(f"Another command is preparing {out}. Wait for it, or choose another out.") from None


def _conclude(current: PreparedList, out: str, keep_music: bool) -> None:
    problems = [*current.findings, *current.problems()]
    for finding in problems[:NOTES_PRINTED]:
        logger.warning("%s: %s", finding.file, finding.cause)
    if conflicts := sum(bool(clip.conflicts) for clip in current.clips.values()):
        logger.warning("Clips whose edits disagree: %d. The proofreading page shows them first.", conflicts)
    kept, page = [clip for clip in current.clips.values() if not clip.dropped], Path(out, PAGE)
    if not kept:
        raise DataError(f"No clip could be kept. {page} shows what was heard, and why it was left out.")
    minutes, doubtful = sum(clip.seconds for clip in kept) / 60, sum(c.doubt > 0 and not c.checked for c in kept)
    logger.info("%s has %d clips of %.1f minutes in all. Doubtful clips: %d.", out, len(kept), minutes, doubtful)
    if len(speakers := dict.fromkeys(clip.speaker for clip in kept)) > 1:
        logger.info("It has %d speakers, whom you can name, merge or drop while proofreading:", len(speakers))
        for speaker in list(speakers)[:SPEAKERS_PRINTED]:
            own = [clip for clip in kept if clip.speaker == speaker]
            sample = Path(out, min(own, key=lambda clip: (clip.doubt, -clip.seconds)).audio)
            logger.info("  %s: %.1f minutes, such as %s", speaker, sum(clip.seconds for clip in own) / 60, sample)
    corpus = quoted(f"data.path={out}")
    logger.info("Proofread them with `python -m tts_trainer proofread %s`, or open %s.", corpus, page)
    logger.info("Then train with %s%s", corpus, " data.keep_music=true" * keep_music)
