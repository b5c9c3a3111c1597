"""`init_from`: what a new run takes over from a voice, with an account of every tensor."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import reduce
from operator import ge
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import type_before_parametrizations

from tts_trainer.build import NETWORK_PACKAGES, TARGET, import_class, parameters_of, targets_in, trusted_resolver
from tts_trainer.config.compose import find_recipes, load_config, to_plain
from tts_trainer.config.origin import differing
from tts_trainer.config.resolve import ABSENT, are_sections, overlay
from tts_trainer.config.settings import TrainConfig
from tts_trainer.contract import Fresh, Objective
from tts_trainer.engine.step.optim import Timeline
from tts_trainer.errors import ConfigError
from tts_trainer.nn.conditions import SpeakerTable
from tts_trainer.nn.layers import SymbolLogits
from tts_trainer.published import open_voice
from tts_trainer.text.phones import nearest_phones
from tts_trainer.text.settings import PHONETIC
from tts_trainer.text.tokenizer import Tokenizer
from tts_trainer.voice_files import MODEL_PREFIX, StoredVoice, VoiceDescription, model_class

logger = logging.getLogger(__name__)
Spec = Mapping[str, Any]
CLICKS, COMMON_PHONES = "ʘǀǃǂǁ", "aikmnst"


def open_initial(config: TrainConfig, voice: StoredVoice | None = None) -> tuple[TrainConfig, StoredVoice]:
    """Returns the config of a new run from `init_from`, and that voice without the parts that the run replaces."""
    voice = voice or open_trusted(config)
    base, asked = voice.description, config
    config = inherit(config, base)
    if base.family != config.family:
        return config, voice
    own, kept = ({"model": each.model, "audio": each.audio} for each in (asked, config))
    if unheeded := [key for key in differing(own, kept) if asked.origin.names(key) and _at(own, key) is not ABSENT]:
        logger.warning("The voice in init_from decides %s, so your value is not used.", ", ".join(unheeded))
    replaced = tuple(_replaced_parts(base.model, config.model, MODEL_PREFIX))
    for part in replaced:
        logger.info("%s is of another class than in init_from, so it starts fresh.", part.rstrip("."))
    weights = {key: tensor for key, tensor in voice.weights.items() if not key.startswith(replaced)}
    return config, replace(voice, weights=weights)


def open_trusted(config: TrainConfig) -> StoredVoice:
    """The voice in `init_from`. It may name only this package's networks, and what the config names or allows."""
    voice = open_voice(str(config.init_from), for_training=True)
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
    model = model_class(merged).adapt_inherited_config(merged, config.model)
    if base.conditions or "conditions" in config.model:
        asked = config.model.get("conditions")
        model["conditions"] = (list(base.conditions) or None) if asked is None else asked
    text = replace(config.text, convention=base.tokenizer["convention"])  # the corpus check settles what is `auto`
    audio = {**base.audio, "sample_rate": config.init_sample_rate or base.audio["sample_rate"]}
    return replace(config, size=None, model=model, audio=audio, text=text)


def load_initial(objective: Objective, initial: StoredVoice, config: TrainConfig, tokenizer: Tokenizer) -> Fresh:
    """Loads the weights of init_from, and returns what it did and did not bring."""
    unfinished = _unfinished_recovery(objective, initial.run, config)
    unlearnt = () if unfinished else tuple(MODEL_PREFIX + name for name in initial.description.untrained)
    weights = {name: tensor for name, tensor in initial.weights.items() if not name.startswith(unlearnt)}
    fresh = load_initial_weights(objective, weights, str(config.init_from))
    if tokenizer.frontend in (*PHONETIC, "phonemes"):
        start_new_phones(objective, weights, tokenizer.symbols)
    if unfinished:
        logger.warning("init_from was stopped before the end of %s, which this run repeats.", ", ".join(unfinished))
    return Fresh(fresh, unfinished, list(objective.pretrained_parts()))


