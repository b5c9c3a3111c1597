"""`vits_finetune` with a small random Kokoro as its teacher: what is read and learnt, and through interruptions."""

import json
import shutil
import signal
import string
import subprocess
import sys
import time

import pytest
import soundfile
import torch

from tests.models.styletts2.small_kokoro import SMALL_OBJECTIVE, small_kokoro
from tests.support import NO_JUDGES, command, untrained_voice
from tts_trainer import Voice, load_config, load_corpus
from tts_trainer.checkpoint import read_checkpoint
from tts_trainer.engine.loop import strategy
from tts_trainer.engine.startup import teacher
from tts_trainer.text.tokenizer import Tokenizer

pytestmark = pytest.mark.long
TEACHER_STEPS, STEPS, MINUTES = 10, 4, 1


@pytest.fixture(scope="module")
def arguments(tmp_path_factory, spoken_corpus):
    home, symbols = tmp_path_factory.mktemp("sources"), tuple("$ .,:!?'" + string.ascii_lowercase)
    small_kokoro(tokenizer=Tokenizer("characters", "en-us", "kokoro", symbols)).save(home / "kokoro")
    untrained_voice("vits", ["size=tiny"], ["her"], "Hello, it's me!").save(home / "vits")
    (home / "texts.txt").write_text("A text of my own.\n" + "Far too long. " * 30)
    quick = ["trainer.rehearse=false", "log.sample_speakers=0", "batch={seconds:2,shards:2}", *NO_JUDGES]
    of_teacher = [*SMALL_OBJECTIVE[:3], f"init_from='{home / 'kokoro'}'", f"trainer.max_steps={TEACHER_STEPS}", *quick]
    return [
        *("recipe=vits_finetune", f"init_from={home / 'vits'}", f"data.path={spoken_corpus}", "data.workers=0", *quick),
        *(f"+teacher.overrides.{item}" for item in of_teacher),
        f"teacher.minutes={MINUTES}",
        *(f"data.extra_texts={home / 'texts.txt'}", f"trainer.max_steps={STEPS}", "trainer.precision=fp64"),
    ]


