"""The package as people get it, and as research code imports it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile

pytestmark = pytest.mark.long
ROOT = Path(__file__).parents[2]


def run(*command, cwd, status=0, **environment):
    command = [sys.executable, *map(str, command)]
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | environment
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture
def sources(tmp_path):
    """A copy of what git would hold."""
    return shutil.copytree(
        ROOT, tmp_path / "sources", ignore=shutil.ignore_patterns(".*v", ".git", "runs", "tests", ".*_cache")
    )


def train_from(site, folder):
    assert str(site) in run(
        "-c", "from tts_trainer.config.compose import ROOT; print(ROOT)", cwd=folder, PYTHONPATH=site
    )
    output = run(site / "bin/tts-trainer", "recipe=vits_ms", "trainer.max_steps=2", cwd=folder, PYTHONPATH=site)
    assert "size tiny" in output
    assert "python -m tts_trainer synthesize voice=runs/vits_ms" in output
    assert "data.path=my_corpus" in output
    assert len({path.stem.rpartition("_")[0] for path in folder.glob("runs/vits_ms/samples/*/*.wav")}) >= 4


def test_a_wheel_trains_the_demo_from_another_directory(sources, tmp_path):
    run("-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", sources, cwd=tmp_path)
    (wheel,) = tmp_path.glob("dist/*.whl")
    run("-m", "pip", "install", "--no-deps", "--no-index", "--target", tmp_path / "site", wheel, cwd=tmp_path)
    train_from(tmp_path / "site", tmp_path)
    assert "#SBATCH" in run("-m", "tts_trainer", "--sbatch", cwd=tmp_path, PYTHONPATH=tmp_path / "site")


@pytest.mark.slow
def test_an_install_from_a_git_url_trains_from_another_directory(sources, tmp_path):
    for arguments in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=test", "commit", "-m", "all"]):
        subprocess.run(["git", *arguments], cwd=sources, check=True, capture_output=True)
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--target", tmp_path / "site"]
    run("-m", "pip", "install", *options, f"git+{sources.as_uri()}", cwd=tmp_path)
    train_from(tmp_path / "site", tmp_path)


def test_a_torchaudio_that_does_not_load_is_explained(tmp_path):
    (tmp_path / "torchaudio.py").write_text("raise OSError('libcudart.so.13: cannot open shared object file')")
    output = run("-m", "tts_trainer", cwd=tmp_path, status=2, PYTHONPATH=f"{tmp_path}{os.pathsep}{ROOT}")
    assert "pip install --force-reinstall torch torchaudio" in output
    assert "Traceback" not in output


def test_doctor_passes_every_check(tmp_path):
    output = run("-m", "tts_trainer", "doctor", cwd=tmp_path, PYTHONPATH=ROOT)
    for check in ("versions", "devices", "precision", "espeak-ng", "workers", "disk", "all-reduce"):
        assert re.search(rf"^ok +{check}", output, re.MULTILINE)


def test_doctor_blames_the_link_between_ranks_and_speaks_of_no_run(tmp_path):
    output = run("-m", "tts_trainer", "doctor", cwd=tmp_path, status=1, PYTHONPATH=ROOT, GLOO_SOCKET_IFNAME="none0")
    assert re.search(r"^FAILED +all-reduce .*GLOO_SOCKET_IFNAME", output, re.MULTILINE | re.DOTALL)
    assert "resumes" not in output
    assert "restart(s)" not in output


def test_the_example_trains_a_family_of_its_own_on_two_ranks(tmp_path, spoken_corpus):
    output = run(ROOT / "examples/toy_family/train_toy.py", f"data.path={spoken_corpus}", cwd=tmp_path, PYTHONPATH=ROOT)
    first, last = map(float, re.findall(r"/40 \| mel ([\d.]+)", output))
    assert re.search(r"devices +2 x", output)
    assert last < first
    assert soundfile.info(tmp_path / "runs/toy/hum.wav").frames


def test_the_plain_loop_learns_without_lightning_or_hydra(tmp_path):
    for package in ("lightning", "hydra", "omegaconf"):
        (tmp_path / f"{package}.py").write_text("raise SystemExit('imported')")
    output = run(ROOT / "examples/plain_loop.py", 101, cwd=tmp_path, PYTHONPATH=f"{tmp_path}{os.pathsep}{ROOT}")
    losses = list(map(float, re.findall(r"mel ([\d.]+)", output)))
    assert len(losses) == 6
    assert losses[-1] < 0.7 * losses[0]
