"""The cache, the validation split and the fingerprint."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.data_layer.corpora import LIMITS, ROOT, prepare, simple_corpus, sound, text_settings, write, write_clip
from tts_trainer.data import cache, stamps
from tts_trainer.errors import DataError
from tts_trainer.text import espeak


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    """A corpus with a cache of its own, whose files count as settled although they are new."""
    monkeypatch.setenv("TTS_TRAINER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(stamps, "_SETTLING_NS", -(10**9))
    return simple_corpus(tmp_path / "corpus", clips=10).parent


def count_calls(monkeypatch, module, name):
    calls, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *words, **keys: calls.append(words) or original(*words, **keys))
    return calls


def everything(corpus):
    return corpus.train.batch(range(len(corpus.train))).waves


def held_out(corpus):
    return {Path(corpus.validation.name(index)).name for index in range(len(corpus.validation))}


def test_a_second_start_opens_no_audio_and_phonemises_nothing(corpus, monkeypatch):
    prepare(corpus, cache_dir=corpus.parent / ".other")  # a process first tries espeak-ng on a text of its own
    opened, spoken = count_calls(monkeypatch, cache, "open_audio"), count_calls(monkeypatch, espeak, "phonemize")
    first = prepare(corpus)
    assert (len(opened), len(spoken)) == (10, 6)
    assert prepare(corpus).fingerprint == first.fingerprint
    assert (len(opened), len(spoken)) == (10, 6)


def test_a_new_recording_under_the_old_name_size_and_time_is_noticed(corpus):
    before = prepare(corpus)
    path = Path(before.train.name(0))
    status = path.stat()
    write_clip(path, wave=sound("again"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = prepare(corpus)
    assert after.fingerprint != before.fingerprint
    ((clips, index),) = (
        (c, i) for c in (after.train, after.validation) for i in range(len(c)) if c.name(i) == str(path)
    )
    np.testing.assert_allclose(clips.batch([index]).waves[0], sound("again"), atol=1e-4)


def test_other_settings_never_get_old_results(corpus):
    first = prepare(corpus)
    assert set(prepare(corpus, replace(LIMITS, hop_length=64)).train.frames) == {250}
    assert everything(prepare(corpus, replace(LIMITS, sample_rate=32_000))).shape[1] == 32_000
    assert prepare(corpus, text=text_settings(language="de")).tokenizer.symbols != first.tokenizer.symbols
    with pytest.raises(DataError, match="too_long"):
        prepare(corpus, max_seconds=0.5)


def test_the_users_files_are_never_written(corpus):
    def snapshot():
        return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in [corpus, *corpus.rglob("*")]}

    write_clip(corpus / "wavs/c0.wav", rate=44_100)
    before = snapshot()
    everything(prepare(corpus))
    assert snapshot() == before


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "cut off": lambda path: os.truncate(path, path.stat().st_size // 2),
    "one byte": lambda path: path.write_bytes(path.read_bytes()[:-9] + b"\x55" + path.read_bytes()[-8:]),
    "zeros": lambda path: path.write_bytes(bytes(path.stat().st_size)),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    ("suffixes", "restart"),
    [([".pack"], False), ([".pack"], True), ([".index"], True), ([".pack", ".keys", ".index"], True)],
)
def test_a_damaged_cache_is_repaired(corpus, damage, suffixes, restart):
    first = prepare(corpus)
    expected = everything(first)
    for path in (corpus.parent / "cache").rglob("*"):
        if path.suffix in suffixes:
            DAMAGE[damage](path)
    later = prepare(corpus) if restart else first
    assert later.fingerprint == first.fingerprint
    assert torch.equal(everything(later), expected)


def test_a_lost_entry_is_never_rebuilt_from_a_changed_recording(corpus):
    clips = prepare(corpus).train
    shutil.rmtree(corpus.parent / "cache")
    write_clip(Path(clips.name(0)), wave=sound("other"))
    with pytest.raises(DataError, match="has changed since it was checked"):
        clips.batch([0])


def test_an_interrupted_build_keeps_its_work(corpus, monkeypatch):
    decoded, original = [], cache.decode

    def interrupted(*arguments):
        decoded.append(None)
        if len(decoded) == 7:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(cache, "decode", interrupted)
    with pytest.raises(KeyboardInterrupt):
        prepare(corpus)
    assert len(prepare(corpus).train) >= 8
    assert len(decoded) == 11


def test_a_cache_that_cannot_be_written_names_the_setting(corpus):
    with pytest.raises(DataError, match=r"Cannot write the cache.*data.cache_dir"):
        prepare(corpus, cache_dir=write(corpus.parent / "a file", ""))


@pytest.mark.long
def test_racing_processes_build_once_and_agree(corpus):
    script = """