@pytest.fixture(scope="module")
def reference(arguments, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    assert start(arguments, folder).wait(300) == 0
    return folder


def start(arguments, folder, launcher=()):
    return subprocess.Popen([sys.executable, *launcher, "-m", "tts_trainer", *arguments, f"run_dir={folder}"])


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None
        time.sleep(0.005)


def ending(folder):
    return read_checkpoint(folder / "checkpoints" / f"step_{STEPS:08d}.ckpt")


def listed(folder):
    return [json.loads(line) for line in (folder / "teacher/speech/list.jsonl").read_text().splitlines()]


def test_the_teacher_reads_the_users_texts_and_the_shipped_ones_as_each_speaker(reference):
    rows, shipped = listed(reference), (teacher.SHIPPED_TEXTS / "en.txt").read_text().splitlines()
    assert [row["text"] for row in rows] == ["A text of my own.", *shipped[: len(rows) - 1]]
    assert [row["speaker"] for row in rows[:4]] == ["1", "2", "3", "1"]
    seconds = [soundfile.info(reference / "teacher/speech" / row["audio"]).duration for row in rows]
    assert sum(seconds[:-1]) < 60 * MINUTES <= sum(seconds)
    assert Voice.load(reference / "teacher").description.step == TEACHER_STEPS
    log = (reference / "train.log").read_text()
    assert "Left out 1 of 2 texts that have over 300 characters" in log
    assert f"read {len(rows)} of those clips" in log


def test_only_recordings_are_held_out_and_the_teacher_has_not_heard_them(reference):
    def held_out(folder):
        rows = json.loads((folder / "corpus_report.json").read_text())["utterances"]
        assert len(rows) == 21
        return {row["audio"] for row in rows if row["split"] == "validation"}

    assert held_out(reference) == held_out(reference / "teacher") != set()
    corpus = load_corpus(load_config(overrides=[f"run_dir={reference}"])).corpus
    assert {corpus.validation.name(index) for index in range(len(corpus.validation))} == held_out(reference)
    assert len(corpus.train) == 21 - len(held_out(reference)) + len(listed(reference))


def test_the_recordings_make_their_share_of_the_audio(reference):
    train = load_corpus(load_config(overrides=[f"run_dir={reference}", "teacher.recordings_share=0.7"])).corpus.train
    drawn = train.weights * train.frames
    recorded = [index for index in range(len(train)) if train.name(index).endswith(".wav")]
    assert drawn[recorded].sum() / drawn.sum() == pytest.approx(0.7)


def test_the_model_card_counts_the_recordings_and_names_the_teacher(reference, tmp_path):
    assert command("export", f"voice={reference}", "format=voice", f"out={tmp_path / 'voice'}") == 0
    card = (tmp_path / "voice" / "README.md").read_text()
    assert "| Corpus | 21 clips" in card
    assert "it learnt from too | kokoro\\_finetune |" in card


def test_it_resumes_exactly_from_the_teachers_training_and_from_its_reading(arguments, reference, tmp_path):
    process = start([*arguments, "trainer.devices=2"], tmp_path)  # the second rank waits, and must not spoil the save
    wait_for(lambda: (log := tmp_path / "train.log").exists() and "step 1/" in log.read_text(), process)
    process.terminate()
    assert process.wait(120) == 128 + signal.SIGTERM
    assert 0 < Voice.load(tmp_path / "teacher").description.step < TEACHER_STEPS

    process = start([], tmp_path)
    wait_for(lambda: len(list(tmp_path.glob("teacher/speech/*.flac"))) > 2, process)
    process.kill()
    process.wait()
    assert not (tmp_path / "teacher/speech/list.jsonl").exists()

    assert start([], tmp_path).wait(300) == 0
    assert ending(tmp_path)["corpus"] == ending(reference)["corpus"]
    torch.testing.assert_close(ending(tmp_path)["state_dict"], ending(reference)["state_dict"], rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize(
    ("launcher", "keys"),
    [
        (["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"], []),
        ([], ["trainer.strategy=dp", "trainer.devices=2"]),
    ],
    ids=["torchrun", "dp"],
)
def test_two_devices_give_the_same_voice(arguments, reference, tmp_path, monkeypatch, launcher, keys):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    assert start([*arguments, *keys], tmp_path, launcher).wait(400) == 0
    assert listed(tmp_path) == listed(reference)
    torch.testing.assert_close(ending(tmp_path)["state_dict"], ending(reference)["state_dict"], rtol=1e-7, atol=1e-7)


def test_a_teacher_that_is_trained_already_only_reads_and_the_budget_counts_it(
    arguments, reference, tmp_path, monkeypatch
):
    run = *arguments, f"teacher.voice={reference / 'teacher'}", f"run_dir={tmp_path}", "trainer.max_restarts=0"
    assert command(*run, "trainer.budget=1h", "trainer.max_time=0.001") == 0
    assert not list(tmp_path.glob("**/*.ckpt"))

    state = json.loads((path := tmp_path / "teacher/state.json").read_text())
    path.write_text(json.dumps({**state, "clock": {**state["clock"], "used": 0.41 * 3600}}))
    monkeypatch.setattr(teacher, "FEWEST_TEXTS", 3)
    assert command(f"run_dir={tmp_path}") == 0
    assert listed(tmp_path) == listed(reference)[:3]
    assert 0.41 * 3600 < ending(tmp_path)["budget"]["used"] < 0.5 * 3600


def test_a_signal_at_the_teachers_last_step_stops_the_command(arguments, tmp_path, monkeypatch):
    write = strategy.write_checkpoint
    monkeypatch.setattr(strategy, "write_checkpoint", lambda *a: (signal.raise_signal(signal.SIGTERM), write(*a)))
    assert command(*arguments, f"run_dir={tmp_path}", "trainer.max_restarts=0") == 128 + signal.SIGTERM
    assert Voice.load(tmp_path / "teacher").description.step == TEACHER_STEPS
    assert not (tmp_path / "teacher" / "speech").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("data.speakers=[1,2]", "The corpus or data.extra_texts has changed"),
        ("teacher.voice=another", "seed or trainer.budget has changed"),
        ("teacher.recipe=null", "choices.teacher=kokoro disagrees"),
    ],
)
def test_the_teachers_work_serves_no_other_run(arguments, reference, tmp_path, capsys, change, message):
    shutil.copytree(reference / "teacher", tmp_path / "teacher")
    assert command(*arguments, change, f"run_dir={tmp_path}", "trainer.max_restarts=0") == 2
    assert message in capsys.readouterr().err


def test_other_verbs_see_the_recordings_and_the_texts(arguments, reference, tmp_path, capsys):
    assert command("align", f"voice={reference}", f"out={tmp_path / 'aligned'}") == 0
    assert len(list(tmp_path.glob("aligned/*.TextGrid"))) == 21
    assert command("check", *arguments, f"data.extra_texts={tmp_path / 'missing.txt'}") == 2
    assert "missing.txt" in capsys.readouterr().err


def test_a_moved_run_goes_on_but_not_with_other_texts_or_without_the_speech(reference, tmp_path, capsys):
    longer = f"run_dir={tmp_path / 'moved'}", f"trainer.max_steps={STEPS + 1}", "trainer.max_restarts=0"
    shutil.copytree(reference, tmp_path / "moved")
    assert command(*longer) == 0
    assert command(*longer, "data.extra_texts=others.txt") == 2
    assert "cannot change" in capsys.readouterr().err
    shutil.rmtree(tmp_path / "moved" / "teacher")
    assert command(*longer) == 2
    assert "list.jsonl is gone" in capsys.readouterr().err
