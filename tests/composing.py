"""Hydra takes a third of a second to compose a config, and hundreds of tests ask for the same few."""

import pickle
from functools import cache

from hydra import compose

from tts_trainer.config import recipes

ROOT = recipes.ROOT
TOY_SEARCH = f'hydra.searchpath=["file://{(ROOT / "examples/toy_family").resolve().as_posix()}"]'
RECIPES = {f"stored_recipe={path.stem}" for path in [*ROOT.glob("recipes/*"), *ROOT.glob("examples/*/recipe/*")]}


def remembering_compose(task, overrides, return_hydra_config=False):
    """Like Hydra's `compose`. Only what comes from the repository's own files is remembered."""
    sources = {word for word in overrides if word.startswith(("stored_recipe=", "hydra"))}
    if recipes.ROOT == ROOT and sources <= {*RECIPES, TOY_SEARCH}:
        return pickle.loads(_composed(task, tuple(overrides), return_hydra_config))
    return compose(task, overrides, return_hydra_config)


@cache
def _composed(task, overrides, return_hydra_config):
    return pickle.dumps(compose(task, list(overrides), return_hydra_config))
