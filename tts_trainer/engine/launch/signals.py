"""The signals that stop a run. A handler only takes note: saving waits for the end of the step."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGUSR1") if hasattr(signal, name)]


@dataclass
class Signals:
    received: list[int] = field(default_factory=list)
    ignore_afterwards: bool = False


@contextmanager
def noted_signals(impatient: bool = False) -> Iterator[Signals]:
    """Note each stop signal that arrives. When `impatient`, a second Ctrl-C raises KeyboardInterrupt."""
    signals = Signals()

    def note(number: int, _: object) -> None:
        if impatient and number == signal.SIGINT and number in signals.received:
            raise KeyboardInterrupt
        signals.received.append(number)

    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []  # no other gets signals
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield signals
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_IGN if signals.ignore_afterwards else handler or signal.SIG_DFL)
