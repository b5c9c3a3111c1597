"""`evaluate`: score a voice on recordings, or rank the kept checkpoints of a run."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

import torch

from tts_trainer.build import parse
from tts_trainer.config.recipes import ROOT, read_yaml, stored_config
from tts_trainer.console import track, working_on
from tts_trainer.contract import LANGUAGE, InputLimits
from tts_trainer.data.check.checks import Utterance
from tts_trainer.data.check.speakers import override
from tts_trainer.data.check.survey import Survey
from tts_trainer.data.corpus import CorpusRequest
from tts_trainer.data.settings import DataSettings, full_path
from tts_trainer.errors import DataError, UserError, suggest
from tts_trainer.evaluation.judges import Judges
from tts_trainer.evaluation.report import Result, as_text, with_places, write_reports
from tts_trainer.evaluation.scoring import rate_references, rated_trial, read_reference
from tts_trainer.outputs import EVALUATION, Output, check_corpus_outputs
from tts_trainer.storage.checkpoints import Checkpoints
from tts_trainer.storage.run_folder import RunFolder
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
    allow: list[str]
    speaker_encoder: str | None
    naturalness: bool
    base: str | None
    conditions: list[str] | None

    def __post_init__(self) -> None:
        if self.max_clips < 1:
            raise ValueError(f"max_clips must be at least 1, not {self.max_clips}")


def evaluate(config: Mapping[str, Any]) -> None:
    request = parse(Request, config)
    if request.voice is None:
        raise UserError("Say which voice to score, such as voice=runs/mine data.path=held_out.")
    report = Output("report", request.report, EVALUATION)
    began_from = _base_of(full_path(request.voice))
    base_location = began_from if request.base == "auto" else request.base
    check_corpus_outputs(request.data, report, inputs={"voice": request.voice, "base": base_location})
    kept = Checkpoints(RunFolder(full_path(request.voice)).checkpoints).by_step()
    locations, device = [str(path) for path in kept.values()] or [request.voice], choose_device(request.device)
    latest = str(kept[max(kept)]) if kept else request.voice

    voice = Voice.load(latest, device, request.allow)
    if reason := voice.model.reason_it_cannot_speak():
        raise UserError(reason)
    survey = _survey(request, voice)
    chosen, prompts = _choose(survey, request, voice)
    judges = _judges(request, voice, device)
    references = [read_reference(item, survey.cache, prompts.get(item.speaker)) for item in chosen]
    references = rate_references(references, judges, voice.sample_rate)

    def score(location: str, voice: Voice) -> Result:
        trials = [rated_trial(voice, item, judges, request.seed) for item in track(references, f"Scoring {location}")]
        return Result.of(location, voice, trials)

    base, missing, results = None, list(judges.missing.values()), []
    try:
        if base_location:
            base = score(base_location, Voice.load(base_location, device, request.allow))
    except UserError as error:
        if request.base != "auto":
            raise
        missing.append(f"The base voice is not scored. {error} base=VOICE names it, and base=null leaves it out.")
    for location in locations:
        voice = Voice.load(location, device, request.allow) if len(locations) > 1 else voice
        if voice.model.reason_it_cannot_speak():
            logger.info("Left out %s, which is from before the voice could speak.", location)
        else:
            results.append(score(location, voice))

    ranked = with_places(results)
    logger.info("%s", as_text(ranked, base))
    for reason in missing:
        logger.warning("%s", reason)
    if request.report:
        is_origin = bool(began_from and base_location and full_path(began_from) == full_path(base_location))
        with report.replacing() as path:
            logger.info("Listen side by side: %s", write_reports(ranked, path, base, missing, is_origin))


def _base_of(voice: Path) -> str | None:
    """The `init_from` of the run that this folder, voice or checkpoint belongs to."""
    run = {"checkpoints": voice.parent.parent}.get(voice.parent.name, voice.parent if voice.name == "voice" else voice)
    base = (stored_config(RunFolder(run).config) or {}).get("init_from")
    return base if base and full_path(base) != run else None


def _judges(request: Request, voice: Voice, device: torch.device) -> Judges:
    """A default model may be missing, as it is offline. One that the user named may not."""
    with working_on("loading the models that score speech"):
        models = request.recognizer, request.naturalness, request.speaker_encoder
        judges = Judges(*models, voice.tokenizer.language, device, dnsmos=request.naturalness)
    for key, default in read_yaml(ROOT / "conf" / "recognizer.yaml").items():
        if key in judges.missing and getattr(request, key) != default:
            raise UserError(judges.missing[key])
    return judges


def _survey(request: Request, voice: Voice) -> Survey:
    def without_advice_on_training(survey: Survey) -> None:
        survey.findings[:] = [finding for finding in survey.findings if finding.code != "little_audio"]

    tokenizer, audio = voice.tokenizer, voice.description.audio
    tables = {name: table for name, table in voice.description.named_conditions.items() if name != LANGUAGE}
    columns = tuple(tables if request.conditions is None else request.conditions)
    if unknown := [name for name in columns if name not in tables]:
        raise UserError(f"The voice has no names for {unknown[0]!r}. {suggest(unknown[0], tables)}")
    limits = InputLimits(voice.sample_rate, audio["hop_length"], multi_speaker=True, conditions=columns)
    survey = CorpusRequest(request.data, tokenizer.settings, limits, tokenizer).survey(None, without_advice_on_training)
    for utterance in survey.utterances:  # a name that the voice lacks is refused
        voice.offset(0, **{name: (utterance.row.extras or {})[name] for name in columns})
    return survey


def _choose(survey: Survey, request: Request, voice: Voice) -> tuple[Sequence[Utterance], dict[str, Utterance]]:
    """Up to `max_clips`: from each speaker in turn, and first those that training would hold out.

    Also returns the longest clip of each speaker whom the voice has not heard. It is the `reference`, and not scored.
    """
    by_speaker = defaultdict(list)
    for utterance in survey.utterances:
        by_speaker[utterance.speaker].append(utterance)
    unknown, prompts = [name for name in by_speaker if name not in voice.speakers and len(voice.speakers) != 1], {}
    for name in unknown if voice.takes_reference else ():
        if len(own := by_speaker[name]) > 1:
            own.sort(key=lambda item: (item.frames, item.facts.entry.digest))
            prompts[name] = own.pop()
            logger.info("The voice has not heard %s, and speaks as in %s.", name, prompts[name].row.place)
    if unknown := [name for name in unknown if name not in prompts]:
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
    return in_turn[: request.max_clips], prompts
