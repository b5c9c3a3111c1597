"""What the recipe vits_finetune chooses, and that a run keeps it."""

import json
import math
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
import yaml

from tests.support import command, settings_of, untrained_voice
from tts_trainer import Voice
from tts_trainer.checkpoint import read_checkpoint
from tts_trainer.config.compose import load_config, train_settings
from tts_trainer.config.resolve import with_choices
from tts_trainer.contract import Situation
from tts_trainer.engine.startup import choices
from tts_trainer.engine.startup.init_from import open_initial
from tts_trainer.engine.startup.setup import input_limits
from tts_trainer.engine.startup.teacher import _teacher_config
from tts_trainer.errors import ConfigError, DataError
from tts_trainer.models.vits import IstftDecoder
from tts_trainer.models.vits.model import TRAINING_ONLY
from tts_trainer.voice_files import read_voice

PIPER_ONNX = Situation(
    on_gpu=False,
    cpu_has_bf16=False,
    given=[],
    objective={"discriminators": {}},
    model={"decoder": {"strides": [8, 8, 4]}},
    untrained=TRAINING_ONLY,
    networks=[],
    voice_language="en",
    corpus_language="en-us",
    corpus_seconds=4000,
    new_symbols=[],
    takes_plain_text=True,
    max_steps=20000,
    budget=math.inf,
)


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """Like Piper's ONNX voices: a HiFi-GAN decoder, and nothing that only training needs."""
    folder = tmp_path_factory.mktemp("published")
    parts = ["size=tiny", "decoder=hifigan_small", "excitation=none", "model.speaker_channels=0"]
    voice = untrained_voice("vits", parts, ["her"], "Hello, it's me! Good morning.")
    voice.description = replace(voice.description, untrained=["posterior_encoder."])
    voice.weights = lambda: {k: v for k, v in voice.model.state_dict().items() if not k.startswith("posterior_")}
    voice.save(folder)
    return folder


@pytest.fixture
def settled(monkeypatch, published, tmp_path):
    def settle(*overrides, **changes):
        monkeypatch.setattr(choices, "find_situation", lambda *_: replace(PIPER_ONNX, **changes))
        config = settings_of("vits_finetune", [f"init_from={published}", *overrides])
        return with_choices(config, choices.choose(config, read_voice(published)))

    return settle


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "new_decoder usual unchanged none text usual"),
        ({"cpu_has_bf16": True}, "new_decoder usual unchanged none text bf16"),
        ({"on_gpu": True, "cpu_has_bf16": True}, "new_decoder usual unchanged none text usual"),
        ({"on_gpu": True, "untrained": []}, "new_decoder usual unchanged none text usual"),
        ({"corpus_language": "de"}, "new_decoder trained unchanged none nothing usual"),
        ({"new_symbols": ["%"]}, "new_decoder usual unchanged none text usual"),
        ({"given": ["optimizer.frozen"]}, "adversarial usual unchanged full text usual"),
        ({"given": ["objective.discriminators"], "objective": {}}, "new_decoder usual unchanged none text usual"),
        ({"given": ["objective.discriminators", "model.decoder"]}, "adversarial usual unchanged full text usual"),
        ({"networks": ["discriminators"], "untrained": []}, "new_decoder usual unchanged none text usual"),
        (
            {"on_gpu": True, "networks": ["discriminators"], "untrained": []},
            "adversarial usual unchanged none nothing usual",
        ),
    ],
)
def test_the_choices_follow_the_voice_and_only_a_whole_checkpoints_follow_the_device(settled, changes, expected):
    assert " ".join(name for topic, name in settled(**changes).choices.items() if topic != "teacher") == expected


@pytest.mark.parametrize(
    ("changes", "recipe"),
    [
        ({}, "kokoro_finetune"),
        ({"corpus_seconds": 50, "budget": 3600}, "kokoro_finetune"),
        ({"corpus_language": "de", "corpus_seconds": 550, "given": ["data.extra_texts"]}, "kokoro_finetune"),
        ({"corpus_language": "de", "corpus_seconds": 550}, None),
        ({"corpus_language": "de", "voice_language": "de"}, None),
        ({"corpus_seconds": 3600}, None),
        ({"budget": 600}, None),
        ({"corpus_seconds": 20, "max_steps": 10}, None),
        ({"takes_plain_text": False}, None),
        ({"given": ["optimizer.frozen"]}, None),
    ],
)
def test_little_english_speech_gets_a_teacher_if_there_is_time_for_one(settled, changes, recipe):
    config = settled(**{"corpus_seconds": 400, **changes})
    assert config.teacher.recipe == recipe
    if recipe:
        assert (config.choices["prior"], config.optimizer.frozen) == ("trained", [])


