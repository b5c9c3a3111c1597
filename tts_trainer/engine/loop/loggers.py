"""The config's loggers, written to as one. Each gets audio and pictures in its own way, if it takes them."""

import sys
import tempfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import numpy as np
from lightning.pytorch.loggers import Logger, MLFlowLogger, TensorBoardLogger, WandbLogger
from lightning.pytorch.loggers.logger import DummyLogger
from torch import Tensor

from tts_trainer.audio.io import write_audio
from tts_trainer.engine.loop.board import Board
from tts_trainer.engine.loop.callbacks import configured_class, construct
from tts_trainer.engine.state.run import Run

PICTURE_HEIGHT = 160  # at least; small matrices are enlarged


class Loggers(list[Logger]):
    @classmethod
    def of(cls, run: Run) -> "Loggers":
        """A constructor may ask for `folder`, named after its key, and `resumed_step`. Only the leader's are real."""
        loggers = cls()
        for name, spec in run.config.logger.items():
            if spec is not None:
                configured_class(spec, f"logger.{name}", Logger)
                facts = {"folder": run.folder.path / name, "resumed_step": run.step}
                loggers.append(construct(spec, f"logger.{name}", facts) if run.group.is_leader else DummyLogger())
        for member in loggers if run.step == 0 else ():
            if not isinstance(member, Board):
                member.log_hyperparams(asdict(run.config))
        return loggers

    def log_metrics(self, metrics: Mapping[str, float], step: int) -> None:
        for member in self if metrics else ():
            member.log_metrics(dict(metrics), step)

    def log_audio(self, waves: Mapping[str, np.ndarray], sample_rate: int, step: int) -> None:
        for member in self:
            for name, wave in waves.items():
                if isinstance(member, TensorBoardLogger):
                    member.experiment.add_audio(f"samples/{name}", wave, step, sample_rate)
                elif isinstance(member, WandbLogger):
                    member.log_audio(f"samples/{name}", [wave], step, sample_rate=[sample_rate])
                elif isinstance(member, MLFlowLogger):
                    with tempfile.TemporaryDirectory() as folder:
                        write_audio(path := Path(folder, f"{name}.wav"), wave, sample_rate)
                        member.experiment.log_artifact(member.run_id, str(path), f"samples/step_{step:08d}")

    def log_picture(self, name: str, matrix: Tensor, step: int) -> None:
        for member in self:
            if isinstance(member, TensorBoardLogger):
                member.experiment.add_image(name, picture_of(matrix), step, dataformats="HWC")
            elif isinstance(member, WandbLogger):
                member.log_image(name, [picture_of(matrix)], step)
            elif isinstance(member, MLFlowLogger):
                member.experiment.log_image(member.run_id, picture_of(matrix), f"pictures/step_{step:08d}/{name}.png")

    def save(self) -> None:
        for member in self:
            member.save()

    def close(self) -> None:
        """Lightning leaves a W&B run open until the interpreter exits in good order, which a rank never does."""
        if any(isinstance(member, WandbLogger) for member in self) and "wandb" in sys.modules:
            sys.modules["wandb"].finish()


def picture_of(matrix: Tensor) -> np.ndarray:
    """[rows, columns] -> bytes [height, width, 3], with the first row at the bottom."""
    from matplotlib import colormaps

    values = matrix.detach().float().cpu().numpy()[::-1]
    shades = (values - values.min()) / max(float(np.ptp(values)), 1e-9)
    zoom = -(-PICTURE_HEIGHT // len(shades))
    return colormaps["magma"](shades.repeat(zoom, 0).repeat(min(zoom, 4), 1), bytes=True)[..., :3]
