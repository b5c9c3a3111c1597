"""The command: a verb, then Hydra overrides."""

import argparse
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from tts_trainer.build import parse
from tts_trainer.config.compose import find_recipes, load_config, load_task_config, to_plain
from tts_trainer.config.settings import TrainConfig
from tts_trainer.console import show_messages
from tts_trainer.errors import TrainerError, UserError, suggest
from tts_trainer.install import preload

VERBS = {
    "train": "train a voice, or resume its run (the default)",
    "check": "report every fault in a corpus, without training",
    "synthesize": "speak a text, or convert a recording",
    "export": "write a voice for Piper, as ONNX, or as a small folder",
    "evaluate": "score a voice on recordings, or rank the checkpoints of a run",
    "doctor": "check this machine and this installation",
}
RECIPE_VERBS = ("train", "check")
HELP = """\
Train text-to-speech voices.

usage: python -m tts_trainer [VERB] [key=value ...] [--config-dir FOLDER] [--cfg]

verbs:
{verbs}

recipes:
{recipes}

main keys of train and check:
  recipe, size               a recipe's name or file; tiny, medium or base
  data.path                  a manifest or a corpus folder; unset: the demo corpus
  run_dir                    default runs/<recipe>; the same command again resumes it
  init_from                  weights to start from
  text.frontend, .language   espeak, characters or phonemes; an espeak-ng voice name
  batch.seconds, .shards     padded audio in one shard; shards in one step
  trainer.devices            GPUs, or CPU processes; also .num_nodes, .strategy, .precision
  trainer.max_steps          also .max_time, .max_restarts
  checkpoint.every_steps     also .every_minutes, .keep
  optimizer.lr, seed, data.workers, report

main keys of synthesize:
  voice, text, text_file, speaker, out, speed, noise, seed, source, source_speaker

main keys of export: voice, format, out. Of evaluate: voice, data.path, report, recognizer.

--cfg prints every key of a verb with its value. --config-dir adds your own recipe/ folder.

examples:
  python -m tts_trainer recipe=vits_ms
  python -m tts_trainer recipe=vits_ms data.path=my_corpus run_dir=runs/mine trainer.devices=4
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


def _run(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="tts-trainer", add_help=False, allow_abbrev=False)
    parser.add_argument("--help", "-h", action="store_true")
    parser.add_argument("--cfg", "-c", action="store_true")
    parser.add_argument("--config-dir", "-cd")
    flags, words = parser.parse_known_args(arguments)
    if flags.help:
        print(_help(flags.config_dir))
        return
    if flags.cfg:  # Hydra's own spelling is `--cfg job --resolve`
        words = [word for word in words if word not in ("job", "--resolve")]
    if unknown := [word for word in words if word.startswith("-")]:
        raise UserError(
            f"There is no option {unknown[0]}. Settings are written key=value, one run a command. See --help."
        )
    verb = words.pop(0) if words and "=" not in words[0] and not words[0].startswith("~") else "train"
    if verb not in VERBS:
        raise UserError(f"There is no verb {verb!r}. {suggest(verb, VERBS)}")

    if verb in RECIPE_VERBS:
        config = load_config(overrides=words, config_dir=flags.config_dir)
    else:
        config = load_task_config(verb, words)
    if flags.cfg:
        print(OmegaConf.to_yaml(config, resolve=True), end="")
    else:
        _dispatch(verb, config)


def _dispatch(verb: str, config: DictConfig) -> None:
    if verb not in ("train", "doctor"):  # train loads torch only where it is needed, and doctor reports a mismatch
        preload(f"tts_trainer.tasks.{verb}")
    task = getattr(import_module(f"tts_trainer.tasks.{verb}"), verb)
    if verb == "train":
        task(config, as_command=True)
    elif verb == "check":
        task(parse(TrainConfig, to_plain(config)))
    else:
        task(to_plain(config))


def _help(config_dir: str | None) -> str:
    recipes = find_recipes([Path(config_dir).expanduser()] if config_dir else [])
    summaries = {name: _first_comment(path) for name, path in recipes.items()}
    verbs, listed = ("\n".join(f"  {name:<27}{line}" for name, line in table.items()) for table in (VERBS, summaries))
    return HELP.format(verbs=verbs, recipes=listed)


def _first_comment(recipe: Path) -> str:
    lines = recipe.read_text(encoding="utf-8", errors="replace").splitlines()
    return next((line.lstrip("# ") for line in lines if line.startswith("#") and "@package" not in line), "")
