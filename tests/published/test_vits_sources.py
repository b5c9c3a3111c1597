"""Files written by other projects' own code, imported and compared with what that code computes."""

import json
import pathlib
from functools import partial

import numpy as np
import pytest
import torch

from tests.support import command
from tests.vectors import assert_matches, case, synthetic_weight, weight_specs
from tts_trainer import Voice
from tts_trainer.errors import UserError
from tts_trainer.export.texts import piper_phonemizer
from tts_trainer.published import open_voice
from tts_trainer.published.vits.piper import DEFAULT_SYMBOLS, read_config
from tts_trainer.text.settings import TextSettings
from tts_trainer.text.tokenizer import Tokenizer

TOKENS = torch.tensor([1, 0, 14, 0, 27, 0, 9, 0, 20, 0, 2])


def stirred(module):
    """Layers that start at zero would hide a wrong mapping."""
    for parameter in module.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return module.eval()


@torch.no_grad()
def quietly(voice, tokens=TOKENS, speaker=0):
    return voice.model.synthesize(tokens, speaker, noise=0.0, duration_noise=0.0)


def test_the_originals_generator_file(tmp_path):
    weights = {key: synthetic_weight(key, spec) for key, spec in weight_specs("vits")["G"].items()}
    torch.save({"model": weights, "iteration": 7, "learning_rate": 2e-4}, tmp_path / "G_1000.pth")
    voice, (given, expected) = Voice.load(tmp_path / "G_1000.pth"), case("vits", "infer")
    speech = voice.model(given.tokens, given.token_lengths, given.speaker_ids, 0.0, 0.0, given.length_scale)
    assert_matches(speech.waves, expected.wave)
    assert list(map(ord, voice.tokenizer.symbols[1:])) == case("styletts2", "symbols")[1].codepoints[1:].tolist()


@pytest.fixture(params=[1, 3], ids=["one speaker", "three speakers"])
def piper_model(request):
    from piper.train.vits.models import SynthesizerTrn

    torch.manual_seed(0)
    sizes = {"inter_channels": 8, "hidden_channels": 16, "filter_channels": 24, "n_heads": 2, "n_layers": 2}
    decoder = {"resblock": "2", "resblock_kernel_sizes": (3, 5), "resblock_dilation_sizes": ((1, 2), (3, 4))}
    upsampling = {"upsample_rates": (8, 8, 4), "upsample_initial_channel": 32, "upsample_kernel_sizes": (16, 16, 8)}
    speakers = {"n_speakers": request.param, "gin_channels": 6 if request.param > 1 else 0}
    model = SynthesizerTrn(256, 513, 32, kernel_size=3, p_dropout=0.1, **sizes, **decoder, **upsampling, **speakers)
    model.settings = decoder | upsampling | {"sample_rate": 16000}
    return stirred(model)


@torch.no_grad()
def piper_speaks(model, tokens=TOKENS, scales=(0.0, 1.0, 0.0), speaker=None):
    speaker = torch.tensor([model.n_speakers - 1]) if speaker is None else speaker
    noises = {"noise_scale": scales[0], "length_scale": scales[1], "noise_scale_w": scales[2]}
    return model.infer(tokens[None], torch.tensor([len(tokens)]), sid=speaker, **noises)[0][0, 0]


def test_a_piper_checkpoint_with_a_pickled_path(piper_model, tmp_path):
    from piper.phoneme_ids import DEFAULT_PHONEME_ID_MAP

    weights = {f"model_g.{key}": tensor for key, tensor in piper_model.state_dict().items()}
    settings = piper_model.settings | {"dataset": [pathlib.Path("dataset.jsonl")]}
    torch.save({"state_dict": weights, "hyper_parameters": settings}, tmp_path / "epoch=3-step=10.ckpt")
    voice = Voice.load(tmp_path / "epoch=3-step=10.ckpt")
    assert (voice.sample_rate, len(voice.speakers)) == (16000, piper_model.n_speakers)
    assert_matches(quietly(voice, speaker=piper_model.n_speakers - 1), piper_speaks(piper_model))
    assert all(DEFAULT_PHONEME_ID_MAP[symbol] == [row] for row, symbol in enumerate(DEFAULT_SYMBOLS))


@pytest.fixture
def piper_onnx(piper_model, tmp_path):
    expected = piper_speaks(piper_model)
    piper_model.dec.remove_weight_norm()
    piper_model.forward = lambda tokens, lengths, scales, sid=None: piper_model.infer(
        tokens, lengths, sid=sid, noise_scale=scales[0], length_scale=scales[1], noise_scale_w=scales[2]
    )[0]
    example = (TOKENS[None], torch.tensor([11]), torch.ones(3), *[torch.tensor([0])] * (piper_model.n_speakers > 1))
    torch.onnx.export(piper_model, example, tmp_path / "voice.onnx", dynamo=False, opset_version=15)
    names = {"ann": 0, "bo": 1, "cy": 2} if piper_model.n_speakers > 1 else {}
    (tmp_path / "voice.onnx.json").write_text(json.dumps({"audio": {"sample_rate": 16000}, "speaker_id_map": names}))
    return tmp_path / "voice.onnx", expected


