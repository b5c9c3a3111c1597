"""`model.conditions` at a run's start: from the columns that were asked for to the tables of the model."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tts_trainer.build import TARGET, parameters_of, takes_key
from tts_trainer.config.recipes import ROOT, read_yaml
from tts_trainer.config.settings import TrainConfig
from tts_trainer.contract import LANGUAGE, SPEAKER_EMBEDDING, SpeechModel
from tts_trainer.data.check.checks import Utterance
from tts_trainer.data.check.survey import Survey
from tts_trainer.data.corpus import Corpus
from tts_trainer.data.extras import Computed
from tts_trainer.errors import ConfigError
from tts_trainer.evaluation.scoring import read_reference
from tts_trainer.nn.conditions import Conditions, SpeakerTable
from tts_trainer.speaking.embeddings import SpeakerEncoder
from tts_trainer.voice_files import VoiceDescription, model_class

logger = logging.getLogger(__name__)
CLIPS_FOR_A_MEAN = 16  # of each speaker


def asked_columns(model: Mapping[str, Any]) -> tuple[str, ...]:
    """Returns the columns that the corpus must have. It knows its languages without being asked."""
    names = model.get("conditions") or []
    if not isinstance(names, list) or not all(isinstance(name, str) and name.isidentifier() for name in names):
        raise ConfigError(f"model.conditions must list columns with one-word names, such as [emotion], not {names}.")
    if taken := set(names) & set(read_yaml(ROOT / "conf" / "verbs" / "synthesize.yaml")) - {LANGUAGE}:
        raise ConfigError(f"model.conditions has {min(taken)!r}, which is a key of `synthesize`. Rename the column.")
    if names and not _takes_conditions(model):
        raise ConfigError(f"model.conditions needs {model[TARGET]} to take `conditions`, and its synthesis `offset`.")
    return tuple(name for name in dict.fromkeys(names) if name != LANGUAGE)


def _takes_conditions(model: Mapping[str, Any]) -> bool:
    kind = model_class(model)
    options = parameters_of(kind, "synthesize") | parameters_of(kind, "synthesize_passage")
    return takes_key(kind, "conditions") and "offset" in options


def settled_conditions(config: TrainConfig, corpus: Corpus, base: VoiceDescription | None, resumes: bool) -> Conditions:
    """Returns those of the voice that the run continues, then the new ones. Only a new run gains the language."""
    kept = base.conditions if base and base.family == config.family else {}
    read = list(corpus.limits.conditions)
    by_default = config.model.get("conditions", []) != [] and not resumes and LANGUAGE not in config.data.extras
    if LANGUAGE in kept or (by_default and LANGUAGE in corpus.labels and _takes_conditions(config.model)):
        read.append(LANGUAGE)
    conditions, first = dict(kept), corpus.train.batch([0]).extras if read else {}
    for name in read:
        conditions[name] = first[name].numel() if first[name].is_floating_point() else corpus.labels[name]
        if name in kept and _described(kept[name], 0) != _described(conditions[name], 0):
            raise ConfigError(
                f"The voice's {name} takes {_described(kept[name])}, and the corpus has {_described(conditions[name])}."
            )
    for name, kind in conditions.items():
        unread = "" if name in read else ". It is not in model.conditions, so every clip counts as its default"
        logger.info("The condition %s takes %s%s.", name, _described(kind), unread)
    return conditions


def _described(kind: Any, most: int = 12) -> str:
    if isinstance(kind, int):
        return f"{kind} number(s)"
    return f"the names {', '.join([*kind[:most], *['...'][: len(kind) > most]])}"


def note_vectors(model: SpeechModel, corpus: Corpus) -> None:
    """Gives the model each speaker's usual vector, for every condition that takes vectors."""
    if not (table := SpeakerTable.find(model)):
        return
    for name in set(table.vector_columns) & set(corpus.limits.conditions):
        by_speaker = {}
        for speaker in np.unique(corpus.train.speakers).tolist():
            indices = np.flatnonzero(corpus.train.speakers == speaker)[:CLIPS_FOR_A_MEAN].tolist()
            by_speaker[speaker] = corpus.train.batch(indices).extras[name].reshape(len(indices), -1)
        table.note_vectors(name, by_speaker)


def embed_speakers(survey: Survey) -> None:
    """Gives each clip the column `speaker_embedding`, by the encoder that synthesis applies to a `reference`."""
    encoder, clips = SpeakerEncoder(), survey.utterances

    def embed(clips: list[Utterance]) -> Iterator[str]:
        for clip in clips:
            vector = encoder.embed(read_reference(clip, survey.cache).wave, survey.cache.sample_rate)
            yield str(vector.astype(float).round(4).tolist())

    def key(clip: Utterance) -> str:
        return f"{clip.facts.entry.digest} {clip.facts.entry.cut}"

    arrays = survey.folder.remembered("speaker embeddings", clips, key, embed, Computed.of)
    for clip, array in zip(clips, arrays, strict=True):
        clip.row.extras = {**(clip.row.extras or {}), SPEAKER_EMBEDDING: array}
