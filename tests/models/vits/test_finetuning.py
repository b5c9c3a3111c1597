"""What the recipe vits_finetune chooses, and that a run keeps it."""

import json
import math
from dataclasses import replace
from functools import wraps

import pytest
import torch
import yaml

from tests.support import command, settings_of, untrained_voice
from tts_trainer import Voice
from tts_trainer.checkpoint import read_checkpoint
from tts_trainer.engine.startup import choices
from tts_trainer.engine.startup.inheritance import open_initial
from tts_trainer.engine.startup.setup import input_limits
from tts_trainer.errors import ConfigError
from tts_trainer.models.vits import IstftDecoder, Vits
from tts_trainer.models.vits.recovery import TRAINING_ONLY
from tts_trainer.situation import Situation

WOMAN_TO_MAN = Situation(
    on_gpu=False,
    cpu_has_bf16=False,
    budget=3600,
    given=[],
    objective={"discriminators": {}},
    model={"decoder": {"strides": [8, 8, 4]}},
    sample_rate=22050,
    untrained=TRAINING_ONLY,
    networks=[],
    voice_language="en",
    voice_pitches=[210],
    corpus_language="en-us",
    corpus_pitches=[105],
    corpus_seconds=400,
    new_symbols=[],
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
        monkeypatch.setattr(choices, "find_situation", lambda _: replace(WOMAN_TO_MAN, **changes))
        config = settings_of("vits_finetune", [f"init_from={published}", *overrides])
        return choices.with_choices(replace(config, run_dir=str(tmp_path)))

    return settle


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "spectral lowered full text usual"),
        ({"corpus_pitches": [180]}, "spectral kept full text usual"),
        ({"voice_pitches": [110, 210], "corpus_pitches": [105, 200]}, "spectral kept full text usual"),
        ({"corpus_pitches": [400]}, "spectral kept full text usual"),
        ({"sample_rate": 16000}, "spectral kept full text usual"),
        ({"corpus_pitches": []}, "spectral kept full text usual"),
        ({"budget": 8 * 3600, "cpu_has_bf16": True}, "spectral lowered brief text bf16"),
        ({"on_gpu": True, "cpu_has_bf16": True}, "adversarial grafted brief text usual"),
        ({"on_gpu": True, "budget": 300}, "spectral lowered full text usual"),
        (
            {"on_gpu": True, "budget": 300, "networks": ["discriminators"], "untrained": []},
            "adversarial grafted none text usual",
        ),
        ({"corpus_language": "de"}, "spectral lowered full nothing usual"),
        ({"new_symbols": ["ʁ"]}, "spectral lowered full nothing usual"),
        ({"corpus_seconds": 7200}, "spectral lowered full nothing usual"),
        ({"given": ["objective.discriminators", "model.decoder"]}, "adversarial kept full text usual"),
    ],
)
def test_the_choices_follow_the_voice_the_corpus_the_device_and_the_budget(settled, changes, expected):
    assert " ".join(settled(**changes).choices.values()) == expected


@pytest.mark.parametrize(
    ("options", "decoder", "has_source"),
    [(("spectral", "kept"), "HifiGan", False), (("adversarial", "grafted"), "HifiGan", True)],
)
def test_an_option_can_be_named_and_builds(settled, options, decoder, has_source):
    config, _ = open_initial(settled(f"choices.objective={options[0]}", f"choices.decoder={options[1]}"))
    assert config.model["decoder"]["_target_"].endswith(f"{decoder}Decoder")
    assert (input_limits(config).pitch_hop is not None) == has_source
    assert (config.objective["discriminators"] is None) == (options[0] == "spectral")


def test_a_far_lower_speaker_gets_a_lower_rate_unless_one_is_given(settled):
    assert open_initial(settled())[0].audio["sample_rate"] == 20000
    assert settled("init_sample_rate=18000", given=["init_sample_rate"]).init_sample_rate == 18000


def test_mistakes_get_a_message(settled):
    with pytest.raises(ConfigError, match="Did you mean 'spectral'"):
        settled("choices.objective=spectrall")
    with pytest.raises(ConfigError, match="stopped during recovery"):
        settled(model={"decoder": {}})


@pytest.mark.long
def test_one_command_replaces_the_decoder_then_resumes_and_reruns(
    published, spoken_corpus, tmp_path, capsys, monkeypatch
):
    tone = torch.sin(torch.arange(8000) * 2 * math.pi * 400 / 16000)
    monkeypatch.setattr(Vits, "synthesize", wraps(Vits.synthesize)(lambda *_, **__: tone))
    found, find = [], choices.find_situation
    monkeypatch.setattr(choices, "find_situation", lambda config: found.append(find(config)) or found[-1])
    short = ["trainer={max_restarts:0,rehearse:false,cpu_kernels:false}", "log.sample_speakers=0", "data.workers=0"]
    own = ["optimizer.lr=7e-4", "batch.step_seconds=2", "trainer.schedule_steps=4", "choices.precision=usual"]
    run = ["recipe=vits_finetune", f"init_from={published}", f"data.path={spoken_corpus}", *short, *own]
    run.append("choices.decoder=new")

    def weights(folder, step, prefix):
        stored = read_checkpoint(tmp_path / folder / "checkpoints" / f"step_{step:08d}.ckpt")["state_dict"]
        return {key.removeprefix(prefix): tensor for key, tensor in stored.items() if key.startswith(prefix)}

    assert command(*run, f"run_dir={tmp_path / 'run'}", "trainer.max_steps=1") == 0
    output = capsys.readouterr().out
    assert "choices.decoder=new" in output
    assert found[0].voice_pitches == [pytest.approx(400, rel=0.01)]
    assert found[0].corpus_pitches[0] < found[0].corpus_pitches[1] < found[0].corpus_pitches[2] < 200
    assert output.count("usable clips") == 1
    stored = yaml.safe_load((tmp_path / "run" / "config.yaml").read_text())
    assert (stored["choices"]["decoder"], stored["optimizer"]["lr"], stored["batch"]["step_seconds"]) == (
        "new",
        7e-4,
        2,
    )

    monkeypatch.setattr(choices, "find_situation", lambda _: pytest.fail("A stored choice was made again."))
    assert command(*run, f"run_dir={tmp_path / 'run'}", "trainer.max_steps=3") == 0
    assert "pitch" in capsys.readouterr().out
    assert isinstance(Voice.load(tmp_path / "run").model.decoder, IstftDecoder)
    assert not json.loads((tmp_path / "run" / "voice" / "voice.json").read_text())["untrained"]
    original = Voice.load(published).model.decoder.state_dict()
    torch.testing.assert_close(weights("run", 3, "former.decoder."), original, rtol=0, atol=0)

    assert command(f"recipe={tmp_path / 'run' / 'config.yaml'}", f"run_dir={tmp_path / 'again'}") == 0
    torch.testing.assert_close(weights("again", 3, "model."), weights("run", 3, "model."), rtol=0, atol=0)
