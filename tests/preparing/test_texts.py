"""Texts and subtitles as people save them, and their words in several scripts."""

import pytest

from tts_trainer.errors import DataError
from tts_trainer.preparing.sources import find_recordings
from tts_trainer.preparing.texts import read_cues
from tts_trainer.preparing.words import Ending, split_words

SRT = "1\n00:00:01,000 --> 00:00:02,500\n<i>Good morning,</i>\nZoë.\n\n2\n01:00:03,000 --> 01:00:04,000\n- R&D, 42\n"
VTT = (
    "WEBVTT\nKind: captions\n\nNOTE not spoken\n\nfirst\n00:01.000 --> 00:02.500 align:start\n<v Ann>Good morning, Zoë."
    "\n\n00:02.600 --> 00:02.900\n[music] ♪\n\n01:00:03.000 --> 01:00:04.000\nR&amp;D, 42\n"
)
ROLLING = (
    "WEBVTT\n\n00:01.000 --> 00:02.500\n \nGood<00:00:01.500><c> morning, Zoë.</c>\n\n00:02.500 --> 00:02.510\n"
    "Good morning, Zoë.\n \n\n01:00:03.000 --> 01:00:04.000\nGood morning, Zoë.\nR&amp;D,<01:00:03.500><c> 42</c>\n"
)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.srt", SRT.encode()),
        ("a.SRT", SRT.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.srt", SRT.encode("utf-16")),
        ("a.srt", SRT.encode("cp1252")),
        ("a.srt", SRT.replace("\n\n", "\n").encode()),
        ("a.srt", SRT.replace("\n", " \n").encode()),
        ("a.srt", SRT.replace("\n", "\r\r\n").encode()),
        ("a.srt", SRT.replace("\n", "\n\n").encode()),
        ("a.vtt", VTT.encode()),
        ("a.vtt", ROLLING.encode()),
    ],
    ids=["plain", "notepad", "utf16", "cp1252", "no_blanks", "spaces", "crcrlf", "double_spaced", "vtt", "rolling"],
)
def test_subtitles_give_the_same_cues_however_they_were_saved(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    cues = [(cue.text.strip(), cue.start, cue.end) for cue in read_cues(tmp_path / name, "en", None)]
    assert cues == [("Good morning, Zoë.", 1, 2.5), ("R&D, 42", 3603, 3604)]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.srt", SRT.replace("01:00:03", "01:0O:03"), r"a\.srt:7 has times"),
        ("a.srt", "Only words.", r"\.txt"),
        ("a.txt", "\n...\n", "no words"),
        ("a.txt", "word " * 1_100_000, "over 5 MB"),
    ],
    ids=["mistyped", "untimed", "empty", "huge"],
)
def test_a_text_that_cannot_be_used_is_explained(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(DataError, match=message):
        read_cues(tmp_path / name, "en", None)


@pytest.mark.parametrize(
    ("language", "marked"),
    [
        ("en-us", "“Mr. |Bell, |R & |D—|no.” |(Why?)\n\n|— Yes"),
        ("fr", "Il |dit : |« Oui ! » |Puis |rien."),
        ("es", "Sí. |¿Qué |tal?"),
        ("cmn", "他|说：|“你|好。”|再|见"),
        ("th", "ดี|ม|า|ก"),
    ],
)
def test_marks_stay_with_their_words(language, marked):
    assert [word.text for word in split_words(marked.replace("|", ""), language)] == marked.split("|")


def test_an_abbreviation_ends_no_sentence():
    endings = [word.ending for word in split_words("Dr. Bell left, quickly.” Title\n\nEnd", "en-us")]
    assert endings == [Ending.NONE] * 2 + [Ending.CLAUSE, Ending.SENTENCE, Ending.SENTENCE, Ending.NONE]


@pytest.mark.parametrize(
    ("language", "written", "said"), [("en-us", "£800", "eight hundred pounds"), ("de", "21", "einundzwanzig")]
)
def test_digits_compare_as_they_are_said(language, written, said):
    assert split_words(written, language)[0].letters == said.replace(" ", "")


def test_a_folder_pairs_recordings_with_texts_and_skips_a_corpus_in_it(tmp_path, caplog):
    names = "a.MP3 A.txt a.srt b.mkv b.wav b.en.vtt ann/c.m4a ann/script.txt ._a.mp3 out/.prepare/x out/clips/d.wav"
    for name in names.split():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = [(item.path.name, item.text and item.text.name, item.subfolder) for item in find_recordings(tmp_path)]
    assert found == [("a.MP3", "A.txt", ""), ("b.wav", "b.en.vtt", ""), ("c.m4a", None, "ann")]
    assert "b.mkv is left out" in caplog.text
    assert "script.txt is not read" in caplog.text
