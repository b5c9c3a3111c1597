import copy
import pickle

import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from tests.support import command, settings_of
from tts_trainer import load_config
from tts_trainer.config.compose import find_recipes, load_task_config, to_plain, train_settings
from tts_trainer.config.settings import parse_seconds
from tts_trainer.engine.startup.setup import input_limits
from tts_trainer.errors import ConfigError

AWKWARD = [
    *("Hello, it's me!", 'He said "hi"; (twice) & left #1', "héllo 你好", "~/my corpus/[v2]/a=b.txt"),
    *("007", "1e3", "true", "${x}", r"C:\dir\${x}", "???", "'Tis so,' said the boys'"),
]


@pytest.mark.parametrize("value", AWKWARD)
def test_text_and_paths_arrive_as_typed(value):
    config = to_plain(load_task_config("synthesize", [f"{key}={value}" for key in ("text", "speaker", "out")]))
    assert config["text"] == config["speaker"] == config["out"] == value


@pytest.mark.parametrize(
    "handled",
    [copy.copy, copy.deepcopy, lambda config: pickle.loads(pickle.dumps(config)), OmegaConf.merge],
    ids=["copied", "deep-copied", "pickled", "merged"],
)
def test_a_config_remembers_what_its_user_set_however_it_is_handled(handled):
    config = handled(load_config("vits_ms", ["seed=5"]))
    OmegaConf.clear_cache(config)
    config.optimizer.lr = 0.125
    assert train_settings(config).origin.given == ["seed", "optimizer.lr"]
    with pytest.raises(AttributeError, match="struct"):
        config.optimizer.rate = 1


def test_hydras_own_quotes_and_lists_still_work():
    config = settings_of("vits_ms", ['run_dir="a, b"', "data.path=[~/é x,'b,c']", "trainer.max_steps=1e3"])
    assert (config.run_dir, config.data.path, config.trainer.max_steps) == ("a, b", ["~/é x", "b,c"], 1000)


def test_speaker_names_and_added_keys_arrive_as_typed():
    config = settings_of("vits_ms", ["data.speakers=[José,O'Brien,19_198]", "++data.path=x"])
    assert (config.data.speakers, config.size) == (["José", "O'Brien", "19_198"], "base")


def test_the_size_follows_the_corpus_and_yields_to_the_recipe_and_the_command():
    assert (load_config("vits").size, load_config("vits").run_dir) == ("tiny", "runs/vits")
    assert load_config("vits", ["data.path=x"]).size == "base"
    assert load_config("vits", ["size=medium"]).model.speaker_channels == 0
    assert load_config("vits_ms", ["size=medium", "decoder=istft"]).model.decoder.fft_hop == 128


def test_a_recipe_file_inherits_without_a_package_line(tmp_path):
    (tmp_path / "vits.yaml").write_text("defaults: [vits, {override /decoder: istft}]\nseed: 5\n")
    config = load_config(tmp_path / "vits.yaml")
    assert (config.seed, config.model.speaker_channels, config.model.decoder.channels) == (5, 0, 384)


def test_it_composes_inside_another_hydra_application(tmp_path):
    (tmp_path / "theirs.yaml").write_text("answer: 42")
    with initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert load_config("vits").family == "vits"
        assert compose("theirs").answer == 42


@pytest.mark.parametrize("recipe", find_recipes())
def test_every_recipe_composes_and_is_in_the_help(recipe, capsys):
    assert load_config(recipe).recipe == recipe
    assert command("--help") == 0
    assert f"\n  {recipe} " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        ("trainer.max_step=3", "Did you mean 'trainer.max_steps'"),
        ("max_steps=3", "Did you mean trainer.max_steps"),
        ("+trainer.max_step=3", "Did you mean 'max_steps'"),
        ("+typo=1", "Unknown key typo"),
        ("recipe=vits_sm", "Did you mean 'vits_ms'"),
        ("size=huge", "base, medium, small, tiny"),
        ("decoder=hifi_gan", "Did you mean 'hifigan'"),
        ("trainer.max_steps=many", "must be a whole number"),
        ("trainer.devices=0,1", "[0,1]"),
        ("trainer.devices=0", "at least 1"),
        ("trainer.precision=fp8", "bf16"),
        ("trainer.max_time=soon", "90m"),
        ("synthesise", "Did you mean 'synthesize'"),
        ("synthesize txt=Hi", "Did you mean 'text'"),
        ("synthesize text=Hello there", "Quote"),
        ("--sweep seed=1,2", "There is no option --sweep"),
        ("seed=1,2", "--multirun"),
        ("optimizer.lr=0,001", "optimizer.lr=0.001"),
        ("batch.seconds=1e12", "at most 100,000"),
        ("trainer.gradient_clip_val=1", "optimizer.clip_norm"),
        ("+trainer.accumulate_grad_batches=2", "batch.shards"),
        ("trainer.val_check_interval=9", "trainer.validate_every_steps"),
        ("data.batch_size=16", "batch.step_seconds"),
        ("ckpt_path=x.ckpt", "init_from="),
        ("recipe=styletts2_ms decoder=hifigan", "another family"),
        ("hydra.run.dir=a run_dir=b", "Give one of them"),
        ("--multirun seed=1,-1", "at least 0"),
        ("check audio.hop_length=128", "Set audio.hop_length=256"),
        ("check +model.flow.layer=2", "Did you mean 'layers'"),
        ("check +model.speaker_count=3", "derived"),
    ],
)
def test_a_mistake_gets_its_fix_and_status_2(arguments, fix, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert command(*arguments.split()) == 2
    assert fix in capsys.readouterr().err


@pytest.mark.parametrize("line", ["trainer: {max_step: 3}", "model: {decoder: {chanels: 3}}", "sed: 3", "a: [b"])
def test_a_mistake_inside_a_recipe_is_caught(tmp_path, line):
    (tmp_path / "recipe").mkdir()
    (tmp_path / "recipe/mine.yaml").write_text(f"defaults: [vits_ms]\n{line}\n")
    with pytest.raises(ConfigError, match=r"Did you mean|mine\.yaml cannot be read"):
        input_limits(settings_of("mine", config_dir=tmp_path))


@pytest.mark.parametrize(("text", "seconds"), [(90, 90), ("1h30m", 5400), ("12:00:00", 43200), ("01:00:00:05", 86405)])
def test_lengths_of_time(text, seconds):
    assert parse_seconds(text) == seconds
