"""The command: a verb, then Hydra overrides."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path

import yaml
from omegaconf import DictConfig, OmegaConf

from tts_trainer.config.compose import (
    find_recipes,
    load_config,
    load_task_config,
    load_with_hydra,
    to_plain,
    train_settings,
)
from tts_trainer.config.recipes import ROOT
from tts_trainer.console import show_messages
from tts_trainer.errors import TrainerError, UserError, suggest
from tts_trainer.install import preload

VERBS = {
    "train": "train a voice, or resume its run (the default)",
    "prepare": "cut long recordings into a corpus, with their text or by a recogniser",
    "proofread": "hear, correct and drop a corpus's clips in a browser",
    "check": "report every fault in a corpus, without training",
    "validate": "give a run's validation figures, without training",
    "synthesize": "speak a text or a test set, or convert a recording",
    "align": "write a corpus's durations and TextGrids",
    "export": "write a voice for Piper, as ONNX, or as a small folder",
    "evaluate": "score a voice on recordings, or rank the checkpoints of a run",
    "cache": "list each corpus's share of the cache, and remove what no run needs",
    "doctor": "check this machine and this installation",
}
RECIPE_VERBS = ("train", "check", "validate")
OPTIONAL_VALUES = {  # the first is the default
    ("--cfg", "-c"): ("job", "hydra", "all"),
    ("--info", "-i"): ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath"),
}
HELP = """\
Train text-to-speech voices.

usage: python -m tts_trainer [VERB] [key=value ...] [OPTION ...]

verbs:
{verbs}

recipes:
{recipes}

main keys of train, check and validate:
  recipe, size               a recipe's name or file; tiny, small, medium or base
  data.path                  a manifest or a corpus folder; unset: the demo corpus
  run_dir                    default runs/<recipe>; run_dir alone resumes a run
  init_from                  weights to start from
  trainer.budget             the time that you have, such as 8h; or .max_steps, .max_epochs
  text.language, .lexicon    an espeak-ng voice name; a file of pronunciations
  batch.step_seconds         audio in one step; .seconds and .shards follow from it and the device
  trainer.devices            GPUs, or CPU processes; also .num_nodes, .strategy, .precision
  checkpoint.every_steps     also .every_minutes, .keep
  optimizer.lr, seed, logger, callbacks, data.workers, trainer.max_time, report

main keys of prepare: source, out, language, speaker, speaker_count, track, recognizer. Of proofread: data.path, port.

main keys of synthesize:
  voice, text, text_file, data.path, speaker, language, out, speed, noise, seed, source, source_speaker

main keys of export: voice, format, out, weights, license. Of evaluate: voice, data.path, report, recognizer.

options:
  --cfg                      print every key of a verb with its value
  --multirun, -m             a run for each value, as in seed=1,2
  --config-dir FOLDER        add your own recipe/, model/ and other folders
  --config-name FILE         a recipe's file, or a run's config.yaml to run it again
  --info                     Hydra's report of how the config is composed
  --sbatch                   print a template of a job for SLURM

examples:
  python -m tts_trainer recipe=vits_ms
  python -m tts_trainer recipe=vits_ms data.path=my_corpus run_dir=runs/mine trainer.budget=8h
  python -m tts_trainer synthesize voice=runs/mine text="Hello, it's me!" speaker=anna out=hello.wav
