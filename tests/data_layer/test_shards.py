"""Audio that is read in place: tars as `webdataset` and `lhotse` write them, and Parquet files."""

import gzip
import io
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import soundfile
import webdataset

from tests.data_layer.corpora import RATE, TEXTS, prepare, sound, survey, write, write_clip
from tests.preparing.sittings import clips_on, correction
from tts_trainer.data.manifests import listing
from tts_trainer.data.manifests.layouts import read_corpus
from tts_trainer.data.manifests.listing import ReadOptions
from tts_trainer.data.manifests.packed import read_packed
from tts_trainer.data.report.proofreading import Proofreader
from tts_trainer.errors import DataError


def encoded(name, kind="FLAC", seconds=0.5):
    soundfile.write(data := io.BytesIO(), sound(name, seconds), RATE, format=kind)
    return data.getvalue()


def write_tar(path, *samples, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, webdataset.TarWriter(file, **options) as tar:
        for sample in samples:
            tar.write(sample)
    return path


def spoken(key, **fields):
    return {"__key__": key, "flac": encoded(key), "txt": f"Say {key[-1]}."} | fields


def read(path, **options):
    """Returns the usable rows, and the causes of the findings."""
    (one,) = read_corpus(path, ReadOptions(**options))
    return [row for row in one.rows if not row.excluded], [finding.cause for finding in one.findings]


def texts(path, **options):
    return [row.text for row in read(path, **options)[0]]


@pytest.fixture
def shards(tmp_path):
    (tmp_path / "set").mkdir()
    with webdataset.ShardWriter(str(tmp_path / "set/shard-%03d.tar"), maxcount=2, verbose=0) as writer:
        for key in "abcdef":
            writer.write(spoken(key, json={"speaker_id": 7 + (key > "c"), "start": 61.5, "end": 62}))
    return tmp_path / "set"


@pytest.mark.parametrize(("name", "keys"), [("", "abcdef"), ("shard-001.tar", "cd"), ("shard-{001..002}.tar", "cdef")])
def test_a_tar_a_folder_and_a_brace_pattern_give_each_clip_with_its_text(shards, name, keys):
    rows, causes = read(shards / name)
    expected = [(f"Say {key}.", str(7 + (key > "c")), encoded(key), (0, None)) for key in keys]
    assert ([(row.text, row.speaker, read_packed(row.audio.path), row.audio[1:]) for row in rows], causes) == (
        expected,
        [],
    )


def test_tars_train_as_their_unpacked_files_do_and_nothing_is_unpacked(shards, tmp_path):
    corpus = prepare(shards, cache_dir=tmp_path / "cache")
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and path.read_bytes().startswith(b"fLaC")]
    for index in range(len(corpus.train)):
        wave = sound(corpus.train.text(index)[4], 0.5)
        np.testing.assert_allclose(corpus.train.batch([index]).waves[0][:7900], wave[:7900], atol=1e-3)
    lines = [f"{key}.flac|{7 + (key > 'c')}|Say {key}.\n" for key in "abcdef"]
    for shard in shards.iterdir():
        with tarfile.open(shard) as tar:
            tar.extractall(tmp_path / "loose", filter="data")
    assert prepare(write(tmp_path / "loose/metadata.csv", "".join(lines))).fingerprint == corpus.fingerprint


def test_packed_emilia(tmp_path):
    for code, text in (("EN", " Good night."), ("DE", " Grüß dich.")):
        names = [f"{code}_B00000_S0000{n}_W000000" for n in range(2)]
        about = {"text": text, "duration": 1.0, "language": code.lower(), "dnsmos": 3.2}
        items = [about | {"id": name, "wav": f"{code}/mp3/{name}.mp3", "speaker": name[:16]} for name in names]
        samples = ({"__key__": item["id"], "json": item, "mp3": encoded(item["id"], "MP3", 1)} for item in items)
        write_tar(tmp_path / f"Emilia/{code}/{code}-B000000.tar", *samples)
    result = survey(tmp_path / "Emilia", extras=["dnsmos"])
    found = [(one.speaker, one.row.language, one.row.text, one.row.extras["dnsmos"]) for one in result.utterances]
    assert found[1:3] == [("DE_B00000_S00001", "de", "Grüß dich.", 3.2), ("EN_B00000_S00000", "en", "Good night.", 3.2)]
    assert len(found) == 4


