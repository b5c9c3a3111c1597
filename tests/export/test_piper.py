import json
import re
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from piper import PiperVoice, SynthesisConfig

from tests.support import command, untrained_voice
from tts_trainer import Voice, load_config, train
from tts_trainer.errors import TrainerError
from tts_trainer.export import piper, tracing
from tts_trainer.models.vits import Vits
from tts_trainer.text.tokenizer import Tokenizer

TEXT = "Hello, it's me!"


def piper_says(path, speaker=None):
    theirs = PiperVoice.load(path)
    number = theirs.config.speaker_id_map.get(speaker)
    (chunk,) = theirs.synthesize(TEXT, SynthesisConfig(number, noise_scale=0, noise_w_scale=0, normalize_audio=False))
    return chunk.audio_float_array


def test_piper_speaks_a_trained_voice_as_we_do(vits_run, tmp_path):
    assert command("export", f"voice={vits_run}", "format=piper", f"out={tmp_path / 'my voice.onnx'}") == 0
    ours = Voice.load(vits_run).synthesize(TEXT, "2", noise=0)
    np.testing.assert_allclose(piper_says(tmp_path / "my voice.onnx", "2"), ours, atol=1e-4)
    config = json.loads((tmp_path / "my voice.onnx.json").read_text())
    assert (config["dataset"], config["language"]["code"], config["audio"]["quality"]) == ("my voice", "en_US", "x_low")
    assert "(my%20voice.sample.wav)" in (tmp_path / "my voice.card.md").read_text()


@pytest.mark.parametrize(
    ("language", "name", "code"),
    [("de", "a", "de_DE"), ("pt", "a", "pt_PT"), ("pt-br", "a", "pt_BR"), ("cmn", "a", "zh_CN"), ("en", "a", "en_GB"),
     ("en", "en_US-ann-medium", "en_US"), ("de", "en_US-ann-medium", "de_DE"), ("qya", "a", "qya")],
)  # fmt: skip
def test_the_language_has_the_code_that_home_assistant_uses(language, name, code):
    assert (
        piper._language(Tokenizer("characters", language, "piper", ()), piper._PIPER_NAME.fullmatch(name))["code"]
        == code
    )


@pytest.mark.long
def test_piper_gets_the_voices_region_pace_and_phoneme_map(vits_run, tmp_path):
    voice = Voice.load(vits_run)
    symbols = (*voice.tokenizer.symbols[:-1], "oʊ")
    mapped = {"phoneme_map": {"h": ["m", "n"], "ə": []}, "clusters": ("oʊ",)}
    tokenizer = replace(voice.tokenizer, region="CA", symbols=symbols, **mapped)
    synthesis = voice.description.synthesis | {"speed": 0.5}
    voice = Voice(voice.model, replace(voice.description, tokenizer=tokenizer.to_dict(), synthesis=synthesis))
    piper.export_piper(voice, tmp_path / "a.onnx")
    config, theirs = json.loads((tmp_path / "a.onnx.json").read_text()), PiperVoice.load(tmp_path / "a.onnx")
    assert (config["language"]["code"], theirs.config.length_scale) == ("en_CA", 2)
    assert theirs.phonemes_to_ids(*theirs.phonemize(TEXT)) == tokenizer.encode(TEXT)


@pytest.fixture(scope="module")
def plain_run(tmp_path_factory, spoken_corpus):
    """Without a harmonic source, whose fixed matrices do not shrink and are nearly half of a tiny voice's file."""
    words = [f"data.path={spoken_corpus}", f"run_dir={tmp_path_factory.mktemp('plain') / 'run'}", "size=tiny"]
    return train(load_config("vits_ms", [*words, "excitation=none", "trainer.max_steps=4", "batch.seconds=3"]))


@pytest.mark.long
@pytest.mark.parametrize(("weights", "share", "error"), [("fp16", 0.7, 0.01), ("int8", 0.5, 0.1)])
def test_smaller_weights_play_in_piper_and_report_their_error(plain_run, tmp_path, caplog, weights, share, error):
    caplog.set_level("INFO")
    voice = Voice.load(plain_run)
    log_frames = voice.model.duration_predictor.output.requires_grad_(False)
    log_frames.weight.mul_(0.01), log_frames.bias.fill_(0.9)  # about 2.5 frames, so that no rounding shifts the samples
    piper.export_piper(voice, tmp_path / "small.onnx", [TEXT], weights)
    size, full, distortion = map(
        float, re.search(r"has (\S+) MB in place of (\S+)\. .* of (\S+) dB", caplog.text).groups()
    )
    assert (tmp_path / "small.onnx").stat().st_size / 1e6 == pytest.approx(size, abs=0.06)
    assert size < share * full  # a quarter of so small a file is not weights
    assert distortion < 1
    ours = voice.synthesize(TEXT, "2", noise=0)
    assert 0 < np.linalg.norm(piper_says(tmp_path / "small.onnx", "2") - ours) < error * np.linalg.norm(ours)


