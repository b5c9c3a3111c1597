"""Progress through a long recording."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.markup import escape
from rich.progress import Progress

from tts_trainer.console import console, working_on
from tts_trainer.errors import escape_controls


@contextmanager
def progress(what: str, total: float, done: float = 0) -> Iterator[Callable[[float], None]]:
    """Yields a function that adds to `done`. A terminal shows a bar, and a log gets a line every few seconds."""
    with (
        working_on(what) as activity,
        Progress(console=console, transient=True, disable=not console.is_terminal) as bar,
    ):
        task = bar.add_task(
            escape(escape_controls(what[0].upper() + what[1:])), total=total or None, completed=int(done)
        )

        def advance(amount: float) -> None:
            bar.advance(task, amount)
            activity.what = f"{what}, at {bar.tasks[0].percentage:.0f}%" if total else what

        yield advance


def clock(seconds: float) -> str:
    """Returns a time as a player shows it, such as 1:02:03 or 2:03."""
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