def test_the_teachers_run_has_the_runs_text_and_a_share_of_its_budget(tmp_path):
    given = "text.language=en-gb", "trainer.budget=1h", "+teacher.overrides.trainer.max_steps=9"
    given += "checkpoint.every_minutes=5", "trainer.precision=fp32"
    config = with_choices(train_settings(load_config("vits_finetune", given)), {"teacher": "kokoro"})
    own = _teacher_config(config, tmp_path)
    assert (own.family, own.text.language, own.choices["speech"]) == ("styletts2", "en-gb", "little")
    assert (own.trainer.budget, own.trainer.max_steps, own.trainer.max_epochs) == (720, 9, 70)
    assert (own.checkpoint.every_minutes, own.trainer.precision) == (5, "fp32")


@pytest.mark.parametrize(
    ("options", "decoder", "has_source"),
    [
        (("adversarial", "unchanged"), "HifiGan", False),
        (("adversarial", "grafted"), "HifiGan", True),
        (("new_decoder", "unchanged"), "Istft", True),
    ],
)
def test_an_option_can_be_named_and_builds(settled, options, decoder, has_source):
    config, _ = open_initial(settled(f"choices.objective={options[0]}", f"choices.source={options[1]}"))
    assert config.model["decoder"]["_target_"].endswith(f"{decoder}Decoder")
    assert (input_limits(config).pitch_hop is not None) == has_source


@pytest.mark.parametrize("budget", ["5m", "1h"], ids=["no time for a teacher", "too little for one"])
def test_twenty_seconds_stop_the_run_and_name_what_works(published, spoken_corpus, tmp_path, capsys, budget):
    run = "recipe=vits_finetune", f"init_from={published}", f"data.path={spoken_corpus}", "trainer.max_restarts=0"
    assert command(*run, f"trainer.budget={budget}", "trainer.max_time=1s", f"run_dir={tmp_path}") == 2
    assert "recipe=kokoro_finetune" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"corpus_language": "de", "corpus_seconds": 300}, "a voice of that language"),
        ({"corpus_language": "de", "given": ["data.extra_texts"]}, "a voice of that language"),
        ({"voice_language": "de"}, "a voice of that language"),
        ({"budget": 600}, "A teacher would help, but a teacher needs a trainer.budget"),
        ({"corpus_seconds": 10, "given": ["data.extra_texts"]}, "recipe=kokoro_finetune"),
        ({"on_gpu": True, "networks": ["discriminators"], "untrained": []}, "recipe=kokoro_finetune"),
    ],
)
def test_too_little_speech_stops_any_run_but_a_trial_unless_the_user_insists(settled, caplog, changes, advice):
    changes = {"corpus_seconds": 60, **changes}
    with pytest.raises(DataError, match=advice) as stop:
        settled(**changes)
    insisting = str(stop.value).split()[-1].removesuffix(".")
    assert f"choices.teacher={settled(insisting, **changes).choices['teacher']}" == insisting
    with caplog.at_level("INFO", "tts_trainer"):
        settled(**changes, max_steps=10)
    assert "Record " in caplog.text


def test_mistakes_get_a_message(settled):
    with pytest.raises(ConfigError, match="Did you mean 'adversarial'"):
        settled("choices.objective=adversary")


