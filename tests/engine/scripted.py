"""A model of naturalness whose opinion at each step is given. Ranks import it."""

import os
import signal
import time

import torch
from lightning.pytorch import Callback

from tts_trainer.evaluation import judges


class Scripted(Callback):
    """`levels` are by step from 1. At `fault_at` the model fails, and at `signal_at` it is slow and gets SIGTERM."""

    def __init__(self, levels, fault_at=None, signal_at=None):
        self.levels, self.fault_at, self.signal_at, self.step = levels, fault_at, signal_at, 0

    def setup(self, trainer, pl_module, stage):
        self.real, judges.Naturalness = judges.Naturalness, lambda device: self

    def teardown(self, trainer, pl_module, stage):
        judges.Naturalness = self.real

    def on_exception(self, trainer, pl_module, exception):
        judges.Naturalness = self.real

    def on_train_batch_end(self, trainer, *_):
        self.step = trainer.global_step

    def score(self, wave, sample_rate):
        if self.step == self.fault_at:
            raise MemoryError("no room for the judge")
        if self.step == self.signal_at:
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.1)
        is_recording = float(abs(wave[-20:]).max()) < 0.01  # the toy voice hums to its end
        return 4.5 if is_recording else self.levels[self.step - 1] + 0.01 * float(torch.rand(()))
