"""Corpora of many folders: which of them are speakers, which are splits, and which are no part of the corpus."""

import pytest

from tests.data_layer.test_layouts import A, B, make, read
from tts_trainer.data.manifests.layouts import read_corpus
from tts_trainer.data.manifests.listing import ReadOptions
from tts_trainer.errors import DataError


def speakers(root, path="", **options):
    return [speaker for _, speaker, _ in read(root, path, **options)[0]]


def with_transcripts(*stems):
    return {f"{stem}{suffix}": A for stem in stems for suffix in (".wav", ".txt")}


def test_festvox_voices_are_speakers_however_deep_they_lie(tmp_path):
    for voice in ("cmu_us_bdl_arctic", "cmu_us_slt_arctic"):
        make(tmp_path / "share/voices" / voice, {"wav/a1.wav": "", "lab/a1.lab": "#\n0.1 125 pau"})
        make(tmp_path / "share/voices" / voice, {"etc/txt.done.data": '( a1 "Вол+ос, | да; так." )\n'})
    assert read(tmp_path / "share/voices/cmu_us_bdl_arctic") == ([("wav/a1.wav", None, "Вол+ос, | да; так.")], [])
    assert speakers(tmp_path) == speakers(tmp_path, "share/voices") == ["cmu_us_bdl_arctic", "cmu_us_slt_arctic"]


def test_the_subsets_of_jsut_are_one_speaker_and_the_folders_of_jvs_are_many(tmp_path):
    for subset in ("basic5000", "travel1000"):
        make(tmp_path / "jsut" / subset, {"transcript_utf8.txt": "X_01:時は 3:15、です\n", "wav/X_01.wav": ""})
    assert [row[1:] for row in read(tmp_path, "jsut")[0]] == [(None, "時は 3:15、です")] * 2
    for subset in ("jvs001/nonpara30", "jvs001/parallel100", "jvs002/parallel100"):
        make(tmp_path / "jvs" / subset, {"transcripts_utf8.txt": "X_01:はい。\n", "wav24kHz16bit/X_01.wav": ""})
    assert speakers(tmp_path, "jvs") == ["jvs001", "jvs001", "jvs002"]


def test_the_books_of_m_ailabs_are_not_speakers(tmp_path):
    for book in ("female/judy/north", "female/judy/south", "male/elliot/east"):
        files = {"metadata.csv": f"book_01_f000001|{A}|{A}", "wavs/book_01_f000001.wav": ""}
        make(tmp_path / "en_US/by_book" / book, files)
    assert speakers(tmp_path, "en_US/by_book/female/judy") == [None, None]
    assert speakers(tmp_path, "en_US") == ["judy", "judy", "elliot"]
    assert speakers(tmp_path, "en_US/by_book/female/judy", revision=1) == ["north", "south"]


def test_the_prompt_groups_of_piper_recording_studio_are_not_speakers(tmp_path):
    groups = ("0000000001_0300000050_General", "3000000001_3000000300_Chat")
    make(tmp_path, with_transcripts(*(f"user_{user}/en-US/{group}/1" for user in "ab" for group in groups)))
    assert speakers(tmp_path, "user_a/en-US") == [None, None]
    assert speakers(tmp_path) == ["user_a", "user_a", "user_b", "user_b"]


def test_aishell3_loses_its_pinyin_and_keeps_its_speakers(tmp_path):
    for split in ("train", "test"):
        make(tmp_path / split, {"wav/SSB01/SSB0101.wav": "", "wav/SSB02/SSB0201.wav": ""})
        make(tmp_path / split, {"content.txt": "SSB0101.wav\t广 guang3 州 zhou1\nSSB0201.wav\t在 zai4 哪儿 nar3\n"})
        make(tmp_path / split, {"label_train-set.txt": "SSB0101|guang3 zhou1 $|广州$\nSSB0201|zai4 nar3 $|在哪儿$\n"})
    expected = [("train/wav/SSB01/SSB0101.wav", "SSB01", "广州"), ("train/wav/SSB02/SSB0201.wav", "SSB02", "在哪儿")]
    assert read(tmp_path) == read(tmp_path, "train") == (expected, [])


def test_folders_of_clips_may_be_splits(tmp_path):
    make(tmp_path, with_transcripts("train/anna/1", "train/ben/1", "dev/anna/2", "test/anna/3"))
    (listing,) = read_corpus(tmp_path, ReadOptions())
    assert [(row.speaker, row.held_out) for row in listing.rows] == [("anna", True), ("anna", False), ("ben", False)]


def test_any_folders_can_be_taken_as_one_speaker(tmp_path):
    make(tmp_path, with_transcripts("monday/1", "tuesday/1"))
    assert speakers(tmp_path, merge_speakers=True) == [None, None]


@pytest.mark.parametrize("run", ["run", "runs/first", "."])
def test_a_run_folder_inside_the_corpus_is_no_speaker(tmp_path, run):
    make(tmp_path, with_transcripts("anna/1", "samples of ben/1"))
    before = read(tmp_path)
    make(tmp_path / run, {"config.yaml": "", "train.log": "", "checkpoints/step_00000002.ckpt": ""})
    make(tmp_path / run, with_transcripts("samples/step_00000002/anna_0"))
    assert read(tmp_path) == before


@pytest.mark.parametrize("files", [with_transcripts("anna/1"), {"anna/metadata.csv": f"1|{B}", "anna/1.wav": ""}])
def test_a_speakers_folder_that_is_a_link_to_nowhere_is_reported(tmp_path, files):
    make(tmp_path, files)
    (tmp_path / "notes.pdf").symlink_to(tmp_path / "gone.pdf")
    assert len(read(tmp_path)[0]) == 1
    (tmp_path / "ben").symlink_to(tmp_path / "disk/ben")
    with pytest.raises(DataError, match=r"ben is a link to .*disk/ben, which does not exist"):
        read(tmp_path)
