"""The corpus of a run: checked, with the tables of the voice that it continues, and compared with the stored one."""

import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tts_trainer.config.settings import TrainConfig
from tts_trainer.console import log_levels
from tts_trainer.contract import SPEAKER_EMBEDDING, Objective
from tts_trainer.data.corpus import REPORT_NAME, Corpus, CorpusRequest
from tts_trainer.data.record import CorpusRecord, describe_changes
from tts_trainer.data.settings import full_path
from tts_trainer.engine.startup.conditions import embed_speakers
from tts_trainer.engine.startup.init_from import has_more_rows, with_stored_rows
from tts_trainer.engine.startup.setup import input_limits
from tts_trainer.errors import ConfigError, DataError
from tts_trainer.evaluation.strangers import find_second_voices
from tts_trainer.files import write_text
from tts_trainer.storage.run_folder import RunFolder, step_in
from tts_trainer.text.tokenizer import Tokenizer
from tts_trainer.voice_files import VoiceDescription, model_class

logger = logging.getLogger(__name__)
CHANGES_FOLDER = "corpus_changes"


def open_corpus(
    config: TrainConfig,
    base: VoiceDescription | None,
    stored: Mapping[str, Any],
    trains: bool = False,
    identity: str | None = None,
    first_on_node: bool = True,
) -> Corpus:
    """`base` is the voice of the checkpoint `stored`, or of init_from. A new run has an empty `stored`.

    If it `trains`, the run's folder gets the report of a first start, or the note of an accepted change. A rank that
    is given the `identity` of the leader's corpus leaves all that to the leader.
    """
    request, writes = corpus_request(config, base, stored), trains and not identity
    if config.teacher.is_used and (speech := RunFolder(full_path(config.run_path)).teacher_speech).exists():
        request = replace(request, teacher_speech=speech, recordings_share=config.teacher.recordings_share)
    elif config.teacher.is_used and stored:
        raise DataError(
            f"The run trains on its teacher's speech, and {speech} is gone. Put that folder back, or start a new "
            f"run with init_from={config.run_dir}"
        )
    report = config.run_path / REPORT_NAME if writes and not stored and not request.limits.text_only else None
    voices = partial(find_second_voices, encoder_name=config.speaker_encoder if report and config.data.path else None)
    if first_on_node:  # which may have a cache of its own
        request.folder.hold()
    corpus = request.open(report, voices, identity)
    if stored and stored["corpus"] != corpus.fingerprint and not identity:
        _accept_or_refuse(config, corpus, stored, bool(CorpusRecord.unpack(request.record).rows), writes)
    if trains:
        request.folder.note_run(full_path(config.run_path))
    return corpus


def open_recordings(config: TrainConfig, base: VoiceDescription | None) -> Corpus:
    """Returns a new run's corpus without a teacher's speech, and says nothing of it, since the run says it all."""
    with log_levels(dict.fromkeys(["tts_trainer.data", "tts_trainer.text"], logging.ERROR)):
        return corpus_request(config, base, {}).open()


def corpus_request(config: TrainConfig, base: VoiceDescription | None, stored: Mapping[str, Any]) -> CorpusRequest:
    limits, record = input_limits(config), _stored_record(config, stored, base)
    tokenizer = Tokenizer.from_dict(base.tokenizer) if base else None  # the voice's rows keep their ids
    keeps_speakers = base and limits.multi_speaker and model_class(base.model).has_speaker_table(base.model)
    speakers = base.speakers if base and keeps_speakers else ()
    may_teach = config.teacher.is_used or config.choices.get("teacher", "none") != "none"
    data = replace(config.data, extra_texts=None) if may_teach else config.data  # they are the teacher's to read
    request = CorpusRequest(data, config.text, limits, tokenizer, speakers, record)
    if config.teacher.is_used and (limits.text_only or limits.conditions or data.extras):
        raise ConfigError("A teacher gives speech and text alone, so it cannot serve conditions or data.extras.")
    return replace(request, add_columns=embed_speakers) if SPEAKER_EMBEDDING in limits.conditions else request


