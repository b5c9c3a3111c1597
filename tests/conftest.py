import logging
import os
import shutil

import pytest

from tests.composing import remembering_compose
from tests.speech import synthetic
from tts_trainer import load_config, train
from tts_trainer.audio.io import write_audio
from tts_trainer.text import espeak


def pytest_configure(config):
    if config.option.markexpr == "long":  # a module of the second tier may also hold tests that are run on request
        config.option.markexpr += " and not slow and not download"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test reads or fills the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TTS_TRAINER_CACHE", os.fspath(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def remembered_configs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tts_trainer.config.compose.compose", remembering_compose)
        yield


@pytest.fixture(autouse=True)
def plain_logging():
    """Undo `show_messages` and a Hydra sweep, which would change what later tests' `caplog` hears."""
    level, handlers = logging.root.level, set(logging.root.handlers)
    yield
    logging.root.setLevel(level)
    for handler in logging.root.handlers[:]:
        if handler not in handlers and type(handler) is logging.StreamHandler:
            logging.root.removeHandler(handler)
    logger = logging.getLogger("tts_trainer")
    logger.handlers.clear()
    logger.setLevel(logging.NOTSET)
    logger.propagate = True


@pytest.fixture(scope="session")
def spoken_corpus(tmp_path_factory):
    """Three speakers with the ids 1, 2 and 3, and clips of several lengths."""
    texts = ["Hello, it's me!", "Good morning.", "One, two.", "Yes.", "Thank you very much.", "Not today.", "Go on."]
    folder, rows = tmp_path_factory.mktemp("corpus"), []
    for speaker, pitch in enumerate([20, 50, 80], start=1):
        for number, text in enumerate(texts):
            wave = synthetic(text, pitch=pitch)
            write_audio(folder / f"clip{speaker}{number}.wav", 0.8 * wave, espeak.SAMPLE_RATE)
            rows.append(f"clip{speaker}{number}.wav|{speaker}|{text}\n")
    (folder / "metadata.csv").write_text("".join(rows))
    return folder


@pytest.fixture(scope="session")
def vits_run(tmp_path_factory, spoken_corpus, private_cache):
    """A finished run of a few steps. Copy it before changing it."""
    overrides = [f"data.path={spoken_corpus}", f"run_dir={tmp_path_factory.mktemp('vits') / 'run'}", "size=tiny"]
    return train(load_config("vits_ms", [*overrides, "trainer.max_steps=4", "batch.seconds=3", "trainer.devices=1"]))


@pytest.fixture(scope="module")
def browser():
    """The system's Chromium, which CI must have."""
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """A tab with storage of its own and no network. An error in the page's script fails the test."""
    context, errors = browser.new_context(offline=True), []
    context.set_default_timeout(180_000)  # milliseconds; for a busy machine
    context.on("weberror", lambda error: errors.append(error.error))
    yield context.new_page()
    context.close()
    assert not errors
