"""Composing a config with Hydra. Later sources win: the parts in conf/, the size, the recipe, the overrides."""

import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import MISSING, DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from tts_trainer.build import parse
from tts_trainer.config.mistakes import explain, keys_of, unknown_key
from tts_trainer.config.origin import Origin, differing, leaves, within
from tts_trainer.config.overrides import as_config_value, escaped, keys_set_by, split_literals
from tts_trainer.config.recipes import GROUP, ROOT, Recipe, find_recipes, read_yaml, register_recipe, stored_config
from tts_trainer.config.settings import LIGHTNING_KEYS, TrainConfig
from tts_trainer.errors import ConfigError, suggest

__all__ = ["ROOT", "find_recipes", "load_config", "load_task_config", "to_plain", "train_settings"]

logger = logging.getLogger(__name__)
DEFAULT_RECIPE = "vits_ms"
FilePath = str | os.PathLike[str]


@dataclass
class Composition:
    """How a run's config came about."""

    origin: Origin
    arguments: tuple[FilePath | None, list[str], FilePath | None]  # of load_config
    hydra_overrides: list[str]  # those that Hydra was given
    literals: dict[str, Any]  # those that went round it
    values: dict[str, Any] = field(default_factory=dict)  # before a program changed any


class RunConfig(DictConfig):
    """A config that carries its `composition`, also when it is copied, merged with another or pickled."""

    composition: Composition

    def __init__(self, content: DictConfig, composition: Composition) -> None:
        super().__init__(content)
        vars(self)["composition"] = composition  # an assignment would add a key

    def __deepcopy__(self, memo: dict[int, Any]) -> "RunConfig":
        return RunConfig(super().__deepcopy__(memo), self.composition)


def load_config(
    recipe: FilePath | None = None, overrides: Sequence[str] = (), config_dir: FilePath | None = None
) -> DictConfig:
    """The checked config of a run, which may be changed before `train` gets it.

    `recipe` is a name or a YAML file. Without one, it is that of the run in `run_dir`, or else vits_ms. `config_dir`
    adds one's own `recipe/`, `model/` and other folders to conf/.
    """
    config = load_with_hydra(recipe, overrides, config_dir)
    with open_dict(config):
        del config["hydra"]
    return config


def load_with_hydra(recipe: FilePath | None, overrides: Sequence[str], config_dir: FilePath | None) -> RunConfig:
    config = compose_run(recipe, overrides, config_dir)
    parts = config.composition.origin.parts
    try:
        config.composition.values = to_plain(config)
    except ConfigError as error:
        if "Interpolation key" not in str(error) or not str(error).startswith(tuple(parts)):
            raise
        names = " or ".join(parts.values())
        raise ConfigError(f"{error} {names} may be a part of another family than {config.family}.") from error
    _parse_run(config.composition.values)
    return config


def train_settings(config: DictConfig | Mapping[str, Any]) -> TrainConfig:
    """The settings of a run, with the origin of their values. What a program changed counts as given."""
    values = to_plain(config)
    if not isinstance(config, RunConfig):
        return _parse_run(values)
    origin, edits = config.composition.origin, differing(config.composition.values, values)
    if "size" in edits and values["size"] is not None:  # a size is a set of values, which the other edits then change
        recipe, overrides, config_dir = config.composition.arguments
        resized, edited = load_config(recipe, [*overrides, f"size={values['size']}"], config_dir), dict(leaves(values))
        for key in {*edits} - {"size"} & {*edited}:
            OmegaConf.update(resized, key, escaped(edited[key]), force_add=True)
        values = to_plain(resized)
    return replace(_parse_run(values), origin=replace(origin, given=[*origin.given, *edits]))


def load_task_config(task: str, overrides: Sequence[str]) -> DictConfig:
    """The config of a verb that starts from a voice, and not from a recipe."""
    literals, rest = split_literals(overrides)
    conditions = {}
    if task == "synthesize":  # a voice's conditions are keys too, and only the voice knows them
        known = [*keys_of(_compose(f"verbs/{task}", [], {})), "progress"]
        for key, _, value in (override.partition("=") for override in rest):
            if key.isidentifier() and not get_close_matches(key, known, cutoff=0.85):
                conditions[key] = None if value == "null" else value
    config = _compose(f"verbs/{task}", [one for one in rest if one.partition("=")[0] not in conditions], literals)
    with open_dict(config):
        config.merge_with(escaped(conditions))
        del config["hydra"]
    return config


