"""The published models for naturalness and likeness, on espeak-ng's speech."""

import json
import shutil
import zipfile
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
import soxr
import torch

from tests.speech import synthetic
from tts_trainer.errors import UserError
from tts_trainer.evaluation.judges import Judges
from tts_trainer.evaluation.naturalness import Dnsmos, Naturalness
from tts_trainer.evaluation.recognizer import Recognizer
from tts_trainer.speaking import embeddings
from tts_trainer.speaking.embeddings import SpeakerEncoder
from tts_trainer.text import espeak

RATE = espeak.SAMPLE_RATE
TEXTS = ["The birch canoe slid on the smooth planks.", "Glue the sheet to the dark blue background."]


def say(text, pitch=50):
    return synthetic(text, words_per_minute=170, pitch=pitch)


@pytest.mark.long
@pytest.mark.parametrize(("judge", "gain"), [(Naturalness, 1), (Dnsmos, 2)])  # DNSMOS rates even clean espeak-ng low
def test_noise_lowers_naturalness_and_level_does_not(judge, gain, capsys):
    state, model, clean = torch.get_rng_state(), judge(), say(TEXTS[0])
    noisy = clean + np.random.default_rng(0).normal(0, gain * clean.std(), len(clean)).astype(np.float32)
    score = model.score(clean, RATE)
    assert 1 <= model.score(noisy, RATE) < score - 0.5 < 4.5
    assert model.score(clean / 8, RATE) == pytest.approx(score, abs=0.01)
    assert torch.equal(state, torch.get_rng_state())
    assert not capsys.readouterr().out


@pytest.mark.long
def test_dnsmos_is_what_its_makers_function_gives():
    from speechmos import dnsmos

    wave = np.resize(soxr.resample(say(TEXTS[0]), RATE, 16000), 144_160)
    wave *= 0.05 / wave.std()
    assert Dnsmos().score(wave, 16000) == pytest.approx(dnsmos.run(wave, 16000)["ovrl_mos"], abs=1e-3)


@pytest.mark.skipif(not find_spec("resemblyzer"), reason="pip install --no-deps resemblyzer")
def test_the_encoder_tells_speakers_apart_whatever_they_say():
    encoder, waves = SpeakerEncoder(), [say(text) for text in TEXTS]
    first, second = (encoder.embed(wave, RATE) for wave in waves)
    other = encoder.embed(soxr.resample(say(TEXTS[0], pitch=90), 1.25 * RATE, RATE), RATE)
    assert first @ second > first @ other + 0.1
    assert first @ encoder.embed(waves[0] / 30, RATE) == pytest.approx(1, abs=1e-4)
    assert np.linalg.norm(encoder.embed(np.zeros(10, np.float32), RATE)) == pytest.approx(1)


@pytest.mark.long
@pytest.mark.skipif(not find_spec("resemblyzer"), reason="pip install --no-deps resemblyzer")
def test_without_its_package_the_published_weights_are_fetched_once(tmp_path, monkeypatch):
    wave = say(TEXTS[0])
    expected, weights = SpeakerEncoder().embed(wave, RATE), embeddings._resemblyzer_weights().read_bytes()
    monkeypatch.setattr(embeddings, "find_spec", lambda name: None)
    for name, value in {"TTS_TRAINER_CACHE": tmp_path / "cache", "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": tmp_path}.items():
        monkeypatch.setenv(name, str(value))

    def publish(contents):
        embeddings._fetched_weights.cache_clear()
        with zipfile.ZipFile(tmp_path / "Resemblyzer-0.1.4-py3-none-any.whl", "w") as wheel:
            wheel.writestr("resemblyzer/pretrained.pt", contents)
            wheel.writestr("Resemblyzer-0.1.4.dist-info/WHEEL", "Wheel-Version: 1.0\n")
            metadata = "Metadata-Version: 2.1\nName: Resemblyzer\nVersion: 0.1.4\n"
            wheel.writestr("Resemblyzer-0.1.4.dist-info/METADATA", metadata)

    with pytest.raises(UserError, match="pip install --no-deps resemblyzer"):
        SpeakerEncoder()
    publish(b"other")
    with pytest.raises(UserError, match="not the published ones"):
        SpeakerEncoder()
    publish(weights)
    SpeakerEncoder()
    publish(b"other")
    assert np.array_equal(SpeakerEncoder().embed(wave, RATE), expected)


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


@pytest.fixture(scope="module")
def small_whisper(tmp_path_factory):
    """A folder with random weights in half precision."""
    from transformers import GenerationConfig, WhisperConfig, WhisperFeatureExtractor, WhisperForConditionalGeneration

    folder = tmp_path_factory.mktemp("whisper")
    special = ["endoftext", "startoftranscript", "en", "transcribe", "notimestamps"]
    rows = {token: row for row, token in enumerate([*"abcde", *(f"<|{name}|>" for name in special)])}
    (folder / "vocab.json").write_text(json.dumps(rows))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    ids = {"bos_token_id": 5, "eos_token_id": 5, "pad_token_id": 5, "decoder_start_token_id": 6}
    sizes = {f"{side}_{name}": 1 for side in ("encoder", "decoder") for name in ("layers", "attention_heads")}
    config = WhisperConfig(vocab_size=10, d_model=8, **sizes, **ids, begin_suppress_tokens=None)
    WhisperForConditionalGeneration(config).half().save_pretrained(folder)
    prompts = {"lang_to_id": {"<|en|>": 7}, "task_to_id": {"transcribe": 8}, "no_timestamps_token_id": 9}
    GenerationConfig(**ids, **prompts, is_multilingual=True).save_pretrained(folder)
    WhisperFeatureExtractor().save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("missing", "cut_short", "cause"),
    [
        (["vocab.json", "merges.txt"], [], "tokenizer"),
        (["generation_config.json"], [], "generation_config.json"),
        ([], ["model.safetensors"], "download broke off"),
    ],
)
def test_half_a_recogniser_is_refused_before_it_hears_anything(small_whisper, tmp_path, missing, cut_short, cause):
    folder = shutil.copytree(small_whisper, tmp_path / "half", ignore=shutil.ignore_patterns(*missing))
    for name in cut_short:
        (folder / name).write_bytes((folder / name).read_bytes()[:1000])
    with pytest.raises(UserError, match=cause):
        Recognizer(str(folder), "en")


@pytest.mark.long
def test_the_judges_compute_in_float32_and_move_together(small_whisper):
    judges = Judges(str(small_whisper), True, "resemblyzer" if find_spec("resemblyzer") else None, "en")
    first, second = (SimpleNamespace(name=text, speaker="ann", text=text, language=None) for text in TEXTS)
    judges.enrol(first, say(first.text), RATE)
    wave = say(second.text)
    with torch.autocast("cpu", torch.bfloat16):
        within = judges.rate(second, wave, RATE)
    assert within == judges.rate(second, wave, RATE)
    judges.to("meta")
    networks = [judges.naturalness._model, judges.recognizer._pipeline.model]
    networks += [judges.encoder._network] if judges.encoder else []
    weights = [weight for network in networks for weight in network.parameters()]
    assert {(weight.device.type, weight.dtype) for weight in weights} == {("meta", torch.float32)}