def load_initial_weights(objective: Objective, weights: Mapping[str, Tensor], source: str) -> list[str]:
    """Returns the names left fresh. Other mismatches than these are errors.

    Tables may grow, whole networks may be new, and a class of the user's own may add weights.
    """
    own = objective.state_dict()
    weights = _without_misfits(objective, own, weights)
    growing = {name for name, module in objective.named_modules() if isinstance(module, nn.Embedding | SymbolLogits)}
    tables = {key for key in own if key.rpartition(".")[0] in growing}
    shared = [key for key in own if key in weights]
    grown = [key for key in shared if key in tables and has_more_rows(own[key], weights[key])]
    fresh, unused = [key for key in own if key not in weights], [key for key in weights if key not in own]

    loaded_networks = set(map(_network, shared))
    extended = (f"{name}.*" for name, part in objective.model.named_modules(prefix="model") if _is_users(part))
    conditions = (f"{name}.*_*" for name, part in objective.named_modules() if isinstance(part, SpeakerTable))
    optional = [*objective.optional_weights(), *extended, *conditions]
    required = [key for key in fresh if not any(fnmatchcase(key, pattern) for pattern in optional)]
    faults = [
        *(
            f"{key} is {list(weights[key].shape)} there and {list(own[key].shape)} here"
            for key in shared
            if weights[key].shape != own[key].shape and key not in grown
        ),
        *(f"{key} is missing there" for key in required if _network(key) in loaded_networks),
        *(f"{key} has no place here" for key in unused if key.startswith("model.") or _network(key) in loaded_networks),
    ]
    if faults or not shared:
        raise ConfigError(
            f"init_from={source} does not fit this model, in {len(faults)} tensor(s): {'; '.join(faults[:3])}. "
            "Use the recipe, size and parts that it was trained with."
        )

    rows = {key: with_stored_rows(own[key], weights[key].to(own[key])) for key in grown}
    objective.load_state_dict({**own, **{key: weights[key] for key in shared}, **rows})
    logger.info("Loaded from %s: %s", source, _tally(shared))
    for key in grown:
        logger.info("Grown: %s, from %d rows to %d", key, len(weights[key]), len(own[key]))
    for heading, keys in (("Left fresh", fresh), ("Not needed", unused)):
        if keys:
            logger.info("%s: %s", heading, _tally(keys))
    return fresh


@torch.no_grad()
def start_new_phones(objective: Objective, stored: Mapping[str, Tensor], symbols: Sequence[str]) -> None:
    """Gives each phone that the voice never learnt the mean row of the nearest ones that it did."""
    for key, table in objective.named_parameters():
        if key.endswith(".embedding.weight") and key in stored and len(table) == len(symbols):
            known = _learnt_rows(stored[key], symbols)
            starts = {new: near for new in symbols if new not in known and (near := nearest_phones(new, known))}
            for new, near in starts.items():
                table[symbols.index(new)] = table[[known[phone] for phone in near]].mean(0)
            if starts:
                pairs = " ".join(f"{new}={'+'.join(near)}" for new, near in starts.items())
                logger.info("Phones that %s never learnt start from the nearest that it did: %s", _network(key), pairs)


def _learnt_rows(table: Tensor, symbols: Sequence[str]) -> dict[str, int]:
    """Returns the row of each symbol that the table has learnt.

    Piper's tables list the whole IPA, whatever the language. Weight decay has shrunk the rows that were never used,
    all alike. The clicks show how far, since next to no voice has them. If they are not clearly shrunk, all rows count.
    """
    rows = {symbol: row for row, symbol in enumerate(symbols[: len(table)])}
    if not rows.keys() >= {*CLICKS, *COMMON_PHONES}:
        return rows
    norms = table.norm(dim=1)
    unused, used = (norms[[rows[phone] for phone in phones]].median() for phones in (CLICKS, COMMON_PHONES))
    return {symbol: row for symbol, row in rows.items() if used < 1.5 * unused or norms[row] > 1.2 * unused}


def _unfinished_recovery(objective: Objective, run: Spec, config: TrainConfig) -> list[str]:
    if not run or run["config"]["family"] != config.family:
        return []
    if not (phases := objective.earlier_phases(run["config"]["objective"], Fresh(**run["fresh"]))):
        return []
    trainer = run["config"]["trainer"]
    timeline = Timeline(phases, config.schedule, trainer["schedule_steps"], trainer["replans"])
    return [phase.name for phase in timeline.still_recovering(run["global_step"])]


