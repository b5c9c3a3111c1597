"""The one check, behind both `check` and `train`: read the corpus, find all its faults, and decide."""

import logging
import os
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path

from tts_trainer.contract import InputLimits
from tts_trainer.data.cache import AudioCache
from tts_trainer.data.check import checks, speakers
from tts_trainer.data.check.checks import Utterance
from tts_trainer.data.check.findings import Findings, Row
from tts_trainer.data.check.measuring import measure_audio, scan_shards
from tts_trainer.data.check.reading import choose_language, read_texts, row_languages
from tts_trainer.data.check.sound import check_sound
from tts_trainer.data.check.split import choose_validation
from tts_trainer.data.extras import Array, resolve_extras
from tts_trainer.data.folder import CorpusFolder
from tts_trainer.data.manifests.layouts import read_corpus
from tts_trainer.data.manifests.listing import Listing, ReadOptions
from tts_trainer.data.manifests.locating import WORK_FOLDER
from tts_trainer.data.manifests.packed import file_of
from tts_trainer.data.record import CorpusRecord
from tts_trainer.data.settings import DataSettings, full_path
from tts_trainer.data.stamps import Watched
from tts_trainer.errors import DataError
from tts_trainer.text.settings import TextSettings
from tts_trainer.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)


@dataclass
class Survey:
    description: str
    cache: AudioCache
    folder: CorpusFolder
    tokenizer: Tokenizer
    language_source: str = ""  # how a new run's language was chosen
    speakers: tuple[str, ...] = ()
    listings: list[Listing] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)  # of the chosen speakers
    unchosen: int = 0  # rows of the others
    utterances: list[Utterance] = field(default_factory=list)
    taught: list[Utterance] = field(default_factory=list)  # a teacher's speech, which is only trained on
    symbol_counts: Counter[str] = field(default_factory=Counter)
    symbol_examples: dict[str, Row] = field(default_factory=dict)
    extra_texts: list[list[int]] = field(default_factory=list)
    findings: Findings = field(default_factory=Findings)
    refusals: list[str] = field(default_factory=list)  # why training must not start
    watched: Watched | None = None  # where it was read from
    began: int = field(default_factory=time.time_ns)


def survey_corpus(
    description: str,
    data: DataSettings,
    limits: InputLimits,
    tokenizer: Tokenizer,
    base: Tokenizer | None = None,
    base_speakers: Sequence[str] = (),
    text: TextSettings | None = None,
    record: CorpusRecord | None = None,
    folder: CorpusFolder | None = None,
) -> Survey:
    """`tokenizer` has the table to extend, and `base` is the voice that it came from, if any.

    `text` is given for a new run, whose language is yet to be chosen. `record` is that of a run to resume.
    """
    cache = AudioCache(data.cache_path, limits.sample_rate, data.denoise)
    survey = Survey(description, cache, folder or CorpusFolder(cache.root, data.paths, cache.variant), tokenizer)
    survey.folder.hold()
    record = record or CorpusRecord()
    _read(survey, data, limits, record)
    survey.watched = None if survey.folder.task else _watched(survey, data)
    if text:
        language, survey.language_source = choose_language(survey.rows, tokenizer, text, survey.findings)
        if language != tokenizer.language:
            survey.tokenizer = Tokenizer.starting(replace(text, language=language), base)
    checks.check_frontend(survey.tokenizer, base, survey.findings)
    _check_rows(survey, data, limits)
    survey.utterances = checks.without_duplicates(record.known_first(survey.utterances), survey.findings)
    checks.check_speaking_rates(survey.utterances, survey.findings)
    check_sound(survey.utterances, limits.sample_rate, data, survey.findings)
    choose_validation(survey.utterances, survey.rows, data, record, survey.findings)
    _derive_tables(survey, limits, base, base_speakers)
    survey.refusals = survey.refusals or _refusals(survey, data, limits, base_speakers)
    return survey


def add_teacher_speech(survey: Survey, path: Path, data: DataSettings, limits: InputLimits) -> None:
    """Checks the list at `path` apart from the recordings, whose report, split and refusals it has no part in."""
    own = Survey(survey.description, survey.cache, survey.folder, survey.tokenizer)
    own.listings = read_corpus(path, ReadOptions(encoding="utf-8", language=survey.tokenizer.language))
    for listing in own.listings:
        own.rows += listing.rows
        own.findings += listing.findings
    _check_rows(own, replace(data, keep_music=True), limits)
    if lost := [finding for finding in own.findings if finding.action == "excluded"]:
        count, first = len(own.rows) - len(own.utterances), lost[0]
        logger.warning("Left out %d of the teacher's clips, such as %s:%s: %s", count, path, first.line, first.cause)
    survey.taught = [utterance for utterance in own.utterances if utterance.speaker in survey.speakers]
    survey.tokenizer = survey.tokenizer.extended(chain(*(chain(*one.sentences) for one in survey.taught)))
    if survey.watched and survey.watched.digest:
        folders = [*survey.watched.folders, str(path.parent)]
        survey.watched = survey.watched._replace(folders=folders).since(survey.began)


