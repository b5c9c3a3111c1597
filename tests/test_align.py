"""`align`, with its TextGrids read by another library than the one that writes them."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import torch
from textgrid import TextGrid

from tests.models.styletts2.small import RATE, SMALL, hum, write_corpus
from tests.support import command
from tts_trainer.build import parse
from tts_trainer.config.settings import TrainConfig
from tts_trainer.errors import UserError
from tts_trainer.models.styletts2 import StyleTts2Objective
from tts_trainer.published import open_voice
from tts_trainer.tasks import align


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def rows(folder):
    return {row["name"]: row for row in map(json.loads, (folder / "durations.jsonl").read_text().splitlines())}


def marked(tier):
    return [interval for interval in tier if interval.mark]


@pytest.fixture(scope="module")
def styletts2_run(tmp_path_factory):
    home = tmp_path_factory.mktemp("aligning")
    settings = [*SMALL, f"data.path={write_corpus(home / 'corpus') / 'metadata.csv'}", "text.frontend=characters"]
    settings += ["objective.phases={acoustic:0,tma:0,prosody:0,diffusion:0,joint:0}", "data.workers=0", "logger=none"]
    settings += ["trainer={accelerator:cpu,rehearse:false,max_steps:1}", "batch.seconds=1.3", "data.trim_silence=0.1"]
    assert command("recipe=styletts2_ms", *settings, f"run_dir={home / 'run'}") == 0
    return home / "run"


@pytest.mark.long
@pytest.mark.parametrize("family", ["vits_run", "styletts2_run"])
def test_every_clip_of_the_run_gets_the_same_files_each_time(family, request, tmp_path):
    for seed, out in enumerate(["first", "second"]):
        torch.manual_seed(seed)
        assert command("align", f"voice={request.getfixturevalue(family)}", f"out={tmp_path / out}") == 0
    assert contents(tmp_path / "first") == contents(tmp_path / "second")
    found = rows(tmp_path / "first")
    assert len(found) == {"vits_run": 21, "styletts2_run": 16}[family]
    for name, row in found.items():
        grid = TextGrid.fromFile(tmp_path / "first" / f"{name}.TextGrid")
        assert grid.maxTime == pytest.approx(soundfile.info(row["audio"]).duration, abs=1e-3)
        assert len(row["durations"]) == len(row["symbols"])
        assert min(row["durations"]) >= 1
        if family == "vits_run" and row["text"] == "Good morning.":
            assert [word.mark for word in marked(grid.getFirst("words"))] == ["Good", "morning."]
            assert [phone.mark for phone in marked(grid.getFirst("phones"))][:3] == ["ɡ", "ˈʊ", "d"]


@pytest.mark.long
def test_times_are_those_of_the_recording_before_it_was_trimmed_and_padded(styletts2_run, tmp_path, monkeypatch):
    def by_loudness(self, batch):
        loud = (batch.waves.view(-1, 200).std(1) > 0.01).nonzero()[:, 0]
        return torch.tensor([[loud[0], 4, len(loud) - 4, batch.waves.shape[1] // 200 - loud[-1] - 1]])

    monkeypatch.setattr(StyleTts2Objective, "aligned_durations", by_loudness)
    tone = 0.3 * np.sin(np.arange(RATE // 2) / 8)
    soundfile.write(tmp_path / "late.wav", np.pad(tone, (RATE, RATE // 2)), RATE)
    soundfile.write(tmp_path / "new.wav", hum(RATE, 100, 0), RATE)
    (tmp_path / "list.csv").write_text("audio|speaker|text\nlate.wav|eve|ab\nnew.wav|ann|xy\n")
    settings = f"voice={styletts2_run}", f"data.path={tmp_path / 'list.csv'}", f"out={tmp_path / 'out'}"
    assert command("align", *settings) == 0
    assert list(rows(tmp_path / "out")) == ["late"]  # the voice has no x
    (word,) = marked(TextGrid.fromFile(path := tmp_path / "out/late.TextGrid").getFirst("words"))
    assert (word.minTime, word.maxTime) == pytest.approx((1, 1.5), abs=0.026)
    path.write_text("corrected")
    assert (command("align", *settings), path.read_text()) == (0, "corrected")


def test_a_voice_folder_has_no_aligner_and_a_users_textgrids_are_no_output(vits_run, tmp_path, capsys):
    assert command("align", f"voice={shutil.copytree(vits_run / 'voice', tmp_path / 'voice')}") == 2
    assert "has no aligner" in capsys.readouterr().err
    (tmp_path / "clip10.TextGrid").write_text("mine")
    assert command("align", f"voice={vits_run}", f"out={tmp_path}") == 2
    assert "would replace" in capsys.readouterr().err


def test_a_checkpoint_that_lacks_weights_is_refused(styletts2_run):
    stored = open_voice(str(styletts2_run), for_training=True)
    lost = next(name for name in stored.weights if name.startswith("aligner."))
    del stored.weights[lost]
    with pytest.raises(UserError, match=lost):
        align._objective(stored, parse(TrainConfig, stored.run["config"]), [])
