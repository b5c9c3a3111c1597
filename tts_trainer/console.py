"""Messages for people. Modules log to `logging.getLogger(__name__)`; this decides where that goes."""

import errno
import logging
import os
import re
import shlex
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import psutil
from rich import progress
from rich.console import Console
from rich.markup import escape

from tts_trainer.errors import escape_controls

T = TypeVar("T")
PACKAGE_LOGGER = logging.getLogger("tts_trainer")
BAR_AFTER_SECONDS, BAR_FRAME_SECONDS = 2.0, 0.2  # on a terminal
LONGEST_SILENCE_SECONDS = 60.0  # anywhere else
_POWERSHELL_SPECIAL = re.compile("[$`“”„]")  # within double quotes


class _Output:
    """A stream that outlives its reader: a closed pipe, or a terminal that has gone. A run has its own log."""

    last_write = 0.0  # of a message, on any of them
    eraser = ""  # wipes the bar that `working_on` has drawn, if there is one

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> None:
        if text:
            _Output.last_write = time.monotonic()
            _erase_bar()
        self.send(text)

    def send(self, text: str) -> None:
        try:
            self.stream.write(text)
            self.stream.flush()
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO, errno.EINVAL):  # the last is a closed pipe on Windows
                raise
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self.stream.fileno())


class _Console(Console):
    @property
    def file(self) -> Any:
        return _Output(super().file)

    @file.setter
    def file(self, stream: Any) -> None:
        self._file = stream


# Progress bars use this console, so that messages print above them. Transcripts and names are never markup.
console = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


class _TerminalHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        message = escape_controls(record.getMessage())
        if record.levelno < logging.WARNING:  # a redirected console on Windows cannot write IPA
            console.print(message.encode(console.encoding, "backslashreplace").decode(console.encoding))
        else:
            _Output(sys.stderr).write(f"{record.levelname.lower()}: {message}\n")


class _FileHandler(logging.FileHandler):
    def format(self, record: logging.LogRecord) -> str:
        return escape_controls(super().format(record))

    def handleError(self, record: logging.LogRecord) -> None:
        PACKAGE_LOGGER.removeHandler(self)
        PACKAGE_LOGGER.warning("%s cannot be written, and ends here: %s", self.baseFilename, sys.exception())


def show_messages(level: int = logging.INFO) -> None:
    """Print the package's messages from `level` up: news to standard output, warnings to standard error."""
    PACKAGE_LOGGER.setLevel(level)
    PACKAGE_LOGGER.propagate = False
    if not any(isinstance(handler, _TerminalHandler) for handler in PACKAGE_LOGGER.handlers):
        PACKAGE_LOGGER.addHandler(_TerminalHandler())


def quoted(word: str) -> str:
    """Quotes one argument of a command that is printed for the user to paste.

    On Windows the result suits both cmd.exe and PowerShell, unless it has a character that only PowerShell needs
    escaped. Then it suits the shell that started this program.
    """
    if sys.platform != "win32":
        return shlex.quote(word)
    if re.fullmatch(r"[\w.:=+/\\-]+", word):
        return word
    if _POWERSHELL_SPECIAL.search(word) and _started_by_powershell():
        word = _POWERSHELL_SPECIAL.sub(r"`\g<0>", word)
    return '"' + re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", word) + '"'


def _started_by_powershell() -> bool:
    with suppress(psutil.Error, OSError):
        for parent in psutil.Process().parents():
            if (name := parent.name().lower().removesuffix(".exe")) in ("cmd", "powershell", "pwsh"):
                return name != "cmd"
    return False


def track(items: Sequence[T], description: str) -> Iterable[T]:
    """Returns the items, with a progress bar on a terminal and one line elsewhere."""
    if not console.is_terminal:
        PACKAGE_LOGGER.info("%s (%d).", description, len(items))
        return items
    return progress.track(items, escape(escape_controls(description)), console=console, transient=True)


@contextmanager
def log_levels(levels: Mapping[str, int]) -> Iterator[None]:
    """Gives the loggers of these names other levels within the block. Progress bars are not affected."""
    before = {name: logging.getLogger(name).level for name in levels}
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)
    try:
        yield
    finally:
        for name, level in before.items():
            logging.getLogger(name).setLevel(level)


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


@dataclass(eq=False)
class Activity:
    what: str  # completes "Still ...", such as "checking the corpus"; it may be changed
    began: float = field(default_factory=time.monotonic)


_activities: list[Activity] = []  # the innermost last
_reminding = threading.Lock()


def _forget_activities() -> None:
    _reminding.release()
    _activities.clear()


if sys.platform != "win32":  # a child gets no reminding thread, and must not get the console's lock from one
    os.register_at_fork(
        before=_reminding.acquire, after_in_parent=_reminding.release, after_in_child=_forget_activities
    )


@contextmanager
def working_on(what: str) -> Iterator[Activity]:
    """Shows that silent work goes on: by a moving bar on a terminal, and by a line a minute anywhere else.

    Blocks nest, and the innermost is named. Both go where `show_messages` sends news, and not to the log.
    """
    activity, done = Activity(what), threading.Event()
    if not _activities:
        threading.Thread(target=_remind, args=(activity.began, done), daemon=True).start()
    _activities.append(activity)
    try:
        yield activity
    finally:
        with _reminding, suppress(ValueError):  # a forked child has forgotten it
            done.set()
            _erase_bar()
            _activities.remove(activity)
            if _activities:  # the time of the block around it counts from this progress
                _activities[-1].began = time.monotonic()


def current_activity() -> str:
    return next((activity.what for activity in _activities[-1:]), "")


def _remind(since: float, done: threading.Event) -> None:
    while not done.wait(min(BAR_FRAME_SECONDS, LONGEST_SILENCE_SECONDS)):
        with _reminding:
            shown = any(isinstance(handler, _TerminalHandler) for handler in PACKAGE_LOGGER.handlers)
            if done.is_set() or not shown or not PACKAGE_LOGGER.isEnabledFor(logging.INFO):
                continue
            now, activity = time.monotonic(), _activities[-1]
            text, silence = f"{activity.what} ({now - activity.began:.0f} s)", now - max(since, _Output.last_write)
            if console.is_terminal and silence > BAR_AFTER_SECONDS:
                _draw_bar(text, frame=int(now / BAR_FRAME_SECONDS))
            elif not console.is_terminal and silence > LONGEST_SILENCE_SECONDS:
                _TerminalHandler().emit(logging.makeLogRecord({"msg": f"Still {text}.", "levelno": logging.INFO}))


def _draw_bar(text: str, frame: int) -> None:
    """Rich's own bars cannot serve here, since only one may be live and the work may open its own."""
    bar = (" " * abs(frame % 18 - 9) + "===").ljust(12)
    line = f"[{bar}] {escape_controls(text)}"[: console.width - 1]
    _erase_bar()
    console.file.send(line)
    _Output.eraser = f"\r{' ' * len(line)}\r"


def _erase_bar() -> None:
    eraser, _Output.eraser = _Output.eraser, ""
    if eraser:
        console.file.send(eraser)
