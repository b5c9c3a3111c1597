"""From a checked corpus to the contents of its index: the clips in their order, and all that follows from them."""

import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tts_trainer.contract import LANGUAGE, InputLimits
from tts_trainer.data.cache import Entry, Facts
from tts_trainer.data.check.checks import Utterance
from tts_trainer.data.check.findings import Source
from tts_trainer.data.check.measuring import in_threads
from tts_trainer.data.check.survey import Survey
from tts_trainer.data.clips import BatchReader, Clip, array_bytes, write_clips
from tts_trainer.data.extras import Array, label_tables
from tts_trainer.data.index import IndexWriter
from tts_trainer.data.record import (
    Change,
    CorpusRecord,
    RecordedRow,
    checksum,
    clip_name,
    guessed_code_page,
    list_changes,
)
from tts_trainer.data.settings import DataSettings
from tts_trainer.data.texts import Passage
from tts_trainer.text.tokenizer import Tokenizer

_SAMPLE_TEXTS = 3
_SAMPLE_LENGTHS = range(12, 91)  # characters


class Indexed(NamedTuple):
    tokenizer: Tokenizer
    fingerprint: str
    record: CorpusRecord
    changes: list[Change]
    speakers: Sequence[str] = ()
    sample_texts: Sequence[tuple[str, str | None]] = ()