def test_the_names_of_shards_give_splits(tmp_path):
    for name, key in (("train/0.tar", "a"), ("dev/0.tar", "b"), ("test-0.tar", "c")):
        write_tar(tmp_path / name, spoken(key))
    assert [(row.text, row.held_out) for row in read(tmp_path)[0]] == [("Say b.", True), ("Say a.", False)]


@pytest.mark.parametrize("kind", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_folder_that_was_packed_in_any_order_reads_as_the_folder_does(tmp_path, kind):
    for stem in ("train/anna/talk.1", "train/anna/talk.2", f"train/ben/{'é' * 90}", "dev/ben/2", "test/ben/3"):
        write_clip(tmp_path / f"loose/{stem}.wav", 0.2)
        write(tmp_path / f"loose/{stem}.txt", f"Say\r\n{stem}.\r\n", "utf-8-sig")
    write(tmp_path / "loose/train/anna/._talk.1.wav", "macOS")
    with tarfile.open(tmp_path / "all.tar", "w", format=kind) as tar:
        for path in sorted((tmp_path / "loose").rglob("*"), key=lambda path: path.suffix):
            tar.add(path, f"./{path.relative_to(tmp_path / 'loose')}", recursive=False)
    inside, loose = (sorted(read(tmp_path / name)[0], key=lambda row: row.text) for name in ("all.tar", "loose"))
    assert [(row.text, row.speaker, row.held_out) for row in inside] == [(r.text, r.speaker, r.held_out) for r in loose]
    assert [read_packed(row.audio.path) for row in inside] == [Path(row.audio.path).read_bytes() for row in loose]
    assert len(inside) == 4


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        ([{"__key__": "x", "flac": b"1"}], "'x' has no .txt or .json"),
        ([{"__key__": "x", "txt": "Alone."}], "'x' has no audio"),
        ([{"__key__": "x", "flac": b"1", "json": b'{"text": '}], "'x.json': It is not valid JSON"),
        ([spoken("x"), spoken("b"), spoken("x", txt="Other words.")], "'x' is there more than once"),
        ([spoken("x"), {"__key__": "x", "txt": "Appended."}], "'x' is there more than once"),
    ],
)
def test_a_broken_sample_costs_only_its_row(tmp_path, samples, cause):
    rows, causes = read(write_tar(tmp_path / "a.tar", spoken("a"), *samples))
    assert {row.text for row in rows} - {"Say b."} == {"Say a."}
    assert [cause in one for one in causes] == [True]


def test_an_id_is_never_taken_for_the_text(tmp_path):
    samples = ({"__key__": key, "flac": b"1", "json": {"speaker": "anna", "_id": key}} for key in "ab")
    with pytest.raises(DataError, match="has no text: its header is 'speaker,_id,"):
        read(write_tar(tmp_path / "a.tar", *samples))


def test_a_key_may_recur_in_another_shard(tmp_path):
    write_tar(tmp_path / "1.tar", spoken("a"), spoken("b"))
    write_tar(tmp_path / "2.tar", spoken("c", __key__="a"))
    assert sorted(one.row.text for one in survey(tmp_path).utterances) == ["Say a.", "Say b.", "Say c."]


