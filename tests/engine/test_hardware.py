"""Choices that depend on GPUs, with torch's answers about them stood in for."""

import signal

import pytest
import torch

from tts_trainer.engine.devices.hardware import best_precision, require_usable, tuned_torch
from tts_trainer.engine.launch.signals import noted_signals
from tts_trainer.errors import UserError


@pytest.mark.parametrize(
    ("cards", "precision"), [([(9, 0), (8, 6)], "bf16"), ([(8, 6), (7, 5)], "fp16"), ([(6, 1)], "fp32")]
)
def test_the_precision_suits_the_oldest_card(monkeypatch, cards, precision):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: cards[device.index])
    assert best_precision([torch.device("cuda", index) for index in range(len(cards))]) == precision


@pytest.mark.skipif(torch.cuda.is_available() or not torch.version.cuda, reason="needs a CUDA build with no driver")
def test_a_gpu_that_torch_cannot_use_is_the_users_to_fix():
    with pytest.raises(UserError, match="Install a build of torch"):
        require_usable(torch.device("cuda", 0))


def test_a_second_ctrl_c_interrupts_a_run_in_the_callers_process():
    before = signal.getsignal(signal.SIGINT)
    with noted_signals(impatient=True) as signals:
        signal.raise_signal(signal.SIGINT)
        assert signals.received == [signal.SIGINT]
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    assert signal.getsignal(signal.SIGINT) is before


@pytest.mark.parametrize(("deterministic", "tf32"), [(True, False), (False, True)])
def test_a_gpu_runs_switches_are_set_and_then_given_back(deterministic, tf32, monkeypatch):
    def switches():
        cuda = torch.backends.cuda
        fused = cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled()
        return cuda.math_sdp_enabled(), *fused, cuda.cudnn_sdp_enabled(), torch.backends.cudnn.allow_tf32

    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    before = switches()
    with tuned_torch([torch.device("cuda", 0)], 1, deterministic, tf32):
        assert switches() == (True, not deterministic, not deterministic, False, tf32)
    assert switches() == before
