"""The `check` verb, and that `train` agrees with it."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.data_layer.corpora import ROOT, simple_corpus, sound, write, write_clip
from tests.support import command

RECIPE = ("recipe=vits_ms", "size=tiny")


def test_the_real_command_repairs_a_stereo_clip_and_names_it_in_an_ascii_locale(tmp_path):
    corpus = tmp_path / "my corpus, 1"
    write_clip(corpus / "wavs/odd.flac", rate=44_100, wave=np.stack([sound("odd", rate=44_100)] * 2, axis=1))
    manifest = simple_corpus(corpus, extra=["wavs/odd.flac|René|Déjà vu."])
    write(manifest, "\n".join(manifest.read_text(encoding="utf-8").splitlines()[::-1]))
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "HOME": str(tmp_path)}
    arguments = [sys.executable, "-m", "tts_trainer", "check", *RECIPE, "data.path=~/my corpus, 1", "report=~/r.json"]
    result = subprocess.run(arguments, cwd=ROOT, env=os.environ | ascii_locale, capture_output=True, text=True)

    assert (result.returncode, result.stderr) == (0, "")
    assert "columns [audio, speaker, text]" in result.stdout
    assert "metadata.csv:1 odd.flac: Its 2 channels were mixed to one." in result.stdout
    report = json.loads((tmp_path / "r.json").read_text(encoding="utf-8"))
    assert [len(report["utterances"]), report["utterances"][0]["text"]] == [7, "Déjà vu."]
    assert "excluded" not in {finding["action"] for finding in report["findings"]}
    assert "René" in (tmp_path / "r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("verb", ["check", "train"])
def test_check_and_train_refuse_alike(tmp_path, capsys, verb):
    manifest = simple_corpus(tmp_path, extra=["wavs/gone.wav|anna|Hello."])
    assert command(verb, *RECIPE, f"data.path={manifest}", f"run_dir={tmp_path}/run", "trainer.max_restarts=0") == 2
    output = capsys.readouterr()
    assert "metadata.csv:7 gone.wav" in output.out
    assert "data.max_excluded=0.15" in output.err
    assert "Traceback" not in output.err


def test_ten_clips_with_speaker_ids_1_2_3_simply_train(tmp_path):
    manifest = simple_corpus(tmp_path, clips=10, speakers=("1", "2", "3"))
    options = [*RECIPE, f"data.path={manifest}", f"run_dir={tmp_path}/run", "batch.seconds=3"]
    assert command("check", *options) == 0
    assert command(*options, "trainer.max_steps=3", "trainer.max_restarts=0", "trainer.rehearse=false") == 0
    assert json.loads((tmp_path / "run/voice/voice.json").read_text(encoding="utf-8"))["speakers"] == ["1", "2", "3"]
    assert (tmp_path / "run/corpus_report.html").exists()


@pytest.mark.parametrize(("name", "cause"), [("list.json", "would replace the manifest"), ("a.txt", "must name a")])
def test_a_report_is_never_written_over_the_corpus(tmp_path, capsys, name, cause):
    write_clip(tmp_path / "a.wav")
    content = '{"audio_filepath": "a.wav", "text": "Hello."}'
    manifest = write(tmp_path / "list.json", content)
    assert command("check", *RECIPE, f"data.path={manifest}", f"report={tmp_path / name}") == 2
    assert cause in capsys.readouterr().err
    assert manifest.read_text() == content