DAMAGE = {
    "cut within a clip": lambda data, at: data[: at + 3000],
    "cut within a header": lambda data, at: data[: at + 100],
    "cut between samples": lambda data, at: data[:at],
    "a flipped header": lambda data, at: data[:at] + b"?" + data[at + 1 :],
    "a hole": lambda data, at: data[:at] + bytes(2048) + data[at + 2048 :],
    "a download that was preallocated": lambda data, at: data[:at] + bytes(2**21),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_tar_is_refused_and_never_read_in_part(shards, damage):
    with tarfile.open(path := shards / "shard-001.tar") as tar:
        at = tar.getmember("d.flac").offset
    path.write_bytes(DAMAGE[damage](path.read_bytes(), at))
    with pytest.raises(DataError, match=r"shard-001.tar is cut short or damaged near byte"):
        read(shards)


@pytest.mark.parametrize("name", ["a.tar.gz", "a.tar"])
@pytest.mark.parametrize("in_folder", [False, True])
def test_a_compressed_tar_is_told_to_be_decompressed(tmp_path, name, in_folder):
    path = write_tar(tmp_path / name, spoken("a"), compress=True)
    with pytest.raises(DataError, match="decompress it"):
        read(tmp_path if in_folder else path)


def test_an_archive_of_a_list_is_told_to_be_unpacked(tmp_path):
    path = write_tar(tmp_path / "a.tar", {"__key__": "metadata", "csv": b"a|Hi."}, {"__key__": "wavs/a", "wav": b"1"})
    with pytest.raises(DataError, match="unpack it"):
        read(path)


@pytest.mark.parametrize(
    ("pattern", "cause"), [("shard-{000..003}.tar", "shard-003.tar does not exist"), ("{0..99999999999}", "limit")]
)
def test_a_pattern_that_names_too_much(shards, pattern, cause):
    with pytest.raises(DataError, match=cause):
        read(shards / pattern)


def test_many_tars_past_the_limit_are_refused_after_a_few(tmp_path, monkeypatch):
    for number in range(100):
        write_tar(tmp_path / f"{number}.tar", *({"__key__": key, "wav": b"1", "txt": "Hi."} for key in "ab"))
    monkeypatch.setattr(listing, "MAX_ROWS", 200)
    assert len(texts(tmp_path)) == 200
    for limit, most in ((150, 5), (190, 105)):
        monkeypatch.setattr(listing, "MAX_ROWS", limit)
        scanned = []
        with pytest.raises(DataError, match=f"more than {limit} rows"):
            read(tmp_path, scan_all=lambda scan, tars, seen=scanned: (seen.append(tar) or scan(tar) for tar in tars))
        assert len(scanned) <= most


def test_clips_in_tars_are_heard_and_corrected_on_the_page(shards):
    proofreader = Proofreader(shards, ReadOptions())
    clip = clips_on(proofreader.page())["shard-001.tar/c.flac"]
    assert soundfile.info(io.BytesIO(proofreader.sound(clip["audio"]))).duration == 0.5
    proofreader.save([correction(clip, text="See.")])
    rows, causes = read(shards)
    assert ([row.text for row in rows[1:4]], causes) == (["Say b.", "See.", "Say d."], [])


def write_shar(folder, kind="flac", shard_size=2):
    """Three cuts of one recording. The last holds two supervisions."""
    import lhotse

    recording = lhotse.Recording.from_file(write_clip(folder.parent / "talk.wav", wave=sound("talk", 4)))
    spoken = [
        lhotse.SupervisionSegment(f"s{n}", "talk", n, 1, text=TEXTS[n], speaker=f"p{n % 2}", language="English")
        for n in range(4)
    ]
    whole = recording.to_cut()
    whole.supervisions = spoken
    cuts = [whole.truncate(offset=start, duration=1 + start // 2).with_id(f"talk.{start}") for start in range(3)]
    folder.mkdir()
    lhotse.CutSet.from_cuts(cuts).to_shar(folder, {"recording": kind}, shard_size)
    (folder.parent / "talk.wav").unlink()
    return folder


@pytest.mark.parametrize(("kind", "shard_size"), [("flac", 2), ("wav", None), ("original", 1)])
def test_lhotse_shar(tmp_path, kind, shard_size):
    corpus = prepare(write_shar(tmp_path / "shar", kind, shard_size))
    assert (corpus.speakers, len(corpus.train) + len(corpus.validation)) == (("p0", "p1"), 4)
    for clips in (corpus.train, corpus.validation):
        for index in range(len(clips)):
            start = RATE * TEXTS.index(clips.text(index))
            np.testing.assert_allclose(clips.batch([index]).waves[0], sound("talk", 4)[start:][:RATE], atol=5e-3)


def test_a_shar_is_given_by_its_cuts_or_its_tars_and_must_be_whole(tmp_path):
    folder = write_shar(tmp_path / "shar")
    assert texts(folder / "cuts.{000000..000001}.jsonl.gz") == TEXTS[:4]
    assert texts(folder / "cuts.000001.jsonl.gz") == texts(folder / "recording.000001.tar") == TEXTS[2:4]
    cuts = folder / "cuts.000000.jsonl.gz"
    lines = gzip.decompress(cuts.read_bytes()).splitlines(keepends=True)
    for kept, cause in ((lines[::-1], "for the cut 'talk.1'"), (lines[:1], "its file of cuts lacks")):
        cuts.write_bytes(gzip.compress(b"".join(kept)))
        with pytest.raises(DataError, match=cause):
            read(folder)
    (folder / "recording.000000.tar").unlink()
    with pytest.raises(DataError, match=r"recording.000000.tar: No such file"):
        read(folder)


def write_parquet(path, audio, **columns):
    rows = {"audio": audio, "text": [f"Say {n}." for n in range(len(audio))]} | columns
    pyarrow.parquet.write_table(pyarrow.table(rows), path, row_group_size=200)
    return path


def test_listing_a_parquet_file_reads_none_of_its_audio(tmp_path, monkeypatch):
    noise = [np.random.default_rng(n).bytes(20_000) for n in range(500)]
    path = write_parquet(tmp_path / "a.parquet", [{"bytes": data, "path": "a.wav"} for data in noise])
    counts, plain = [], pyarrow.parquet.ParquetFile

    class Counted(io.FileIO):
        def read(self, size=-1):
            counts.append(len(data := super().read(size)))
            return data

    monkeypatch.setattr(pyarrow.parquet, "ParquetFile", lambda path, **options: plain(Counted(path), **options))
    paths = [row.audio.path for row in read(path)[0]]
    assert 0 < sum(counts) < path.stat().st_size / 20
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read_packed, paths)) == noise
    assert [read_packed(paths[n]) for n in (499, 0, 199, 1, 200)] == [noise[n] for n in (499, 0, 199, 1, 200)]


def test_parquet_rows_may_name_files_and_times_in_the_long_recording(tmp_path):
    beside = write_clip(tmp_path / "b.wav")
    audio = [{"bytes": encoded("a"), "path": "a.flac"}, {"bytes": None, "path": "b.wav"}]
    rows, _ = read(write_parquet(tmp_path / "a.parquet", audio, begin_time=[61.0, 70.0], end_time=[61.5, 71.0]))
    assert (read_packed(rows[0].audio.path), rows[0].audio[1:]) == (encoded("a"), (0, None))
    rows, _ = read(write_parquet(tmp_path / "b.parquet", audio[1:]))
    assert rows[0].audio == (str(beside), 0, None)


def test_parquet_files_past_the_limit_are_refused_from_their_footers(tmp_path, monkeypatch):
    for name in "ab":
        write_parquet(tmp_path / f"{name}.parquet", [b"1", b"2"])
    monkeypatch.setattr(listing, "MAX_ROWS", 3)
    monkeypatch.setattr(pyarrow.parquet.ParquetFile, "iter_batches", None)
    with pytest.raises(DataError, match="more than 3 rows"):
        read(tmp_path)
