import numpy as np
import pytest

from tts_trainer.audio.pitch import track_pitch


def vowel(hertz, rate, first_harmonic=1):
    """Harmonics with a formant at 700 Hz, following `hertz` [samples]."""
    phase = 2 * np.pi * np.cumsum(hertz) / rate
    harmonics = np.arange(first_harmonic, int(0.45 * rate / hertz.max()))[:, None]
    gains = 1 / harmonics + 0.5 * np.exp(-(((harmonics * hertz - 700) / 200) ** 2))
    return (0.05 * gains * np.sin(harmonics * phase)).sum(0).astype(np.float32)


@pytest.mark.parametrize(("rate", "hop"), [(8000, 100), (22050, 256), (24000, 300)])
@pytest.mark.parametrize(("start", "end"), [(70, 140), (260, 180), (350, 550)])
def test_a_glide_is_followed_within_a_percent(rate, hop, start, end):
    truth = np.geomspace(start, end, rate)
    pitch = track_pitch(vowel(truth, rate), rate, hop)
    assert pitch.shape == (rate // hop,)
    np.testing.assert_allclose(pitch[3:-3], truth[::hop][: len(pitch)][3:-3], rtol=0.01)


def test_a_missing_fundamental_in_noise_is_found():
    wave = vowel(np.full(8000, 110.0), 8000, first_harmonic=3)
    noise = np.random.default_rng(0).normal(0, wave.std() / 3, len(wave))
    np.testing.assert_allclose(track_pitch(wave + noise, 8000, 100)[3:-3], 110, rtol=0.02)


def test_silence_and_noise_are_unvoiced_and_the_voice_is_in_its_place():
    noise = np.random.default_rng(0).normal(0, 0.05, 6000)
    pitch = track_pitch(np.concatenate([np.zeros(6000), vowel(np.full(6000, 200.0), 24000), noise]), 24000, 300)
    assert not pitch[:19].any()
    np.testing.assert_allclose(pitch[22:39], 200, rtol=0.01)
    assert not pitch[42:].any()


@pytest.mark.parametrize("wave", [np.zeros(0), np.ones(50), np.zeros(1000), np.full(1000, 0.3), np.eye(100)[7]])
def test_a_wave_with_no_pitch_gives_zeros(wave):
    assert track_pitch(wave, 8000, 100).tolist() == [0] * (len(wave) // 100)


def test_a_long_wave_has_no_seams():
    np.testing.assert_allclose(track_pitch(vowel(np.full(120_000, 400.0), 8000), 8000, 100)[3:-3], 400, rtol=0.005)
