"""Who speaks: two synthetic voices that take turns, labels in subtitles, and a video's audio tracks."""

import json
import os
import shutil
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
import soxr

from tests.audio.media import chords
from tests.preparing.sittings import FIRST, RATE, SECOND, record, rows_of, spoken, texts_of, write_rows
from tests.speech import synthetic
from tests.support import NO_JUDGES, command
from tts_trainer.data.manifests.corrections import Cut
from tts_trainer.preparing import voices
from tts_trainer.preparing.hearing import Heard
from tts_trainer.preparing.parts import Part, parts_as_heard, parts_of_text
from tts_trainer.preparing.pauses import Phrase
from tts_trainer.preparing.subtitles import Cue
from tts_trainer.speaking import embeddings
from tts_trainer.text import espeak

needs_encoder = pytest.mark.skipif(not find_spec("resemblyzer"), reason="pip install --no-deps resemblyzer")
CORPUS = Path("corpus")
LINES = [f"{first[:-1]}, and {second.lower()}" for first in FIRST for second in SECOND]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@cache
def say(text, person):
    """The second person has a higher pitch and a shorter throat."""
    wave = synthetic(text.replace(",", ""), words_per_minute=(170, 130)[person], pitch=(30, 90)[person])
    return 0.7 * soxr.resample(np.trim_zeros(wave), espeak.SAMPLE_RATE * (1, 1.3)[person], RATE)


