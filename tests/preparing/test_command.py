"""`prepare` as a user runs it, on synthetic speech. Only the tests that download one use a real recogniser."""

import shutil

import numpy as np
import pytest
import soundfile

from tests.audio.media import write_media
from tests.preparing.sittings import rows_of
from tests.speech import synthetic
from tts_trainer.cli import main
from tts_trainer.preparing import gathering, recording
from tts_trainer.preparing.hearing import Heard
from tts_trainer.text import espeak

TEXTS = ["Good morning to all of you.", "The boats came in at dawn.", "Please shut the window.", "We left before noon."]
RATE = espeak.SAMPLE_RATE


def record(path, texts, language="en-us", pause=0.7):
    """Writes a video with its subtitles, and returns the seconds in which each text sounds."""
    waves = [np.trim_zeros(synthetic(text, language)) for text in texts]
    padded = [np.pad(0.7 * wave, (round(pause * RATE), 0)) for wave in waves]
    ends = np.cumsum([len(wave) for wave in padded]) / RATE
    spans = [(end - len(wave) / RATE, end) for wave, end in zip(waves, ends, strict=True)]
    whole = np.concatenate([*padded, np.zeros(RATE // 2)])
    write_media(path, whole + np.random.default_rng(0).normal(0, 3e-4, len(whole)), RATE, video=True)
    cues = (
        f"00:00:{start:06.3f} --> 00:00:{end:06.3f}\n{text}\n\n"
        for text, (start, end) in zip(texts, spans, strict=True)
    )
    path.with_suffix(".srt").write_text("".join(cues), encoding="utf-8")
    return spans


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("talks")
    spans = record(folder / "my talk.mp4", TEXTS)
    main(["prepare", f"source={folder}", f"out={folder / 'corpus'}", "recognizer=null"])
    return folder, spans


@pytest.fixture
def talks(recorded, tmp_path, monkeypatch):
    """The working folder, with a recording and the corpus that was made of it."""
    monkeypatch.chdir(shutil.copytree(recorded[0], tmp_path / "talks"))
    return tmp_path / "talks"


def prepare(*keys):
    main(["prepare", "source=my talk.mp4", "out=corpus", "recognizer=null", *keys])


def assert_clips_hold(corpus, spans):
    for row, (start, end) in zip(rows_of(corpus), spans, strict=True):
        first, last = (int(part) / 1000 for part in row["audio"].removesuffix(".wav").split("_")[-2:])
        assert start - 0.4 < first <= start + 0.02
        assert end - 0.05 <= last < end + 0.5
        assert soundfile.info(corpus / row["audio"]).duration == pytest.approx(last - first, abs=0.002)


def test_subtitles_give_a_clip_for_each_cue_that_check_accepts(recorded, capsys):
    corpus = recorded[0] / "corpus"
    assert [row["text"] for row in rows_of(corpus)] == TEXTS
    assert_clips_hold(corpus, recorded[1])
    assert all(row["audio"] in (corpus / "proofread.html").read_text(encoding="utf-8") for row in rows_of(corpus))
    main(["check", "recipe=vits_ms", "size=tiny", f"data.path={corpus}", "data.max_excluded=0"])
    assert "ready to train on" in capsys.readouterr().out


def test_a_second_command_repeats_no_work_and_keeps_the_users_corrections(talks, monkeypatch):
    listed = talks / "corpus/metadata.csv"
    listed.write_text(corrected := listed.read_text().replace("boats", "goats"))
    monkeypatch.setattr(recording, "measure_activity", None)
    prepare()
    assert listed.read_text() == corrected
    prepare("speaker==1+1", "language=de")
    assert "goats" in listed.read_text()
    assert {(row["speaker"], row["language"]) for row in rows_of(talks / "corpus")} == {(" =1+1", "de")}


def test_another_source_adds_to_the_corpus_and_a_bad_file_is_reported(talks, capsys):
    (talks / "more/ben").mkdir(parents=True)
    record(talks / "more/ben/my talk.mp4", TEXTS[:1])
    (talks / "more/broken.mp3").write_text("<html>")
    shutil.copy(talks / "my talk.srt", talks / "more/broken.srt")
    prepare()
    prepare("source=more", "speaker_folders=true")
    assert [row["speaker"] for row in rows_of(talks / "corpus")] == ["speaker"] * 4 + ["ben"]
    assert "broken.mp3 is left out" in capsys.readouterr().err


def test_listening_resumes_after_an_interruption(talks, monkeypatch):
    class Listener:
        rate, calls = 16_000, 0

        def __init__(self, *_):
            self.knows = lambda language: True

        def hear_phrases(self, wave, phrases, language):
            Listener.calls += 1
            if Listener.calls == 3:
                raise KeyboardInterrupt
            return [Heard(f"Call {Listener.calls}. ")] * len(phrases)

    monkeypatch.setattr(gathering, "Listener", Listener)
    monkeypatch.setattr(recording, "windows_of", lambda phrases: [[phrase] for phrase in phrases])
    (talks / "my talk.srt").unlink()
    with pytest.raises(SystemExit):
        prepare("recognizer=any", "language=en")
    prepare("recognizer=any", "language=en")
    calls = [f"Call {number}." for number in (1, 2, 4, *range(5, Listener.calls + 1))]  # one for each phrase
    assert " ".join(row["text"] for row in rows_of(talks / "corpus")) == " ".join(calls)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("out=.", "holds the source"),
        ("out=my talk.mp4", "which is a file"),
        ("out=other", "would replace"),
        ("out=corpus/clips", "holds other files"),
        ("source=absent.m4a", "neither a file nor a folder"),
        ("source=my talk.srt", "is a text"),
        ("source=other", "holds no recordings"),
        ("source=other/metadata.csv", "needs the recogniser"),
        ("max_seconds=60", "at most 24"),
        ("language=klingon", "klingon"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(talks, capsys, key, message):
    (talks / "other").mkdir()
    (talks / "other/metadata.csv").write_text("a.wav|Mine.")
    before = {path: path.is_file() and path.read_bytes() for path in talks.rglob("*")}
    with pytest.raises(SystemExit) as stop:
        prepare("out=new", key)
    assert (stop.value.code, message in capsys.readouterr().err) == (2, True)
    assert {path: path.is_file() and path.read_bytes() for path in talks.rglob("*")} == before


@pytest.mark.download
@pytest.mark.parametrize("recognizer", ["openai/whisper-tiny", "facebook/wav2vec2-base-960h"])
def test_a_text_is_aligned_without_its_heading_and_without_a_remark(recorded, talks, capsys, recognizer):
    (talks / "my talk.txt").write_text("Chapter One\n\n" + " ".join(TEXTS[:2] + TEXTS[3:]))
    prepare(f"recognizer={recognizer}")
    assert [row["text"] for row in rows_of(talks / "corpus")] == TEXTS[:2] + TEXTS[3:]
    assert_clips_hold(talks / "corpus", recorded[1][:2] + recorded[1][3:])
    assert "Not read at 0:00: 'Chapter One'" in capsys.readouterr().out


@pytest.mark.download
def test_the_language_is_told_and_listed(talks):
    record(talks / "my talk.mp4", ["Buenos días a todos los amigos de la ciudad.", "Muchas gracias por venir."], "es")
    (talks / "my talk.srt").unlink()
    shutil.rmtree(talks / "corpus")
    prepare("recognizer=openai/whisper-tiny")
    assert {row["language"] for row in rows_of(talks / "corpus")} == {"es"}
    assert "gracias" in rows_of(talks / "corpus")[-1]["text"].lower()
