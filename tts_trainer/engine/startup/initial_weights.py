"""`init_from`: starting a run from stored weights, with an account of every tensor."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import type_before_parametrizations

from tts_trainer.contract import Objective
from tts_trainer.errors import ConfigError
from tts_trainer.nn.symbol_logits import SymbolLogits

logger = logging.getLogger(__name__)


def load_initial_weights(objective: Objective, weights: Mapping[str, Tensor], source: str) -> list[str]:
    """Returns the names left fresh. Other mismatches than these are errors.

    Tables may grow, whole networks may be new, and a class of the user's own may add weights.
    """
    own = objective.state_dict()
    weights = _without_misfit_helpers(objective, own, weights)
    growing = {name for name, module in objective.named_modules() if isinstance(module, nn.Embedding | SymbolLogits)}
    tables = {key for key in own if key.rpartition(".")[0] in growing}
    shared = [key for key in own if key in weights]
    grown = [key for key in shared if key in tables and _has_more_rows(own[key], weights[key])]
    fresh, unused = [key for key in own if key not in weights], [key for key in weights if key not in own]

    loaded_networks = set(map(_network, shared))
    extended = (f"{name}.*" for name, part in objective.model.named_modules(prefix="model") if _is_users(part))
    optional = [*objective.optional_weights(), *extended]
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

    rows = {key: torch.cat([weights[key].to(own[key]), own[key][len(weights[key]) :]]) for key in grown}
    objective.load_state_dict({**own, **{key: weights[key] for key in shared}, **rows})
    logger.info("Loaded from %s: %s", source, _tally(shared))
    for key in grown:
        logger.info("Grown: %s, from %d rows to %d", key, len(weights[key]), len(own[key]))
    for heading, keys in (("Left fresh", fresh), ("Not needed", unused)):
        if keys:
            logger.info("%s: %s", heading, _tally(keys))
    return fresh


def _without_misfit_helpers(
    objective: Objective, own: Mapping[str, Tensor], weights: Mapping[str, Tensor]
) -> Mapping[str, Tensor]:
    """Leaves out each optional, training-only network that was built otherwise in the source."""
    patterns = [pattern for pattern in objective.optional_weights() if not pattern.startswith("model.")]
    optional = [key for key in weights if any(fnmatchcase(key, pattern) for pattern in patterns)]
    misfits = {_network(key) for key in optional if key not in own or own[key].shape != weights[key].shape}
    for network in sorted(misfits):
        logger.warning("The %s of init_from does not fit this run's, so it is left out.", network)
    return {key: tensor for key, tensor in weights.items() if _network(key) not in misfits}


def _is_users(part: nn.Module) -> bool:
    """Whether its class is the user's own, and so may have weights that the stored one lacks."""
    return type_before_parametrizations(part).__module__.partition(".")[0] not in ("tts_trainer", "torch")


def _has_more_rows(table: Tensor, stored: Tensor) -> bool:
    return table.shape[1:] == stored.shape[1:] and len(table) > len(stored)


def _network(key: str) -> str:
    return key.removeprefix("model.").partition(".")[0]


def _tally(keys: Iterable[str]) -> str:
    return ", ".join(f"{network} ({count} tensors)" for network, count in Counter(map(_network, keys)).items())
