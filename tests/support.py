"""Shortcuts that tests of several folders share."""

from tts_trainer.build import build, parse
from tts_trainer.cli import main
from tts_trainer.config.compose import load_config, to_plain
from tts_trainer.config.settings import TrainConfig
from tts_trainer.voice_files import build_model, derived_facts


def settings_of(recipe, overrides=(), config_dir=None):
    return parse(TrainConfig, to_plain(load_config(recipe, overrides, config_dir)))


def objective_of(recipe, overrides=(), symbols=20, speakers=3):
    config = settings_of(recipe, overrides)
    facts = derived_facts(config.audio, range(symbols), range(speakers))
    return build(config.objective, "objective", {**facts, "model": build_model(config.model, facts)})


def command(*arguments):
    """The command's own entry point, in this process. Returns its exit status."""
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code
    return 0
