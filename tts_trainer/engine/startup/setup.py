"""From a config to the objects of a run."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from tts_trainer.build import TARGET, build, import_class, takes_key
from tts_trainer.config.origin import differing
from tts_trainer.config.settings import TrainConfig
from tts_trainer.contract import LANGUAGE, InputLimits, Objective
from tts_trainer.data.corpus import Corpus
from tts_trainer.engine.startup.conditions import asked_columns, settled_conditions
from tts_trainer.errors import ConfigError
from tts_trainer.randomness import seeded
from tts_trainer.voice import check_options
from tts_trainer.voice_files import VoiceDescription, build_model, derived_facts, model_class

logger = logging.getLogger(__name__)


def input_limits(config: TrainConfig) -> InputLimits:
    """What the recipe can train on. This also finds the model's mistakes, before any corpus is read."""
    facts = derived_facts(config.audio, symbols=range(256), speakers=["a", "b"])
    facts["limits_only"] = True  # a pretrained part then loads nothing
    limits = _build_objective(config, _model_spec(config), facts).limits()
    return replace(limits, conditions=asked_columns(config.model))


def describe_voice(
    config: TrainConfig, corpus: Corpus, base: VoiceDescription | None, resumes: bool
) -> VoiceDescription:
    """`base` is the voice of init_from, or of the checkpoint from which the run `resumes`."""
    tokenizer, speakers = corpus.tokenizer.to_dict(), list(corpus.speakers)
    model = _model_spec(config)
    if left_out := differing({"model": _without_conditions(config.model)}, {"model": model}):
        logger.info("Left out, since your classes do not take them: %s.", ", ".join(left_out))
    if conditions := settled_conditions(config, corpus, base, resumes):
        model = model_class(model).with_conditions(model, conditions)
    labels = {name: table for name, table in corpus.labels.items() if name not in (*conditions, LANGUAGE)}
    return VoiceDescription(config.family, config.audio, model, tokenizer, speakers, config.synthesis, labels=labels)


def build_objective(config: TrainConfig, voice: VoiceDescription) -> Objective:
    """The model and its objective, with the initial weights that the seed determines."""
    return _build_objective(config, voice.model, voice.facts())


def _build_objective(config: TrainConfig, spec: Mapping[str, Any], facts: Mapping[str, Any]) -> Objective:
    with seeded(torch.device("cpu"), config.seed):
        model = build_model(spec, facts)
        resolve = _class_for_init_from if config.init_from else import_class
        objective = build(config.objective, "objective", {**facts, "model": model}, resolve)
    if not isinstance(objective, Objective):
        raise ConfigError("objective._target_ must name a subclass of tts_trainer.contract.Objective.")
    check_options(model, config.synthesis)
    return objective


def _model_spec(config: TrainConfig) -> dict[str, Any]:
    """Returns `config.model` without the keys that a user's network inherits from the one it replaces, and lacks."""

    def pruned(spec: Mapping[str, Any], where: str) -> dict[str, Any]:
        target = str(spec.get(TARGET, "tts_trainer."))
        is_replacement = where != "model" and not target.startswith("tts_trainer.")
        return {
            key: pruned(item, f"{where}.{key}") if isinstance(item, Mapping) else item
            for key, item in spec.items()
            if not is_replacement or config.origin.names(f"{where}.{key}") or takes_key(import_class(target), key)
        }

    return pruned(_without_conditions(config.model), "model")


def _without_conditions(model: Mapping[str, Any]) -> dict[str, Any]:
    """A config only lists their columns. The model is given their tables, once the corpus has been read."""
    return {key: item for key, item in model.items() if key != "conditions"}


def _class_for_init_from(path: str) -> type:
    kind = import_class(path)
    return kind.for_init_from() if issubclass(kind, Objective) else kind
