"""Composing a config with Hydra. Later sources win: the parts in conf/, the size, the recipe, the overrides."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tts_trainer.build import parse
from tts_trainer.config.overrides import escaped, split_literals
from tts_trainer.config.settings import TrainConfig
from tts_trainer.errors import ConfigError, suggest

DEFAULT_RECIPE = "vits_ms"
_PACKAGE = Path(__file__).resolve().parents[1]
ROOT = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent  # a wheel, or a checkout


def load_config(
    recipe: str | os.PathLike[str] = DEFAULT_RECIPE,
    overrides: Sequence[str] = (),
    config_dir: str | os.PathLike[str] | None = None,
) -> DictConfig:
    """The checked config of a run, which may be changed before `train` gets it.

    `recipe` is a name or a YAML file. `config_dir` adds one's own `recipe/`, `model/` and other folders to conf/.
    """
    literals, rest = split_literals(overrides)
    folders = [ROOT / "conf", *([Path(config_dir).expanduser().resolve()] if config_dir else [])]
    if not folders[-1].is_dir():
        raise ConfigError(f"The config folder {folders[-1]} does not exist.")
    name = _store_recipes(os.fspath(literals.pop("recipe", None) or recipe), folders[1:])
    choices = [f"stored_recipe={name}", *(f'hydra.searchpath=["file://{folder.as_posix()}"]' for folder in folders[1:])]

    # The size depends on the family and the corpus, and must be merged before the recipe: so compose twice.
    draft = _compose("train", [*choices, *(item for item in rest if item.startswith("model="))], {})
    size = _choose_size(draft, literals, folders)
    sized = [f"sizes={draft.family}/{size}"] if size else []
    config = _compose("train", [*choices, *sized, *rest], {**literals, "size": size}, recipe=name)
    parse(TrainConfig, to_plain(config))
    return config


def load_task_config(task: str, overrides: Sequence[str]) -> DictConfig:
    """The config of a verb that starts from a voice, and not from a recipe."""
    literals, rest = split_literals(overrides)
    return _compose(task, rest, literals)


def to_plain(config: DictConfig | Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(config, DictConfig):
        return dict(config)
    try:
        plain: Any = OmegaConf.to_container(config, resolve=True)
    except OmegaConfBaseException as error:
        raise ConfigError(f"{error.full_key}: {str(error).splitlines()[0]}.") from error
    return plain


def find_recipes(folders: Sequence[Path] = ()) -> dict[str, Path]:
    homes = [ROOT / "recipes", *(folder / name for folder in folders for name in ("recipe", "recipes"))]
    return {path.stem: path for home in homes for path in sorted(home.glob("*.yaml"))}


def _store_recipes(chosen: str, folders: Sequence[Path]) -> str:
    """Put every recipe in one group of the store, so that any may inherit from any, and none needs a package line."""
    recipes = find_recipes(folders)
    if chosen.endswith((".yaml", ".yml")):
        path = Path(chosen).expanduser()
        chosen = re.sub(r"[^\w-]", "_", path.stem, flags=re.ASCII)
        if chosen in recipes and recipes[chosen].resolve() != path.resolve():
            chosen += "_own"  # it may inherit from its namesake
        recipes[chosen] = path
    if chosen not in recipes:
        raise ConfigError(f"There is no recipe {chosen!r}. {suggest(chosen, recipes)}")
    for name, path in recipes.items():
        try:
            node = OmegaConf.load(path)
        except (OSError, UnicodeDecodeError, yaml.YAMLError, OmegaConfBaseException) as error:
            raise ConfigError(f"The recipe {path} cannot be read: {error}") from error
        if not isinstance(node, DictConfig):
            raise ConfigError(f"The recipe {path} must hold keys and values, not a list.")
        if "defaults" in node and "_self_" not in node.defaults:
            overriding = [isinstance(item, DictConfig) and "override " in str(item) for item in node.defaults]
            node.defaults.insert([*overriding, True].index(True), "_self_")
        ConfigStore.instance().store(name, node, group="stored_recipe", package="_global_")
    return chosen


def _choose_size(draft: DictConfig, literals: Mapping[str, Any], folders: Sequence[Path]) -> str | None:
    sizes = sorted({path.stem for folder in folders for path in (folder / "sizes" / draft.family).glob("*.yaml")})
    size = literals.get("size") or draft.size
    if size in ("auto", None):
        size = "tiny" if literals.get("data.path", draft.data.path) is None else "base"
        return size if size in sizes else None
    if size not in sizes:
        raise ConfigError(f"The {draft.family} family has no size {size!r}. {suggest(str(size), sizes)}")
    return str(size)


def _compose(task: str, overrides: Sequence[str], literals: Mapping[str, Any], **added: str) -> DictConfig:
    with _own_hydra():
        try:
            config = compose(task, list(overrides))
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            raise ConfigError(_explain(error, task, overrides)) from error
    for key, value in literals.items():
        if key not in _keys(config):
            raise ConfigError(_unknown_key(key, config))
        OmegaConf.update(config, key, escaped(value), merge=False)
    for key, value in added.items():
        OmegaConf.update(config, key, value, force_add=True)
    return config


@contextmanager
def _own_hydra() -> Iterator[None]:
    """Compose from conf/, even inside somebody else's Hydra application."""
    theirs = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_dir(os.fspath(ROOT / "conf"), version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = theirs


def _explain(error: Exception, task: str, overrides: Sequence[str]) -> str:
    first_line = str(error).strip().splitlines()[0]
    if isinstance(error, OverrideParseException):
        return f"The override {error.override!r} cannot be read: {first_line}. Write key=value, and a list as [a,b]."
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        return f"There is no {group} {name!r}. {suggest(name, error.options)}"
    if found := re.match(r"Could not override '(.+?)'", first_line):
        keys = [override.partition("=")[0] for override in overrides]
        if found[1] in keys:
            key = getattr(error.__cause__, "full_key", None) or found[1]  # it may lie within a {dictionary}
            key = key if key.startswith(f"{found[1]}.") else found[1]
            return _unknown_key(key, compose(task, list(overrides[: keys.index(found[1])])))
    if found := re.match(r"Ambiguous value for argument '(.+?)=(.*)'", first_line):
        return f"Write a list in brackets: {found[1]}=[{found[2]}]. Sweeps are not supported."
    return f"The config cannot be composed: {first_line}" + (f" ({error.__cause__})" if error.__cause__ else "")


def _unknown_key(key: str, config: DictConfig) -> str:
    keys = _keys(config)
    section, _, name = key.rpartition(".")
    if key.startswith("optimizer.overrides."):
        return f"To add {key}, begin the override with a plus: +{key}=..."
    if elsewhere := [known for known in keys if known.rpartition(".")[2] == name]:
        return f"Unknown key {key}. Did you mean {' or '.join(elsewhere[:3])}?"
    siblings = [known for known in keys if known.rpartition(".")[0] == section]
    return f"Unknown key {key}. {suggest(key, siblings or keys, most=20 if siblings else 0)}"


def _keys(config: DictConfig) -> list[str]:
    def walk(node: Any, prefix: str) -> Iterator[str]:
        for key, value in node.items():
            yield f"{prefix}{key}"
            if isinstance(value, dict):
                yield from walk(value, f"{prefix}{key}.")

    return list(walk(OmegaConf.to_container(config), ""))
