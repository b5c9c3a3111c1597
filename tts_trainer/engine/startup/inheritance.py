"""What a run takes over from the voice that it starts from."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tts_trainer.build import NETWORK_PACKAGES, TARGET, import_class, parameter_names, targets_in, trusted_resolver
from tts_trainer.config.compose import find_recipes, load_config, to_plain
from tts_trainer.config.settings import TrainConfig
from tts_trainer.contract import InputLimits, SpeechModel
from tts_trainer.errors import ConfigError
from tts_trainer.published import open_voice
from tts_trainer.text.tokenizer import Tokenizer
from tts_trainer.voice_files import MODEL_PREFIX, StoredVoice, VoiceDescription

logger = logging.getLogger(__name__)
Spec = Mapping[str, Any]


def open_initial(config: TrainConfig, for_training: bool = True) -> tuple[TrainConfig, StoredVoice]:
    """Returns the config of a new run from `init_from`, and that voice without the parts that the run replaces."""
    voice = open_trusted(config, for_training)
    base = voice.description
    config = inherit(config, base)
    if base.family != config.family:
        return config, voice
    logger.warning(
        "init_from decides the model and the audio settings. Of model.*, only your own classes count, and what you "
        "override in a bundled recipe."
    )
    replaced = tuple(_replaced_parts(base.model, config.model, MODEL_PREFIX))
    for part in replaced:
        logger.warning("%s is of another class than in init_from, so it starts fresh.", part.rstrip("."))
    weights = {key: tensor for key, tensor in voice.weights.items() if not key.startswith(replaced)}
    return config, replace(voice, weights=weights)


def open_trusted(config: TrainConfig, for_training: bool = True) -> StoredVoice:
    """The voice in `init_from`. It may name only this package's networks, and what the config names or allows."""
    voice = open_voice(str(config.init_from), for_training)
    resolve = trusted_resolver([*config.allow, *targets_in(config.model)])
    for target in targets_in(voice.description.model):
        resolve(target)
    return voice


def inherit(config: TrainConfig, base: VoiceDescription) -> TrainConfig:
    """The architecture, audio settings and token convention of a voice of the same family, under the user's changes."""
    if base.family != config.family:
        return config
    replaces = getattr(import_class(str(config.objective.get(TARGET))), "replaces", ())
    usual = {name: part for name, part in _as_the_recipe_has_it(config).items() if name not in replaces}
    merged = _merged(base.model, config.model, usual)
    model = _model_class(merged).adapt_inherited_config(merged, config.model)
    text = replace(config.text, convention=base.tokenizer["convention"]).settled(base.tokenizer)
    audio = {**base.audio, "sample_rate": config.init_sample_rate or base.audio["sample_rate"]}
    return replace(config, size=None, model=model, audio=audio, text=text)


def inherited_tables(base: VoiceDescription | None, limits: InputLimits) -> dict[str, Any]:
    """For the corpus check, so that the rows of the voice's tables keep their ids."""
    if base is None:
        return {}
    kept = limits.multi_speaker and _model_class(base.model).has_speaker_table(base.model)
    speakers: Sequence[str] = base.speakers if kept else ()
    return {"tokenizer": Tokenizer.from_dict(base.tokenizer), "speakers": speakers}


def _as_the_recipe_has_it(config: TrainConfig) -> Spec:
    """The model before the user's overrides. In a recipe or size of their own, changes cannot be told from defaults."""
    if config.size is None or config.recipe not in find_recipes():
        return config.model
    try:
        return dict(to_plain(load_config(config.recipe, [f"size={config.size}"]))["model"])
    except ConfigError:
        return config.model


def _merged(stored: Spec, own: Spec, usual: Spec) -> dict[str, Any]:
    """The stored part, with the classes and values of `own` that are the user's choice and not `usual`."""
    merged = dict(stored)
    target = own.get(TARGET)
    if target and target != stored.get(TARGET):
        if target == usual.get(TARGET) and target.startswith(NETWORK_PACKAGES):
            return merged
        if not _is_subclass(own, stored):
            return dict(own)
        known = parameter_names(import_class(stored[TARGET]))
        merged |= {key: value for key, value in own.items() if key not in known}
    for key, value in own.items():
        if isinstance(value, Mapping) and isinstance(stored.get(key), Mapping):
            merged[key] = _merged(stored[key], value, usual.get(key) or {})
        elif isinstance(value, Mapping) and key in usual and key not in stored:
            continue  # a network that the recipe has and the voice lacks is for the family to graft
        elif value != usual.get(key):
            merged[key] = value
    return merged


def _replaced_parts(stored: Spec, own: Spec, prefix: str) -> Iterator[str]:
    for key, part in own.items():
        if isinstance(part, Mapping) and isinstance(old := stored.get(key), Mapping) and TARGET in part:
            yield from _replaced_parts(old, part, f"{prefix}{key}.") if _is_subclass(part, old) else [f"{prefix}{key}."]


def _is_subclass(own: Spec, stored: Spec) -> bool:
    return TARGET in stored and issubclass(import_class(own[TARGET]), import_class(stored[TARGET]))


def _model_class(spec: Spec) -> type[SpeechModel]:
    if not issubclass(kind := import_class(str(spec.get(TARGET))), SpeechModel):
        raise ConfigError("model._target_ must name a subclass of tts_trainer.contract.SpeechModel.")
    return kind
