"""TensorBoard: one unbroken curve across restarts."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor

PICTURE_HEIGHT = 160  # at least; small matrices are enlarged


class Board(TensorBoardLogger):
    def __init__(self, folder: Path, resumed_step: int) -> None:
        # TensorBoard drops what an earlier attempt logged past the checkpoint.
        super().__init__(folder, name="", version="", default_hp_metric=False, purge_step=resumed_step + 1)

    def log_picture(self, name: str, matrix: Tensor, step: int) -> None:
        self.experiment.add_image(name, picture_of(matrix), step, dataformats="HWC")

    def log_audio(self, waves: Mapping[str, np.ndarray], sample_rate: int, step: int) -> None:
        for name, wave in waves.items():
            self.experiment.add_audio(f"samples/{name}", wave, step, sample_rate)

    def save(self) -> None:
        """Only flush: config.yaml already holds what Lightning would write as hyperparameters."""
        self.experiment.flush()


def picture_of(matrix: Tensor) -> np.ndarray:
    """[rows, columns] -> bytes [height, width, 3], with the first row at the bottom."""
    from matplotlib import colormaps

    values = matrix.detach().float().cpu().numpy()[::-1]
    shades = (values - values.min()) / max(float(np.ptp(values)), 1e-9)
    zoom = -(-PICTURE_HEIGHT // len(shades))
    return colormaps["magma"](shades.repeat(zoom, 0).repeat(min(zoom, 4), 1), bytes=True)[..., :3]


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
