"""Errors that are shown as a message, without a traceback."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

# Control codes but for tab and newline, line separators, what reorders text, and undecodable bytes of a file's name.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(message: str) -> str:
    """Escapes control characters, so that a file name or a transcript in a message cannot send terminal commands."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], message)


class TrainerError(Exception):
    """A failure with a known cause. The run is not restarted, since it would fail again."""

    exit_status = 1

    def __str__(self) -> str:
        return escape_controls(super().__str__())


class UserError(TrainerError):
    """A mistake in the command, the config or the data. The message says what, where and how to fix it."""

    exit_status = 2


class ConfigError(UserError):
    """A mistake in the config."""


class DataError(UserError):
    """A mistake in a corpus, a recording or a text."""


class Stopped(SystemExit):
    """A signal ended the run, and nothing was lost. Left uncaught, it exits with 128 + the signal."""

    def __init__(self, signal: int) -> None:
        super().__init__(128 + signal)
        self.signal = signal

    def __reduce__(self) -> tuple[type["Stopped"], tuple[int]]:
        return Stopped, (self.signal,)


def suggest(word: str, choices: Iterable[str], most: int = 20) -> str:
    """Returns the end of a message about an unknown `word`: the closest choice, if any, and a list of the choices."""
    known = list(choices)
    close = get_close_matches(word, known, n=1)
    guess = f"Did you mean {close[0]!r}? " if close else ""
    rest = f" and {len(known) - most} more" if len(known) > most else ""
    if not (most and known):
        return guess.strip()
    return f"{guess}Choose from: {', '.join(known[:most])}{rest}."
