"""Messages for people. Modules log to `logging.getLogger(__name__)`; this decides where that goes."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO, TypeVar

from rich import progress
from rich.console import Console
from rich.markup import escape

T = TypeVar("T")
PACKAGE_LOGGER = logging.getLogger("tts_trainer")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        _discard(sys.stdout)


def _discard(stream: TextIO) -> None:
    """Its reader has gone, as `tee` has after a Ctrl-C. The run must still save, and it has its own log."""
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


# Progress bars use this console, so that messages print above them. Transcripts and names are never markup.
console = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


class _TerminalHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.WARNING:  # a redirected console on Windows cannot write IPA
            console.print(message.encode(console.encoding, "backslashreplace").decode(console.encoding))
        else:
            try:
                print(f"{record.levelname.lower()}: {message}", file=sys.stderr, flush=True)
            except BrokenPipeError:
                _discard(sys.stderr)


class _FileHandler(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        PACKAGE_LOGGER.removeHandler(self)
        PACKAGE_LOGGER.warning("%s cannot be written, and ends here: %s", self.baseFilename, sys.exception())


def show_messages(level: int = logging.INFO) -> None:
    """Print the package's messages from `level` up: news to standard output, warnings to standard error."""
    PACKAGE_LOGGER.setLevel(level)
    PACKAGE_LOGGER.propagate = False
    if not any(isinstance(handler, _TerminalHandler) for handler in PACKAGE_LOGGER.handlers):
        PACKAGE_LOGGER.addHandler(_TerminalHandler())


def track(items: Sequence[T], description: str) -> Iterable[T]:
    """The items, with a progress bar on a terminal and one line elsewhere."""
    if not console.is_terminal:
        PACKAGE_LOGGER.info("%s (%d).", description, len(items))
        return items
    return progress.track(items, escape(description), console=console, transient=True)


@contextmanager
def log_to(path: Path) -> Iterator[None]:
    """Also append the package's messages to a file."""
    handler = _FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    PACKAGE_LOGGER.addHandler(handler)
    try:
        yield
    finally:
        PACKAGE_LOGGER.removeHandler(handler)
        with suppress(OSError):  # each message was flushed, so the handler has already reported this
            handler.close()