@pytest.mark.filterwarnings("ignore")
def test_a_piper_onnx_voice_speaks_and_learns_its_missing_parts_before_the_rest_moves(
    piper_onnx, spoken_corpus, tmp_path, capsys
):
    path, expected = piper_onnx
    voice = Voice.load(path)
    last = len(voice.speakers) - 1
    assert_matches(quietly(voice, speaker=last), expected)

    run = [f"init_from={path}", f"data.path={spoken_corpus}", f"run_dir={tmp_path / 'run'}", "discriminators=small"]
    short = ["batch.seconds=2", "trainer.schedule_steps=4", "trainer.max_restarts=0", "log.sample_speakers=0"]
    assert command("recipe=vits_finetune", *run, *short, "trainer.max_steps=3", "trainer.rehearse=false") == 0
    output, tuned = capsys.readouterr().out, Voice.load(tmp_path / "run")
    assert "Left fresh: posterior_encoder" in output
    assert "discriminator warm-up from 3, adversarial from 4" in output
    assert tuned.speakers == [*voice.speakers[: 3 * bool(last)], "1", "2", "3"]
    assert_matches(quietly(tuned, speaker=last), expected)

    assert command("recipe=vits_finetune", *run, *short, "trainer.max_steps=4") == 0
    assert "Phase adversarial" in capsys.readouterr().out
    assert not torch.equal(Voice.load(tmp_path / "run").model.decoder.input.bias, voice.model.decoder.input.bias)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("piper_model", [3], indirect=True)
def test_a_piper_voice_takes_the_pace_and_the_speaker_of_its_json(piper_onnx):
    path, quiet = piper_onnx[0], {"noise": 0, "duration_noise": 0}
    slow = Voice.load(path).synthesize("Good day.", "bo", speed=0.5, **quiet)
    config = path.with_name("voice.onnx.json")
    changes = {"inference": {"length_scale": 2}, "default_speaker_id": 1}
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    assert np.array_equal(Voice.load(path).synthesize("Good day.", **quiet), slow)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("piper_model", [3], indirect=True)
def test_a_piper_voice_writes_text_out_unless_asked_to_read_as_piper_does(piper_onnx):
    say = partial(Voice.load(piper_onnx[0]).synthesize, speaker="bo")
    assert np.array_equal(say("$5"), say("five dollars"))
    assert np.array_equal(say("$5", normalize=False), say("dollar five"))


def piper_tokenizer(**config):
    return read_config({"audio": {"sample_rate": 16000}, "espeak": {"voice": "en"}} | config).tokenizer


def test_a_piper_voice_writes_text_out_as_its_region_does():
    tokenizer = piper_tokenizer(language={"code": "en_US"})
    assert tokenizer.encode("Dr. Lee, 3/5/1984") == tokenizer.encode("Doctor Lee, March fifth, nineteen eighty-four")
    assert str(tokenizer.locale) == "en_US"


def test_a_piper_voices_clusters_and_shared_ids_give_pipers_tokens():
    from piper.phoneme_ids import DEFAULT_PHONEME_ID_MAP, phonemes_to_ids

    text, ids = "I like the rain now.", DEFAULT_PHONEME_ID_MAP | {"ð": [17], "l": [24, 0, 22]}
    (theirs,) = piper_phonemizer("en", vowel_clusters={("a", "ɪ"), ("e", "ɪ")})(text)
    base = piper_tokenizer(phoneme_id_map=ids | {"ɫ": [24]}, vowel_clusters=[["a", "ɪ"], ["e", "ɪ"]])
    tuned = Tokenizer.starting(TextSettings("auto", "auto", "piper"), base)
    stored = Tokenizer.from_dict(json.loads(json.dumps(tuned.to_dict())))
    assert base.encode(text) == stored.encode(text) == phonemes_to_ids(theirs, ids)


def test_a_piper_voices_phoneme_map_replaces_phonemes():
    mapped = piper_tokenizer(phoneme_map={"θ": ["t", "h"], "ɪ": ["i"]})
    assert mapped.encode("thin") == piper_tokenizer().encode("[[thˈin]]")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"phoneme_type": "pinyin"}, "pinyin"),
        ({"phoneme_id_map": {"_": [0], "a": [3, 4]}}, "several ids"),
        ({"inference": {"length_scale": 0}}, "length_scale"),
    ],
)
def test_a_piper_setting_that_cannot_be_followed_is_named(config, cause):
    with pytest.raises(UserError, match=cause):
        piper_tokenizer(**config)


