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
from functools import partial
from itertools import chain, cycle, pairwise, zip_longest
from pathlib import Path

import numpy as np
import regex
import soundfile
import torch
from lightning.pytorch.callbacks import Callback, LambdaCallback
from omegaconf import OmegaConf

from tts_trainer.audio.io import encode_audio
from tts_trainer.config.compose import ROOT, load_config, train_settings
from tts_trainer.config.origin import leaves
from tts_trainer.config.overrides import escaped
from tts_trainer.config.settings import TrainConfig
from tts_trainer.console import log_levels, working_on
from tts_trainer.data.check.findings import quote
from tts_trainer.data.corpus import Corpus
from tts_trainer.data.folder import progress, short_digest
from tts_trainer.data.texts import texts_to_read_aloud
from tts_trainer.engine.devices.hardware import host_memory_reused, tuned_torch
from tts_trainer.engine.launch.status import Heartbeat
from tts_trainer.engine.monitoring import closing
from tts_trainer.engine.state.budget import Clock
from tts_trainer.errors import ConfigError, DataError, TrainerError, UserError
from tts_trainer.files import atomic_write, write_text
from tts_trainer.speaking.timings import Word
from tts_trainer.storage.run_folder import RunFolder
from tts_trainer.text.languages import code_of
from tts_trainer.voice import Voice

logger = logging.getLogger(__name__)
Train = Callable[[TrainConfig, Sequence[Callback]], bool]  # returns whether the run has finished
SHIPPED_TEXTS = ROOT / "conf" / "texts"  # LANGUAGE.txt
FEWEST_TEXTS = 50  # are read even if that overruns the budget
SHORT_TEXT = 25  # characters. A shorter one is read after a carrier sentence
STEPS_A_TICK = 20  # between two notes of the time used, since each waits for the disk
SHARED_KEYS = (  # which the teacher's run takes from this one
    *("seed", "speaker_encoder", "text.language", "text.check_language", "text.lexicon"),
    *("trainer.accelerator", "trainer.devices", "trainer.strategy", "trainer.deterministic", "trainer.precision"),
    *("trainer.max_time", "checkpoint.every_minutes"),
)


@dataclass
class TeacherState:
    """What a later command must know of the teacher's work."""

    clock: Clock
    sources: str = ""  # a digest of the recordings and the texts
    settings: str = ""  # and one of the keys that decide its speech
    is_trained: bool = False

    @classmethod
    def read(cls, path: Path, began: float) -> "TeacherState":
        try:
            stored = json.loads(path.read_bytes())
            return cls(**{**stored, "clock": Clock.from_state(stored["clock"], began)})
        except FileNotFoundError:
            return cls(Clock(began))
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{path} is not the record of a teacher's work. Choose another run_dir.") from error

    def write(self, path: Path) -> None:
        write_text(path, json.dumps({**vars(self), "clock": self.clock.state_dict()}))


def teach(
    config: TrainConfig, recordings: Corpus, device: torch.device, heartbeat: Heartbeat, began: float, train: Train
) -> Clock | None:
    """Does what is left of the teacher's work. Returns the time used, or None if trainer.max_time came first."""
    folder, teacher, texts = RunFolder(config.run_path), config.teacher, _texts(config, recordings)
    state = _continued_state(config, _digest(recordings.fingerprint, texts), began)

    def tick(step: int = 0) -> None:
        if step % STEPS_A_TICK == 0:
            heartbeat.beat()
            state.write(folder.teacher_state)

    tick()
    if folder.teacher_speech.exists():
        return state.clock
    folder.write_config(asdict(config))  # so that run_dir alone resumes
    if not (teacher.voice or state.is_trained):
        own = _teacher_config(config, folder.teacher)
        logger.info("First the teacher learns the recordings, in a run of %s.", teacher.recipe)
        keep_time = LambdaCallback(on_train_batch_end=lambda loop, *_: tick(loop.global_step))
        try:
            with RunFolder(folder.teacher).claimed(), log_levels({closing.__name__: logging.WARNING}):
                state.is_trained = train(own, [keep_time])
        except TrainerError as error:
            advice = "To train with no teacher, give the whole first command with choices.teacher=none."
            raise type(error)(f"The teacher's run failed. {error}\n{advice}") from error
        heartbeat.beat(step=None, clips=[], saved_step=0, splits=0)
        tick()
        if not state.is_trained:
            return None

    logger.info("Now the teacher reads aloud, into %s.", folder.teacher_speech.parent)
    with working_on("loading the teacher"), heartbeat.while_alive():
        voice = Voice.load(teacher.voice or folder.teacher, device, config.allow)
    with (
        tuned_torch([device], 1, config.trainer.deterministic, config.trainer.tf32),
        host_memory_reused(),
        torch.autocast("cpu", torch.bfloat16, enabled=device.type == "cpu" and config.trainer.precision == "bf16"),
    ):
        return state.clock if _read_aloud(config, voice, texts, recordings.own_speakers, state.clock, tick) else None


