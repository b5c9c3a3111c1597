"""A recipe's `choices`: a new run looks at its voice, corpus and device, and picks one option for each topic."""

import logging
import math

import torch

from tts_trainer.build import TARGET, import_class
from tts_trainer.config.resolve import asked_choices
from tts_trainer.config.settings import TrainConfig
from tts_trainer.console import working_on
from tts_trainer.contract import Situation
from tts_trainer.engine.startup.corpus import open_recordings
from tts_trainer.engine.startup.init_from import inherit
from tts_trainer.errors import DataError
from tts_trainer.voice_files import MODEL_PREFIX, StoredVoice

logger = logging.getLogger(__name__)


def choose(config: TrainConfig, voice: StoredVoice | None) -> dict[str, str]:
    """Returns the option for each topic, and prints the reasons. Without a voice that suits them, none is chosen."""
    if not (asked := asked_choices(config)):
        return {}
    if voice is None:
        logger.warning("The recipe %s is meant for a voice in init_from. This run starts from nothing.", config.recipe)
        return {}
    with working_on("comparing the voice with the corpus"):
        situation = find_situation(config, voice)
    if situation is None:
        return {}
    chooser, lines = import_class(config.choices[TARGET])(situation), []
    chosen: dict[str, str] = {}
    for topic, name in asked.items():
        chosen[topic], reason = getattr(chooser, topic)(chosen) if name == "auto" else (name, "as asked")
        lines.append(f"  {f'choices.{topic}={chosen[topic]}':<32}{reason}")
    logger.info("Chosen for this run, under any key that you gave:\n%s", "\n".join(lines))
    return chosen


def find_situation(config: TrainConfig, voice: StoredVoice) -> Situation | None:
    """Returns None for a voice of another family, or a corpus that the run is about to refuse with its report."""
    base = voice.description
    if base.family != config.family:
        return None
    try:
        corpus = open_recordings(inherit(config, base), base)
    except DataError:
        return None
    return Situation(
        on_gpu=config.trainer.accelerator != "cpu" and torch.cuda.device_count() > 0,
        cpu_has_bf16=torch.cpu._is_avx512_bf16_supported(),
        given=[*config.origin.given, *(config.origin.written or ()), *config.origin.parts],
        objective=config.objective,
        model=base.model,
        untrained=base.untrained,
        networks=sorted({key.partition(".")[0] for key in voice.weights if not key.startswith(MODEL_PREFIX)}),
        voice_language=base.tokenizer["language"],
        corpus_language=corpus.tokenizer.language,
        corpus_seconds=corpus.train.seconds,
        new_symbols=corpus.tokenizer.symbols[len(base.tokenizer["symbols"]) :],
        takes_plain_text=corpus.tokenizer.frontend in ("espeak", "characters")
        and not (corpus.limits.conditions or config.data.extras),
        max_steps=config.trainer.max_steps,
        budget=float(config.trainer.budget or math.inf),
    )
