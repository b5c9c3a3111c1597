"""A checked corpus, ready to train on."""

import hashlib
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tts_trainer.contract import InputLimits
from tts_trainer.data.cache import AudioCache, Entry
from tts_trainer.data.check.checks import Utterance
from tts_trainer.data.check.findings import Source
from tts_trainer.data.check.survey import Survey, survey_corpus
from tts_trainer.data.clips import Clip, Clips
from tts_trainer.data.demo import VOICES, demo_corpus
from tts_trainer.data.report.files import write_reports
from tts_trainer.data.report.summary import summarize
from tts_trainer.data.settings import DataSettings, full_path
from tts_trainer.data.texts import read_extra_texts, read_passages
from tts_trainer.errors import ConfigError, DataError
from tts_trainer.text.settings import TextSettings
from tts_trainer.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

_SAMPLE_TEXTS = 3
_SAMPLE_LENGTHS = range(12, 91)  # characters


@dataclass(frozen=True)
class Corpus:
    description: str
    tokenizer: Tokenizer
    speakers: tuple[str, ...]
    limits: InputLimits
    train: Clips
    validation: Clips
    fingerprint: str  # of what the model is given, and never of where it lies
    sample_texts: tuple[str, ...]


def prepare_corpus(
    data: DataSettings,
    text: TextSettings,
    limits: InputLimits,
    *,
    tokenizer: Tokenizer | None = None,
    speakers: Sequence[str] = (),
    report_dir: Path | None = None,
) -> Corpus:
    """Check a corpus and fill the cache. Any number of processes may call this at once.

    `tokenizer` and `speakers` are a base voice's: their rows keep their ids, and new ones follow.
    """
    if limits.text_only:
        return _text_corpus(data, _starting_tokenizer(text, tokenizer), limits)
    report = None if report_dir is None else report_dir / "corpus_report.json"
    survey = check_corpus(data, text, limits, tokenizer=tokenizer, speakers=speakers, report=report)
    digest = hashlib.sha256(ascii((limits.sample_rate, limits.hop_length, data.loudness, survey.speakers)).encode())

    def clips(held_out: bool) -> Iterator[Clip]:
        ids = {name: index for index, name in enumerate(survey.speakers)}
        for utterance in survey.utterances:
            if utterance.row.held_out == held_out:
                clip = _clip(utterance, survey.tokenizer, ids[utterance.speaker], data.loudness)
                digest.update(f"{held_out} {clip.entry.digest} {clip.speaker} {clip.frames} {clip.tokens}".encode())
                yield clip

    train = Clips(clips(False), survey.cache, limits, survey.extra_texts)
    validation = Clips(clips(True), survey.cache, limits)
    for tokens in survey.extra_texts:
        digest.update(ascii(tokens).encode())
    return Corpus(
        description=survey.description,
        tokenizer=survey.tokenizer,
        speakers=survey.speakers,
        limits=limits,
        train=train,
        validation=validation,
        fingerprint=digest.hexdigest()[:32],
        sample_texts=_sample_texts(survey.utterances),
    )


def check_corpus(
    data: DataSettings,
    text: TextSettings,
    limits: InputLimits,
    *,
    tokenizer: Tokenizer | None = None,
    speakers: Sequence[str] = (),
    report: Path | None = None,
    further_check: Callable[[Survey], None] | None = None,
) -> Survey:
    """Run the check, log its summary and write its reports. Raises DataError if training must not start."""
    if data.extra_texts and not limits.extra_texts:
        raise ConfigError("No phase of this run learns from data.extra_texts. Remove it.")
    fresh = _starting_tokenizer(text, tokenizer)
    description = " + ".join([data.path] if isinstance(data.path, str) else data.path or ["the demo corpus"])
    if data.path is None:
        data = replace(data, path=str(demo_corpus(data.cache_path)), columns=None, audio_root=None)
        if not limits.multi_speaker and data.speakers is None:
            data = replace(data, speakers=[next(iter(VOICES))])
    survey = survey_corpus(description, data, limits, fresh, tokenizer, speakers)
    if further_check:
        further_check(survey)
    logger.info("%s", summarize(survey))
    if report:
        logger.info("Full report: %s", write_reports(survey, report))
    if survey.refusals:
        raise DataError("\n".join(survey.refusals))
    if data.extra_texts:
        survey.extra_texts = read_extra_texts(full_path(data.extra_texts), data, survey.tokenizer, limits.max_tokens)
    return survey


def _starting_tokenizer(text: TextSettings, base: Tokenizer | None) -> Tokenizer:
    """A base voice's ids mean nothing under another convention, so that is kept too."""
    return Tokenizer.new(replace(text, convention=base.convention), base.symbols) if base else Tokenizer.new(text)


def _text_corpus(data: DataSettings, tokenizer: Tokenizer, limits: InputLimits) -> Corpus:
    """Texts as clips of silence, with a sample for each token. They are held out by their content, as clips are."""
    if data.extra_texts or data.validation_path:
        raise ConfigError("A recipe for text alone takes neither data.extra_texts nor data.validation_path.")
    passages = read_passages(data.paths, data, tokenizer, limits.max_tokens)
    tokenizer = tokenizer.extended(symbol for passage in passages for symbol in "".join(passage.sentences))
    clips = {}
    for place, text, sentences in passages:
        tokens = tokenizer.ids(sentences)
        entry = Entry(hashlib.sha256(ascii(sentences).encode()).hexdigest()[:32], len(tokens), 0, 0)
        clips[entry.digest] = Clip(Source(place), entry, text, tokens, 0, len(tokens), 1.0)
    ordered = [clips[digest] for digest in sorted(clips)]
    held = min(math.ceil(data.validation_share * len(ordered)), data.max_validation_clips, len(ordered) - 1)
    cache, space = AudioCache(data.cache_path, limits.sample_rate), tokenizer.symbols.index(" ")
    train, validation = (Clips(part, cache, limits, space=space) for part in (ordered[held:], ordered[:held]))
    fingerprint = hashlib.sha256(ascii((held, tokenizer.symbols, sorted(clips))).encode()).hexdigest()[:32]
    description = " + ".join(map(str, data.paths)) or "the demo corpus's texts"
    return Corpus(description, tokenizer, (), limits, train, validation, fingerprint, sample_texts=())


def _clip(utterance: Utterance, tokenizer: Tokenizer, speaker: int, loudness: float | None) -> Clip:
    row, facts = utterance.row, utterance.facts
    assert row.audio
    gain = 1.0 if loudness is None else min(10 ** (loudness / 20) / facts.rms, 1 / facts.peak)
    return Clip(row.audio, facts.entry, row.text, tokenizer.ids(utterance.sentences), speaker, utterance.frames, gain)


def _sample_texts(utterances: Sequence[Utterance]) -> tuple[str, ...]:
    """Shortish ones, and from validation where it has them."""

    def rank(utterance: Utterance) -> tuple[int, bool, str]:
        length = len(utterance.row.text)
        misfit = max(_SAMPLE_LENGTHS.start - length, length - _SAMPLE_LENGTHS[-1], 0)
        return misfit, not utterance.row.held_out, utterance.facts.entry.digest

    return tuple(dict.fromkeys(utterance.row.text for utterance in sorted(utterances, key=rank)))[:_SAMPLE_TEXTS]
