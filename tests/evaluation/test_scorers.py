"""The published models for naturalness and likeness, on espeak-ng's speech."""

from importlib.util import find_spec

import numpy as np
import pytest
import soxr
import torch

from tts_trainer.errors import UserError
from tts_trainer.evaluation import speakers
from tts_trainer.evaluation.naturalness import Naturalness
from tts_trainer.evaluation.speakers import SpeakerEncoder
from tts_trainer.text import espeak

RATE = espeak.SAMPLE_RATE
TEXTS = ["The birch canoe slid on the smooth planks.", "Glue the sheet to the dark blue background."]


def say(text, pitch=50):
    return espeak.speak(text, "en-us", words_per_minute=170, pitch=pitch)


@pytest.mark.long
def test_noise_lowers_naturalness_and_level_does_not(capsys):
    state, model, clean = torch.get_rng_state(), Naturalness(), say(TEXTS[0])
    noisy = clean + np.random.default_rng(0).normal(0, clean.std(), len(clean)).astype(np.float32)
    score = model.score(clean, RATE)
    assert 1 <= model.score(noisy, RATE) < score - 0.5 < 4.5
    assert model.score(clean / 8, RATE) == pytest.approx(score, abs=0.01)
    assert torch.equal(state, torch.get_rng_state())
    assert not capsys.readouterr().out


@pytest.mark.skipif(not find_spec("resemblyzer"), reason="pip install --no-deps resemblyzer")
def test_the_encoder_tells_speakers_apart_whatever_they_say():
    encoder, waves = SpeakerEncoder(), [say(text) for text in TEXTS]
    first, second = (encoder.embed(wave, RATE) for wave in waves)
    other = encoder.embed(soxr.resample(say(TEXTS[0], pitch=90), 1.25 * RATE, RATE), RATE)
    assert first @ second > first @ other + 0.1
    assert first @ encoder.embed(waves[0] / 30, RATE) == pytest.approx(1, abs=1e-4)
    assert np.linalg.norm(encoder.embed(np.zeros(10, np.float32), RATE)) == pytest.approx(1)


def test_without_its_package_the_encoder_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(speakers, "find_spec", lambda name: None)
    with pytest.raises(UserError, match="pip install --no-deps resemblyzer"):
        SpeakerEncoder()


def test_a_file_of_another_kind_is_named(tmp_path):
    (tmp_path / "notes.pt").write_text("no weights")
    with pytest.raises(UserError, match=r"notes\.pt cannot be loaded"):
        SpeakerEncoder(str(tmp_path / "notes.pt"))


def test_an_x_vector_model_comes_from_a_folder_and_must_have_its_head(tmp_path):
    from transformers import Wav2Vec2FeatureExtractor, WavLMConfig, WavLMForXVector

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    model = WavLMForXVector(WavLMConfig(**sizes, conv_dim=[8] * 7, tdnn_dim=[8] * 5, xvector_output_dim=6)).eval()
    features, wave = Wav2Vec2FeatureExtractor(), soxr.resample(say(TEXTS[0]), RATE, 16000)
    for name, part in (("whole", model), ("headless", model.wavlm)):
        part.save_pretrained(tmp_path / name)
        features.save_pretrained(tmp_path / name)
    expected = model(**features(wave, sampling_rate=16000, return_tensors="pt")).embeddings[0].detach()
    found = SpeakerEncoder(str(tmp_path / "whole")).embed(wave, 16000)
    assert found == pytest.approx((expected / expected.norm()).numpy(), abs=1e-3)
    with pytest.raises(UserError, match="not trained to tell speakers apart"):
        SpeakerEncoder(str(tmp_path / "headless"))
