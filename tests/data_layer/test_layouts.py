"""Each layout, written as its own project writes it. Readers only locate audio, so the clips here are empty files."""

import json
import unicodedata
from pathlib import Path

import pytest

from tests.data_layer.corpora import write
from tts_trainer.data.manifests.layouts import read_corpus
from tts_trainer.data.manifests.listing import ReadOptions
from tts_trainer.errors import ConfigError, DataError

A, B = "Hello there, my friend.", "It is a fine day."
IPA_A, IPA_B = "həlˈoʊ ðˈɛɹ .", "ɐ fˈaɪn dˈeɪ ."
ZH, JA, KO = "后来大半忘却了，", "今日はいい天気です。", "그는 괜찮은 것 같았다."
JAMO = unicodedata.normalize("NFD", KO)


def make(root, files):
    for name, content in files.items():
        write(root / name, content)


def read(root, path="", **options):
    """(audio, speaker, text) of the usable rows, and (code, line) of the findings."""
    listings = read_corpus(root / path, ReadOptions(**options))
    rows = [row for listing in listings for row in listing.rows if not row.excluded]
    usable = [(Path(row.audio.path).relative_to(root).as_posix(), row.speaker, row.text) for row in rows]
    return usable, [(finding.code, finding.line) for listing in listings for finding in listing.findings]


def json_lines(*items):
    return "".join(json.dumps(item) + "\n" for item in items)


LISTS = {
    "ljspeech": (f"a|{A}|{A}\nb|It is a 5 day.|{B}", None, A, B),
    "normalised first": (f"a|{A}|{A}\nb|{B}|It is a 5 day.", None, A, B),
    "durations": (f"a|{A}|2.05\nb|{B}|1.5", None, A, B),
    "two columns": (f"a|{A}\nb|{B}", None, A, B),
    "vits": (f"DUMMY1/a.wav|{A}\nDUMMY1/b.wav|{B}", None, A, B),
    "vits speakers": (f"DUMMY2/a.wav|101|{A}\nDUMMY2/b.wav|7|{B}", ("101", "7"), A, B),
    "vits cleaned": (f"DUMMY2/a.wav|1|{IPA_A}\nDUMMY2/b.wav|2|{IPA_B}", ("1", "2"), IPA_A, IPA_B),
    "styletts2": (f"a.wav|{IPA_A}|0\nb.wav|{IPA_B}|001", ("0", "001"), IPA_A, IPA_B),
    "piper": (f"a|anna|{A}\nwavs/b.wav|Mary Ann|{B}", ("anna", "Mary Ann"), A, B),
    "piper ids": (f"a.wav|{A}|1 0 20 0 2\nb.wav|{B}|1 0 14 0 2", None, A, B),
    "text and phonemes": (f"a.wav|{A}|{IPA_A}\nb.wav|{B}|{IPA_B}", None, A, B),
    "mellotron": (f"wavs/a.wav|{A}|3\nwavs/b.wav|{B}|4", ("3", "4"), A, B),
    "coqui": (
        f"audio_file|text|transcription|speaker_name\nwavs/a.wav|{A}|x|ljs\nwavs/b.wav|{B}|y|ljs",
        ("ljs", "ljs"),
        A,
        B,
    ),
    "coqui without header": (f"a.wav|{A}|{A}|x\nb.wav|{B}|{B}|y", ("x", "y"), A, B),
    "coqui quoted": ('audio_file|text\na.wav|"Say ""yes"" | no."\nb.wav|Fine.', None, 'Say "yes" | no.', "Fine."),
    "fastspeech2": (f"a|LJ|{{HH AH0 L OW1}}|{A}\nb|LJ|{{IH1 T}}|{B}", ("LJ", "LJ"), A, B),
    "gpt-sovits": (f"D:\\GPT-SoVITS\\xxx/a.wav|xxx|EN|{A}\nD:\\GPT-SoVITS\\xxx/b.wav|y|JP|{B}", ("xxx", "y"), A, B),
    "melotts": (f"a.wav|s|EN|{A}|_ hh ah _|0 0 1 0|1 2 1\nb.wav|s|EN|{B}|_ ih t _|0 2 0 0|1 2 1", ("s", "s"), A, B),
    "hugging face": (f'file_name,transcription\nwavs/a.wav,"{A}"\nwavs/b.wav,{B}', None, A, B),
    "hugging face, any text column": (f'file_name,caption\nwavs/a.wav,"{A}"\nwavs/b.wav,{B}', None, A, B),
    "hugging face json": (json_lines({"file_name": "a.wav", "text": A}, {"text": B, "file_name": "b"}), None, A, B),
    "json array": (json.dumps([{"audio": "a.wav", "text": A}, {"audio": "b.wav", "text": B}], indent=1), None, A, B),
    "nemo": (
        json_lines(
            {"audio_filepath": "/data/x/wavs/a.wav", "text": "no case", "text_normalized": A, "speaker": 92},
            {"audio_filepath": "/data/x/wavs/b.wav", "text": B, "duration": 1.5, "speaker": 0},
        ),
        ("92", "0"),
        A,
        B,
    ),
    "pandas index": (f",path,text\n0,a.wav,{B}\n1,b.wav,{B}", None, B, B),
    "mimic studio": (f"a.wav|{A}|{len(A)}\nb.wav|{B}|{len(B)}", None, A, B),
    "festvox": (f'( a "{A}" )\n(b "Say \\"no\\" (twice).")', None, A, 'Say "no" (twice).'),
    "css10 chinese": (f"a.wav|{ZH}|hòu lái dà bàn wàng què le ，|8.9\nb.wav|{ZH}|hòu lái ，|9.88", None, ZH, ZH),
    "css10 japanese": (f"a.wav|{JA}|kyou wa ii tenki desu .|2.5\nb.wav|{JA}|kyou wa .|1.25", None, JA, JA),
    "kss": ("".join(f"{n}.wav|{KO}|{KO}|{JAMO}|3.5|He seemed to be okay.\n" for n in "ab"), None, KO, KO),
    "id and words": (f"a.wav {A}\nb.wav {B}", None, A, B),
}


