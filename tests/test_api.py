"""What docs/api.md offers, and that importing it leaves the interpreter as it was."""

import re
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest

ROOT = Path(__file__).parents[1]
# Libraries set up their own loggers and filters, so each change is charged to the module whose code made it.
IMPORT_ALL = """
import logging, pkgutil, sys, warnings
from importlib import import_module

def watch(owner, *names):
    for name in names:
        def watched(*arguments, _name=name, _original=getattr(owner, name), **options):
            if (caller := sys._getframe(1).f_globals["__name__"]).startswith("tts_trainer"):
                print(caller, "calls", _name)
            return _original(*arguments, **options)
        setattr(owner, name, watched)

watch(warnings, "simplefilter", "filterwarnings", "resetwarnings")
watch(logging, "captureWarnings", "basicConfig", "disable", "setLoggerClass", "addLevelName")
watch(logging.Logger, "setLevel", "addHandler", "addFilter")

def state():
    ours = logging.getLogger("tts_trainer")
    return logging.root.level, *logging.root.handlers, warnings.showwarning, ours.level, ours.propagate, *ours.handlers

before = state()
import tts_trainer
for found in pkgutil.walk_packages(tts_trainer.__path__, "tts_trainer."):
    try:
        import_module(found.name)
    except ModuleNotFoundError as error:
        assert not error.name.startswith("tts_trainer"), error
assert state() == before, state()
"""


def listed_names():
    """A row's first cell is a module, and its second holds names in it."""
    rows = re.findall(r"^\| `(tts_trainer[\w.]*)` \|([^|]*)\|", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    return [f"{module}:{name}" for module, cell in rows for name in re.findall(r"`([\w.]+)", cell)]


def test_every_listed_name_imports():
    names = listed_names()
    assert {"tts_trainer:Voice", "tts_trainer:train", "tts_trainer.contract:Objective"} <= set(names)
    for name in names:
        resolve_name(name)


def test_the_packages_own_names_are_listed():
    import tts_trainer

    assert {f"tts_trainer:{name}" for name in tts_trainer.__all__} <= set(listed_names())


def test_what_the_manual_and_the_examples_import_is_listed():
    files = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.py")]
    imports = re.findall(r"^from (tts_trainer[\w.]*) import ([\w, ]+)", "\n".join(map(Path.read_text, files)), re.M)
    used = {f"{module}.{name.strip()}" for module, names in imports for name in names.split(",")}
    offered = {known for name in listed_names() for known in (name.replace(":", "."), name.partition(":")[0])}
    assert len(used) > 10
    assert not used - offered


@pytest.mark.long
def test_importing_changes_no_logging_or_warning_state():
    result = subprocess.run([sys.executable, "-c", IMPORT_ALL], cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr


@pytest.mark.slow
def test_mypy_sees_the_packages_names_and_the_keywords_of_synthesize(tmp_path):
    lines = [
        "import tts_trainer",
        "voice = tts_trainer.Voice.load('run')",
        "voice.write('a.wav', voice.synthesize('Hello.', 'anna', loudness=-20, noise=0.5))",
        "voice.synthesize('Hello.', sentence_pause='long')",
        "voice.synthesize('Hello.').upper()",
        "tts_trainer.load_corpus(tts_trainer.load_config('vits'), batch_size='two')",
        "tts_trainer.Vioce",
    ]
    (tmp_path / "program.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "program.py"]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert re.findall(r"program\.py:(\d): error", said) == ["4", "5", "6", "7"], said