def _continued_state(config: TrainConfig, sources: str, began: float) -> TeacherState:
    """Refuses to go on with work that was begun for another run than this one."""
    folder, settings = RunFolder(config.run_path), _digest(config.teacher, config.seed, config.trainer.budget)
    state = TeacherState.read(folder.teacher_state, began)
    if not any(chain(folder.teacher.glob("checkpoints/*.ckpt"), folder.teacher_speech.parent.glob("*.flac"))):
        return TeacherState(state.clock, sources, settings)
    since = f"changed since the teacher in {folder.teacher} began. Put that back, or choose another run_dir."
    if state.settings != settings:
        raise ConfigError(f"teacher.*, seed or trainer.budget has {since}")
    if state.sources != sources and not config.data.accept_changes:
        raise DataError(f"The corpus or data.extra_texts has {since} To keep its work, add data.accept_changes=true.")
    return replace(state, sources=sources)


def _digest(*values: object) -> str:
    return short_digest(json.dumps(values, sort_keys=True, default=vars).encode())


def _teacher_config(config: TrainConfig, run_dir: Path) -> TrainConfig:
    """The teacher's recipe, on the run's device and corpus. So both hold out the same recordings."""
    values = dict(leaves(asdict(config)))
    shared = {key: values[key] for key in SHARED_KEYS}
    if config.trainer.budget:
        shared["trainer.budget"] = config.teacher.training_share * float(config.trainer.budget)
    own = load_config(config.teacher.recipe)
    for key, value in [*shared.items(), *leaves(config.teacher.overrides)]:
        OmegaConf.update(own, key, escaped(value), force_add=True)
    settings = replace(train_settings(own), run_dir=str(run_dir), data=replace(config.data, extra_texts=None))
    given = [*shared, *dict(leaves(config.teacher.overrides)), "data"]  # also those that equal the recipe's
    return settings.updated("origin", given=given)


def _texts(config: TrainConfig, recordings: Corpus) -> list[str]:
    """Returns the user's texts and the shipped ones in turn, and then the corpus's. None is held out for validation."""
    tokenizer = recordings.tokenizer
    random.Random(config.seed).shuffle(extra := texts_to_read_aloud(config.data, tokenizer))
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
    rows, failures, seconds, carrier = list[str](), list[str](), 0.0, _carrier(texts)
    with progress("Reading aloud", len(texts)) as advance:
        for number, (text, name) in enumerate(zip(texts, cycle(names))):
            path = listing.with_name(f"{number:05d}_{_digest(name, text)[:8]}.flac")
            if seconds >= 60 * teacher.minutes or (clock.used > due and number >= FEWEST_TEXTS and not path.exists()):
                break
            if time.time() - clock.began > float(trainer.max_time or math.inf):
                return False
            advance()
            if not path.exists():
                try:
                    wave = _say(voice, text, carrier, None if has_one_speaker else name, config.seed + number)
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


def _carrier(texts: Sequence[str]) -> str:
    """Returns the shortest plain statement that is not itself a short text, without its full stop, or else ""."""
    plain = (text[:-1] for text in texts if len(text) > SHORT_TEXT and regex.fullmatch(r"[\p{L}\p{M} ]+[.。।]", text))
    return min(plain, key=len, default="")


def _say(voice: Voice, text: str, carrier: str, speaker: str | None, seed: int) -> np.ndarray:
    """Kokoro normalises over a whole sentence, and so adds sounds around a short one. That follows the carrier."""
    say = partial(voice.synthesize, speaker=speaker, seed=seed, markdown=False)
    words, rate = list[Word](), voice.sample_rate
    if len(text) < SHORT_TEXT and carrier and ":" in voice.tokenizer.symbols:
        wave = say(f"{carrier}: {text}", on_word=words.append)
        for before, after in pairwise(words):
            if before.word.endswith(":"):  # the sound runs a little ahead of the times
                frames = range(max(0, round((before.end - 0.1) * rate)), round(after.start * rate), size := rate // 50)
                quietest = min(frames, key=lambda start: wave[start : start + size].var())
                return np.pad(wave[quietest:], (rate // 5, 0))  # the silence with which any other text begins
    return say(text)
