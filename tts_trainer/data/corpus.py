"""A checked corpus, ready to train on. It is checked once, and later starts map the index that this leaves."""

import json
import logging
import shutil
import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tts_trainer.audio.repair import AudioFault
from tts_trainer.console import working_on
from tts_trainer.contract import InputLimits
from tts_trainer.data.cache import AudioCache, open_recording
from tts_trainer.data.check.survey import Survey, add_teacher_speech, survey_corpus
from tts_trainer.data.clips import BatchReader, Clips
from tts_trainer.data.demo import VOICES, demo_corpus
from tts_trainer.data.folder import CorpusFolder, exclusive, short_digest
from tts_trainer.data.index import DamagedIndex, Index, write_index
from tts_trainer.data.indexing import index_speech, index_texts, track_all_pitch
from tts_trainer.data.manifests.current_list import has_whole_list
from tts_trainer.data.packs import new_name
from tts_trainer.data.record import Change, CorpusRecord
from tts_trainer.data.report.files import write_reports
from tts_trainer.data.report.summary import summarize
from tts_trainer.data.sampling import build_sampling, clip_weights, favour_recordings
from tts_trainer.data.settings import DataSettings, full_path
from tts_trainer.data.stamps import Watched, source_digest
from tts_trainer.data.texts import Passage, read_extra_texts, read_passages
from tts_trainer.errors import ConfigError, DataError
from tts_trainer.files import atomic_write, with_suffix
from tts_trainer.text.settings import TextSettings
from tts_trainer.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)
FurtherCheck = Callable[[Survey], None]

REPORT_NAME = "corpus_report.json"
_NOT_OF_THE_CHECK = ("path", "cache_dir", "workers", "sampling")  # the first two choose the folder
_PATHS = ("audio_root", "validation_path", "extra_texts")
_MOST_RETRIED = 20  # unreadable recordings, which a new package or permission may have made readable


@dataclass(frozen=True)
class Corpus:
    description: str
    tokenizer: Tokenizer
    speakers: tuple[str, ...]
    limits: InputLimits
    train: Clips
    validation: Clips
    fingerprint: str  # of what the model is given, and never of where it lies
    sample_texts: tuple[tuple[str, str | None], ...]  # each with its language
    labels: dict[str, list[str]]  # for each of `data.extras` that holds names
    index: Index = field(repr=False, compare=False)
    changes: Sequence[Change] = ()  # from the record that it was prepared with

    @property
    def identity(self) -> str:
        """Equal for two indexes that a run cannot tell apart."""
        return str(self.index.header["identity"])

    @property
    def own_speakers(self) -> list[str]:
        """The speakers that it has clips of. The table may also have those of a base voice."""
        heard = set(self.train.speakers.tolist())
        return [name for index, name in enumerate(self.speakers) if index in heard]

    @property
    def recorded_clips(self) -> int:
        """How many of the training clips are recordings. The rest, which follow them, are a teacher's speech."""
        return len(self.train) - int(self.index.header.get("taught", 0))

    @property
    def recorded_seconds(self) -> float:
        frames = self.train.frames
        return self.train.seconds * float(frames[: self.recorded_clips].sum() / frames.sum())

    @cached_property
    def record(self) -> torch.Tensor:
        """The packed `CorpusRecord`, for checkpoints."""
        return torch.from_numpy(self.index.copy("record"))


