"""Measuring what a recipe's choices depend on: the voice in `init_from`, the corpus and the device."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from tts_trainer.audio.pitch import track_pitch
from tts_trainer.build import TARGET, import_class
from tts_trainer.config.settings import TrainConfig
from tts_trainer.console import PACKAGE_LOGGER
from tts_trainer.data.corpus import Corpus
from tts_trainer.engine.startup.corpus import open_corpus
from tts_trainer.engine.startup.inheritance import inherit, open_trusted
from tts_trainer.errors import DataError
from tts_trainer.randomness import seeded
from tts_trainer.situation import Situation
from tts_trainer.voice_files import MODEL_PREFIX, StoredVoice

SPEAKERS_TRIED, CLIPS_TRIED, SENTENCES_SPOKEN, TOKENS_SPOKEN = 8, 12, 2, 150
PITCH_HOP = 256


def find_situation(config: TrainConfig) -> Situation | None:
    """None for a voice of another family, or a corpus that the run is about to refuse with its report."""
    with _hushed():  # the run itself opens both again, and says the same
        voice = open_trusted(config)
        base = voice.description
        if base.family != config.family:
            return None
        inherited = inherit(config, base)
        try:
            corpus = open_corpus(inherited, base, {})
        except DataError:
            return None
    symbols = base.tokenizer["symbols"]
    compares_pitch = getattr(import_class(config.choices[TARGET]), "compares_pitch", True)
    return Situation(
        on_gpu=config.trainer.accelerator != "cpu" and torch.cuda.device_count() > 0,
        cpu_has_bf16=torch.cpu._is_avx512_bf16_supported(),
        budget=float(config.trainer.budget) if config.trainer.budget else None,
        given=[*config.origin.given, *(config.origin.written or ()), *config.origin.parts],
        objective=config.objective,
        model=base.model,
        sample_rate=base.audio["sample_rate"],
        untrained=base.untrained,
        networks=sorted({key.partition(".")[0] for key in voice.weights if not key.startswith(MODEL_PREFIX)}),
        voice_language=base.tokenizer["language"],
        voice_pitches=_voice_pitches(voice, corpus) if compares_pitch else [],
        corpus_language=corpus.tokenizer.language,
        corpus_pitches=_corpus_pitches(corpus) if compares_pitch else [],
        corpus_seconds=corpus.train.seconds,
        new_symbols=corpus.tokenizer.symbols[len(symbols) :],
    )


def _corpus_pitches(corpus: Corpus) -> list[float]:
    clips, pitches = corpus.train, []
    for speaker in _spread(np.unique(clips.speakers).tolist(), SPEAKERS_TRIED):
        indices = _spread(np.flatnonzero(clips.speakers == speaker).tolist(), CLIPS_TRIED)
        pitches += _median_pitch((clips.batch([index]).waves[0] for index in indices), corpus.limits.sample_rate)
    return pitches


@torch.no_grad()
def _voice_pitches(voice: StoredVoice, corpus: Corpus) -> list[float]:
    """It speaks texts of the corpus at the run's rate, on the CPU, so that every rank finds the same."""
    base, pitches = voice.description, []
    clips = [corpus.train[index] for index in _spread(range(len(corpus.train)), SENTENCES_SPOKEN)]
    texts = [torch.tensor(clip.tokens[:TOKENS_SPOKEN]) for clip in clips]
    known = [tokens[tokens < len(base.tokenizer["symbols"])] for tokens in texts]
    with seeded(torch.device("cpu"), 0):
        model = base.build_model().eval()
        model.load_state_dict(voice.model_weights(), strict=False)  # synthesis needs nothing that is untrained
        for speaker in _spread(range(len(base.speakers)), SPEAKERS_TRIED):
            waves = (model.synthesize(tokens, speaker) for tokens in known if len(tokens))
            pitches += _median_pitch(waves, corpus.limits.sample_rate)
    return pitches


def _median_pitch(waves: Iterable[torch.Tensor], sample_rate: int) -> list[float]:
    """Empty if nothing is voiced."""
    voiced = [hertz for wave in waves for hertz in track_pitch(wave.numpy(), sample_rate, PITCH_HOP) if hertz]
    return [float(np.median(voiced))] if voiced else []


def _spread(items: Sequence[int], most: int) -> Sequence[int]:
    return items[:: -(-len(items) // most)]


@contextmanager
def _hushed() -> Iterator[None]:
    """Keeps the lines that show that slow work goes on, which are no records of a logger."""
    loggers = [PACKAGE_LOGGER.getChild(name) for name in ("data", "published", "text")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
