"""A checked corpus, ready to train on."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tts_trainer.contract import InputLimits
from tts_trainer.data.checks import Utterance
from tts_trainer.data.clips import Clip, Clips
from tts_trainer.data.demo import VOICES, demo_corpus
from tts_trainer.data.report.files import write_reports
from tts_trainer.data.report.summary import summarize
from tts_trainer.data.settings import DataSettings
from tts_trainer.data.survey import Survey, survey_corpus
from tts_trainer.errors import DataError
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

    train, validation = (Clips(clips(held_out), survey.cache, limits) for held_out in (False, True))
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
    # A base voice's ids mean nothing under another convention.
    text = replace(text, convention=tokenizer.convention) if tokenizer else text
    fresh = Tokenizer.new(text, tokenizer.symbols if tokenizer else ())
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
    return survey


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