@pytest.mark.parametrize("layout", LISTS)
@pytest.mark.parametrize("path", ["", "list.txt"], ids=["folder", "file"])
def test_lists(tmp_path, layout, path):
    content, speakers, first, second = LISTS[layout]
    make(tmp_path, {"list.txt": content, "wavs/a.wav": "", "wavs/b.wav": "", "README.txt": "Two clips, a and b."})
    one, other = speakers or (None, None)
    findings = [("unused_phonemes", None)] if layout == "text and phonemes" else []
    assert read(tmp_path, path) == ([("wavs/a.wav", one, first), ("wavs/b.wav", other, second)], findings)


def test_the_phonemes_frontend_takes_the_phonemes_of_a_list_with_both(tmp_path):
    make(tmp_path, {"metadata.csv": f"a.wav|{A}|{IPA_A}", "a.wav": ""})
    assert read(tmp_path, wants_phonemes=True)[0] == [("a.wav", None, IPA_A)]


@pytest.mark.parametrize("header", ["client_id\tpath\tsentence\tup_votes", "client_id\tpath\tsentence_id\tsentence"])
def test_common_voice(tmp_path, header):
    def line(speaker, path, sentence):
        cells = {"client_id": speaker * 128, "path": path, "sentence": sentence, "sentence_id": "f0", "up_votes": "2"}
        return "\t".join(cells[name] for name in header.split())

    rows = [line("a", "1.mp3", '"Never closed, he said.'), line("b", "2.mp3", 'Closed" here.')]
    make(tmp_path, {"validated.tsv": "\n".join([header, *rows]), "invalidated.tsv": header})
    make(tmp_path, {"clips/1.mp3": "", "clips/2.mp3": ""})
    expected = [("clips/1.mp3", "a" * 128, '"Never closed, he said.'), ("clips/2.mp3", "b" * 128, 'Closed" here.')]
    assert read(tmp_path) == (expected, [])


def test_hugging_face_splits(tmp_path):
    for split in ("train", "validation", "test"):
        make(tmp_path, {f"{split}/metadata.csv": f"file_name,text\na.wav,From {split}.", f"{split}/a.wav": ""})
    train, validation = read_corpus(tmp_path, ReadOptions())
    assert [(row.text, row.held_out) for row in train.rows + validation.rows] == [
        ("From train.", False),
        ("From validation.", True),
    ]
    assert "not read: test" in validation.reading


def test_a_folder_of_vits_filelists(tmp_path):
    for split, name in (("train", "a"), ("val", "b"), ("test", "c")):
        stem = f"filelists/ljs_audio_text_{split}_filelist.txt"
        make(tmp_path, {stem: f"DUMMY1/{name}.wav|{A}", f"{stem}.cleaned": f"DUMMY1/{name}.wav|{IPA_A}"})
        make(tmp_path, {f"wavs/{name}.wav": ""})
    assert read(tmp_path)[0] == [("wavs/a.wav", None, A), ("wavs/b.wav", None, A)]
    assert read(tmp_path, wants_phonemes=True)[0][0] == ("wavs/a.wav", None, IPA_A)


