"""`proofread`: serve a corpus's proofreading page to this machine, and write each edit as it is made."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tts_trainer.build import parse
from tts_trainer.data.manifests.listing import ReadOptions
from tts_trainer.data.report.proofreading import Proofreader, Server
from tts_trainer.data.settings import DataSettings, full_path
from tts_trainer.errors import UserError

logger = logging.getLogger(__name__)

USUAL_PORT = 8642  # a browser keeps unsent edits by port, so a restarted command gets them if it has the same


@dataclass
class ProofreadSettings:
    data: DataSettings
    language: str
    port: int | None

    def __post_init__(self) -> None:
        if not 0 <= (self.port or 0) < 2**16:
            raise ValueError("port must lie between 0 and 65535")


def proofread(config: Mapping[str, Any]) -> None:
    settings = parse(ProofreadSettings, config)
    data = settings.data
    if len(data.paths) != 1:
        raise UserError("Name one corpus, such as data.path=my_corpus.")
    root = full_path(data.audio_root) if data.audio_root else None
    options = ReadOptions(data.columns, root, data.encoding, settings.language)
    with _listen(Proofreader(data.paths[0], options), settings.port) as server:
        for finding in (one for current in server.proofreader.lists.values() for one in current.problems()):
            logger.warning("%s: %s", finding.file, finding.cause)
        logger.info("Open %s in a browser on this machine. Each edit is saved at once. Ctrl+C ends this.", server.url)
        with suppress(KeyboardInterrupt):
            server.serve_forever()


def _listen(proofreader: Proofreader, port: int | None) -> Server:
    try:
        return Server(proofreader, USUAL_PORT if port is None else port)
    except OSError as error:
        if port is None:
            return _listen(proofreader, 0)
        raise UserError(f"Cannot listen on port={port}: {error.strerror}. Choose another, or leave it out.") from None