import os, sys
from tests.data_layer.corpora import prepare
from tts_trainer.data import cache
decoded, decode = [], cache.decode
cache.decode = lambda *arguments: decoded.append(1) or decode(*arguments)
for _ in range(2):
    os.fork()
corpus = prepare(sys.argv[1])
total = corpus.train.batch(range(len(corpus.train))).waves.numpy().sum()
os.write(1, f"{len(decoded)} {corpus.fingerprint} {total}\\n".encode())
"""
    simple_corpus(corpus, clips=100)
    result = subprocess.run(
        [sys.executable, "-c", script, corpus], cwd=ROOT, capture_output=True, text=True, check=True
    )
    counts, results = zip(*(line.split(" ", 1) for line in result.stdout.splitlines()), strict=True)
    assert sorted(counts) == ["0", "0", "0", "100"], result.stderr
    assert len(set(results)) == 1


def test_a_moved_corpus_keeps_its_fingerprint_and_is_not_decoded_again(corpus, monkeypatch):
    first = prepare(corpus)
    decoded = count_calls(monkeypatch, cache, "decode")
    moved = prepare(shutil.copytree(corpus, corpus.with_name("elsewhere"), copy_function=shutil.copy))
    assert (moved.fingerprint, moved.sample_texts, held_out(moved)) == (
        first.fingerprint,
        first.sample_texts,
        held_out(first),
    )
    assert not decoded


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("We went", "We ran"),
        lambda text: text.replace("c0.wav|anna", "c0.wav|ben"),
        lambda text: text.replace("anna", "alma"),
    ],
    ids=["text", "speaker", "name"],
)
def test_what_changes_training_changes_the_fingerprint(corpus, change):
    before = prepare(corpus).fingerprint
    write(corpus / "metadata.csv", change((corpus / "metadata.csv").read_text()))
    assert prepare(corpus).fingerprint != before


def test_the_order_of_the_rows_does_not_change_the_fingerprint(corpus):
    before = prepare(corpus).fingerprint
    write(corpus / "metadata.csv", "\n".join((corpus / "metadata.csv").read_text().splitlines()[::-1]))
    assert prepare(corpus).fingerprint == before


def test_the_validation_split_stays_put_as_clips_are_added(corpus):
    small = held_out(prepare(simple_corpus(corpus, clips=60), validation_share=0.2))
    large = held_out(prepare(simple_corpus(corpus, clips=120), validation_share=0.2))
    assert 5 < len(small) < 20
    assert large & {f"c{index}.wav" for index in range(60)} == small
    assert len(held_out(prepare(corpus, validation_share=0.2, max_validation_clips=3))) == 3
    for fewest in (2, 999):
        split = prepare(corpus, validation_share=1e-9, min_validation_clips=fewest)
        assert len(split.validation) == min(fewest, (len(split.train) + len(split.validation)) // 8)


@pytest.mark.parametrize(("speakers", "expected"), [("aa", 1), ("ab", 0), ("abb", 1)])
def test_every_speaker_keeps_a_clip_to_train_on(corpus, speakers, expected):
    result = prepare(simple_corpus(corpus, clips=len(speakers), speakers=speakers), validation_share=0.5)
    assert (len(result.validation), set(result.train.speakers)) == (expected, set(range(len(set(speakers)))))
