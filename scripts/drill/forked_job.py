"""A job that is forked from this process, which saves its imports, and that prints to a terminal which can be lost."""

import multiprocessing
import os
import runpy
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cache

from drill.job import Job, wait_for
from omegaconf import DictConfig

from tts_trainer import cli, load_config


class _Fork(multiprocessing.get_context("fork").Process):
    """With as much of Popen as a job uses."""

    def wait(self, seconds: float) -> int:
        wait_for(lambda: self.exitcode is not None, "the command to end", seconds)
        return self.exitcode


class ForkedJob(Job):
    """With `fresh`, each command gets a new interpreter after all."""

    fresh = False
    _screen: subprocess.Popen[bytes] | None = None  # copies the terminal into the log

    def spawn(self, command: Sequence[str], environment: Mapping[str, str]) -> _Fork:
        screen, terminal = os.openpty()
        with self.log.open("wb") as log:
            self._screen = subprocess.Popen(["cat"], stdin=screen, stdout=log, stderr=subprocess.DEVNULL)
        os.close(screen)
        config = None if self.fresh else _composed(tuple(command[3:]))
        process = _Fork(target=_run_command, args=(command, environment, terminal, config))
        process.start()
        os.close(terminal)
        return process

    def wait(self) -> int:
        status = super().wait()
        self._screen.wait(15)
        return status

    def close_terminal(self) -> None:
        """Each later write to it fails with EIO."""
        self._screen.kill()
        self._screen.wait()


@cache
def _composed(words: tuple[str, ...]) -> DictConfig:
    """Hydra would take longer than all the rest of a short job."""
    folder = next((word.partition("=")[2] for word in words if word.startswith("--config-dir=")), None)
    return load_config(None, [word for word in words if not word.startswith("--")], folder)


def _run_command(
    command: Sequence[str], environment: Mapping[str, str], terminal: int, config: DictConfig | None
) -> None:
    os.setsid()
    for stream in (1, 2):
        os.dup2(terminal, stream)
    os.close(terminal)
    if config is None:
        os.execve(command[0], command, environment)
    cli.load_config = lambda *_: config
    os.environ.update(environment)
    sys.argv = list(command[2:])
    runpy.run_module("tts_trainer", run_name="__main__", alter_sys=True)