def _as_the_recipe_has_it(config: TrainConfig) -> Spec:
    """The model before the user's overrides. In a recipe or size of their own, changes cannot be told from defaults."""
    if config.size is None or config.recipe not in find_recipes():
        return config.model
    try:
        return dict(to_plain(load_config(config.recipe, [f"size={config.size}"]))["model"])
    except ConfigError:
        return config.model


def _merged(stored: Spec, own: Spec, usual: Spec) -> dict[str, Any]:
    """Returns the stored model, with the classes and values of `own` that are the user's choice and not `usual`."""
    stored, own, usual = ({"model": spec} for spec in (stored, own, usual))

    def rule(key: str, old: Any, new: Any) -> bool | None:
        if new is ABSENT:
            return False
        if are_sections(old, new):
            target = new.get(TARGET)
            if not target or target == old.get(TARGET):
                return None
            if target == _at(usual, f"{key}.{TARGET}") and target.startswith(NETWORK_PACKAGES):
                return False
            return None if _is_subclass(new, old) else True
        part, _, name = key.rpartition(".")
        base, kind = (_at(spec, f"{part}.{TARGET}") for spec in (stored, own))
        if ABSENT not in (base, kind) and base != kind and name not in parameters_of(import_class(base)):
            return True  # only the subclass takes it
        default = _at(usual, key)
        if are_sections(new) and old is ABSENT and default is not ABSENT:
            return False  # a network that the recipe has and the voice lacks is for the family to graft
        return bool(new != (None if default is ABSENT else default))

    return dict(overlay(stored, own, rule)["model"])


def _at(spec: Spec, key: str) -> Any:
    return reduce(lambda node, name: node.get(name, ABSENT) if are_sections(node) else ABSENT, key.split("."), spec)


def _replaced_parts(stored: Spec, own: Spec, prefix: str) -> Iterator[str]:
    for key, part in own.items():
        if isinstance(part, Mapping) and isinstance(old := stored.get(key), Mapping) and TARGET in part:
            yield from _replaced_parts(old, part, f"{prefix}{key}.") if _is_subclass(part, old) else [f"{prefix}{key}."]


def _is_subclass(own: Spec, stored: Spec) -> bool:
    return TARGET in stored and issubclass(import_class(own[TARGET]), import_class(stored[TARGET]))


def _without_misfits(
    objective: Objective, own: Mapping[str, Tensor], weights: Mapping[str, Tensor]
) -> Mapping[str, Tensor]:
    """Leaves out each network that was built otherwise in the source, if it only serves training or is replaced."""
    patterns = [pattern for pattern in objective.optional_weights() if not pattern.startswith("model.")]
    patterns += [f"{MODEL_PREFIX}{part}.*" for part in objective.replaces]
    optional = [key for key in weights if any(fnmatchcase(key, pattern) for pattern in patterns)]
    misfits = {_network(key) for key in optional if key not in own or own[key].shape != weights[key].shape}
    for network in sorted(misfits):
        logger.warning("The weights of init_from's %s do not fit this run's, so they are left out.", network)
    return {key: tensor for key, tensor in weights.items() if _network(key) not in misfits}


def _is_users(part: nn.Module) -> bool:
    """Whether its class is the user's own, and so may have weights that the stored one lacks."""
    return type_before_parametrizations(part).__module__.partition(".")[0] not in ("tts_trainer", "torch")


def has_more_rows(table: Tensor, stored: object) -> bool:
    """A table has its rows along the first axis. One of pairs, with three axes, has them along the first two."""
    if not isinstance(stored, Tensor) or stored.ndim != table.ndim or stored.shape == table.shape:
        return False
    axes = 2 if table.ndim == 3 else 1
    return table.shape[axes:] == stored.shape[axes:] and all(map(ge, table.shape, stored.shape))


def with_stored_rows(table: Tensor, stored: Tensor) -> Tensor:
    result = table.detach().to(stored, copy=True)
    result[tuple(map(slice, stored.shape))] = stored
    return result


def _network(key: str) -> str:
    return key.removeprefix("model.").partition(".")[0]


def _tally(keys: Iterable[str]) -> str:
    return ", ".join(f"{network} ({count} tensors)" for network, count in Counter(map(_network, keys)).items())
