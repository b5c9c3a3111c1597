"""Distillation: a large voice learns the corpus first, and then reads further texts for the run to learn from.

All of it lies in the run's `teacher` folder. The teacher's training is a run of its own, and resumes as any does. Its
reading resumes by the file, since each text has its own seed. The list of what it read is written last.
"""

import json
import logging
import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import cycle, zip_longest
from pathlib import Path

import soundfile
import torch
from lightning.pytorch.callbacks import Callback, LambdaCallback

from tts_trainer.audio.io import encode_audio
from tts_trainer.config.compose import ROOT, load_config, train_settings
from tts_trainer.config.settings import TrainConfig
from tts_trainer.console import log_levels, working_on
from tts_trainer.data.check.findings import quote
from tts_trainer.data.corpus import Corpus
from tts_trainer.data.folder import progress, short_digest
from tts_trainer.data.settings import full_path
from tts_trainer.data.texts import text_lines
from tts_trainer.engine.devices.hardware import host_memory_reused, tuned_torch
from tts_trainer.engine.launch.status import Heartbeat
from tts_trainer.engine.monitoring import closing
from tts_trainer.engine.state.budget import Clock
from tts_trainer.errors import DataError, TrainerError, UserError
from tts_trainer.files import atomic_write, write_text
from tts_trainer.storage.run_folder import RunFolder
from tts_trainer.text.languages import code_of
from tts_trainer.voice import Voice

logger = logging.getLogger(__name__)
Train = Callable[[TrainConfig, Sequence[Callback]], bool]  # returns whether the run has finished
SHIPPED_TEXTS = ROOT / "conf" / "texts"  # LANGUAGE.txt
LONGEST_TEXT = 300  # characters, which take about 20 s to say
FEWEST_TEXTS = 50  # are read even if that overruns the budget
SHARED_KEYS = ("accelerator", "devices", "strategy", "deterministic", "stall_seconds", "max_time")  # of `trainer`


@dataclass
class TeacherState:
    """What a later command must know of the teacher's work."""

    path: Path
    corpus: str  # the fingerprint of the recordings
    clock: Clock
    is_trained: bool = False

    @classmethod
    def read(cls, path: Path, corpus: str, began: float) -> "TeacherState":
        if not path.exists():
            return cls(path, corpus, Clock(began))
        try:
            stored = json.loads(path.read_bytes())
            return cls(path, stored["corpus"], Clock.from_state(stored, began), stored["is_trained"])
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{path} is damaged. Delete it: only the count of the time used is lost.") from error

    def write(self) -> None:
        contents = {"corpus": self.corpus, "is_trained": self.is_trained, **self.clock.state_dict()}
        write_text(self.path, json.dumps(contents))


def teach(
    config: TrainConfig, recordings: Corpus, device: torch.device, heartbeat: Heartbeat, began: float, train: Train
) -> Clock | None:
    """Does what is left of the teacher's work. Returns the time used, or None if trainer.max_time came first."""
    folder, teacher = RunFolder(config.run_path), config.teacher
    state = TeacherState.read(folder.teacher_state, recordings.fingerprint, began)
    if state.corpus != recordings.fingerprint and not config.data.accept_changes:
        raise DataError(
            f"The corpus has changed since the teacher in {folder.teacher} began. Put it back, or choose another "
            "run_dir. To go on with that teacher, add data.accept_changes=true."
        )
    state.corpus = recordings.fingerprint

    def tick(*_: object) -> None:
        heartbeat.beat()
        state.write()

    tick()
    if folder.teacher_speech.exists():
        return state.clock
    texts = _texts(config, recordings)  # a mistake in them is told before the teacher trains
    folder.write_config(asdict(config))  # so that run_dir alone resumes
    if not (teacher.voice or state.is_trained):
        own = _teacher_config(config, folder.teacher)
        logger.info("First the teacher learns the recordings, in a run of %s.", teacher.recipe)
        try:
            with RunFolder(folder.teacher).claimed(), log_levels({closing.__name__: logging.WARNING}):
                state.is_trained = train(own, [LambdaCallback(on_train_batch_end=tick)])
        except TrainerError as error:
            raise type(error)(f"The teacher's run failed. {error}") from error
        heartbeat.beat(step=None, clips=[], saved_step=0, splits=0)
        tick()
        if not state.is_trained:
            return None

    with working_on("loading the teacher"), heartbeat.while_alive():
        voice = Voice.load(teacher.voice or folder.teacher, device, config.allow)
    with (
        tuned_torch([device], 1, config.trainer.deterministic, config.trainer.tf32),
        host_memory_reused(),
        torch.autocast("cpu", torch.bfloat16, enabled=device.type == "cpu" and config.trainer.precision == "bf16"),
    ):
        return state.clock if _read_aloud(config, voice, texts, recordings.own_speakers, state.clock, tick) else None