def converse(name, people, labels=None, joined=()):
    """Each of `people` says a line. Those with an index in `joined` begin without any pause."""
    waves, cues, end = [], [], 0
    for index, (person, line) in enumerate(zip(people, LINES, strict=False)):
        wave = say(line, person)
        waves.append(np.pad(wave, (0 if index in joined else round(0.6 * RATE), 0)))
        end += len(waves[-1]) / RATE
        times = (f"00:{time // 60:02.0f}:{time % 60:06.3f}" for time in (end - len(wave) / RATE, end))
        cues.append(f"{' --> '.join(times)}\n{labels[index] if labels else ''}{line}\n\n")
    whole = np.concatenate([*waves, np.zeros(RATE // 2)])
    soundfile.write(f"{name}.wav", whole + np.random.default_rng(0).normal(0, 3e-4, len(whole)), RATE)
    Path(f"{name}.srt").write_text("".join(cues))


def prepare(name="talk", *keys):
    assert command("prepare", f"source={name}.wav", "out=corpus", "recognizer=null", *keys) == 0
    return [row["speaker"] for row in rows_of(CORPUS) if row["audio"].startswith(f"clips/{name}_")]


@needs_encoder
def test_two_people_become_two_speakers_and_no_clip_holds_both(capsys):
    converse("talk", people := [0, 1, 1, 0, 1, 0, 0, 1, 0, 1])
    assert prepare("talk", "min_seconds=2") == [f"speaker_{person + 1}" for person in people]
    said = capsys.readouterr().out
    assert "2 speakers" in said and "speaker_2: 0.3 minutes, such as" in said
    prepare("talk", "min_seconds=5")  # only two lines of one person can be joined
    assert texts_of(CORPUS) == [" ".join(LINES[1:3]), " ".join(LINES[5:7])]
    assert set(prepare("talk", "speaker_count=1")) == {"speaker"}


@needs_encoder
def test_a_change_of_speaker_without_a_pause_is_left_out(capsys):
    converse("talk", [0, 1] * 5, joined=[3])
    prepare()
    assert texts_of(CORPUS) == LINES[:2] + LINES[4:10]
    assert "Two people may speak in it" in capsys.readouterr().out


def test_a_turn_ends_before_the_next_speaker_s_breath():
    power = np.ones(200)
    power[[63, 68]] = 0, 0.1  # the pause, and the end of the breath
    parts = [Part(Phrase(0, 0, 2.016, 2.192), [], speaker=speaker) for speaker in (0, 0, 1)]
    voices.end_turns(parts, power)
    assert [part.phrase.tail for part in parts] == [2.192, 2.032, 2.192]


def test_a_corrected_turn_keeps_its_cut_when_the_speakers_are_merged():
    converse("talk", [0, 1] * 4, ["<v Ann>", "<v Ben>"] * 4)
    prepare()
    write_rows(CORPUS, rows := [row | {"text": f"Well. {row['text']}"} for row in rows_of(CORPUS)])
    prepare("talk", "speaker_count=1")
    assert [(row["audio"], row["text"]) for row in rows_of(CORPUS)] == [(row["audio"], row["text"]) for row in rows]
    assert len(list(CORPUS.glob("clips/*"))) == len(rows)


def test_speech_over_music_is_left_out_unless_it_is_wanted(capsys):
    converse("talk", [0] * 12)
    wave, music = soundfile.read("talk.wav")[0], slice(18 * RATE, 28 * RATE)
    wave[music] += 0.2 * wave.std() * chords(10, RATE)
    soundfile.write("talk.wav", wave, RATE)
    prepare("talk", "speaker_count=1")
    cuts = [Cut.of(row["audio"]) for row in rows_of(CORPUS)]
    assert not [cut for cut in cuts if cut.start < 28_000 and cut.end > 18_000]
    assert texts_of(CORPUS)[:2] + texts_of(CORPUS)[-2:] == LINES[:2] + LINES[-2:]
    assert "Music plays behind it" in capsys.readouterr().out
    prepare("talk", "speaker_count=1", "keep_music=true")
    assert texts_of(CORPUS) == LINES


@needs_encoder
def test_a_voice_keeps_its_new_name_in_later_recordings_and_one_reader_stays_one():
    converse("talk", [0, 1] * 5)
    prepare()
    write_rows(CORPUS, [row | {"speaker": row["speaker"].replace("speaker_2", "ann")} for row in rows_of(CORPUS)])
    converse("next", [1, 0] * 5)
    converse("alone", [1] * 12)
    assert (prepare("next"), prepare("alone")) == (["ann", "speaker_1"] * 5, ["ann"] * 12)
    assert (prepare("talk"), prepare("alone", "speaker=bo")) == (["speaker_1", "ann"] * 5, ["bo"] * 12)


@needs_encoder
def test_a_new_name_holds_despite_a_deleted_row_and_can_be_changed_again():
    converse("talk", [0, 1] * 5)
    prepare()
    for name, (old, new) in {"one": ("speaker_2", "ann"), "two": ("ann", "anna")}.items():
        write_rows(CORPUS, [row | {"speaker": row["speaker"].replace(old, new)} for row in rows_of(CORPUS)[:-1]])
        converse(name, [0] * (10 + len(new) - 3))
        prepare(name)
    converse("next", [1, 0] * 5)
    assert prepare("next") == ["anna", "speaker_1"] * 5


@pytest.mark.parametrize("verb", ["prepare", "check", pytest.param("train", marks=pytest.mark.long)])
def test_without_the_encoder_s_weights_a_command_tries_once_and_goes_on(verb, monkeypatch, capfd, request):
    (site := Path("site").absolute()).mkdir()  # training runs in a process of its own
    (site / "pip.py").write_text("print('tried', file=open('tries', 'a'), flush=True); raise SystemExit(1)")
    (site / "sitecustomize.py").write_text("import sys; sys.modules['resemblyzer'] = None")
    monkeypatch.setitem(sys.modules, "resemblyzer", None)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    monkeypatch.setenv("TTS_TRAINER_CACHE", str(site / "cache"))
    embeddings._fetched_weights.cache_clear()
    request.addfinalizer(embeddings._fetched_weights.cache_clear)
    converse("talk", [0] * 12)
    if verb == "prepare":
        assert prepare() == ["speaker"] * 12
    else:
        prepare("talk", "speaker_count=1")
        keys = ["listen=true", "recognizer=null"]
        if verb == "train":
            keys = ["run_dir=run", "trainer.max_steps=1", "trainer.devices=1", "batch.seconds=5", *NO_JUDGES[:2]]
            keys += ["scoring.share=null"]
        assert command(verb, "recipe=vits_ms", "size=tiny", "data.path=corpus", "text.frontend=characters", *keys) == 0
    said = " ".join("".join(capfd.readouterr()).split())
    assert (Path("tries").read_text(), said.count("Voices are not told apart")) == ("tried\n", 1)
    assert verb != "train" or "Training goes on, and until the voice is scored" in said


def test_labels_count_first_and_numbered_ones_hold_for_their_recording():
    converse("talk", [0] * 4, ["[SPEAKER_00]: ", "<v Ann Lee>", "", "[SPEAKER_00]: "])
    converse("next", [1] * 2, ["[SPEAKER_00]: ", "<v Ann Lee>"])
    for _ in range(2):
        assert prepare("talk") == ["SPEAKER_00", "Ann Lee", "Ann Lee", "SPEAKER_00"]
        other, named = prepare("next")
        assert (other.startswith("SPEAKER_00 of next_"), named) == (True, "Ann Lee")


@needs_encoder
@pytest.mark.parametrize("labels", [["ANN: ", ">> ", "BEN: "], ["ANN: ", "", ""]], ids=["some", "one"])
def test_turns_without_a_label_are_named_by_their_voices(labels):
    converse("talk", people := [0, 0, 1, 0, 1, 0, 1, 0, 1, 1], [*labels, *[labels[1]] * 7])
    assert prepare() == [("ANN", "BEN" if labels[2] else "speaker_1")[person] for person in people]


def test_a_phrase_with_the_words_of_two_labels_is_left_out():
    phrases = [Phrase(3 * n, 3 * n + 0.1, 3 * n + 2.5, 3 * n + 2.6) for n in range(2)]
    heard = parts_as_heard(phrases, [Heard(f"{FIRST[0]} "), Heard(" ".join(FIRST[1:3]))], "en")
    cues = [Cue(f"{text}\n", speaker=name) for text, name in zip(FIRST, ["ann", "ann", "ben"], strict=False)]
    parts, _ = parts_of_text(heard, cues, "en")
    assert [(part.speaker, bool(part.left_out)) for part in parts] == [("ann", False), ("ann", True)]


@pytest.mark.parametrize(("pause", "expected"), [(0.1, [1]), (0.4, [])])
def test_a_stray_sound_after_a_short_pause_may_be_the_last_speaker_s(pause, expected):
    power = np.ones(200)
    power[round((2.2 + pause) / 0.032) :][:3] = 0
    phrases = [Phrase(0, 0, 2, 2), Phrase(2, 2 + pause, 5, 5)]
    assert list(voices._with_stray_edges(phrases, [0, 1], power)) == expected


@needs_encoder
@pytest.mark.parametrize("people", [[0, 1] * 6, [1] * 12], ids=["two", "one"])
@pytest.mark.parametrize("verb", ["check", pytest.param("train", marks=pytest.mark.long)])
def test_a_start_finds_two_people_under_one_name(people, verb):
    CORPUS.mkdir()
    for number, (person, line) in enumerate(zip(people, LINES, strict=True)):
        soundfile.write(CORPUS / f"{number}.wav", say(line, person), RATE)
        (CORPUS / f"{number}.txt").write_text(line)
    keys = ["report=run/corpus_report.json"]
    if verb == "train":
        keys = ["run_dir=run", "trainer.max_steps=1", "trainer.devices=1", "batch.seconds=5", *NO_JUDGES[:2]]
    assert command(verb, "recipe=vits_ms", "size=tiny", "data.path=corpus", "text.frontend=characters", *keys) == 0
    findings = json.loads(Path("run/corpus_report.json").read_bytes())["findings"]
    causes = [one["message"] for one in findings if one["code"] == "several_voices"]
    assert ["like 2 people. Of 12 clips: 50% like" in cause for cause in causes] == [True] * (len(set(people)) - 1)


def test_a_video_s_audio_tracks_are_named_and_chosen(capsys):
    with av.open("film.mkv", "w") as file:
        tracks = [file.add_stream("flac", RATE, layout="mono") for _ in range(2)]
        for track, title in zip(tracks, ["Dubbed", "Original"], strict=True):
            track.metadata["title"] = title
        for track, texts in zip(tracks, [SECOND, FIRST], strict=True):
            frame = av.AudioFrame.from_ndarray(np.float32(spoken(texts, 50)[0][None]), "fltp", "mono")
            frame.rate, frame.pts = RATE, 0
            file.mux([*track.encode(frame), *track.encode(None)])
    record(Path("rec.wav"))
    shutil.copy("rec.srt", "film.srt")
    keys = ["prepare", "source=film.mkv", "out=corpus", "recognizer=null"]
    assert command(*keys, "out=first") == 0
    assert "1: 'Dubbed, flac, mono'; 2: 'Original, flac, mono'. It is read with track=1" in capsys.readouterr().err
    assert (command(*keys, "track=3"), "has no track=3" in capsys.readouterr().err) == (2, True)
    assert command(*keys, "track=2", "out=first") == command(*keys, "track=2") == 0
    prepare("rec", "out=plain")
    for ours, plain in zip(rows_of(CORPUS), rows_of(Path("plain")), strict=True):
        wave, expected = soundfile.read(CORPUS / ours["audio"])[0], soundfile.read(f"plain/{plain['audio']}")[0]
        np.testing.assert_allclose(wave, expected, atol=1e-4)
    assert {row["audio"] for row in rows_of(CORPUS)} < {row["audio"] for row in rows_of(Path("first"))}