@pytest.mark.long
def test_one_command_replaces_the_decoder_then_resumes_and_reruns(
    published, spoken_corpus, tmp_path, capsys, monkeypatch
):
    short = ["trainer={max_restarts:0,rehearse:false,cpu_kernels:false}", "log.sample_speakers=0", "data.workers=0"]
    own = ["optimizer.lr=7e-4", "batch.step_seconds=2", "trainer.schedule_steps=4", "choices.precision=usual"]
    run = ["recipe=vits_finetune", f"init_from={published}", f"data.path={spoken_corpus}", *short, *own]
    run += ["choices.objective=new_decoder", "choices.teacher=none"]

    def weights(folder, step, prefix):
        stored = read_checkpoint(tmp_path / folder / "checkpoints" / f"step_{step:08d}.ckpt")["state_dict"]
        return {key.removeprefix(prefix): tensor for key, tensor in stored.items() if key.startswith(prefix)}

    assert command(*run, f"run_dir={tmp_path / 'run'}", "trainer.max_steps=1") == 0
    output = capsys.readouterr().out
    assert "choices.objective=new_decoder" in output
    assert output.count("usable clips") == 1
    stored = yaml.safe_load((tmp_path / "run" / "config.yaml").read_text())
    assert stored["choices"]["objective"] == "new_decoder"
    assert (stored["optimizer"]["lr"], stored["batch"]["step_seconds"]) == (7e-4, 2)

    monkeypatch.setattr(choices, "find_situation", lambda *_: pytest.fail("A stored choice was made again."))
    assert command(*run, f"run_dir={tmp_path / 'run'}", "trainer.max_steps=3") == 0
    assert "pitch" in capsys.readouterr().out
    assert isinstance(Voice.load(tmp_path / "run").model.decoder, IstftDecoder)
    assert "posterior_encoder." in json.loads((tmp_path / "run" / "voice" / "voice.json").read_text())["untrained"]
    for part in ("text_encoder", "flow"):
        original, tuned = getattr(Voice.load(published).model, part).state_dict(), weights("run", 3, f"model.{part}.")
        assert all(torch.equal(tensor, tuned[key][: len(tensor)]) for key, tensor in original.items())

    assert command(f"recipe={tmp_path / 'run' / 'config.yaml'}", f"run_dir={tmp_path / 'again'}") == 0
    torch.testing.assert_close(weights("again", 3, "model."), weights("run", 3, "model."), rtol=0, atol=0)


def test_another_language_trains_the_text_encoder_and_a_new_decoder(published, spoken_corpus, tmp_path):
    short = "trainer={max_steps:4,max_restarts:0,rehearse:false}", "log.sample_speakers=0", "batch.seconds=2"
    run = "recipe=vits_finetune", f"init_from={published}", f"data.path={spoken_corpus}", "data.workers=0", *short
    assert command(*run, "text.language=de", "text.check_language=false", f"run_dir={tmp_path}") == 0
    before, after = Voice.load(published).model, Voice.load(tmp_path).model
    assert isinstance(after.decoder, IstftDecoder)
    rows, tuned = before.text_encoder.embedding.weight, after.text_encoder.embedding.weight
    assert 0 < (tuned[: len(rows)] - rows).abs().max() < 0.01


@pytest.mark.long
def test_a_new_decoder_trains_alike_on_two_ranks_and_can_be_tuned_again(published, spoken_corpus, tmp_path, capsys):
    short = "trainer={max_steps:3,max_restarts:0,rehearse:false,precision:fp64}", "log.sample_speakers=0"
    run = ["recipe=vits_finetune", f"data.path={spoken_corpus}", "batch={seconds:2,shards:2}", "data.workers=0", *short]
    first = [*run, f"init_from={published}", "choices.objective=new_decoder"]
    assert command(*first, f"run_dir={tmp_path / 'one'}") == 0
    two = [sys.executable, "-m", "tts_trainer", *first, f"run_dir={tmp_path / 'two'}", "trainer.devices=2"]
    subprocess.run(two, check=True, timeout=600)
    ends = (read_checkpoint(tmp_path / name / "checkpoints/step_00000003.ckpt") for name in ("one", "two"))
    torch.testing.assert_close(*(end["state_dict"] for end in ends), rtol=1e-7, atol=1e-7)

    capsys.readouterr()
    assert command(*run, f"init_from={tmp_path / 'one'}", f"run_dir={tmp_path / 'again'}") == 0
    output = capsys.readouterr().out
    assert "choices.objective=new_decoder" in output
    (fresh,) = (line for line in output.splitlines() if line.startswith("Left fresh"))
    assert ("posterior_encoder" in fresh, " decoder" in fresh) == (True, False)

    assert command(*run, f"init_from={tmp_path / 'one'}", f"run_dir={tmp_path / 'paper'}", "discriminators=small") == 0
    assert "recovery from generated speech from 1" in capsys.readouterr().out
