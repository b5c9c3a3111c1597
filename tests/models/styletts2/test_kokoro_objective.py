"""What Kokoro's fine-tune chooses, and its losses on their own."""

from dataclasses import replace

import pytest
import scipy.fft
import scipy.ndimage
import torch
from torchaudio.functional import create_dct

from tests.models.vits.test_finetuning import PIPER_ONNX
from tts_trainer.models.kokoro import KokoroChoices
from tts_trainer.models.kokoro.objective import _contrast, _duration_losses


@pytest.mark.parametrize(
    ("voice", "corpus", "minutes", "expected"),
    [
        ("en-us", "de", 30, "new_language"),
        ("en-us", "de", 2, "frozen"),
        ("de", "de", 30, "frozen"),
        ("en-us", "en-gb", 30, "frozen"),
        ("en-us", "pt-br", 30, "frozen"),
    ],
)
def test_the_text_side_trains_for_a_language_that_the_voice_lacks(voice, corpus, minutes, expected):
    situation = replace(PIPER_ONNX, voice_language=voice, corpus_language=corpus, corpus_seconds=60 * minutes)
    assert KokoroChoices(situation).text({})[0] == expected


def test_contrast_falls_as_formants_flatten_and_ignores_timing_level_and_timbre():
    cosines, bands = create_dct(24, 128, "ortho"), torch.arange(128.0)[:, None]
    formants = (-(((bands - torch.linspace(20, 90, 50)) / 5) ** 2)).exp()
    sharp = _contrast(formants[None], cosines)
    cepstra = scipy.fft.dct((formants - formants.mean(1, keepdim=True)).numpy(), axis=0, norm="ortho")
    assert sharp[1].item() == pytest.approx((((cepstra[6:10] ** 2).sum(0) / 128) ** 0.5).mean(), rel=1e-3)

    changed = formants.flip(1) + bands.sin() + torch.rand(50)
    torch.testing.assert_close(_contrast(changed[None], cosines), sharp)
    flat = torch.from_numpy(scipy.ndimage.gaussian_filter1d(formants.numpy(), 5, axis=0))
    assert (_contrast(flat[None], cosines) < 0.9 * sharp).all()


def test_the_silence_at_the_edges_has_a_loss_of_its_own():
    recorded = torch.tensor([10, 2, 3, 2, 3, 2, 1, 1, 12])
    waits = torch.tensor([[32.0, 2, 3, 2, 3, 2, 3, 10, 1]], requires_grad=True)
    losses = _duration_losses(waits, recorded)
    assert (losses["duration"], losses["edges"]) == (0, 22)
    losses["edges"].backward()
    assert waits.grad[0].tolist() == [1] + 8 * [0]
