"""TensorBoard: one unbroken curve across restarts."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning.pytorch.loggers import TensorBoardLogger


class Board(TensorBoardLogger):
    def __init__(self, folder: Path, resumed_step: int) -> None:
        # TensorBoard drops what an earlier attempt logged past the checkpoint.
        super().__init__(folder, name="", version="", default_hp_metric=False, purge_step=resumed_step + 1)

    def save(self) -> None:
        """Only flush: config.yaml already holds what Lightning would write as hyperparameters."""
        self.experiment.flush()


@contextmanager
def quiet_writer_thread() -> Iterator[None]:
    """TensorBoard's thread prints a traceback for a full disk, and then raises the same error in its caller."""
    hook = threading.excepthook

    def filtered(failure: threading.ExceptHookArgs) -> None:
        if not (isinstance(failure.exc_value, OSError) and type(failure.thread).__module__.startswith("tensorboard")):
            hook(failure)

    threading.excepthook = filtered
    try:
        yield
    finally:
        threading.excepthook = hook