@pytest.mark.parametrize(
    ("folder", "endings"), [("wav48", [".wav"]), ("wav48_silence_trimmed", ["_mic1.flac", "_mic2.flac"])]
)
def test_vctk(tmp_path, folder, endings):
    for clip in ("p225/p225_001", "p362/p362_001", "p315/p315_001"):
        make(tmp_path, {f"{folder}/{clip}{ending}": "" for ending in endings})
    make(tmp_path, {"txt/p225/p225_001.txt": f"{A}\n", "txt/p362/p362_001.txt": B, "txt/p362/p362_002.txt": B})
    make(tmp_path, {"speaker-info.txt": "ID  AGE  GENDER\np225  23  F\np362  29  F"})
    rows, findings = read(tmp_path)
    assert rows == [(f"{folder}/{p}/{p}_001{endings[0]}", p, text) for p, text in (("p225", A), ("p362", B))]
    assert findings == [("untranscribed_speaker", None), ("missing_audio", 1)]


def test_a_list_for_the_old_vctk_finds_the_new_one_and_names_what_is_missing(tmp_path):
    make(tmp_path, {f"VCTK/wav48_silence_trimmed/p225/p225_001_mic{number}.flac": "" for number in (1, 2)})
    make(tmp_path, {"list.txt": "".join(f"DUMMY2/p225/p225_00{number}.wav|101|{A}\n" for number in (1, 2, 3))})
    rows, findings = read(tmp_path, "list.txt", audio_root=tmp_path / "VCTK")
    assert rows == [("VCTK/wav48_silence_trimmed/p225/p225_001_mic1.flac", "101", A)]
    assert findings == [("missing_audio", 2), ("missing_audio", 3)]


@pytest.mark.parametrize("path", ["", "dev-clean", "dev-clean/19"])
def test_libritts(tmp_path, path):
    one, two = "dev-clean/19/198/19_198_000000_000000", "dev-clean/19/227/19_227_000001_000002"
    make(tmp_path, {f"{one}.wav": "", f"{one}.normalized.txt": A, f"{one}.original.txt": "1 x", f"{two}.wav": ""})
    make(tmp_path, {"dev-clean/19/198/._19_198_000000_000000.wav": "", "SPEAKERS.txt": "; ID |SEX\n19 | F | Kara"})
    make(tmp_path, {"dev-clean/19/227/19_227.trans.tsv": f"19_227_000001_000002\t2 x\t{B}\n"})
    assert read(tmp_path, path) == ([(f"{one}.wav", "19", A), (f"{two}.wav", "19", B)], [])


@pytest.mark.parametrize("path", ["", "train/transcripts.txt"])
def test_multilingual_librispeech(tmp_path, path):
    one, two = "train/audio/31/500/31_500_000001.flac", "train/audio/47/612/47_612_000002.flac"
    make(tmp_path, {one: "", two: "", "train/transcripts.txt": f"31_500_000001\t{A}\n47_612_000002\t{B}\n"})
    make(tmp_path, {"train/segments.txt": "31_500_000001\tbook.mp3\t0.00\t2.10\n47_612_000002\tbook.mp3\t3.00\t5.10\n"})
    assert read(tmp_path, path) == ([(one, "31", A), (two, "47", B)], [])


def test_openslr_has_speakers_except_in_a_run_that_began_without_them(tmp_path):
    one, two = "enf_01208_00052000017", "enm_01208_00052007936"
    make(tmp_path, {f"{one}.wav": "", f"{two}.wav": "", "line_index.tsv": f"{one}\t{A}\n{two}\t{B}\n"})
    assert [speaker for _, speaker, _ in read(tmp_path)[0]] == ["enf_01208", "enm_01208"]
    assert [speaker for _, speaker, _ in read(tmp_path, revision=2)[0]] == [None, None]


def test_an_unpacked_webdataset_shard(tmp_path):
    for name, text in (("a", A), ("b", B)):
        item = {"wav": f"EN/mp3/{name}.mp3", "text": text, "speaker": f"EN_{name}", "language": "en"}
        make(tmp_path, {f"{name}.mp3": "", f"{name}.json": json.dumps(item, indent=2)})
    make(tmp_path, {"c.mp3": "", "c.json": "[1, 2]", "shard.tar": ""})
    assert read(tmp_path) == ([("a.mp3", "EN_a", A), ("b.mp3", "EN_b", B)], [("malformed_row", 1)])


