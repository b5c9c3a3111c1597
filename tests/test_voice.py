import json
import shutil

import numpy as np
import pytest
import soundfile
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support import command
from tts_trainer import Voice
from tts_trainer.errors import UserError

TEXT = "Hello, it's me!"


@pytest.fixture(scope="module")
def voice(vits_run):
    return Voice.load(vits_run)


def test_a_run_leaves_samples_curves_and_pictures(vits_run):
    assert {path.name[0] for path in vits_run.glob("samples/step_00000004/*.wav")} == {"1", "2", "3"}
    assert all((vits_run / name).stat().st_size for name in ("config.yaml", "train.log", "corpus_report.html"))
    tags = EventAccumulator(str(vits_run / "tensorboard")).Reload().Tags()
    curves = {
        "loss/mel",
        "loss/discriminator",
        "gradient_norm/generator",
        "throughput/steps_per_second",
        "validation/mel",
    }
    assert curves <= set(tags["scalars"])
    assert {"alignment", "spectrogram/reconstruction"} <= set(tags["images"])
    assert {"samples/1_1", "samples/3_1"} <= set(tags["audio"])


def test_a_run_folder_a_voice_folder_and_a_checkpoint_are_the_same_voice(vits_run, voice):
    for path in (vits_run / "voice", vits_run / "checkpoints/step_00000004.ckpt"):
        assert np.array_equal(Voice.load(path).synthesize(TEXT, "2"), voice.synthesize(TEXT, "2"))


def test_seed_noise_speaker_and_speed_each_do_their_part(voice):
    def differ(first, second):
        return not np.array_equal(voice.synthesize(TEXT, **first), voice.synthesize(TEXT, **second))

    state = torch.get_rng_state()
    assert differ({"speaker": "1", "seed": 1}, {"speaker": "1", "seed": 2})
    assert not differ({"speaker": "1", "seed": 1, "noise": 0}, {"speaker": "1", "seed": 2, "noise": 0})
    assert differ({"speaker": "1"}, {"speaker": "2"})
    assert len(voice.synthesize(TEXT, "1", speed=0.25)) > 2 * len(voice.synthesize(TEXT, "1"))
    assert torch.equal(state, torch.get_rng_state())


def test_the_command_speaks_a_long_file_to_an_awkward_path(vits_run, voice, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a, b.txt").write_text("Good morning. " * 30 + "go on and " * 200, encoding="utf-8-sig")
    assert command("synthesize", f"voice={vits_run}", "text_file=~/a, b.txt", "speaker=3", "out=~/né/it's.wav") == 0
    wave, rate = soundfile.read(tmp_path / "né/it's.wav")
    assert rate == 16000
    assert len(wave) > 30 * len(voice.synthesize("Good morning.", "3"))


def test_conversion_keeps_the_length_and_follows_the_speaker(vits_run, voice, spoken_corpus, tmp_path):
    source, out = spoken_corpus / "clip10.wav", tmp_path / "out.wav"
    assert (
        command("synthesize", f"voice={vits_run}", f"source={source}", "source_speaker=1", "speaker=2", f"out={out}")
        == 0
    )
    assert soundfile.info(out).duration == pytest.approx(soundfile.info(source).duration, abs=0.02)
    assert not np.array_equal(voice.convert(source, "1", "2"), voice.convert(source, "1", "3"))


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        ("text=Hello speaker=anna", "Choose from: 1, 2, 3"),
        ("text=Hello", "set speaker"),
        ("text=... speaker=1", "nothing to say"),
        ("speaker=1", "exactly one"),
        ("text_file=absent.txt speaker=1", "absent.txt"),
        ("text=Hello speaker=1 speed=0", "speed must"),
        ("text=Hello speaker=1 noise=-1", "zero or more"),
        ("text=Hello speaker=1 noise=much", "noise must be a number"),
        ("text=Hello speaker=1 +nose=1", "Did you mean 'noise'"),
        ("text=Hello voice=nowhere", "does not exist"),
    ],
)
def test_a_mistake_gets_its_fix_and_status_2(vits_run, arguments, fix, capsys):
    assert command("synthesize", f"voice={vits_run}", *arguments.split()) == 2
    assert fix in capsys.readouterr().err


@pytest.mark.parametrize(
    "target", ["pathlib.Path", "tts_trainer.models.vits.model.Tensor", "tts_trainer.engine.loop.board.Board"]
)
def test_a_voice_cannot_choose_a_class_from_outside_the_networks(vits_run, tmp_path, target):
    folder = shutil.copytree(vits_run / "voice", tmp_path / "voice")
    description = json.loads((folder / "voice.json").read_text())
    description["model"]["flow"] = {"_target_": target}
    (folder / "voice.json").write_text(json.dumps(description))
    with pytest.raises(UserError, match="never runs code"):
        Voice.load(folder)


@pytest.mark.parametrize("name", ["voice.json", "model.safetensors"])
def test_a_damaged_voice_is_a_plain_error(vits_run, tmp_path, name):
    folder = shutil.copytree(vits_run / "voice", tmp_path / "voice")
    (folder / name).write_bytes((folder / name).read_bytes()[:200])
    with pytest.raises(UserError, match="damaged"):
        Voice.load(folder)