def _read(survey: Survey, data: DataSettings, limits: InputLimits, record: CorpusRecord) -> None:
    tokenizer, findings = survey.tokenizer, survey.findings
    options = record.read_options(data, tokenizer.language, tokenizer.frontend == "phonemes")
    options = replace(options, scan_all=partial(scan_shards, survey.folder))

    def read(path: Path) -> list[Listing]:
        try:
            listings = read_corpus(path, options)
        except DataError as error:
            findings.general("unreadable_list", str(error), str(path))
            survey.refusals.append(str(error))
            return []
        survey.listings += listings
        return listings

    corpora = {name: read(path) for name, path in _short_names(data.paths).items()}
    speakers.name_speakers(corpora, limits.multi_speaker, findings)
    if data.validation_path:
        known = {row.speaker for listing in survey.listings for row in listing.rows if row.speaker}
        for listing in read(full_path(data.validation_path)):
            listing.hold_out()
            speakers.name_rows(listing, next(iter(known)) if len(known) == 1 else "", findings)

    rows = [row for listing in survey.listings for row in listing.rows]
    speakers.unify_spelling(rows, findings, {row.speaker for row in record.rows})
    names = {row.speaker for row in rows if row.speaker}
    unwanted = set() if survey.refusals else speakers.unwanted_speakers(names, data)
    for listing in survey.listings:
        findings += listing.findings
        listing.rows = [row for row in listing.rows if row.speaker not in unwanted]
        survey.rows += listing.rows
    findings[:] = [finding for finding in findings if finding.speaker not in unwanted]
    survey.unchosen = len(rows) - len(survey.rows)
    resolve_extras(survey.rows, data.extras, limits, findings)


def _watched(survey: Survey, data: DataSettings) -> Watched:
    """A folder of audio that is missing may turn up in many places, so no stamps can vouch for such a corpus."""
    lists = [*data.paths, *(full_path(path) for path in (data.validation_path, data.extra_texts) if path)]
    lists += [listing.path for listing in survey.listings]
    trees = [path for path in dict.fromkeys(lists) if os.path.isdir(path)]  # noqa: PTH112 - Path's may raise
    files = set(lists) - set(trees)
    folders = {os.path.dirname(path) for row in survey.rows for path in _files_of(row)}  # noqa: PTH120 - it is quicker
    homes, working = {*trees, *(file.parent for file in files)}, Path.cwd()
    # A list's audio is looked for in its own folder first, and at last in the working folder.
    lies_apart = any(homes.isdisjoint((folder, *folder.parents)) for folder in map(Path, folders))
    depends_on = str(working) if lies_apart or not homes.isdisjoint(working.parents) else None
    places = sorted(folders.union(str(home / WORK_FOLDER) for home in homes))
    watched = Watched(list(map(str, files)), places, list(map(str, trees)), str(data.cache_path), depends_on)
    return watched.since(survey.began) if all(map(os.path.isdir, folders)) else watched


def _files_of(row: Row) -> list[str]:
    arrays = [one.source for one in (row.extras or {}).values() if isinstance(one, Array) and one.source[0] != "["]
    return [row.file, file_of(row.audio.path), *arrays] if row.audio else [row.file]


def _check_rows(survey: Survey, data: DataSettings, limits: InputLimits) -> None:
    """A row that is excluded for its audio still has its text checked, and the reverse."""
    tokenizer, findings = survey.tokenizer, survey.findings
    listed = {id(row): row.audio for row in survey.rows if row.audio and not row.excluded}
    worded = [row for listing in survey.listings for row in checks.check_writing(listing, tokenizer, findings)]
    measures = measure_audio(listed.values(), survey.cache, data.max_seconds, survey.folder)
    languages = zip(worded, row_languages(worded, tokenizer, findings), strict=True)
    said = {id(row): (" ".join(row.text.split()), language) for row, language in languages if language}
    readings = read_texts(said.values(), tokenizer, survey.folder)
    for row in survey.rows:
        facts = checks.check_audio(row, measures[listed[id(row)]], data, findings) if id(row) in listed else None
        if facts and data.trim_silence is not None:
            facts = checks.trim_silence(row, facts, data.trim_silence, limits.sample_rate, findings)
        if id(row) in said:
            sentences = checks.check_symbols(row, readings[said[id(row)]], tokenizer, findings)
            frames = checks.check_fit(row, facts, tokenizer.token_count(sentences), limits, findings)
            if facts and not row.excluded:
                survey.utterances.append(Utterance(row, facts, sentences, frames, said[id(row)][1]))


