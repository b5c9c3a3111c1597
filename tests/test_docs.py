"""The manual's links, settings, commands and snippets, against the package as it is."""

import re
import shlex
import shutil
import tomllib
from contextlib import chdir
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import tts_trainer
from tests.export.conftest import short_lexicon  # noqa: F401
from tests.preparing.test_command import record
from tests.speech import synthetic
from tests.support import NO_JUDGES, command
from tts_trainer.audio.io import write_audio
from tts_trainer.cli import VERBS
from tts_trainer.text import espeak

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"

TEXTS = ["Hello, it's me!", "Good morning to you.", "A tomato, please.", "Thank you very much.", "Not there today."]
TINY = ["size=tiny", "trainer.budget=null", "trainer.max_steps=2", "batch.seconds=3", "batch.shards=1"]
TINY += ["scoring.clips=0", "trainer.devices=1", "trainer.max_restarts=0", "trainer.rehearse=false"]
OFFLINE = {"train": TINY, "prepare": ["recognizer=null"], "evaluate": [*NO_JUDGES, "max_clips=1"]}
ONLY_COMPOSED = [  # a command with one of these is not run, since it needs:
    *("kokoro", "you/mine", "listen=true", "excerpts/", "=ru/", "=kathleen/"),  # a download
    *("step_000", "--multirun", "plbert", "recipe=styletts2"),  # a longer run
    *("proofread ", "=-", "doctor"),  # a person, a pipe or a particular machine
]


def parsed(page):
    return MarkdownIt("gfm-like", {"linkify": False}).parse(page.read_text(encoding="utf-8"))


def inline(page, *kinds):
    return [child for token in parsed(page) for child in token.children or () if child.type in kinds]


def blocks(page, *languages):
    return [token.content for token in parsed(page) if token.type == "fence" and token.info in languages]


def shell_lines(page):
    return [line for block in blocks(page, "sh", "") for line in block.replace("\\\n", " ").splitlines()]


def commands(page):
    """The words after each `python -m tts_trainer`, up to a pipe."""
    found = (re.search(r"python -m tts_trainer\b(.*?)(?: \| .*)?$", line) for line in shell_lines(page))
    return [shlex.split(match[1], comments=True) for match in found if match]