def _teacher_config(config: TrainConfig, run_dir: Path) -> TrainConfig:
    """The teacher's recipe, on the run's device and corpus. So both hold out the same recordings."""
    teacher, budget = config.teacher, config.trainer.budget
    own = train_settings(load_config(teacher.recipe, teacher.overrides))
    shared = {key: getattr(config.trainer, key) for key in SHARED_KEYS}
    if budget and not own.origin.names("trainer.budget"):
        shared["budget"] = teacher.training_share * float(budget)
    text = {key: getattr(config.text, key) for key in ("language", "lexicon") if config.origin.names(f"text.{key}")}
    given = [*own.origin.given, "data", *(f"trainer.{key}" for key in shared), *(f"text.{key}" for key in text)]
    own = replace(own, run_dir=str(run_dir), seed=config.seed, data=replace(config.data, extra_texts=None))
    return own.updated("trainer", **shared).updated("text", **text).updated("origin", given=given)


def _texts(config: TrainConfig, recordings: Corpus) -> list[str]:
    """Returns the user's texts and the shipped ones in turn, and then the corpus's. None is held out for validation."""
    data, tokenizer, extra = config.data, recordings.tokenizer, list[str]()
    if data.extra_texts:
        lines = dict(text_lines(path := full_path(data.extra_texts), data, tokenizer))
        if long := [place for place, text in lines.items() if len(text) > LONGEST_TEXT]:
            logger.warning("Left out %d text(s) of over %d characters, such as %s.", len(long), LONGEST_TEXT, long[0])
        if not (extra := [text for text in lines.values() if len(text) <= LONGEST_TEXT]):
            raise DataError(f"There is no text to use in {path}. Put a sentence on each line.")
        random.Random(config.seed).shuffle(extra)
    path = SHIPPED_TEXTS / f"{code_of(tokenizer.language)}.txt"
    shipped = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    if not (extra or shipped):
        logger.warning("The teacher has only the corpus's texts to read. Give it more with data.extra_texts=FILE.")
    recorded, held_out = (
        [clips.text(index) for index in range(len(clips))] for clips in (recordings.train, recordings.validation)
    )
    texts = dict.fromkeys([*(text for pair in zip_longest(extra, shipped) for text in pair if text), *recorded])
    return [text for text in texts if text not in held_out]


def _read_aloud(
    config: TrainConfig,
    voice: Voice,
    texts: Sequence[str],
    names: Sequence[str],
    clock: Clock,
    tick: Callable[[], None],
) -> bool:
    """Has the speakers read in turn, until there is enough speech or the teacher's share of the budget is used.

    Returns False if trainer.max_time comes first.
    """
    listing, teacher, trainer = RunFolder(config.run_path).teacher_speech, config.teacher, config.trainer
    due = (teacher.training_share + teacher.reading_share) * float(trainer.budget or math.inf)
    has_one_speaker = len(names) == len(voice.speakers) == 1  # whose name then does not matter
    rows, failures, seconds = list[str](), list[str](), 0.0
    with progress("Reading aloud", len(texts)) as advance:
        for number, (text, name) in enumerate(zip(texts, cycle(names))):
            path = listing.with_name(f"{number:05d}_{short_digest(ascii((name, text)).encode())[:8]}.flac")
            if seconds >= 60 * teacher.minutes or (clock.used > due and number >= FEWEST_TEXTS and not path.exists()):
                break
            if time.time() - clock.began > float(trainer.max_time or math.inf):
                return False
            advance()
            if not path.exists():
                try:
                    speaker, seed = None if has_one_speaker else name, config.seed + number
                    wave = voice.synthesize(text, speaker, seed=seed, markdown=False)
                except UserError as error:
                    failures.append(f"{quote(text)}: {error}")
                    continue
                with atomic_write(path) as file:
                    file.write(encode_audio(wave, voice.sample_rate, path.suffix))
                tick()
            rows.append(json.dumps({"audio": path.name, "speaker": name, "text": text}) + "\n")
            seconds += soundfile.info(path).duration
    if len(failures) > len(rows):
        raise DataError(f"The teacher cannot say most of its texts, such as {failures[0]}")
    if failures:
        logger.warning("The teacher could not say %d text(s), such as %s", len(failures), failures[0])
    logger.info("The teacher has read %d of %d texts, which make %.1f min.", len(rows), len(texts), seconds / 60)
    write_text(listing, "".join(rows))
    return True