def test_clips_with_transcripts_beside_them_and_a_folder_for_each_speaker(tmp_path):
    make(tmp_path, {"anna/1.wav": "", "anna/1.txt": f"{A}\r\n", "anna/notes.txt": "Recorded in May."})
    make(tmp_path, {"ben/day 2/1.MP3": "", "ben/day 2/1.LAB": B, "ben/day 2/2.wav": ""})
    expected = [("anna/1.wav", "anna", A), ("ben/day 2/1.MP3", "ben", B)]
    assert read(tmp_path) == (expected, [("no_transcript", 1)])
    assert read(tmp_path, "anna") == ([("anna/1.wav", None, A)], [])


def test_a_list_in_each_speakers_folder(tmp_path):
    for name in ("anna", "ben"):
        make(tmp_path, {f"{name}/metadata.csv": f"1|{A}", f"{name}/wavs/1.wav": ""})
    assert read(tmp_path)[0] == [("anna/wavs/1.wav", "anna", A), ("ben/wavs/1.wav", "ben", A)]


@pytest.mark.parametrize("path", ["", "wav.scp"])
def test_kaldi_never_runs_a_command(tmp_path, path):
    make(tmp_path, {"wav.scp": f"u1 my clips/a.wav\nu2 touch {tmp_path}/ran |\n", "my clips/a.wav": ""})
    make(tmp_path, {"text": f"u1\t{A}\nu2 {B}\n", "utt2spk": "u1 anna\nu2 ben\n"})
    assert read(tmp_path, path) == ([("my clips/a.wav", "anna", A)], [("command", 2)])
    assert not (tmp_path / "ran").exists()


def test_kaldi_segments_are_stretches(tmp_path):
    make(tmp_path, {"wav.scp": "r talk.wav\n", "talk.wav": "", "text": f"u1 {A}\nu2 {B}\nu3 {B}\n"})
    make(tmp_path, {"segments": "u1 r 0.5 2\nu2 r 2 -1\nu3 r soon 4\n"})
    (listing,) = read_corpus(tmp_path, ReadOptions())
    assert [(row.text, *row.audio[1:]) for row in listing.rows if not row.excluded] == [(A, 0.5, 2), (B, 2, None)]
    assert [(finding.code, finding.line) for finding in listing.findings] == [("bad_segment", 3)]


def test_words_that_name_files_by_chance_are_not_the_audio(tmp_path):
    make(tmp_path, {"metadata.csv": "gone|3\n1|2\nc|1"} | {f"{name}.wav": "" for name in "123c"})
    assert read(tmp_path) == ([("1.wav", None, "2"), ("c.wav", None, "1")], [("missing_audio", 1)])


def test_a_column_of_texts_that_is_empty_is_left_to_the_check(tmp_path):
    make(tmp_path, {"metadata.csv": "take,text\na.wav,\n", "a.wav": ""})
    assert read(tmp_path)[0] == [("a.wav", None, "")]


@pytest.mark.parametrize(
    "content", ["a.wav|3|7\nb.wav|4|7", "a.wav|anna|seven\nb.wav|ben|two", f"a.wav|{A}|Quite other words, these."]
)
def test_two_readings_stop_and_name_the_override(tmp_path, content):
    make(tmp_path, {"metadata.csv": content, "a.wav": "", "b.wav": ""})
    with pytest.raises(DataError, match=r"Line 1 has 'a.wav'.*data.columns=\[audio,speaker,text\]"):
        read(tmp_path)
    audio, text, speaker = content.split("\n")[0].split("|")
    assert read(tmp_path, columns=["audio", "text", "speaker"])[0][0] == (audio, speaker, text)


def test_single_words_are_settled_by_file_names_that_hold_the_speaker(tmp_path):
    rows = [(f"{n}_{name}.wav", name, word) for name in ("theo", "lucas") for n, word in enumerate(["zero", "one"])]
    make(tmp_path, {"metadata.csv": "\n".join(map("|".join, rows))} | {row[0]: "" for row in rows})
    assert read(tmp_path) == (rows, [])


def test_a_value_for_each_row_is_never_taken_for_thousands_of_speakers(tmp_path):
    make(tmp_path, {"metadata.csv": "".join(f"{n}.wav|take{n}|{A}\n" for n in range(30)), "0.wav": ""})
    with pytest.raises(DataError, match=r"data\.columns"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("columns", "error"),
    [(["audio", "txet", "speaker"], ConfigError), (["audio", "text"], DataError), (["ignore"] * 3, ConfigError)],
)
def test_columns_that_do_not_fit_are_an_error(tmp_path, columns, error):
    make(tmp_path, {"metadata.csv": f"a.wav|anna|{A}", "a.wav": ""})
    with pytest.raises(error, match=r"data\.columns"):
        read(tmp_path, columns=columns)