@pytest.mark.long
@pytest.mark.parametrize(
    ("recipe", "overrides", "speakers"),
    [
        ("vits_ms", "durations=stochastic decoder=hifigan_small text.frontend=characters", ["ann"]),
        ("vits_fast", "size=tiny", ["bo", "ann"]),
        ("vits2", "size=small", ["bo", "ann"]),
        ("vits_ms", "size=tiny +model.decoder.emphasis=0.4", ["ann"]),
        pytest.param("vits_fast", "size=base", ["bo", "ann"], marks=pytest.mark.slow),
        pytest.param("vits", "size=medium", ["ann"], marks=pytest.mark.slow),
        pytest.param("vits_ms", "size=medium", ["bo", "ann"], marks=pytest.mark.slow),
        pytest.param("vits_ms", "size=base", ["bo", "ann"], marks=pytest.mark.slow),
    ],
)
def test_other_parts_and_sizes_export(tmp_path, recipe, overrides, speakers):
    voice = untrained_voice(recipe, overrides.split(), speakers, TEXT)
    piper.export_piper(voice, tmp_path / "voice.onnx")
    ours = voice.synthesize(TEXT, "ann", noise=0, duration_noise=0)
    np.testing.assert_allclose(piper_says(tmp_path / "voice.onnx", "ann"), ours, atol=1e-4)


def test_an_export_that_differs_is_not_written(vits_run, tmp_path, monkeypatch):
    trace = tracing.trace

    def stale(graph, *arguments):
        serialized = trace(graph, *arguments)
        graph.model.decoder.output.bias.data += 0.5
        return serialized

    monkeypatch.setattr(tracing, "trace", stale)
    with pytest.raises(TrainerError, match="discarded"):
        piper.export_piper(Voice.load(vits_run), tmp_path / "voice.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.long
def test_piper_speaks_by_default_as_the_speaker_of_the_last_corpus(vits_run, tmp_path):
    report = shutil.copytree(vits_run, tmp_path / "run") / "corpus_report.json"
    report.write_text(re.sub(r'"speaker": "\d"', '"speaker": "3"', report.read_text()))
    assert command("export", f"voice={report.parent}", f"out={tmp_path / 'voice.onnx'}") == 0
    assert np.array_equal(piper_says(tmp_path / "voice.onnx"), piper_says(tmp_path / "voice.onnx", "3"))


def test_a_checkpoint_exports_as_a_voice_folder(vits_run, tmp_path):
    checkpoint = vits_run / "checkpoints/step_00000004.ckpt"
    assert command("export", f"voice={checkpoint}", "format=voice", f"out={tmp_path / 'small'}") == 0
    assert np.array_equal(
        Voice.load(tmp_path / "small").synthesize(TEXT, "1"), Voice.load(vits_run).synthesize(TEXT, "1")
    )


@pytest.mark.long
@pytest.mark.parametrize("decoder", ["decoder=istft_small", "decoder=hifigan_small model.decoder.channels=32"])
def test_a_harmonic_source_plays_in_piper_at_the_voices_pitch(tmp_path, decoder):
    torch.manual_seed(0)
    voice = untrained_voice("vits", ["size=tiny", *decoder.split(), "+synthesis.pitch=1.2"], ["ann"], TEXT)
    voice.model.requires_grad_(False).source.output.bias[1] = 1  # voiced throughout, at 150 Hz
    for conv in getattr(voice.model.decoder, "source_inputs", ()):
        conv.weight[:, 1].normal_(std=1)  # the sine
    piper.export_piper(voice, tmp_path / "voice.onnx")
    theirs = piper_says(tmp_path / "voice.onnx")
    # An untrained decoder also hums at multiples of its frame rate, 62.5 Hz, which mislead a pitch tracker.
    hertz = np.fft.rfftfreq(2**18, 1 / voice.sample_rate)
    between_hums = (hertz > 130) & (hertz < 184)
    spectrum = np.abs(np.fft.rfft(theirs * np.hanning(len(theirs)), 2**18))
    assert hertz[between_hums][spectrum[between_hums].argmax()] == pytest.approx(180, rel=0.01)
    assert len(theirs) == len(voice.synthesize(TEXT))


class NeedsAMood(Vits):
    def forward(self, tokens, lengths, speakers, noise, duration_noise, length_scale, mood):
        return super().forward(tokens, lengths, speakers + mood, noise, duration_noise, length_scale)

    def synthesize(self, tokens, speaker, *, mood, speed=1.0, noise=0.0, duration_noise=0.0):
        lengths = torch.tensor([len(tokens)])
        return self(tokens[None], lengths, torch.tensor([speaker]), noise, duration_noise, 1 / speed, mood).waves[0, 0]


@pytest.mark.parametrize(("format", "out"), [("piper", "a.onnx"), ("sherpa", "a")])
def test_a_model_with_an_input_that_the_format_lacks_is_refused(tmp_path, capsys, monkeypatch, format, out):
    monkeypatch.setitem(sys.modules, "mine", sys.modules[__name__])
    untrained_voice("vits_ms", ["size=tiny", "model._target_=mine.NeedsAMood"], ["ann"], TEXT).save(tmp_path / "voice")
    arguments = f"voice={tmp_path / 'voice'}", f"format={format}", f"out={tmp_path / out}", "allow=[mine.NeedsAMood]"
    assert command("export", *arguments) != 0
    assert "NeedsAMood takes mood, for which this format has no input" in capsys.readouterr().err
    assert not (tmp_path / out).exists()