def index_speech(
    index: IndexWriter, survey: Survey, data: DataSettings, limits: InputLimits, record: CorpusRecord
) -> Indexed:
    """A teacher's clips follow the recorded ones in training, and stay out of the record."""
    recorded, utterances = survey.utterances, [*survey.utterances, *survey.taught]
    rows = [RecordedRow.of(utterance) for utterance in utterances]
    order, ids = record.order(rows[: len(recorded)]), {name: number for number, name in enumerate(survey.speakers)}
    columns = [utterance.row.extras or {} for utterance in utterances]
    if LANGUAGE in record.labels or len({utterance.language for utterance in utterances}) > 1:
        columns = [{LANGUAGE: one.language, **own} for one, own in zip(utterances, columns, strict=True)]
    labels = label_tables(columns, record.labels, {LANGUAGE} - {*data.extras} | {*limits.conditions})
    label_ids = {name: {label: number for number, label in enumerate(table)} for name, table in labels.items()}
    digest = hashlib.sha256(ascii((limits.sample_rate, limits.hop_length, data.loudness, survey.speakers)).encode())
    reader, arrays = BatchReader(survey.cache, limits), survey.folder.packs("arrays")

    def clips(held_out: bool) -> Iterator[Clip]:
        for number in (n for n in (*order, *range(len(recorded), len(rows))) if rows[n].held_out == held_out):
            utterance, speaker = utterances[number], ids[rows[number].speaker]
            clip = _clip(utterance, data, record, survey.tokenizer.ids(utterance.sentences), speaker)
            digest.update(f"{held_out} {clip.entry.digest} {clip.speaker} {clip.frames} {clip.tokens}".encode())
            if utterance.row.extras:
                digest.update(str(rows[number].extras).encode())
            extras, places = dict[str, Any](columns[number]), {}
            if limits.pitch_hop:
                size = 4 * (clip.frames * limits.hop_length // limits.pitch_hop)
                places["pitch"] = arrays.reserve(reader.pitch_key(clip), size)
            for name, value in extras.items():
                if isinstance(value, str):
                    extras[name] = label_ids[name][value]
                elif isinstance(value, Array):
                    places[name] = arrays.find(key := json.dumps(value)) or arrays.put(key, array_bytes(value))
            yield clip._replace(extras=extras or None, places=places) if extras or places else clip

    with arrays:
        write_clips(index, "train", clips(False), survey.extra_texts)
        write_clips(index, "validation", clips(True))
    index.header["taught"] = len(survey.taught)
    for tokens in survey.extra_texts:
        digest.update(ascii(tokens).encode())
    guesses = (finding.cause for finding in survey.findings if finding.code == "legacy_encoding")
    successor = record.succeeded_by([rows[number] for number in order])
    places = ((one.row.place, one.row.text) for one in recorded)
    return Indexed(
        survey.tokenizer,
        digest.hexdigest()[:32],
        replace(successor, labels=labels, code_page=record.code_page or guessed_code_page(guesses)),
        list_changes(record, rows[: len(recorded)], places, _exclusions(survey)),
        survey.speakers,
        _sample_texts(recorded),
    )


def track_all_pitch(survey: Survey, data: DataSettings, limits: InputLimits, record: CorpusRecord) -> None:
    """Spares training the work. The tasks of a check share it."""
    reader, arrays = BatchReader(survey.cache, limits), survey.folder.packs("arrays")

    def track(clip: Clip) -> str:
        key, place = reader.pitch_key(clip), arrays.find(reader.pitch_key(clip))
        if place:  # a training has reserved it, and may be about to read it
            survey.cache.mended(key, place, lambda: reader.tracked_pitch(clip))
        return (place or arrays.put(key, reader.tracked_pitch(clip))).pack

    def work(clips: list[Clip]) -> Iterator[str]:
        with arrays:
            yield from in_threads(track, clips)

    clips = [_clip(utterance, data, record, [], 0) for utterance in survey.utterances]
    survey.folder.remembered("pitch", clips, reader.pitch_key, work, str, survey.folder.has)


def index_texts(
    index: IndexWriter, passages: Sequence[Passage], data: DataSettings, tokenizer: Tokenizer, record: CorpusRecord
) -> Indexed:
    """Texts as clips of silence, with a sample for each token. They are held out by their content, as clips are."""
    tokenizer = tokenizer.extended(
        symbol for passage in passages for sentence in passage.sentences for symbol in sentence
    )
    clips = {}
    for place, text, sentences in passages:
        tokens = tokenizer.ids(sentences)
        entry = Entry(hashlib.sha256(ascii(sentences).encode()).hexdigest()[:32], len(tokens))
        clips[entry.digest] = Clip(Source(place), entry, text, tokens, 0, len(tokens), 1.0)
    ordered = [clips[digest] for digest in sorted(clips)]
    rows = [
        RecordedRow(clip_name(clip.source), "", checksum(clip.text), 0, False, symbols=checksum(digest), sound=digest)
        for digest, clip in zip(sorted(clips), ordered, strict=True)
    ]
    before = record.splits(rows)
    untrained = sorted((i for i, was in enumerate(before) if was is not False), key=lambda i: not before[i])
    count = min(math.ceil(data.validation_share * len(rows)), data.max_validation_clips, len(rows) - 1)
    held = set(untrained[:count])
    rows = [row._replace(held_out=number in held) for number, row in enumerate(rows)]
    for split, held_out in ("train", False), ("validation", True):
        write_clips(index, split, (clip for clip, row in zip(ordered, rows, strict=True) if row.held_out == held_out))
    return Indexed(
        tokenizer,
        hashlib.sha256(ascii((len(held), tokenizer.symbols, sorted(clips))).encode()).hexdigest()[:32],
        record.succeeded_by(rows),
        list_changes(record, rows, ((clip.name, clip.text) for clip in ordered), {}),
    )


def _clip(utterance: Utterance, data: DataSettings, record: CorpusRecord, tokens: list[int], speaker: int) -> Clip:
    row, facts, gain = utterance.row, utterance.facts, _gain(utterance.facts, data.loudness, record.revision)
    assert row.audio
    return Clip(row.audio, facts.entry, row.text, tokens, speaker, utterance.frames, gain, language=utterance.language)


def _gain(facts: Facts, loudness: float | None, revision: int) -> float:
    """A run of the first revision counts a clip's silence towards its level."""
    rms = facts.rms if revision == 1 else 10 ** (facts.levels.speech / 20)
    return 1.0 if loudness is None else min(10 ** (loudness / 20) / rms, 1 / facts.peak)


def _exclusions(survey: Survey) -> dict[str, str]:
    """Returns where and why each excluded clip is, by its name."""
    rows = ((finding.row, finding.cause) for finding in survey.findings if finding.action == "excluded")
    return {clip_name(row.audio): f"{row.place}: {cause}" for row, cause in rows if row and row.audio}


def _sample_texts(utterances: Sequence[Utterance]) -> tuple[tuple[str, str | None], ...]:
    """Returns short texts, held-out ones if there are any. Each language has one before any has a second."""

    def rank(utterance: Utterance) -> tuple[int, bool, str]:
        length = len(utterance.row.text)
        misfit = max(_SAMPLE_LENGTHS.start - length, length - _SAMPLE_LENGTHS[-1], 0)
        return misfit, not utterance.row.held_out, utterance.facts.entry.digest

    ranked = [(utterance.row.text, utterance.language) for utterance in sorted(utterances, key=rank)]
    firsts: dict[str | None, tuple[str, str | None]] = {}
    for text, language in ranked:
        firsts.setdefault(language, (text, language))
    return tuple(dict.fromkeys([*firsts.values(), *ranked]))[:_SAMPLE_TEXTS]