def _derive_tables(survey: Survey, limits: InputLimits, base: Tokenizer | None, base_speakers: Sequence[str]) -> None:
    seconds: dict[str, float] = defaultdict(float)
    trained: set[str] = set()
    for utterance in survey.utterances:
        seconds[utterance.speaker] += utterance.facts.seconds
        symbols = list(chain.from_iterable(utterance.sentences))
        survey.symbol_counts.update(symbols)
        if len(survey.symbol_counts) > len(survey.symbol_examples):
            survey.symbol_examples |= {s: utterance.row for s in symbols if s not in survey.symbol_examples}
        if not utterance.row.held_out:
            trained.update(symbols)
    checks.check_coverage(survey.symbol_examples, trained, base, survey.findings)
    survey.tokenizer = survey.tokenizer.extended(survey.symbol_counts)
    survey.speakers = speakers.speaker_table(seconds, base_speakers, limits.multi_speaker, survey.findings)


def _refusals(survey: Survey, data: DataSettings, limits: InputLimits, base_speakers: Sequence[str]) -> list[str]:
    refusals = []
    training = [utterance for utterance in survey.utterances if not utterance.row.held_out]
    excluded, total = sum(row.excluded for row in survey.rows), len(survey.rows)
    names = speakers.in_order({row.speaker for row in survey.rows if row.speaker})
    reasons = Counter(finding.code for finding in survey.findings if finding.action == "excluded")
    why = ", ".join(f"{count:,} {code}" for code, count in reasons.most_common(4))

    if not limits.multi_speaker and len(names) > 1:
        refusals.append(
            f"The corpus has {len(names):,} speakers ({speakers.list_names(names)}), but this recipe trains one. "
            f"{limits.speakers_advice}, or choose a speaker: {speakers.override('speakers', names[:1])}. "
            "If they are one person, add data.merge_speakers=true"
        )
    if not training:
        first = next((finding for finding in survey.findings if finding.action == "excluded"), None)
        if survey.utterances or not first:
            cause = "All its clips are in validation." if survey.utterances else "No speaker is chosen."
        else:
            cause = f"All {total:,} rows are excluded ({why}). {first.file}:{first.line}: {first.cause} {first.fix}"
        return [*refusals, f"There is nothing to train on in {survey.description}. {cause}"]
    if excluded > data.max_excluded * total + 1e-9:
        refusals.append(
            f"{excluded:,} of {total:,} rows ({excluded / total:.1%}) are excluded ({why}), which is more than "
            f"data.max_excluded={data.max_excluded:g}. Correct them, or accept the loss with "
            f"data.max_excluded={-(-100 * excluded // total) / 100:g}"
            + ". If what was taken for music is none, add data.keep_music=true"
            * ("music" in reasons)
        )
    # A base voice's speaker may be there for validation alone.
    listed = {row.speaker for row in survey.rows if not row.held_out or row.speaker not in base_speakers}
    heard = {utterance.speaker for utterance in training}
    if lost := [name for name in names if name in listed and name not in heard]:
        refusals.append(
            f"No clip is left to train the speaker {speakers.list_names(lost)}. Correct their rows, "
            f"or go on without them: {speakers.override('without_speakers', lost[:50])}"
        )
    if any(row.held_out for row in survey.rows) and len(training) == len(survey.utterances):
        refusals.append("Every row of the validation list is excluded. Correct them, or leave the list out.")
    return refusals


def _short_names(paths: Sequence[Path]) -> dict[str, Path]:
    """A name for each corpus, for its speaker if it names none: its folder's, or where those agree its file's."""
    paths = list(dict.fromkeys(paths))
    folders = [path.parent.name if path.suffix else path.name for path in paths]
    for names in (folders, [path.stem for path in paths]):
        if len(set(names)) == len(paths) and all(names):
            return dict(zip(names, paths, strict=True))
    return {f"corpus{number}": path for number, path in enumerate(paths, 1)}