def test_weights_go_on_at_another_sample_rate(vits_run, spoken_corpus, tmp_path, capsys):
    run = ["recipe=vits_finetune", "choices.objective=adversarial", "discriminators=none", "choices.precision=usual"]
    run += ["init_sample_rate=12000", f"data.path={spoken_corpus}", f"run_dir={tmp_path}"]
    short = ["batch.seconds=2", "trainer={max_restarts:0,rehearse:false}", "log.sample_speakers=0"]
    assert command(*run, *short) == 2
    assert "needs a whole voice in init_from" in capsys.readouterr().err
    for steps in (1, 2):
        assert command(*run, *short, f"init_from={vits_run}", f"trainer.max_steps={steps}") == 0
    assert Voice.load(tmp_path).sample_rate == 12000


@pytest.mark.parametrize("stochastic", [True, False])
def test_transformers_vits_model(tmp_path, stochastic):
    from transformers import VitsConfig, VitsModel, VitsTokenizer

    (tmp_path / "vocab.json").write_text(json.dumps({symbol: row for row, symbol in enumerate("kehlo '")}))
    tokenizer = VitsTokenizer(str(tmp_path / "vocab.json"), pad_token="k", unk_token="k", phonemize=False)
    sizes = {"hidden_size": 16, "ffn_dim": 24, "flow_size": 8, "num_hidden_layers": 2, "upsample_initial_channel": 32}
    speakers = {"num_speakers": 2, "speaker_embedding_size": 6, "use_stochastic_duration_prediction": stochastic}
    model = stirred(VitsModel(VitsConfig(vocab_size=7, noise_scale=0.0, noise_scale_duration=0.0, **sizes, **speakers)))
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)

    voice, tokens = Voice.load(tmp_path), torch.tensor([[0, 2, 0, 1, 0, 3, 0, 0, 0, 4, 0]])
    with torch.no_grad():
        expected = model(tokens, speaker_id=1).waveform[0]
    assert_matches(torch.from_numpy(voice.synthesize("Helko", "1")), expected)


def test_an_mms_voice_gets_its_own_tokenizers_letters_and_numbers_in_its_language(tmp_path):
    from transformers import VitsConfig, VitsModel, VitsTokenizer

    text = "tiếng việt ở ba nghìn trường"
    letters = ["_", *sorted({*text, *"eêẹéoơỏuư"})]
    (tmp_path / "vocab.json").write_text(json.dumps({letter: row for row, letter in enumerate(letters)}))
    theirs = VitsTokenizer(str(tmp_path / "vocab.json"), pad_token="_", phonemize=False, language="vie")
    sizes = {"hidden_size": 16, "ffn_dim": 24, "flow_size": 8, "num_hidden_layers": 1, "upsample_initial_channel": 32}
    VitsModel(VitsConfig(vocab_size=len(letters), **sizes)).save_pretrained(tmp_path)
    theirs.save_pretrained(tmp_path)
    ours = Voice.load(tmp_path).tokenizer.encode(text.replace("ba nghìn", "3.000"))
    assert [row - 1 for row in ours[1::2]] == theirs(text)["input_ids"][1::2]  # our blank has a row of its own


def test_a_pickle_that_calls_a_function_never_runs_it(tmp_path):
    class Touching:
        def __reduce__(self):
            return pathlib.Path.touch, (tmp_path / "touched",)

    torch.save({"model": {}, "extra": Touching()}, tmp_path / "model.pth")
    with pytest.raises(UserError, match=r"model\.pth"):
        open_voice(str(tmp_path / "model.pth"))
    assert not (tmp_path / "touched").exists()


@pytest.mark.download
@pytest.mark.parametrize(
    "name", ["en/en_US/ljspeech/medium/en_US-ljspeech-medium", "en/en_GB/cori/high/en_GB-cori-high"]
)
def test_published_piper_voices_match_pipers_runtime(name):
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    text, voice = "Proper hours for locking, and unlocking.", Voice.load(f"rhasspy/piper-voices/{name}.onnx")
    theirs = PiperVoice.load(hf_hub_download("rhasspy/piper-voices", f"{name}.onnx"))
    (chunk,) = theirs.synthesize(text, SynthesisConfig(noise_scale=0, noise_w_scale=0, normalize_audio=False))
    difference = np.abs(voice.synthesize(text, noise=0, duration_noise=0) - chunk.audio_float_array).max()
    print(name, difference)
    assert difference < 1e-3
