import pytest
import torch

from tts_trainer.audio.spectra import AudioSettings, InverseStft, Spectrogram


@pytest.mark.parametrize(("size", "hop"), [(512, 128), (20, 5), (16, 8)])
def test_the_inverse_equals_torchs_on_arbitrary_spectra(size, hop):
    real, imaginary = torch.randn(2, 3, size // 2 + 1, 11)
    expected = torch.istft(torch.complex(real, imaginary), size, hop, window=torch.hann_window(size))
    torch.testing.assert_close(InverseStft(size, hop)(real, imaginary), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_spectra_stay_in_float32_under_autocast(half):
    spectrogram, wave = Spectrogram(AudioSettings(16000, 1280, 1280, 320, 40)), torch.randn(1, 4000).to(half)
    with torch.autocast("cpu", half):
        mel = spectrogram.log_mel(spectrogram(wave))
    assert torch.equal(mel, spectrogram.log_mel(spectrogram(wave.float())))
