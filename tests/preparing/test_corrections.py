"""Nothing that a person recorded or corrected is lost, whatever `prepare` does next."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.preparing.sittings import (
    FIRST,
    SECOND,
    clips_on,
    correction,
    record,
    replace_in,
    rows_of,
    save,
    texts_of,
    trained_on,
    write_rows,
)
from tests.support import command

CORPUS, LIST, SUBTITLES = Path("corpus"), Path("corpus/metadata.csv"), Path("rec.srt")
GOATS = FIRST[1].replace("boats", "goats")


def prepare(*keys):
    assert command("prepare", "source=rec.wav", "out=corpus", "recognizer=null", *keys) == 0


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sitting")
    record(folder / "rec.wav")
    prepare(f"source={folder / 'rec.wav'}", f"out={folder / 'corpus'}")
    return folder


@pytest.fixture(autouse=True)
def folder(prepared, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(prepared, tmp_path / "work"))


def save_from_page(name="proofread.jsonl"):
    """Corrects the second clip, and drops the third."""
    clips = list(clips_on(CORPUS).values())
    save(CORPUS / name, [correction(clips[1], text=GOATS), correction(clips[2], dropped=True)])


def add_recording():
    record(Path("more.wav"), SECOND)
    prepare("source=more.wav")


def conflicts():
    return [finding.cause for finding in trained_on(CORPUS)[1] if finding.code == "conflict"]


def test_a_second_sitting_under_the_same_name_keeps_the_first(capsys):
    prepare()
    sounds = {path: path.read_bytes() for path in CORPUS.glob("clips/*")}
    record(Path("rec.wav"), SECOND)
    prepare()
    assert texts_of(CORPUS) == [*FIRST, *SECOND]
    assert all(path.read_bytes() == sound for path, sound in sounds.items())
    assert "held another sound before, whose 4 clips stay" in capsys.readouterr().err


def test_edits_by_hand_outlast_an_added_recording():
    rows = [row | {"mood": "calm" * (n == 0)} for n, row in enumerate(rows_of(CORPUS))]
    write_rows(CORPUS, [rows[3], rows[0], rows[1] | {"text": GOATS}], list(rows[0]))
    add_recording()
    prepare()
    assert texts_of(CORPUS) == [FIRST[3], FIRST[0], GOATS, *SECOND]
    assert [row["mood"] for row in rows_of(CORPUS)] == ["", "calm", "", "", "", ""]


def test_a_recut_goes_around_an_edited_clip():
    replace_in(LIST, "morning", "evening")
    prepare("min_seconds=5")
    assert texts_of(CORPUS) == ["Good evening to all of you.", " ".join(FIRST[1:])]
    assert not trained_on(CORPUS)[1]


def test_saved_corrections_outlast_a_change_of_the_text():
    save_from_page()
    replace_in(SUBTITLES, "left before", "left, before")
    replace_in(SUBTITLES, "Please shut", "Please, shut")
    prepare()
    assert [row["text"] for row in rows_of(CORPUS)] == texts_of(CORPUS) == [FIRST[0], GOATS, "We left, before noon."]
    shown = [(clip["text"], clip["dropped"]) for clip in clips_on(CORPUS).values()]
    assert shown[1:3] == [(GOATS, False), ("Please, shut the window.", True)]
    assert not conflicts()


def test_a_change_of_the_text_within_a_corrected_clip_is_a_conflict(capsys):
    save_from_page()
    replace_in(SUBTITLES, "in at", "in, at")
    prepare()
    assert GOATS in texts_of(CORPUS)
    assert "The boats came in, at dawn." in conflicts()[0]
    assert "edits disagree: 1" in capsys.readouterr().err


def test_a_save_does_not_override_edits_by_hand():
    replace_in(LIST, "morning", "evening")
    replace_in(LIST, "boats", "coats")
    save_from_page()
    for _ in range(2):
        assert texts_of(CORPUS) == ["Good evening to all of you.", "The coats came in at dawn.", FIRST[3]]
        assert [GOATS in cause for cause in conflicts()] == [True]
        prepare()


def test_an_editor_that_saves_its_old_copy_does_not_undo_a_correction_in_silence():
    old = LIST.read_bytes()
    save_from_page()
    prepare()
    LIST.write_bytes(old)
    assert [(GOATS in cause, "It is kept" in cause) for cause in conflicts()] == [(True, False), (False, True)]


def test_an_editor_that_stays_open_across_prepare_drops_no_new_clip(capsys):
    old = rows_of(CORPUS)
    add_recording()
    for _ in range(2):  # it is still open after the list has been mended
        write_rows(CORPUS, [old[0], old[1] | {"text": GOATS}, old[3]])
        assert texts_of(CORPUS) == [FIRST[0], GOATS, FIRST[3], *SECOND]
        assert [finding.code for finding in trained_on(CORPUS)[1]] == ["old_list"]
        prepare()
        assert "lacks all 3 clips" in " ".join(capsys.readouterr().err.split())
        assert [row["text"] for row in rows_of(CORPUS)] == [FIRST[0], GOATS, FIRST[3], *SECOND]
        assert not trained_on(CORPUS)[1]


def test_new_clips_are_dropped_by_deleting_some_of_their_rows_or_their_files_too():
    add_recording()
    rows = rows_of(CORPUS)
    write_rows(CORPUS, rows[4:5])
    assert (texts_of(CORPUS), trained_on(CORPUS)[1]) == ([SECOND[0]], [])
    write_rows(CORPUS, rows[:4])
    for row in rows[4:]:
        (CORPUS / row["audio"]).unlink()
    assert (texts_of(CORPUS), trained_on(CORPUS)[1]) == (list(FIRST), [])


def test_an_old_copy_from_before_a_recut_holds_each_sentence_once():
    old = LIST.read_bytes()
    prepare("min_seconds=3.5")
    LIST.write_bytes(old)
    assert sorted(texts_of(CORPUS)) == sorted(FIRST)


def test_an_old_copy_does_not_undo_a_change_of_the_subtitles_in_silence():
    old = LIST.read_bytes()
    replace_in(SUBTITLES, "boats", "goats")
    prepare()
    LIST.write_bytes(old)
    assert [GOATS in cause for cause in conflicts()] == [True]


def test_a_list_saved_in_a_code_page_loses_no_letters():
    replace_in(LIST, "morning to all", "morning to Łódź")
    replace_in(LIST, "boats", "żagle")
    replace_in(LIST, "noon.", "noon…")
    prepare()
    shown = LIST.read_bytes().decode()
    LIST.write_bytes(shown.replace("dawn", "dusk").replace("…", "?").encode("cp1252", "replace"))
    for _ in range(2):
        expected = ["Good morning to Łódź of you.", "The ?agle came in at dusk.", FIRST[2], "We left before noon?"]
        assert (texts_of(CORPUS), ["żagle" in cause for cause in conflicts()]) == (expected, [True])
        prepare()


def test_letters_that_a_spreadsheet_garbled_are_no_edits():
    replace_in(LIST, "morning to all", "morning to Zoë’s café")
    replace_in(LIST, "boats", "żagle")
    prepare()
    shown = LIST.read_bytes().decode("cp1252")  # as Excel opens it
    assert shown.startswith("audio,")
    LIST.write_bytes(shown.replace("dawn", "dusk").encode("utf-8-sig"))
    assert texts_of(CORPUS)[0] == "Good morning to Zoë’s café of you."
    assert ["żagle" in cause for cause in conflicts()] == [True]


def test_a_page_from_before_a_recut_brings_its_corrected_clip_back():
    first, *_ = clips_on(CORPUS).values()
    prepare("min_seconds=3.5")
    save(CORPUS / "proofread.jsonl", [correction(first, text="Good evening.")])
    assert sorted(texts_of(CORPUS)) == ["Good evening.", " ".join(FIRST[2:])]
    assert "Prepare the recording again" in conflicts()[0]
    prepare("min_seconds=3.5")
    assert texts_of(CORPUS) == ["Good evening.", " ".join(FIRST[1:])]
    assert not conflicts()


@pytest.mark.parametrize("name", ["proofread.jsonl", "proofread (1).jsonl"])
@pytest.mark.parametrize("whole", [True, False], ids=["whole_list", "corrections"])
def test_check_takes_the_saved_file_and_the_clips_that_were_added_since(name, whole, capsys):
    rows = rows_of(CORPUS)
    add_recording()
    if whole:
        save(CORPUS / name, [rows[0], rows[1] | {"text": GOATS}, rows[2] | {"dropped": True}, rows[3]])
    else:
        save_from_page(name)
    before = {path: path.read_bytes() for path in CORPUS.rglob("*.*") if path.is_file()}
    keys = ["recipe=vits_ms", "size=tiny", "data.path=corpus", "text.frontend=characters", "report=report.json"]
    assert command("check", *keys) == 0
    checked = {item["text"] for item in json.loads(Path("report.json").read_bytes())["utterances"]}
    assert checked == {FIRST[0], GOATS, FIRST[3], *SECOND}
    assert f"with the corrections in {name}" in " ".join(capsys.readouterr().out.split())
    assert {path: path.read_bytes() for path in CORPUS.rglob("*.*") if path.is_file()} == before


def test_a_clip_is_taken_into_a_list_that_has_none():
    write_rows(CORPUS, [])
    assert command("prepare", "source=rec.wav", "out=corpus", "recognizer=null") == 2
    save(CORPUS / "proofread.jsonl", [correction(next(iter(clips_on(CORPUS).values())), dropped=False)])
    assert texts_of(CORPUS) == [FIRST[0]]


def test_another_corpus_s_corrections_are_reported_and_left_for_it(capsys):
    clip = next(iter(clips_on(CORPUS).values())) | {"audio": "clips/other_000000_00000000_00001000.wav"}
    save(CORPUS / "proofread.jsonl", [correction(clip, text="Elsewhere.")])
    prepare()
    assert "name clips that are not here" in capsys.readouterr().err
    assert ((CORPUS / "proofread.jsonl").exists(), texts_of(CORPUS)) == (True, list(FIRST))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [("proofread.jsonl", '{"audio": "a", "was"', "proofread.jsonl:1"), ("metadata.csv", ",,A row.\n", "csv:6")],
)
def test_a_file_that_cannot_be_merged_stops_prepare_and_stays(name, text, message, capsys):
    with (CORPUS / name).open("a") as file:
        file.write(text)
    before = (CORPUS / name).read_bytes()
    assert command("prepare", "source=rec.wav", "out=corpus", "recognizer=null", "speaker=ann") == 2
    assert (message in capsys.readouterr().err, (CORPUS / name).read_bytes()) == (True, before)


@pytest.mark.parametrize("renames", range(6))
def test_a_crash_while_the_list_is_stored_loses_nothing(renames, monkeypatch):
    save_from_page()
    replace_in(SUBTITLES, "noon", "ten")
    plain, left = Path.replace, iter(range(renames))

    def dying(path, target):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return plain(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", dying)
        assert command("prepare", "source=rec.wav", "out=corpus", "recognizer=null") == 130
    assert texts_of(CORPUS)[:2] == [FIRST[0], GOATS]
    prepare()
    assert (texts_of(CORPUS), conflicts()) == ([FIRST[0], GOATS, "We left before ten."], [])
    assert [bool(clip["original"]) for clip in clips_on(CORPUS).values()] == [False, True, True, False]


def test_markup_and_escape_codes_do_not_reach_the_list():
    replace_in(SUBTITLES, "boats", "\x1b[31m&lt;script&gt;boats&lt;/script&gt;\x1b[0m\x07")
    prepare("speaker='\x1b[2Jann'")
    assert [(row["speaker"], row["text"]) for row in rows_of(CORPUS)] == [("ann", text) for text in FIRST]


def test_a_speaker_s_folder_need_not_be_utf_8():
    try:
        (speaker := Path("all/Ren\udce9")).mkdir(parents=True)
    except (OSError, UnicodeError):
        pytest.skip("This file system takes only Unicode.")
    for name in ("rec.wav", "rec.srt"):
        shutil.copy(name, speaker / f"\udce9{name}")
    prepare("source=all", "out=other", "speaker_folders=true")
    rows, findings = trained_on(Path("other"))
    assert ([row.speaker for row in rows], findings) == ([r"Ren\xe9"] * 4, [])


@pytest.fixture
def released(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parents[1] / "released/prepared_26b383e.tar.xz") as archive:
        archive.extractall(tmp_path / "released", filter="data")
    monkeypatch.chdir(tmp_path / "released")


def test_a_run_of_the_release_takes_edits_by_hand_once_it_accepts_changes(released, capsys):
    replace_in(LIST, "a hole, oh.", "a hole, hello.")
    keys = Path("overrides.txt").read_text().split()
    assert command(*keys, "trainer.max_steps=3") == 0
    assert "data.accept_changes=true merges it" in " ".join(capsys.readouterr().out.split())
    assert command(*keys, "trainer.max_steps=4", "data.accept_changes=true") == 0
    assert "a hole, hello." in Path("run/corpus_changes/step_00000003.json").read_text()


def test_a_corpus_of_the_release_goes_on_with_its_saved_list(released):
    texts = ["hello, we owe.", "who? oh, hello.", "a hole, oh.", "well, he. hello.", "oh, who. how."]
    assert texts_of(CORPUS) == texts
    prepare("source=talk.flac")
    assert [row["text"] for row in rows_of(CORPUS)] == texts_of(CORPUS) == texts
    assert [clip["text"] for clip in clips_on(CORPUS).values() if clip["dropped"]] == ["how low, owl."]
    assert command(*Path("overrides.txt").read_text().split(), "trainer.max_steps=3") == 0  # as an unchanged corpus