def latest_change(run: Path, step: int) -> int:
    """Returns the last step, up to `step`, from which the run went on with a changed corpus, or 0."""
    steps = (step_in(path.stem) for path in (run / CHANGES_FOLDER).glob("*.json"))
    return max((found for found in steps if found is not None and found <= step), default=0)


def with_grown_tables(stored: Mapping[str, Any], objective: Objective) -> dict[str, Any]:
    """Returns a checkpoint's contents with a row for each new symbol and speaker: fresh weights, and zero moments."""
    own, weights = objective.state_dict(), dict(stored["state_dict"])
    for key, table in weights.items():
        if key in own and has_more_rows(own[key], table):
            logger.info("Grown: %s, from %d rows to %d", key, len(table), len(own[key]))
            weights[key] = _extended(table, own[key])
    contents = {**stored, "state_dict": weights, "optimizers": dict(stored["optimizers"])}
    for group, parts in objective.parameter_groups().items():
        parameters, state = dict(nn.ModuleDict(parts).named_parameters()), stored["optimizers"][group]
        moments = {
            name: {key: _extended(value, parameters[name], zeros=True) for key, value in values.items()}
            for name, values in state["moments"].items()
        }
        contents["optimizers"][group] = {**state, "moments": moments}
    if average := stored.get("average"):
        averaged = {name: _extended(table, own[f"model.{name}"]) for name, table in average["weights"].items()}
        contents["average"] = {**average, "weights": averaged}
    return contents


def _extended(stored: Any, table: Tensor, zeros: bool = False) -> Any:
    if not has_more_rows(table, stored):
        return stored
    return with_stored_rows(torch.zeros_like(table) if zeros else table, stored)


def _stored_record(config: TrainConfig, stored: Mapping[str, Any], base: VoiceDescription | None) -> Tensor:
    if not stored:
        return CorpusRecord(labels=base.labels | base.named_conditions if base else {}).pack()
    if stored["corpus_record"] is not None:
        return stored["corpus_record"]
    return CorpusRecord.from_report(config.run_path / REPORT_NAME, stored["config"]["data"]["encoding"]).pack()


def _accept_or_refuse(
    config: TrainConfig, corpus: Corpus, stored: Mapping[str, Any], rows_known: bool, writes: bool
) -> None:
    """An accepted change is written down at once, so that it still holds if the run dies before its next save."""
    step, folder = stored["global_step"], config.run_path / CHANGES_FOLDER
    change = {"step": step, "from": stored["corpus"], "to": corpus.fingerprint}
    if corpus.changes:
        what = describe_changes(corpus.changes)
    elif rows_known:
        what = "its rows are the same, so a recording's samples, data.extra_texts or the reading of the texts differ."
    else:
        what = (
            f"its rows or their order differ. The run has no {REPORT_NAME} to tell which, or which were held out. "
            "If a list is not UTF-8, name the encoding that it was first read in with data.encoding."
        )
    if not config.data.accept_changes and not _was_accepted(folder, change):
        raise DataError(
            f"The corpus has changed since this run's step {step}: {what}\n"
            f"To go on from step {step} with the corpus as it is now, add data.accept_changes=true. Or put it back."
        )
    logger.warning("The run goes on from step %d with a changed corpus: %s", step, what)
    if writes:
        change["rows"] = [one.message for one in corpus.changes]
        write_text(folder / f"step_{step:08d}.json", json.dumps(change, indent=1))


def _was_accepted(folder: Path, change: Mapping[str, Any]) -> bool:
    for path in folder.glob("step_*.json"):
        try:
            noted = json.loads(path.read_bytes())
            if (noted["from"], noted["to"]) == (change["from"], change["to"]) and noted["step"] >= change["step"]:
                return True
        except (OSError, ValueError, KeyError, TypeError):
            logger.warning("%s is damaged, and does not count as an accepted change.", path)
    return False
