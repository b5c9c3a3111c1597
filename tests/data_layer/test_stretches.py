"""Manifests whose rows are stretches of recordings, or hold their audio: Lhotse's, Parquet, and columns of times."""

import gzip
import sys
from io import BytesIO

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import soundfile

from tests.data_layer.corpora import RATE, prepare, sound, write, write_clip
from tests.data_layer.test_layouts import A, B, json_lines
from tts_trainer.data.manifests.layouts import read_corpus
from tts_trainer.data.manifests.listing import ReadOptions
from tts_trainer.errors import DataError, UserError


def stretches(path, **options):
    rows = [row for listing in read_corpus(path, ReadOptions(**options)) for row in listing.rows if not row.excluded]
    return [(row.audio.path.rpartition("/")[2], *row.audio[1:], row.speaker, row.text) for row in rows]


def recording(*sources, **others):
    files = [{"type": "file", "channels": [n], "source": f"/elsewhere/{name}"} for n, name in enumerate(sources)]
    return {"id": "r", "sources": files, "sampling_rate": RATE, "duration": 9.0} | others


def supervision(start, duration, text, **others):
    return {"id": "s", "recording_id": "r", "start": start, "duration": duration, "channel": 0, "text": text} | others


def cut(start, recording, *supervisions):
    return {"id": "c", "start": start, "supervisions": supervisions, "recording": recording, "type": "MonoCut"}


def write_packed(path, *items):
    path.write_bytes(gzip.compress(json_lines(*items).encode()))


@pytest.mark.parametrize("given", ["", "x_supervisions_all.jsonl.gz", "x_recordings_all.jsonl.gz"])
def test_supervisions_are_stretches_of_their_channels_recording(tmp_path, given):
    write(tmp_path / "left.wav", ""), write(tmp_path / "right.wav", "")
    write_packed(tmp_path / "x_recordings_all.jsonl.gz", recording("left.wav", "right.wav"))
    second = supervision(2.5, 3, "5", channel=1, speaker="ben", custom={"normalized_text": B})
    write_packed(tmp_path / "x_supervisions_all.jsonl.gz", supervision(0, 2, A, speaker="anna"), second)
    assert stretches(tmp_path / given) == [("left.wav", 0, 2, "anna", A), ("right.wav", 2.5, 5.5, "ben", B)]


def test_the_times_within_a_cut_count_from_its_start(tmp_path):
    write(tmp_path / "talk.wav", "")
    talk = recording("talk.wav")
    write_packed(tmp_path / "cuts.jsonl.gz", cut(4, talk, supervision(0, 1, A), supervision(1.5, 2, B)))
    assert stretches(tmp_path) == [("talk.wav", 4, 5, None, A), ("talk.wav", 5.5, 7.5, None, B)]


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (cut(0, recording("talk.wav", transforms=[{"name": "Speed"}]), supervision(0, 1, A)), "augmented with Speed"),
        (cut(0, {"sources": [{"type": "command", "source": "sox a.sph -"}]}, supervision(0, 1, A)), "never run"),
        (cut(0, recording("talk.wav")), "no supervision"),
        (cut("soon", recording("talk.wav"), supervision(0, 1, A)), "not a whole"),
        ({"id": "m", "tracks": [], "type": "MixedCut"}, "MixedCut"),
    ],
)
def test_a_cut_that_is_no_plain_stretch_is_excluded(tmp_path, item, cause):
    write(tmp_path / "talk.wav", "")
    path = write(tmp_path / "cuts.jsonl", json_lines(cut(0, recording("talk.wav"), supervision(0, 1, A)), item))
    (listing,) = read_corpus(path, ReadOptions())
    assert [(row.line, row.excluded) for row in listing.rows] == [(1, False), (2, True)]
    assert cause in listing.findings[0].cause


def test_one_channel_of_a_stereo_file_gets_a_warning(tmp_path):
    write(tmp_path / "call.wav", "")
    call = {"sources": [{"type": "file", "channels": [0, 1], "source": "call.wav"}]}
    path = write(tmp_path / "cuts.jsonl", json_lines(cut(0, call, supervision(0, 1, A))))
    assert [finding.code for finding in read_corpus(path, ReadOptions())[0].findings] == ["mixed_channels"]


@pytest.mark.parametrize("times", ["start,duration\n0.5,1\n2,0.5", "start_time,end_time\n0:00.5,0:01.5\n2,2.5"])
def test_columns_of_times_cut_a_long_recording(tmp_path, times):
    write_clip(tmp_path / "talk.wav", 3)
    lines = zip(["path,text", "talk.wav,One.", "talk.wav,Two."], times.split(), strict=True)
    path = write(tmp_path / "list.csv", "\n".join(map(",".join, lines)))
    assert stretches(path) == [("talk.wav", 0.5, 1.5, None, "One."), ("talk.wav", 2, 2.5, None, "Two.")]


def test_the_times_of_clips_that_are_cut_already_are_not_applied_again(tmp_path):
    write_clip(tmp_path / "a.wav", 2), write_clip(tmp_path / "b.wav", 2)
    path = write(tmp_path / "list.csv", "path,text,start,end\na.wav,One.,0.5,2.5\nb.wav,Two.,61,63\n")
    assert stretches(path) == [("a.wav", 0, None, None, "One."), ("b.wav", 0, None, None, "Two.")]


def write_parquet(path, names, as_array=False):
    def audio(name):
        if as_array:
            return {"array": sound(name).tolist(), "sampling_rate": RATE}
        soundfile.write(data := BytesIO(), sound(name), RATE, format="FLAC")
        return {"bytes": data.getvalue(), "path": f"../{name}.flac"}

    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [
        {"id": name, "audio": audio(name), "path": "/gone.wav", "text": f"Say {name}.", "speaker_id": 7}
        for name in names
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)


@pytest.mark.parametrize("as_array", [False, True])
@pytest.mark.parametrize("name", ["data/{}-0000{}-of-00002.parquet", "default/{}/000{}.parquet"])
def test_a_parquet_dataset_gives_the_audio_inside_it(tmp_path, name, as_array):
    for split, shard, words in [("train", 0, "ab"), ("train", 1, "c"), ("validation", 0, "d"), ("test", 0, "e")]:
        write_parquet(tmp_path / "set" / name.format(split, shard), words, as_array)
    corpus = prepare(tmp_path / "set", cache_dir=tmp_path / "cache")
    assert (corpus.speakers, len(corpus.train), corpus.validation.text(0)) == (("7",), 3, "Say d.")
    for index in range(3):
        np.testing.assert_allclose(corpus.train.batch([index]).waves[0], sound(corpus.train.text(index)[4]), atol=1e-3)
    assert prepare(tmp_path / "set", cache_dir=tmp_path / "another").fingerprint == corpus.fingerprint


def test_what_stops_a_parquet_dataset_is_named(tmp_path, monkeypatch):
    write_parquet(tmp_path / "de/train.parquet", "a")
    write(tmp_path / "fr/train.parquet", "version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(DataError, match=r"several datasets.*data.path="):
        stretches(tmp_path)
    with pytest.raises(DataError, match="not a whole Parquet table"):
        stretches(tmp_path / "fr")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(UserError, match=r'pip install "\.\[parquet\]"'):
        stretches(tmp_path / "de")
