"""`evaluate`: score a voice on recordings, or rank the kept checkpoints of a run."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from tts_trainer.build import parse
from tts_trainer.console import track
from tts_trainer.contract import InputLimits
from tts_trainer.data.check.checks import Utterance
from tts_trainer.data.check.speakers import override
from tts_trainer.data.check.survey import Survey
from tts_trainer.data.corpus import check_corpus
from tts_trainer.data.settings import DataSettings, full_path
from tts_trainer.engine.launch.faults import disk_errors_explained
from tts_trainer.engine.state.checkpoints import Checkpoints
from tts_trainer.engine.state.run_folder import RunFolder
from tts_trainer.errors import DataError, UserError, suggest
from tts_trainer.evaluation.recognizer import Recognizer
from tts_trainer.evaluation.report import Result, as_text, write_reports
from tts_trainer.evaluation.scoring import read_reference, try_voice
from tts_trainer.outputs import EVALUATION, Output, check_corpus_outputs
from tts_trainer.voice import Voice, choose_device

logger = logging.getLogger(__name__)


@dataclass
class Request:
    voice: str | None
    report: str | None
    recognizer: str | None
    max_clips: int
    seed: int
    device: str
    data: DataSettings
    allow: list[str] = field(default_factory=list)
    speaker_encoder: str | None = None

    def __post_init__(self) -> None:
        if self.max_clips < 1:
            raise ValueError(f"max_clips must be at least 1, not {self.max_clips}")


def evaluate(config: Mapping[str, Any]) -> None:
    request = parse(Request, config)
    if request.voice is None:
        raise UserError("Say which voice to score, such as voice=runs/mine data.path=held_out.")
    report = Output("report", request.report, EVALUATION)
    check_corpus_outputs(request.data, report, inputs={"voice": request.voice})
    kept = Checkpoints(RunFolder(full_path(request.voice)).checkpoints).by_step()
    locations, device = [str(path) for path in kept.values()] or [request.voice], choose_device(request.device)
    latest = str(kept[max(kept)]) if kept else request.voice

    voice = Voice.load(latest, device, request.allow)
    if reason := voice.model.reason_it_cannot_speak():
        raise UserError(reason)
    survey = _survey(request, voice)
    chosen = _choose(survey, request, voice)
    recognizer = Recognizer(request.recognizer, voice.tokenizer.language, device) if request.recognizer else None
    references = [read_reference(item, survey.cache, recognizer) for item in track(chosen, "Reading the recordings")]
    results: list[Result] = []
    for location in locations:
        voice = Voice.load(location, device, request.allow) if len(locations) > 1 else voice
        if voice.model.reason_it_cannot_speak():
            logger.info("Left out %s, which is from before the voice could speak.", location)
            continue
        trials = [try_voice(voice, item, recognizer, request.seed) for item in track(references, f"Scoring {location}")]
        results.append(Result.of(location, voice, trials))

    results.sort(key=lambda result: result.rank)
    logger.info("%s", as_text(results))
    if request.report:
        with disk_errors_explained():
            logger.info("Listen side by side: %s", write_reports(results, report.path))


def _survey(request: Request, voice: Voice) -> Survey:
    tokenizer, audio = voice.tokenizer, voice.description.audio
    limits = InputLimits(voice.sample_rate, audio["hop_length"], multi_speaker=True)
    return check_corpus(request.data, tokenizer.settings, limits, tokenizer=tokenizer)


def _choose(survey: Survey, request: Request, voice: Voice) -> Sequence[Utterance]:
    """Up to `max_clips`: from each speaker in turn, and first those that training would hold out."""
    by_speaker = defaultdict(list)
    for utterance in survey.utterances:
        by_speaker[utterance.speaker].append(utterance)
    if len(voice.speakers) > 1 and (unknown := [name for name in by_speaker if name not in voice.speakers]):
        raise DataError(
            f"The voice has no speaker {unknown[0]!r}. {suggest(unknown[0], voice.speakers)} "
            f"Or leave such speakers out: {override('without_speakers', unknown[:20])}"
        )
    queues = [
        sorted(own, key=lambda item: (not item.row.held_out, item.facts.entry.digest)) for own in by_speaker.values()
    ]
    in_turn = [item for turn in zip_longest(*queues) for item in turn if item is not None]
    if len(in_turn) > request.max_clips:
        logger.info("Scoring %d of the %d clips (max_clips).", request.max_clips, len(in_turn))
    return in_turn[: request.max_clips]