def to_plain(config: DictConfig | Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(config, DictConfig):
        return dict(config)
    try:
        sections = {
            str(key): MISSING if OmegaConf.is_missing(config, key) else config[key] for key in config if key != "hydra"
        }
        return {
            key: OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
            for key, value in sections.items()
        }
    except OmegaConfBaseException as error:
        raise ConfigError(f"{error.full_key}: {str(error).splitlines()[0]}.") from error


def compose_run(recipe: FilePath | None, overrides: Sequence[str], config_dir: FilePath | None) -> RunConfig:
    literals, rest = split_literals(overrides)
    folders = [ROOT / "conf", *([Path(config_dir).expanduser().resolve()] if config_dir else [])]
    if not folders[-1].is_dir():
        raise ConfigError(f"The config folder {folders[-1]} does not exist.")
    named = literals.pop("recipe", None) or recipe
    chosen = dict(filter(None, (_chosen_part(override, folders) for override in rest)))
    given = [*literals, *(key for item in rest if not _chosen_part(item, folders) for key in keys_set_by(item))]
    found = register_recipe(os.fspath(named or _recipe_of_run(literals)), folders[1:], [*given, *chosen])
    search = [f'hydra.searchpath=["file://{folder.as_posix()}"]' for folder in folders[1:]]
    choices = [f"{GROUP}={found.name}", *search]

    if found.is_stored:
        size = literals.pop("size", None)
        config = _compose("train", [*choices, *rest], literals)
        if size not in (None, "auto") and config.size not in (None, size):
            raise ConfigError(f"That run has the size {config.size}. For another, name a recipe and a new run_dir.")
    else:
        # The size depends on the family and the corpus, and must be merged before the recipe: so compose twice.
        deciding = [item for item in rest if _chosen_part(item, folders) or "data.path" in keys_set_by(item)]
        draft = _compose("train", [*choices, *deciding], {})
        if size := _choose_size(draft, literals, folders):
            choices.append(f"sizes={draft.family}/{size}")
        literals["size"] = size
        config = _compose("train", [*choices, *rest], literals)
        OmegaConf.update(config, "recipe", found.name, force_add=True)
    origin = _origin(config, found, given, chosen, folders, whole=found.is_stored and bool(named))
    if origin.written:
        is_file = (name := os.fspath(named or DEFAULT_RECIPE)).endswith((".yaml", ".yml"))
        origin.recipe = [str(Path(name).expanduser().resolve()) if is_file else name, *map(str, folders[1:])]
    elif found.is_stored and not named:
        _follow_own_files(config, origin, Path(_recipe_of_run(literals)))
    _follow_hydra_run_dir(config, origin)
    return RunConfig(config, Composition(origin, (recipe, list(overrides), config_dir), [*choices, *rest], literals))


def _follow_own_files(config: DictConfig, origin: Origin, stored_file: Path) -> None:
    """Applies to a run's stored config what its user has changed since in the recipe and the parts of their own."""
    earlier = parse(Origin, (stored_config(stored_file) or {})["origin"])
    if not earlier.recipe:
        return
    recipe, folder = [*earlier.recipe, None][:2]
    try:
        today = compose_run(recipe, [f"size={config.size}"] if config.size else [], folder)
    except ConfigError as error:
        logger.warning("The run goes on with its stored settings, since its own recipe cannot be read. %s", error)
        return
    values = OmegaConf.to_container(today)
    assert isinstance(values, dict)
    written, in_files = dict(leaves(values)), today.composition.origin.written
    for key in differing(earlier.written or {}, in_files or {}):
        if within(key, origin.given):
            continue
        if key in written:
            OmegaConf.update(config, key, written[key], force_add=True)
        elif isinstance(section := OmegaConf.select(config, key.rpartition(".")[0]), DictConfig):
            with open_dict(section):
                section.pop(key.rpartition(".")[2], None)
    origin.written, origin.recipe = in_files, earlier.recipe


def _parse_run(values: Mapping[str, Any]) -> TrainConfig:
    for key, _ in leaves({key: value for key, value in values.items() if key not in ("callbacks", "logger")}):
        if not key.startswith(("model.", "objective.")) and (hint := LIGHTNING_KEYS.get(key.rpartition(".")[2])):
            raise ConfigError(f"Unknown key {key}. {hint}")
    return parse(TrainConfig, values)


def _recipe_of_run(literals: Mapping[str, Any]) -> FilePath:
    """The config of the run in run_dir, if there is one."""
    folder = OmegaConf.select(
        OmegaConf.create({"dir": literals.get("run_dir")}), "dir", throw_on_resolution_failure=False
    )
    path = Path(os.path.expanduser(folder or "")) / "config.yaml"  # noqa: PTH111 (Path's raises for an unknown user)
    return path if folder and stored_config(path) else DEFAULT_RECIPE


def _chosen_part(override: str, folders: Sequence[Path]) -> tuple[str, str] | None:
    """The group and the option, if the override chooses from a folder, as decoder=istft does."""
    key, _, option = override.lstrip("+~").partition("=")
    is_group = not key.startswith("hydra") and any((folder / key.partition("@")[0]).is_dir() for folder in folders)
    return (key, option) if is_group and not option.startswith("{") else None


def _choose_size(draft: DictConfig, literals: Mapping[str, Any], folders: Sequence[Path]) -> str | None:
    sizes = sorted({path.stem for folder in folders for path in (folder / "sizes" / draft.family).glob("*.yaml")})
    size = literals.get("size") or draft.size
    if size in ("auto", None):
        has_corpus = literals["data.path"] if "data.path" in literals else to_plain(draft.data)["path"]
        size = "tiny" if has_corpus is None else "base"
        return size if size in sizes else None
    if size not in sizes:
        raise ConfigError(f"The {draft.family} family has no size {size!r}. {suggest(str(size), sizes)}")
    return str(size)


def _origin(
    config: DictConfig, recipe: Recipe, given: list[str], chosen: dict[str, str], folders: Sequence[Path], whole: bool
) -> Origin:
    written: dict[str, Any] = {}
    own_parts = [
        (group, path)
        for group, option in config.hydra.runtime.choices.items()
        for folder in folders[1:]
        if (path := folder / group / f"{option}.yaml").is_file()
    ]
    for group, path in [*own_parts, *(("", path) for path in recipe.own_files)]:
        contents, section = read_yaml(path), group and _section(group, path)
        choices = [entry for entry in contents.pop("defaults", None) or () if isinstance(entry, dict)]
        chosen = {key.split()[-1].lstrip("/"): str(item) for entry in choices for key, item in entry.items()} | chosen
        written |= leaves(contents, section and f"{section}.")
    parts = {
        _section(group, *(folder / group / f"{option}.yaml" for folder in folders)) or "family": option
        for group, option in chosen.items()
    }
    return Origin(given, None if recipe.is_stored else written, parts, whole)


def _section(group: str, *files: Path) -> str:
    """Where a group's file puts its keys. Empty for the top of the config."""
    text = next((path.read_text(encoding="utf-8") for path in files if path.is_file()), "")
    header = re.search(r"^# *@package +(\S+)", text, re.MULTILINE)
    return header[1].removeprefix("_global_").lstrip(".") if header else group.replace("/", ".")


def _follow_hydra_run_dir(config: DictConfig, origin: Origin) -> None:
    if config.hydra.job.chdir:
        raise ConfigError("hydra.job.chdir is not supported: a run's paths start from the working folder.")
    if origin.names("hydra.run.dir"):
        if "run_dir" in origin.given and config.hydra.run.dir != config.run_dir:
            raise ConfigError("hydra.run.dir and run_dir both name the run's folder. Give one of them.")
        config.run_dir = escaped(str(config.hydra.run.dir))
        origin.given.append("run_dir")


def _compose(task: str, overrides: Sequence[str], literals: Mapping[str, Any]) -> DictConfig:
    with own_hydra():
        try:
            config = compose(task, list(overrides), return_hydra_config=True)
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            raise ConfigError(explain(error, overrides, lambda earlier: compose(task, list(earlier)))) from error
    known = keys_of(config) if literals else []
    for key, value in literals.items():
        if key not in known:
            raise ConfigError(unknown_key(key, config))
        OmegaConf.update(config, key, as_config_value(key, value), merge=False)
    return config


@contextmanager
def own_hydra() -> Iterator[None]:
    """Compose from conf/, even inside somebody else's Hydra application."""
    theirs = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_dir(os.fspath(ROOT / "conf"), job_name="tts_trainer", version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = theirs