def test_the_advice_on_columns_fits_the_list(tmp_path):
    make(tmp_path, {"metadata.csv": f"a.wav|2.5|{A}|What else was said here, I wonder?\n", "a.wav": ""})
    with pytest.raises(DataError, match=r"\[audio,ignore,text,ignore\] or data.columns=\[audio,ignore,ignore,text\]"):
        read(tmp_path)


def test_a_short_list_may_have_each_speaker_once(tmp_path):
    rows = [(f"{n}.wav", str(7 * n % 20), A) for n in range(20)]
    make(tmp_path, {"metadata.csv": "\n".join(map("|".join, rows))} | {row[0]: "" for row in rows})
    assert read(tmp_path) == (rows, [])


@pytest.mark.parametrize("names", ["LJ LJ LJ LJ", "anna ben anna ben", "p225 p226 p227 p228", "0 1 0 1"])
def test_a_list_of_speakers_is_not_taken_for_transcripts(tmp_path, names):
    rows = [(f"{n}.wav", None, name) for n, name in enumerate(names.split())]
    make(tmp_path, {"metadata.csv": "".join(f"{row[0]}|{row[2]}\n" for row in rows)} | {row[0]: "" for row in rows})
    with pytest.raises(DataError, match=r"no transcripts: column 2 looks like speakers.*data.columns=\[audio,text\]"):
        read(tmp_path)
    assert read(tmp_path, columns=["audio", "text"])[0] == rows


@pytest.mark.parametrize("words", ["zero one zero one", "cat dog bird fish", "Hi. Hi. Hi. Hi."])
def test_a_list_of_single_words_is_read(tmp_path, words):
    rows = [(f"{n}.wav", None, word) for n, word in enumerate(words.split())]
    make(tmp_path, {"metadata.csv": "".join(f"{row[0]}|{row[2]}\n" for row in rows)} | {row[0]: "" for row in rows})
    assert read(tmp_path)[0] == rows


@pytest.mark.parametrize("line", ["{audio}|{text}|{code}", "{audio}|{code}|{text}", "{audio}|x|{code}|{text}"])
def test_a_column_of_languages_reaches_the_rows(tmp_path, line):
    lines = [line.format(audio="a.wav", text=A, code="en-gb"), line.format(audio="b.wav", text=B, code="de")]
    make(tmp_path, {"metadata.csv": "\n".join(lines), "a.wav": "", "b.wav": ""})
    (listing,) = read_corpus(tmp_path, ReadOptions())
    assert [(row.text, row.language) for row in listing.rows] == [(A, "en-gb"), (B, "de")]


def test_two_audio_folders_stop_and_name_the_override(tmp_path):
    make(tmp_path, {"metadata.csv": f"a|{A}", "wav/a.wav": "", "wavs/a.wav": ""})
    with pytest.raises(DataError, match=r"data\.audio_root"):
        read(tmp_path)
    assert read(tmp_path, audio_root=tmp_path / "wav")[0] == [("wav/a.wav", None, A)]


def test_two_lists_stop_and_name_the_override(tmp_path):
    make(tmp_path, {"old.csv": f"a|{A}", "new.csv": f"a|{B}", "a.wav": ""})
    with pytest.raises(DataError, match=r"several lists: new.csv, old.csv.*data.path="):
        read(tmp_path)


def test_a_missing_clip_is_never_replaced_by_another_speakers(tmp_path):
    make(tmp_path, {"metadata.csv": f"wavs/1.wav|anna|{A}\nbob/1.wav|bob|{B}", "wavs/1.wav": ""})
    assert read(tmp_path) == ([("wavs/1.wav", "anna", A)], [("missing_audio", 2)])


@pytest.mark.parametrize(
    ("path", "advice"),
    [("metadta.csv", "Did you mean 'metadata.csv'"), ("takes", "no corpus"), ("takes/a.wav", "Split")],
)
def test_what_is_not_a_corpus(tmp_path, path, advice):
    make(tmp_path, {"metadata.csv": "", "takes/a.wav": ""})
    with pytest.raises(DataError, match=advice):
        read(tmp_path, path)


def test_a_table_without_transcripts_is_told_to_add_them(tmp_path):
    write(tmp_path / "a.wav", "")
    with pytest.raises(DataError, match="Add a column `text`"):
        read_corpus(write(tmp_path / "list.csv", "file,speaker,votes\na.wav,anna,2\n"), ReadOptions())
