import logging
import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test reads or fills the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TTS_TRAINER_CACHE", os.fspath(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def plain_logging():
    """Undo `show_messages`, which would hide later tests' messages from `caplog`."""
    yield
    logger = logging.getLogger("tts_trainer")
    logger.handlers.clear()
    logger.setLevel(logging.NOTSET)
    logger.propagate = True