@dataclass
class CorpusRequest:
    """All that decides what a check makes of a corpus's files.

    `tokenizer` and `speakers` are a base voice's: their rows keep their ids, and new ones follow.
    With a run's packed `record`, known clips keep their order and their split. `add_columns` computes those of
    `limits.conditions` that follow from the audio. `teacher_speech` lists further clips to train on, beside which the
    recordings make at least `recordings_share` of the audio that is drawn.
    """

    data: DataSettings
    text: TextSettings
    limits: InputLimits
    tokenizer: Tokenizer | None = None
    speakers: Sequence[str] = ()
    record: torch.Tensor = field(default_factory=CorpusRecord().pack)
    add_columns: FurtherCheck = lambda survey: None
    teacher_speech: Path | None = None
    recordings_share: float = 0.0

    def __post_init__(self) -> None:
        data, limits = self.data, self.limits
        if limits.text_only and (data.extra_texts or data.validation_path or data.extras):
            raise ConfigError("A recipe for text alone takes no data.extra_texts, data.extras or data.validation_path.")
        if data.extra_texts and not limits.extra_texts:
            raise ConfigError("No phase of this run learns from data.extra_texts. Remove it.")
        self._sampling, self._fresh = build_sampling(data.sampling), Tokenizer.starting(self.text, self.tokenizer)
        self._description = " + ".join([data.path] if isinstance(data.path, str) else data.path or ["the demo corpus"])
        self._audio = AudioCache(data.cache_path, limits.sample_rate, data.denoise)
        self.folder = CorpusFolder(data.cache_path, data.paths, self._audio.variant)

    def open(
        self, report: Path | None = None, further_check: FurtherCheck | None = None, identity: str | None = None
    ) -> Corpus:
        """Returns the corpus, and checks it first unless its files and this request are as they were at a check.

        Any number of processes may call this at once. One that is given the `identity` which another has found takes
        that index as it is, with no lock and no look at the files.
        """
        with working_on("preparing the corpus"):
            seen, changes = set[Path](), list[Change]()
            if not (index := self._find(identity, report, seen)):
                self.folder.hold()
                with exclusive(self.folder.path / "check"):
                    if not (index := self._find(identity, report, seen)):
                        index, changes = self._build(report, further_check, for_check=False)
        header = index.header
        tokenizer = Tokenizer.from_dict(header["tokenizer"])
        reader = BatchReader(self._audio, self.limits, tokenizer.symbols.index(" ") if self.limits.text_only else None)
        corpus = Corpus(
            description=self._description,
            tokenizer=tokenizer,
            speakers=tuple(header["speakers"]),
            limits=self.limits,
            train=Clips(index, "train", reader),
            validation=Clips(index, "validation", reader),
            fingerprint=header["fingerprint"],
            sample_texts=tuple(map(tuple, header["sample_texts"])),
            labels=header["labels"],
            index=index,
            changes=changes,
        )
        if self._sampling:
            corpus.train.weights = clip_weights(self._sampling, corpus)
        if self.teacher_speech:
            corpus.train.weights = favour_recordings(corpus, self.recordings_share)
        return corpus

    def check(self, report: Path | None, further_check: FurtherCheck | None, task: int = 0, tasks: int = 1) -> None:
        """Checks the corpus afresh, and builds all that training needs. The first of the `tasks` concludes."""
        self.folder.task, self.folder.tasks = task, tasks
        self.folder.hold()
        if not task:
            with exclusive(self.folder.path / "check"):
                self._build(report, further_check, for_check=True)
            return
        try:
            if self.limits.text_only:
                self._passages()
            elif not (survey := self._survey(record := self._unpacked())).refusals and self.limits.pitch_hop:
                track_all_pitch(survey, self.data, self.limits, record)
        finally:
            with exclusive(self.folder.path / "check"):  # a launcher may end the first task when another has gone
                pass

    def survey(self, report: Path | None = None, further_check: FurtherCheck | None = None) -> Survey:
        """Runs the check, logs its summary and writes its reports. Raises DataError if training must not start."""
        return self._concluded(self._survey(self._unpacked()), report, further_check)[0]

    def _find(self, identity: str | None, report: Path | None, seen: set[Path]) -> Index | None:
        """Returns an index that still holds. Those in `seen` have been tried."""
        if identity:
            return next((index for index in self.folder.indexes() if index.header["identity"] == identity), None)
        self.folder.hold()
        asked = set(self._keys)
        index = next((one for one in self.folder.indexes() if asked.intersection(one.header["requests"])), None)
        if not index or index.path in seen or (report and not index.path.with_suffix(".html").exists()):
            return None
        seen.add(index.path)
        if not self._still_holds(index):
            return None
        if summary := index.header["summary"]:
            logger.info("%s", summary)
        if report:
            logger.info("Full report: %s", _copy_report(index.path, report))
        return index

    def _still_holds(self, index: Index) -> bool:
        try:
            index.verify()
        except DamagedIndex as error:
            logger.warning("%s", error)
            return False
        header, tokenizer = index.header, Tokenizer.from_dict(index.header["tokenizer"])
        return (
            all(rules and rules == _rules(tokenizer, language) for language, rules in header["rules"])
            and all(map(self.folder.has, header["packs"]))
            and not any(map(_is_readable, header["unreadable"]))
            and Watched(*json.loads(index.mapped("watched").tobytes())).is_unchanged()
        )

    def _build(
        self, report: Path | None, further_check: FurtherCheck | None, for_check: bool
    ) -> tuple[Index, list[Change]]:
        data, limits, record = self.data, self.limits, self._unpacked()
        path, summary, unreadable = self.folder.path / f"{new_name()}.index", "", []
        if limits.text_only:
            watched = Watched(list(map(str, data.paths)), [], [], str(data.cache_path)).since(time.time_ns())
            passages, languages = self._passages(), {self._fresh.language}
        else:
            survey, summary = self._concluded(self._survey(record), report, further_check)
            self.add_columns(survey)
            if self.teacher_speech:
                add_teacher_speech(survey, self.teacher_speech, data, limits)
            assert survey.watched
            watched, languages = survey.watched, {one.language or self._fresh.language for one in survey.utterances}
            unreadable = [finding.audio for finding in survey.findings if finding.code == "unreadable_audio"]
            if for_check and limits.pitch_hop:
                track_all_pitch(survey, data, limits, record)
            if report:
                _copy_report(report, path)
            elif for_check:  # so that a new run has one without another check
                write_reports(survey, path)
        with working_on("writing the index"), write_index(path) as index:
            if limits.text_only:
                made = index_texts(index, passages, data, self._fresh, record)
            else:
                made = index_speech(index, survey, data, limits, record)
            index.add("record", (packed := made.record.pack()).numpy())
            index.add("watched", np.frombuffer(json.dumps(watched).encode(), np.uint8))
            # A resume asks with what this check has made, and must find this index too.
            later = replace(data, accept_changes=False)
            resumes = [self._key(later, made.tokenizer, names, packed) for names in (made.speakers, self.speakers)]
            index.header |= {
                "requests": resumes if made.changes else [*resumes, self._keys[0]],
                "asked": self._keys,
                "code": source_digest(),
                "identity": f"{made.fingerprint} {resumes[0]}",
                "fingerprint": made.fingerprint,
                "tokenizer": made.tokenizer.to_dict(),
                "speakers": made.speakers,
                "labels": made.record.labels,
                "sample_texts": made.sample_texts,
                "summary": summary,
                "rules": [(language, _rules(made.tokenizer, language)) for language in languages],
                "packs": sorted(self.folder.needed),
                "unreadable": unreadable[:_MOST_RETRIED],
            }
        if for_check and limits.text_only:
            logger.info("%d texts are ready to train on.", sum(not row.held_out for row in made.record.rows))
        self.folder.remove_replaced_indexes()
        return Index(path, owner=self.folder), made.changes

    def _unpacked(self) -> CorpusRecord:
        record = CorpusRecord.unpack(self.record)
        if self.data.accept_changes and record.revision == 2 and any(map(has_whole_list, self.data.paths)):
            return replace(record, revision=3)  # the run now takes what that list has kept from it
        return record

    def _passages(self) -> list[Passage]:
        return read_passages(self.data.paths, self.data, self._fresh, self.limits.max_tokens, self.folder)

    def _survey(self, record: CorpusRecord) -> Survey:
        data, limits = self.data, self.limits
        data = replace(data, extras=list(dict.fromkeys([*data.extras, *limits.conditions])))
        is_new = record == CorpusRecord([], [], labels=record.labels)  # as unpacked
        undecided = self.text if data.path and is_new else None  # the demo corpus is English
        if data.path is None:
            data = replace(data, path=str(demo_corpus(data.cache_path)), columns=None, audio_root=None)
            if not limits.multi_speaker and data.speakers is None:
                data = replace(data, speakers=[next(iter(VOICES))])
        base = self.tokenizer, self.speakers
        with working_on("checking the corpus"):
            return survey_corpus(self._description, data, limits, self._fresh, *base, undecided, record, self.folder)

    def _concluded(self, survey: Survey, report: Path | None, further_check: FurtherCheck | None) -> tuple[Survey, str]:
        if further_check:
            further_check(survey)
        logger.info("%s", summary := summarize(survey))
        if report:
            with working_on("writing the report"):
                logger.info("Full report: %s", write_reports(survey, report))
        if survey.refusals:
            raise DataError("\n".join(survey.refusals))
        if self.data.extra_texts:
            path, most = full_path(self.data.extra_texts), self.limits.max_tokens
            survey.extra_texts = read_extra_texts(path, self.data, survey.tokenizer, most, self.folder)
        return survey, summary

    @cached_property
    def _keys(self) -> list[str]:
        """A new run's language and findings also depend on its settings for text, and on its base voice."""
        shared, base = (self.data, self._fresh, self.speakers, self.record), self.tokenizer and self.tokenizer.to_dict()
        return [self._key(*shared, asdict(self.text), base), self._key(*shared)]

    def _key(
        self, data: DataSettings, tokenizer: Tokenizer, speakers: Sequence[str], record: torch.Tensor, *more: Any
    ) -> str:
        settings = {name: value for name, value in asdict(data).items() if name not in _NOT_OF_THE_CHECK}
        settings |= {name: settings[name] and full_path(settings[name]) for name in _PATHS}
        stored = len(record), zlib.crc32(record.numpy().data), self.teacher_speech
        parts = source_digest(), settings, asdict(self.limits), tokenizer.to_dict(), speakers, stored
        return short_digest(json.dumps([parts, more], sort_keys=True, default=str).encode())


def _rules(tokenizer: Tokenizer, language: str) -> str | None:
    """None for a front end of one's own that has no version, and so may read otherwise at any time."""
    key = tokenizer.reader.cache_key(language)
    return None if key is None else ascii(key)


def _is_readable(path: str) -> bool:
    try:
        with open_recording(path):
            return True
    except AudioFault:
        return False


def _copy_report(source: Path, target: Path) -> Path:
    """Returns the page's path."""
    for suffix in (".json", ".html"):
        with (
            with_suffix(source, suffix).open("rb") as file,
            atomic_write(with_suffix(target, suffix), durable=False) as copy,
        ):
            shutil.copyfileobj(file, copy)
    return with_suffix(target, ".html")