"""


def main(arguments: Sequence[str] | None = None) -> None:
    show_messages()
    try:
        _run(sys.argv[1:] if arguments is None else arguments)
    except TrainerError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:  # as with --help | head. Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + getattr(signal, "SIGPIPE", 13))


def _run(arguments: Sequence[str]) -> None:
    flags, words = _parse(arguments)
    if flags.help:
        print(_help(flags.config_dir), flush=True)
        return
    if flags.sbatch:
        print((ROOT / "scripts/train.sbatch").read_text(encoding="utf-8"), end="", flush=True)
        return
    verb = words.pop(0) if words and "=" not in words[0] and not words[0].startswith("~") else "train"
    recipe = None
    if flags.config_name in VERBS:
        verb = flags.config_name
    elif flags.config_name:
        recipe = _primary_file(flags.config_name, flags.config_dir)
    if verb not in VERBS:
        raise UserError(f"There is no verb {verb!r}. {suggest(verb, VERBS)}")

    run = (recipe, words, flags.config_dir)
    sweeping = flags.multirun or "hydra.mode=MULTIRUN" in words
    if verb not in RECIPE_VERBS and (sweeping or flags.info or flags.cfg in ("hydra", "all")):
        raise UserError(f"--multirun, --info and Hydra's own settings are for {', '.join(RECIPE_VERBS)}.")
    if flags.info:
        import_module("tts_trainer.config.sweeps").show_info(flags.info, *run)
    elif flags.cfg:
        _print_config(load_with_hydra(*run) if verb in RECIPE_VERBS else load_task_config(verb, words), flags)
    elif sweeping:
        import_module("tts_trainer.config.sweeps").sweep(partial(_dispatch, verb), *run)
    else:
        _dispatch(verb, load_config(*run) if verb in RECIPE_VERBS else load_task_config(verb, words))


def _parse(arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """Hydra's flags, and the other words. A flag's optional value is taken only if it is one of its choices."""
    parser = argparse.ArgumentParser(prog="tts-trainer", add_help=False, allow_abbrev=False)
    names: tuple[str, ...]
    for names in (("--help", "-h"), ("--multirun", "-m"), ("--resolve",), ("--sbatch",), ("--run", "-r")):
        parser.add_argument(*names, action="store_true")
    for names in (("--config-dir", "-cd", "--config-path", "-cp"), ("--config-name", "-cn"), ("--package", "-p")):
        parser.add_argument(*names)
    arguments = list(arguments)
    for names, choices in OPTIONAL_VALUES.items():
        parser.add_argument(*names, choices=choices)
        for index, word in enumerate(arguments):
            if word in names and not {*arguments[index + 1 : index + 2]} & {*choices}:
                arguments[index] = f"{names[0]}={choices[0]}"
    flags, words = parser.parse_known_args(arguments)
    if unknown := [word for word in words if word.startswith("-")]:
        raise UserError(f"There is no option {unknown[0]}. Settings are written key=value. See --help.")
    return flags, words


def _primary_file(name: str, folder: str | None) -> str:
    """For --config-name: a YAML file, with or without its suffix, or else a recipe's name."""
    path = Path(os.path.expanduser(folder or ".")) / name  # noqa: PTH111
    return next((str(file) for file in (path, Path(f"{path}.yaml")) if file.suffix and file.is_file()), name)


def _print_config(config: DictConfig, flags: argparse.Namespace) -> None:
    shown = to_plain(config) if flags.cfg != "hydra" else {}
    if flags.cfg != "job":
        shown["hydra"] = OmegaConf.to_container(config.hydra)
    for key in flags.package.split(".") if flags.package else ():
        if not isinstance(shown, dict) or key not in shown:
            raise UserError(f"The config has no section {flags.package}.")
        shown = shown[key]
    is_unicode = (sys.stdout.encoding or "utf").lower().startswith("utf")  # not so when Windows redirects it
    print(yaml.safe_dump(shown, sort_keys=False, allow_unicode=is_unicode), end="", flush=True)


def _dispatch(verb: str, config: DictConfig) -> None:
    show_messages()  # a launcher's job is a new process
    if verb not in ("train", "doctor"):  # train loads torch only where it is needed, and doctor reports a mismatch
        preload(f"tts_trainer.tasks.{verb}")
    task = getattr(import_module(f"tts_trainer.tasks.{verb}"), verb)
    if verb == "train":
        task(config, as_command=True)
    else:
        task(train_settings(config) if verb in RECIPE_VERBS else to_plain(config))


def _help(config_dir: str | None) -> str:
    recipes = find_recipes([Path(config_dir).expanduser()] if config_dir else [])
    summaries = {name: _first_comment(path) for name, path in recipes.items()}
    verbs, listed = ("\n".join(f"  {name:<27}{line}" for name, line in table.items()) for table in (VERBS, summaries))
    return HELP.format(verbs=verbs, recipes=listed)


def _first_comment(recipe: Path) -> str:
    lines = recipe.read_text(encoding="utf-8", errors="replace").splitlines()
    return next((line.lstrip("# ") for line in lines if line.startswith("#") and "@package" not in line), "")
