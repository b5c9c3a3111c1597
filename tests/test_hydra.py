"""What people expect of a Hydra application."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from omegaconf import OmegaConf

from tests.engine.conftest import TOY
from tests.support import command, settings_of
from tts_trainer import load_config
from tts_trainer.config.compose import train_settings

TINY_WIDTH, BASE_WIDTH = 64, 192


@pytest.fixture
def toy(spoken_corpus, tmp_path, monkeypatch):
    """The arguments of a short run, in an empty working folder."""
    monkeypatch.chdir(tmp_path)
    settings = ["trainer.max_steps=2", "data.workers=0", "trainer.max_restarts=0", "log.sample_speakers=0"]
    return ["--config-dir", TOY, "recipe=toy", f"data.path={spoken_corpus}", "logger=csv", *settings]


def stored(run):
    return torch.load(max(Path(run).glob("checkpoints/*.ckpt")), weights_only=True)


def test_a_size_set_on_the_config_takes_effect_and_keeps_the_other_edits():
    config = load_config("vits_ms")
    config.size, config.optimizer.lr = "base", 0.5
    settings = train_settings(config)
    assert (settings.model["text_encoder"]["channels"], settings.optimizer.lr) == (BASE_WIDTH, 0.5)


def test_an_experiment_file_chooses_the_size_and_the_family(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/big.yaml").write_text("# @package _global_\nsize: base\n")
    (tmp_path / "experiment/style.yaml").write_text("# @package _global_\ndefaults: [{override /model: styletts2}]\n")
    assert load_config("vits_ms", ["+experiment=big"], tmp_path).model.text_encoder.channels == BASE_WIDTH
    assert load_config("vits_ms", ["+experiment=style"], tmp_path).model.text_encoder.width == TINY_WIDTH


def test_a_corpus_given_in_a_dictionary_chooses_the_size():
    assert load_config("vits_ms", ["data={path:foo}"]).size == "base"


def test_paths_are_interpolated(monkeypatch):
    monkeypatch.setenv("SCRATCH", "/big disk")
    config = settings_of("vits_ms", ["run_dir=runs/${recipe}_${seed}", "data.path=${oc.env:SCRATCH}/josé", "seed=7"])
    assert (config.run_dir, config.data.path) == ("runs/vits_ms_7", "/big disk/josé")


def test_hydras_run_dir_is_the_run_folder():
    assert load_config("vits_ms", ["hydra.run.dir=out/${seed}", "seed=3"]).run_dir == "out/3"


def test_config_name_takes_a_file_written_the_usual_way(tmp_path, capsys):
    (tmp_path / "mine.yaml").write_text("defaults: [train, {recipe: vits}, _self_, {override decoder: istft}]\nseed: 9")
    assert command("--config-path", tmp_path, "--config-name", "mine", "size=base", "--cfg", "job", "--resolve") == 0
    shown = yaml.safe_load(capsys.readouterr().out)
    assert (shown["seed"], shown["model"]["speaker_channels"], shown["model"]["decoder"]["fft_hop"]) == (9, 0, 128)


def test_cfg_shows_one_section_or_hydras_own(capsys):
    assert command("--cfg", "seed=4", "--package", "seed") == 0
    assert yaml.safe_load(capsys.readouterr().out) == 4
    assert command("--cfg", "hydra") == 0
    assert list(yaml.safe_load(capsys.readouterr().out)) == ["hydra"]


def test_info_shows_the_parts_that_were_chosen():
    words = [sys.executable, "-m", "tts_trainer", "--info", "defaults", "recipe=vits_fast", "data.path=my, corpus"]
    shown = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    assert "decoder/istft " in shown and "sizes/vits/base" in shown


def test_help_into_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "tts_trainer", "--help"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr == b""


def test_a_stored_config_runs_again_to_the_same_weights_or_with_a_new_length(toy):
    assert command(*toy, "run_dir=first", "seed=5", "optimizer.lr=0.1") == 0
    assert command("--config-path=first", "--config-name=config", "run_dir=again") == 0
    torch.testing.assert_close(stored("again")["state_dict"], stored("first")["state_dict"], rtol=0, atol=0)
    assert command("recipe=first/config.yaml", "run_dir=longer", "trainer.max_steps=5") == 0
    assert stored("longer")["config"]["trainer"]["schedule_steps"] == 5


@pytest.mark.parametrize(("folder", "cause"), [("", "is empty"), ("notes/x", "be made"), ("~nouser/x", "not exist")])
def test_a_sweep_checks_its_folder_before_hydra_makes_it(toy, capsys, folder, cause):
    Path("notes").write_text("Mine.")
    assert command("--multirun", *toy, f"run_dir={folder}", "seed=1,2") == 2
    assert cause in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["notes"]


def test_a_sweep_leaves_a_run_for_each_job_and_resumes_them(toy):
    assert command("--multirun", *toy, "seed=1,2") == 0
    assert command("-m", *toy, "seed=range(1,3)", "trainer.max_steps=3") == 0
    for seed in (1, 2):
        run = Path(f"runs/toy_sweep/seed={seed}")
        assert (stored(run)["config"]["seed"], stored(run)["global_step"]) == (seed, 3)
        assert "Resuming" in (run / "train.log").read_text()
    assert [path.name for path in Path().iterdir()] == ["runs"]


@pytest.mark.parametrize(
    ("words", "folders"),
    [
        (["run_dir=mine", "seed=1,2"], ["mine/seed=1", "mine/seed=2"]),
        (["run_dir=s${seed}", "seed=1,2"], ["s1", "s2"]),
        (["hydra.sweep.dir=all", "hydra.sweep.subdir=${hydra.job.num}", "size=tiny,base"], ["all/0", "all/1"]),
        (["run_dir=mine", "data.path=a/x,b"], ["mine/data.path=a%2Fx", "mine/data.path=b"]),
        (["run_dir=mine", "+callbacks.a.b=1,2"], ["mine/callbacks.a.b=1", "mine/callbacks.a.b=2"]),
    ],
)
def test_each_job_gets_a_folder(words, folders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jobs = []
    monkeypatch.setattr("tts_trainer.tasks.train.run_training", lambda settings, *_: jobs.append(settings))
    assert command("-m", *words) == 0
    assert [job.run_path.relative_to(tmp_path).as_posix() for job in jobs] == folders


def test_jobs_that_would_share_a_folder_are_refused(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert command("-m", "run_dir=s${seed}", "seed=1,2", "optimizer.lr=0.1,0.2") == 2
    assert "share the folder" in capsys.readouterr().err


@pytest.mark.long
def test_submitits_launcher_runs_the_jobs(toy):
    words = [sys.executable, "-m", "tts_trainer", "-m", *toy, "seed=1,2", "hydra/launcher=submitit_local", "run_dir=s"]
    subprocess.run(words, check=True, env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)})
    assert [OmegaConf.load(f"s/seed={seed}/config.yaml").seed for seed in (1, 2)] == [1, 2]
    assert stored("s/seed=2")["global_step"] == 2
