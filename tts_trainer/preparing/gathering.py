"""Every recording of a source into one corpus, with an account of what was left out."""

import hashlib
import logging
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from tts_trainer.audio.containers import Container
from tts_trainer.audio.repair import AudioFault
from tts_trainer.console import working_on
from tts_trainer.data.report.proofreading import ProofClip
from tts_trainer.errors import DataError, UserError
from tts_trainer.preparing.corpus import Entry, PreparedCorpus
from tts_trainer.preparing.hearing import Listener
from tts_trainer.preparing.layout import PAGE
from tts_trainer.preparing.progress import clock
from tts_trainer.preparing.recording import Preparation
from tts_trainer.preparing.settings import PrepareSettings
from tts_trainer.preparing.sources import Recording, find_recordings
from tts_trainer.preparing.texts import is_subtitles
from tts_trainer.text.languages import find_language, locale_of
from tts_trainer.text.settings import DEFAULT_LANGUAGE

logger = logging.getLogger(__name__)

DEFAULT_SPEAKER = "speaker"
LEAST_KEPT = 0.7  # of a recording's speech; less earns a warning
NOTES_PRINTED = 5  # for each recording; the page has all


def gather(
    source: Path,
    out: Path,
    settings: PrepareSettings,
    device: torch.device,
    replacing: Callable[[], AbstractContextManager[object]],
) -> None:
    """Recordings that an earlier command took stay in the corpus, unless their file has changed and is read again."""
    recordings, corpus, settings = find_recordings(source), PreparedCorpus(out), _in_known_language(settings)
    _require_usable(recordings, settings)

    @cache
    def listener() -> Listener:
        with working_on(f"loading {settings.recognizer}"):
            return Listener(settings.recognizer or "", device)

    with _alone_in(corpus):
        entries, failures = dict[str, Entry](), []
        for recording in recordings:
            try:
                container, digest = Container(recording.path), _digest(recording.path)
                if digest in entries:
                    raise AudioFault("duplicate", f"It is a copy of {entries[digest].path}.")
                preparation = Preparation(recording, container, corpus.work / digest, settings, listener)
                entries[digest] = _entry(preparation, digest, corpus)
            except (AudioFault, DataError) as fault:
                if len(recordings) == 1:
                    raise DataError(f"Cannot use the recording {recording.path}. {fault}") from None
                failures.append(f"{recording.path} is left out. {fault}")
                logger.warning("%s", failures[-1])
        if not entries:
            raise DataError(f"None of the {len(recordings)} recordings in {source} can be used.")
        redone = {entry.path for entry in entries.values()}
        earlier = [entry for entry in corpus.entries() if entry.digest not in entries and entry.path not in redone]
        with replacing():
            corpus.write_lists([*earlier, *entries.values()], failures)
    _conclude([*earlier, *entries.values()], settings.out or "")


def _require_usable(recordings: Sequence[Recording], settings: PrepareSettings) -> None:
    """Refuses what it can before the corpus's folder is made."""
    for recording in recordings:
        if not (settings.recognizer or (recording.text and is_subtitles(recording.text))):
            raise DataError(f"{recording.path} needs the recogniser: its words are not in an .srt or a .vtt beside it.")
    if len(recordings) == 1:
        try:
            Container(recordings[0].path)
        except AudioFault as fault:
            raise DataError(f"Cannot use the recording {recordings[0].path}. {fault}") from None


def _entry(preparation: Preparation, digest: str, corpus: PreparedCorpus) -> Entry:
    recording, settings = preparation.recording, preparation.settings
    logger.info("%s, with %s.", recording.path, recording.text.name if recording.text else "no text beside it")
    result = preparation.run()
    names = corpus.write_clips(preparation.container, digest, result.clips)
    language = find_language(result.language, DEFAULT_LANGUAGE)
    if not language:
        logger.warning("espeak-ng has no voice for %s. Train with text.frontend=characters.", result.language)
    marked = "" if language in (None, DEFAULT_LANGUAGE) else language
    clips = [
        ProofClip(
            audio=name,
            text=clip.text,
            seconds=round(clip.end - clip.start, 3),
            speaker=_speaker(recording, settings),
            doubt=clip.doubt,
            note=clip.note,
            dropped=clip.left_out,
            language=marked or "",
        )
        for name, clip in zip(names, result.clips, strict=True)
    ]

    share, left_out = result.kept_seconds / result.speech_seconds, [clip for clip in result.clips if clip.left_out]
    kept = f"{len(clips) - len(left_out)} clips hold {share:.1%} of its {clock(result.speech_seconds)} of speech"
    logger.info("  %s, in the language %s. Stretches left out: %d.", kept, result.language, len(left_out))
    remarks = [
        f"Left out at {clock(clip.start)}{f': {clip.text[:80]!r}' if clip.text else ''}. {clip.note}"[:240]
        for clip in left_out
    ]
    for line in (*result.notes[:NOTES_PRINTED], *remarks[:NOTES_PRINTED]):
        logger.info("  %s", line)
    if share < LEAST_KEPT:
        suspects = f"that {recording.text.name} is its text, and " if recording.text else ""
        logger.warning("Much of %s is left out. Check %sthat its language is right.", recording.path, suspects)
    return Entry(
        str(recording.path.resolve()), digest, clips, [f"{recording.path.name}: {note}" for note in result.notes]
    )


def _in_known_language(settings: PrepareSettings) -> PrepareSettings:
    """The code of a language that espeak-ng lacks is passed on, since the recogniser may know it."""
    if not settings.language:
        return settings
    language = find_language(settings.language, DEFAULT_LANGUAGE)
    if not (language or locale_of(settings.language)):
        raise UserError(f"language={settings.language} is unknown. Give a code such as de or pt-br, or leave it out.")
    return replace(settings, language=language or settings.language)


def _speaker(recording: Recording, settings: PrepareSettings) -> str:
    return (recording.subfolder if settings.speaker_folders else "") or settings.speaker or DEFAULT_SPEAKER


def _digest(path: Path) -> str:
    with working_on(f"reading {path.name}"), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]


@contextmanager
def _alone_in(corpus: PreparedCorpus) -> Iterator[None]:
    corpus.work.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(corpus.work / "lock", timeout=0):
            yield
    except Timeout:
        raise UserError(f"Another command is preparing {corpus.path}. Wait for it, or choose another out.") from None


def _conclude(entries: Sequence[Entry], out: str) -> None:
    kept, page = [clip for entry in entries for clip in entry.clips if not clip.dropped], Path(out, PAGE)
    if not kept:
        raise DataError(f"No clip could be kept. {page} shows what was heard, and why it was left out.")
    minutes, doubtful = sum(clip.seconds for clip in kept) / 60, sum(clip.doubt > 0 for clip in kept)
    logger.info("%s has %d clips of %.1f minutes in all. Doubtful clips: %d.", out, len(kept), minutes, doubtful)
    logger.info("Proofread them in %s, and train with %s", page, shlex.quote(f"data.path={out}"))
