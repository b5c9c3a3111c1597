"""`--multirun` and `--info`: Hydra's own sweepers, launchers and reports, over configs that are composed our way."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from tts_trainer.config.compose import FilePath, RunConfig, compose_run, load_with_hydra, own_hydra
from tts_trainer.config.overrides import escaped
from tts_trainer.errors import ConfigError
from tts_trainer.files import user_path

Task = Callable[[DictConfig], Any]
Loader = Callable[[list[str]], RunConfig]


def sweep(task: Task, recipe: FilePath | None, overrides: Sequence[str], config_dir: FilePath | None) -> None:
    """Runs `task` for each combination of the swept values. Every job is checked before the first one starts."""
    swept = {override: first for override in overrides if (first := _first_choice(override)) is not None}
    fixed = ["hydra/job_logging=none", *(override for override in overrides if override not in swept)]
    with own_hydra():
        search_path = GlobalHydra.instance().config_loader().get_search_path()
        loader = _JobLoader(search_path, partial(load_with_hydra, recipe, config_dir=config_dir), fixed)
        master = loader.compose([first for first in swept.values() if first])
        try:
            _settled_folder(master).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(
                f"The sweep's folder {master.hydra.sweep.dir} cannot be made: {error.strerror}. Choose another run_dir."
            ) from None
        callbacks = Callbacks(master)
        try:
            callbacks.on_multirun_start(config=master, config_name="train")
            sweeper = Plugins.instance().instantiate_sweeper(
                config=master, hydra_context=HydraContext(loader, callbacks), task_function=partial(_job, task)
            )
            sweeper.sweep(arguments=list(swept))
            callbacks.on_multirun_end(config=master, config_name="train")
        except HydraException as error:
            raise ConfigError(f"The sweep cannot be run: {error}") from error


def show_info(kind: str, recipe: FilePath | None, overrides: Sequence[str], config_dir: FilePath | None) -> None:
    config = compose_run(recipe, overrides, config_dir)
    composed, literals = config.composition, {"recipe": config.recipe, **config.composition.literals}
    words = [*composed.hydra_overrides, *(f"++{key}={_in_grammar(value)}" for key, value in literals.items())]
    with own_hydra():
        hydra = GlobalHydra.instance().hydra
        assert hydra is not None
        hydra.show_info(kind, "train", words)


class _JobLoader(ConfigLoaderImpl):
    """What sweepers and launchers ask for each job's config. It is pickled for a job on another machine."""

    def __init__(self, search_path: ConfigSearchPath, load: Loader, fixed: list[str]) -> None:
        super().__init__(search_path)
        self.load, self.fixed = load, fixed
        self.jobs: dict[str, list[str]] = {}  # by folder, where the user's run_dir is that of one job

    def compose(self, choices: Sequence[str]) -> DictConfig:
        config = self.load([*self.fixed, *choices])
        config.hydra.mode = RunMode.MULTIRUN
        config.hydra.job.override_dirname = quote(",".join(choice.lstrip("+") for choice in choices), safe="=,[]")
        if not config.composition.origin.names("run_dir"):  # apart from the recipe's single run
            config.run_dir = "runs/${recipe}_sweep"
        return config

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        config = self.compose(sweep_overrides)
        OmegaConf.get_cache(config)["now"] = dict(OmegaConf.get_cache(master_config)["now"])  # one ${now:} a sweep
        swept = [choice.partition("=")[0].lstrip("+") for choice in sweep_overrides]
        run_dir = next((word for word in reversed(self.fixed) if word.startswith("run_dir=")), "")
        if "run_dir" in swept or any(f"${{{key}}}" in run_dir for key in swept):
            config.hydra.sweep.subdir = ""
            if (other := self.jobs.setdefault(config.run_dir, sweep_overrides)) != sweep_overrides:
                raise ConfigError(
                    f"The jobs {' '.join(other)} and {' '.join(sweep_overrides)} would share the folder "
                    f"{config.run_dir}. Give a plain run_dir, and each gets a folder within it."
                )
        _settled_folder(config)
        return config


def _settled_folder(config: DictConfig) -> Path:
    """Hydra would take an empty folder for the working one, and `~` for a name."""
    folder = user_path(str(config.hydra.sweep.dir), "run_dir")
    config.hydra.sweep.dir = escaped(str(folder))
    return folder


def _job(task: Task, config: DictConfig) -> Any:
    config.run_dir = escaped(HydraConfig.get().runtime.output_dir)
    return task(config)


def _first_choice(override: str) -> str | None:
    """None if the override is no sweep. Empty if its values cannot be listed, as with an interval."""
    try:
        parsed = OverridesParser.create().parse_override(override)
    except HydraException:  # a path or a text that Hydra's grammar cannot hold
        return None
    if not parsed.is_sweep_override():
        return None
    if not parsed.is_discrete_sweep() or "glob(" in override:
        return ""
    return f"{parsed.get_key_element()}={next(iter(parsed.sweep_string_iterator()))}"


def _in_grammar(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_in_grammar, value))}]"
    return "null" if value is None else QuotedString(value, Quote.double).with_quotes()
