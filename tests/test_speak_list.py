"""`synthesize data.path=LIST`."""

import shutil
import threading

import numpy as np
import pytest
import soundfile

from tests.support import command
from tts_trainer import Voice
from tts_trainer.tasks import speak_list


@pytest.fixture
def speak(vits_run, tmp_path, capsys):
    def run(path, *settings, out="out"):
        status = command("synthesize", f"voice={vits_run}", f"data.path={path}", f"out={tmp_path / out}", *settings)
        return status, " ".join("".join(capsys.readouterr()).split())

    return run


@pytest.fixture
def listed(tmp_path):
    """Its recordings do not exist, and two have one name."""
    (path := tmp_path / "test.csv").write_text("a/x.wav|1|Good morning.\nb/x.wav|2|Yes. Go on.\ny.wav|3|Not today.\n")
    return path


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.glob("*.wav")}


def test_a_clip_is_the_same_in_any_batch_and_as_it_is_spoken_alone(speak, listed, vits_run, tmp_path):
    assert speak(listed, "batch_size=3", "speed=1.2")[0] == 0
    listed.write_text("".join(reversed(listed.read_text().splitlines(keepends=True))))
    assert speak(listed, "batch_size=1", "speed=1.2", out="alone")[0] == 0
    assert contents(tmp_path / "out") == contents(tmp_path / "alone")
    assert set(contents(tmp_path / "out")) == {"a_x.wav", "b_x.wav", "y.wav"}
    expected = Voice.load(vits_run).synthesize("Yes. Go on.", "2", speed=1.2)
    np.testing.assert_allclose(soundfile.read(tmp_path / "out/b_x.wav")[0], expected, atol=1e-4)


def test_a_batch_is_within_the_model_at_once(speak, listed, monkeypatch):
    from tts_trainer.models.vits import Vits

    together, forward = threading.Barrier(3, timeout=60), Vits.forward
    monkeypatch.setattr(Vits, "forward", lambda *given, **more: (together.wait(), forward(*given, **more))[1])
    listed.write_text(listed.read_text().replace("Yes. ", ""))
    assert speak(listed, "batch_size=3")[0] == 0


def test_it_resumes_but_never_mixes_two_settings(speak, listed, tmp_path, monkeypatch):
    def stop_at_the_second(path, *arguments, write=speak_list.write_audio):
        if contents(path.parent):
            raise KeyboardInterrupt
        write(path, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(speak_list, "write_audio", stop_at_the_second)
        assert speak(listed, "batch_size=1")[0] == 130
    assert "another seed for a_x" in speak(listed, "seed=1")[1]
    assert "Wrote 2 clip(s)" in speak(listed)[1]
    speak(listed, out="whole")
    listed.write_text(listed.read_text().replace("Not today", "Today"))
    assert "another text for y" in speak(listed)[1]
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def test_other_weights_are_refused(speak, listed, vits_run, tmp_path):
    voice = Voice.load(vits_run)
    next(voice.model.parameters()).data += 1
    voice.save(tmp_path / "other")
    speak(listed)
    assert "other weights" in speak(listed, f"voice={tmp_path / 'other'}")[1]


def test_plain_lines_are_numbered_and_one_without_words_is_named(speak, tmp_path):
    (path := tmp_path / "lines.txt").write_text("One, two.\n\n...\nGo on, go.\n", encoding="utf-16")
    assert "set speaker" in speak(path)[1]
    status, said = speak(path, "speaker=1")
    assert (status != 0, "1 row(s) were not spoken" in said, "lines.txt:3" in said) == (True, True, True)
    assert set(contents(tmp_path / "out")) == {"00001.wav", "00004.wav"}


def test_a_folder_of_recordings_is_no_output(speak, spoken_corpus, tmp_path):
    status, said = speak(shutil.copytree(spoken_corpus, tmp_path / "out"))
    assert (status, "would replace" in said) == (2, True)
    assert contents(tmp_path / "out") == contents(spoken_corpus)
