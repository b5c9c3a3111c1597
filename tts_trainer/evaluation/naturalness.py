"""Predicted listeners' ratings: by Distill-MOS (Stahl and Gamper, 2025) and by DNSMOS (Reddy et al., 2022)."""

import io
import math
import warnings
from contextlib import redirect_stdout
from importlib.resources import files
from statistics import fmean

import numpy as np
import soxr
import torch

from tts_trainer.install import require_extra
from tts_trainer.randomness import seeded

SAMPLE_RATE = 16000
LONGEST_PIECE_SECONDS = 20  # the model takes a window for each second, all in one batch
DNSMOS_LEVEL, DNSMOS_WINDOW = 0.05, 144_160  # an RMS of -26 dBFS, and samples
DNSMOS_CALIBRATION = (-0.06766283, 1.11546468, 0.04602535)  # its makers' polynomial


class Naturalness:
    """The model and its weights come from its makers' package, `distillmos`. It evens out the level itself."""

    def __init__(self, device: torch.device | str = "cpu") -> None:
        package = require_extra("distillmos", "evaluate")
        self._device = torch.device(device)
        # It prints where its weights lie, and torch remarks on its encoder's layout.
        with seeded(torch.device("cpu"), 0), redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            self._model = package.ConvTransformerSQAModel().to(self._device).eval()

    def to(self, device: torch.device | str) -> None:
        self._device = torch.device(device)
        self._model.to(device)

    @torch.inference_mode()
    def score(self, wave: np.ndarray, sample_rate: int) -> float:
        """Returns the expected rating of a mono clip, from 1 (bad) to 5 (excellent)."""
        samples = torch.from_numpy(soxr.resample(wave, sample_rate, SAMPLE_RATE)).to(self._device, torch.float32)
        pieces = samples.tensor_split(max(1, math.ceil(len(samples) / (LONGEST_PIECE_SECONDS * SAMPLE_RATE))))
        return fmean(float(self._model(piece[None])) for piece in pieces)


class Dnsmos:
    """DNSMOS P.835's overall quality, on the CPU. The model comes from its makers' package, `speechmos`.

    That package's own function takes several times as long: it runs a second model, and a window for each second.
    """

    def __init__(self) -> None:
        model = files(require_extra("speechmos", "evaluate")) / "dnsmos_models" / "sig_bak_ovr.onnx"
        runtime = require_extra("onnxruntime", "evaluate")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        self._session = runtime.InferenceSession(model.read_bytes(), options, ["CPUExecutionProvider"])

    def score(self, wave: np.ndarray, sample_rate: int) -> float:
        """Returns a rating from 1 to 5. The clip is brought to one level, and repeated to fill its last window."""
        samples = soxr.resample(wave, sample_rate, SAMPLE_RATE).astype(np.float32)
        samples /= max(samples.std() / DNSMOS_LEVEL, np.abs(samples).max(), 1e-6)
        windows = np.resize(samples, (math.ceil(len(samples) / DNSMOS_WINDOW), 1, DNSMOS_WINDOW))
        overall = [self._session.run(None, {"input_1": window})[0][0, 2] for window in windows]
        return float(np.polyval(DNSMOS_CALIBRATION, overall).mean())
