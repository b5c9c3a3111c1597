"""`recipe=kokoro_finetune` on a small Kokoro: what each phase trains, through interruptions and on two ranks."""

import subprocess
import sys

import pytest
import torch

from tests.models.styletts2.small import write_corpus
from tests.models.styletts2.small_kokoro import PHASES, SMALL_OBJECTIVE, small_kokoro
from tts_trainer import Voice, load_config, train
from tts_trainer.checkpoint import read_checkpoint
from tts_trainer.errors import ConfigError
from tts_trainer.text.tokenizer import Tokenizer

pytestmark = pytest.mark.long
STEPS = 2 * len(PHASES)


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    home = tmp_path_factory.mktemp("kokoro")
    small_kokoro().save(home / "source")
    return [
        *SMALL_OBJECTIVE,
        f"init_from={home / 'source'}",
        f"data.path={write_corpus(home / 'corpus') / 'metadata.csv'}",
        "data.workers=0",
        "batch={seconds:1.1,shards:2}",
        f"trainer={{accelerator:cpu,precision:fp64,rehearse:false,max_steps:{STEPS},schedule_steps:{STEPS}}}",
        "log.sample_speakers=0",
        "checkpoint.keep=99",
    ]


@pytest.fixture(scope="module")
def reference(settings, tmp_path_factory):
    return run(settings, tmp_path_factory.mktemp("reference"), "checkpoint.every_steps=2")


def run(settings, folder, *overrides):
    return train(load_config("kokoro_finetune", [*settings, f"run_dir={folder}", *overrides]))


def weights(folder, step=STEPS):
    return read_checkpoint(folder / "checkpoints" / f"step_{step:08}.ckpt")["state_dict"]


def test_each_phase_changes_more_of_the_model(reference):
    def kind(key):
        if key.endswith("affine.bias"):
            return "adapters"
        return "generator" if ".generator." in key else key.removeprefix("model.").partition(".")[0]

    layers = {"speaker_styles", "adapters", "decoder", "predictor"}
    expected = {
        "recordings": {"aligner"},
        "style": {"speaker_styles"},
        "adapters": {"speaker_styles", "adapters"},
        "layers": layers,
        "discriminators": {"discriminators"},
        "everything": layers | {"generator", "text_encoder", "plbert", "plbert_projection", "discriminators"},
    }
    for index, phase in enumerate(PHASES[1:], start=1):
        before, after = weights(reference, 2 * index), weights(reference, 2 * index + 2)
        assert {kind(key) for key in after if not torch.equal(before[key], after[key])} == expected[phase], phase


def test_styles_begin_as_the_common_one_and_never_move_along_it(reference):
    common = small_kokoro().model.common_style().double().view(2, -1)
    first, last = (weights(reference, step)["model.speaker_styles.weight"].view(2, 2, -1) for step in (2, STEPS))
    torch.testing.assert_close(first, common.expand_as(first), rtol=0, atol=1e-5)
    assert (last - first).norm(dim=2).min() > 0.01
    assert ((last - first) * first).sum(2).abs().max() < 1e-9
    assert Voice.load(reference).speakers == ["ann", "bob"]


def test_stopping_in_each_phase_changes_no_bit(settings, reference, tmp_path):
    for steps in [*range(1, STEPS, 2), STEPS]:
        changes = f"trainer.rehearse={steps == 1}", f"objective.recompute={steps > 8}"
        run(settings, tmp_path, f"trainer.max_steps={steps}", *changes)
    torch.testing.assert_close(weights(tmp_path), weights(reference), rtol=0, atol=0)


def test_two_ranks_agree_with_one(settings, reference, tmp_path):
    arguments = ["recipe=kokoro_finetune", *settings, f"run_dir={tmp_path}", "trainer.devices=2"]
    subprocess.run([sys.executable, "-m", "tts_trainer", *arguments], check=True, timeout=900)
    torch.testing.assert_close(weights(tmp_path), weights(reference), rtol=1e-9, atol=1e-9)


def test_a_budget_ends_the_run_in_a_phase_that_it_can_afford(settings, tmp_path):
    free = [item for item in settings if not item.startswith(("trainer=", "batch="))]
    folder = run(free, tmp_path, "trainer.accelerator=cpu", "trainer.budget=10s", "objective.phases.layers=100000")
    last = read_checkpoint(max(folder.glob("checkpoints/*.ckpt")))
    assert last["global_step"] == last["config"]["trainer"]["max_steps"]
    assert not last["optimizers"]["discriminator"]["moments"]


def test_a_cpu_builds_no_discriminators_unless_they_are_asked_for(settings, tmp_path):
    free = [item for item in settings if not item.startswith(("objective.phases", "objective.discriminators"))]
    last = read_checkpoint(max(run(free, tmp_path, "trainer.max_steps=1").glob("checkpoints/*.ckpt")))
    assert (last["config"]["choices"]["last_phase"], last["config"]["choices"]["speech"]) == ("layers", "little")
    assert last["config"]["objective"]["phases"]["adapters"] == 20
    assert not any(key.startswith("discriminators.") for key in last["state_dict"])


def test_a_new_language_trains_the_text_side_from_the_nearest_phones(settings, tmp_path):
    base = small_kokoro(tokenizer=Tokenizer("espeak", "en-us", "kokoro", tuple("$ ap.")))
    base.save(tmp_path / "base")
    free = [item for item in settings if not item.startswith(("objective.phases", "objective.discriminators"))]
    keys = f"init_from={tmp_path / 'base'}", "data.max_excluded=0.9", "choices.text=new_language"
    phases = "objective.phases={generated_speech:1,recordings:0,style:0,adapters:0}"
    folder = run(free, tmp_path / "run", *keys, phases, "trainer.max_steps=2", "checkpoint.every_steps=1")
    p, b = map(Voice.load(folder).tokenizer.symbols.index, "pb")
    for part in ("text_encoder", "plbert"):
        before, after = (weights(folder, step)[f"model.{part}.embedding.weight"] for step in (1, 2))
        assert torch.equal(before[b], before[p])
        assert not torch.equal(after[b], after[p])


def test_the_recipe_refuses_to_start_from_nothing(settings, tmp_path):
    with pytest.raises(ConfigError, match="Set init_from to its file"):
        small = ["model.decoder={width:8,blocks:1}", "model.decoder.generator.channels=8", "plbert=tiny"]
        run(settings, tmp_path, "init_from=null", "text.frontend=characters", *small)