def anchors(page):
    tokens = parsed(page)
    titles = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", *ROOT.glob("scripts/*/*.md")], ids=lambda page: page.stem
)
def test_links_lead_to_a_file_and_a_heading(page):
    broken = []
    for link in (token.attrs.get("href") or token.attrs["src"] for token in inline(page, "link_open", "image")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if "://" not in link and not (target.exists() and (not anchor or anchor in anchors(target))):
            broken.append(link)
    assert not broken


def test_the_readme_links_every_page():
    linked = {token.attrs["href"].partition("#")[0] for token in inline(ROOT / "README.md", "link_open")}
    assert not {page.relative_to(ROOT).as_posix() for page in PAGES[1:]} - linked


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_named_files_options_and_extras_exist(page):
    code = [*shell_lines(page), *(token.content for token in inline(page, "code_inline"))]
    sources = [path.as_posix() for folder in ("tts_trainer", "scripts") for path in (ROOT / folder).rglob("*.py")]
    options = "".join(Path(path).read_text(encoding="utf-8") for path in sources if "/scripts/" in path)
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["optional-dependencies"]
    missing = []
    for line in code:
        paths = re.findall(r"(?<![\w/])(?:scripts|tests|examples|conf|recipes)/[\w./]*", line)
        missing += [path for path in paths if not (ROOT / path).exists()]
        if re.fullmatch(r"[a-z_\d/]+\.py", line) and not (ROOT / line).exists():
            missing += [] if any(path.endswith(f"/{line}") for path in sources) else [line]
        if "scripts/" in line and "scripts/test " not in line:
            missing += [flag for flag in re.findall(r" (--(?!help)[\w-]+)", line) if f'"{flag}"' not in options]
        for names in re.findall(r'pip install "\.\[(.*?)\]"', line):
            missing += [name for name in names.split(",") if name not in extras]
    assert not missing


def test_named_settings_exist():
    from lightning.pytorch import Trainer

    config = tts_trainer.load_config("vits_ms")
    sections = "batch|trainer|optimizer|schedule|checkpoint|scoring|log|data|text"
    attributes = {  # of objects that go by a section's name
        "trainer": {*dir(Trainer), "should_stop"},
        "batch": {"batches", "host", "clips", "extras", "fewest_frames"},
        "data": {"guard", "train_dataset", "validation_dataset"},
    }
    named = {
        (page.name, *found.groups())
        for page in PAGES
        for token in inline(page, "code_inline")
        if (found := re.match(rf"\+*({sections})\.(?!py\b)([a-z_\d]+)", token.content))
    }
    assert len(named) > 50
    assert not [
        (name, f"{section}.{key}")
        for name, section, key in named
        if key not in config[section] and key not in attributes.get(section, ())
    ]


def at_tiny_size(words, base, *further):
    """Returns the command with no download and little work. The voice `base` stands in for a published one."""
    verb = words[0] if words[0] in VERBS else "train"
    keys = [*OFFLINE.get(verb, ()), *further]
    if any(word.startswith(("init_from=VOICE", "init_from=rhasspy")) for word in words):
        keys.append(f"init_from={base}")
    replaced = {key.partition("=")[0] for key in keys}
    return [*(word for word in words if word.partition("=")[0] not in replaced), *keys]


def example(language, word):
    return next(code for page in PAGES for code in blocks(page, language) if word in code)


@pytest.fixture(scope="module")
def furnished(tmp_path_factory):
    """A folder with the files that the manual speaks of: a recording, a corpus, a tiny run and some texts."""
    with chdir(folder := tmp_path_factory.mktemp("manual")):
        record(folder / "talk.mp4", TEXTS)
        Path("talk.mp4").rename("talk.m4a")
        for speaker, pitch in {"anna": 70, "ben": 30}.items():
            for number, text in enumerate(TEXTS):
                wave = 0.7 * synthetic(text, pitch=pitch)
                write_audio(f"my_corpus/{speaker}/{number}.wav", wave, espeak.SAMPLE_RATE)
                Path(f"my_corpus/{speaker}/{number}.txt").write_text(text)
        shutil.copytree("my_corpus", "held_out")
        shutil.copy("my_corpus/anna/0.wav", "take.wav")
        Path("book.txt").write_text("Good morning.\n\nThank you.")
        for name in ("words.txt", "more_words.txt"):
            Path(name).write_text(example("text", "tomato"), encoding="utf-8")
        Path("my_text.py").write_text(example("python", "class Arpabet"), encoding="utf-8")
        Path("mine.yaml").write_text(example("yaml", "mine.yaml"), encoding="utf-8")
        shutil.copytree(ROOT / "examples/ablation", ".", dirs_exist_ok=True)
        assert command("recipe=vits_ms", "data.path=my_corpus", "run_dir=runs/mine", *TINY) == 0
        shutil.copytree("runs/mine", "runs/vits_ms")
    return folder


@pytest.fixture
def workplace(furnished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(furnished, tmp_path / "work"))
    monkeypatch.syspath_prepend(tmp_path / "work")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.mark.long
def test_the_tutorial_leads_from_a_recording_to_a_voice_that_piper_plays(workplace, furnished):
    from piper import PiperVoice

    for made_on_the_way in ("my_corpus", "runs"):
        shutil.rmtree(made_on_the_way)
    for words in commands(TUTORIAL):
        assert command(*words, "--cfg") == 0
        if words[0] not in ("doctor", "proofread"):
            assert command(*at_tiny_size(words, furnished / "runs/mine")) == 0, words
    assert all(Path(name).stat().st_size for name in ("hello.wav", "report.html", "scores.html"))
    assert next(iter(PiperVoice.load("mine.onnx").synthesize("Hello there."))).audio_float_array.any()


@pytest.mark.long
@pytest.mark.parametrize("line", sorted({shlex.join(w) for page in PAGES if page != TUTORIAL for w in commands(page)}))
def test_each_command_composes_and_runs(line, workplace):
    words = shlex.split(line)
    if "--multirun" in words:  # its first job
        words = [word.partition(",")[0] for word in words if word != "--multirun"]
    assert command(*words, "--cfg") == 0
    if not any(word in line for word in ONLY_COMPOSED):
        further = {"prepare": ["out=prepared"], "synthesize": [] if "speaker=" in line else ["speaker=anna"]}
        is_new_run = words[0] not in VERBS and not words[0].startswith(("run_dir=", "--"))
        in_english = ["text.language=en-us"] if "text.language=" in line else []
        keys = ["data.path=my_corpus", "run_dir=runs/new", *in_english] if is_new_run else further.get(words[0], [])
        assert command(*at_tiny_size(words, "runs/mine", *keys)) == 0


@pytest.mark.long
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_each_snippet_runs(page, workplace, monkeypatch):
    def load_tiny(recipe, overrides=(), load=tts_trainer.load_config):
        return load(recipe, at_tiny_size(["train", *overrides], "runs/mine", "run_dir=runs/new")[1:])

    monkeypatch.setattr(tts_trainer, "load_config", load_tiny)
    data = tts_trainer.load_corpus(load_tiny("vits_ms", ["data.path=my_corpus"]), batch_size=2, workers=0)
    taken_as_given = {"corpus": data.corpus, "batch": next(iter(data.train_dataloader())), "device": "cpu"}
    names = taken_as_given | {"chapter": "Good morning.", "play": len}
    for code in blocks(page, "python"):
        compiled = compile(code, page.name, "exec")
        if "kokoro_onnx" not in code:  # which needs the published model
            exec(compiled, names)
