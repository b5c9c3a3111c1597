"""The index that a check leaves, the check in parts, and the verb that clears the cache."""

import gc
import io
import json
import logging
import pickle
import shutil
import tarfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from tests.data_layer.corpora import LIMITS, TEXTS, data_settings, simple_corpus, text_settings, write, write_clip
from tests.support import settings_of
from tts_trainer.data import cache, clips, folder, packs, stamps
from tts_trainer.data.check import survey
from tts_trainer.data.corpus import CorpusRequest
from tts_trainer.data.index import DamagedIndex
from tts_trainer.data.manifests import shards
from tts_trainer.data.resources import own_task
from tts_trainer.engine.startup.corpus import open_corpus
from tts_trainer.errors import DataError, UserError
from tts_trainer.tasks.cache import cache as cache_verb
from tts_trainer.text.reader import Reader

LETTERS = text_settings(frontend="characters")
PITCHED = replace(LIMITS, pitch_hop=128)


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.setenv("TTS_TRAINER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(stamps, "_SETTLING_NS", -(10**9))
    return simple_corpus(tmp_path / "corpus", clips=12, seconds=0.4).parent


@pytest.fixture
def calls(monkeypatch):
    """Counts each kind of work."""
    counts, lock = Counter(), threading.Lock()

    def count(owner, name):
        def counted(*words, original=getattr(owner, name), **keys):  # noqa: B008
            with lock:
                counts[name] += 1
            return original(*words, **keys)

        monkeypatch.setattr(owner, name, counted)

    for owner, name in (cache, "decode"), (cache, "_file_digest"), (clips, "track_pitch"), (Reader, "read"):
        count(owner, name)
    for owner, name in (survey, "read_corpus"), (shards, "scan_tar"), (stamps.Watched, "is_unchanged"):
        count(owner, name)
    return counts


def request(path, limits=LIMITS, **changes):
    return CorpusRequest(data_settings(path, **changes), LETTERS, limits)


def everything(corpus):
    return corpus.train.batch(range(len(corpus.train)))


def test_a_checked_corpus_is_not_read_again_by_a_new_run_or_a_resume(corpus, calls, tmp_path):
    request(corpus).check(None, None)
    calls.clear()
    write(corpus / "slurm-1.out", "A log.")
    write(corpus / "runs/one/train.log", "A run within the corpus.")
    write(corpus / "runs/one/config.yaml", "")
    first = request(corpus).open(tmp_path / "report.json")
    assert len(json.loads((tmp_path / "report.json").read_bytes())["utterances"]) == 12
    tables = first.tokenizer, first.speakers, first.record
    assert CorpusRequest(data_settings(corpus), LETTERS, LIMITS, *tables).open().identity == first.identity
    assert calls == {"is_unchanged": 2}


def test_a_following_rank_takes_no_lock_and_looks_at_no_file(corpus, calls, monkeypatch):
    leaders = request(corpus).open()
    calls.clear()
    monkeypatch.setattr(folder, "FileLock", None)
    assert torch.equal(everything(request(corpus).open(identity=leaders.identity)).waves, everything(leaders).waves)
    assert not calls


def test_a_following_rank_with_a_cache_of_its_own_fills_it(corpus, tmp_path):
    identity = request(corpus).open().identity
    assert request(corpus, cache_dir=tmp_path / "other").open(identity=identity).identity == identity


def _sidecars(corpus):
    for line in (corpus / "metadata.csv").read_text().splitlines():
        write((corpus / line.split("|")[0]).with_suffix(".txt"), line.split("|")[2])
    (corpus / "metadata.csv").unlink()
    (corpus / "wavs").rename(corpus / "anna")


CHANGES = {
    "a transcript": lambda corpus: write(corpus / "anna/c1.txt", "No."),
    "a lost clip": lambda corpus: (corpus / "anna/c1.wav").unlink(),
    "a new folder": lambda corpus: write(write_clip(corpus / "ben/x.wav").with_suffix(".txt"), "More."),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_noticed_and_only_its_work_is_done(corpus, calls, change):
    _sidecars(corpus)
    before = request(corpus, max_excluded=0.5).open().fingerprint
    calls.clear()
    CHANGES[change](corpus)
    assert request(corpus, max_excluded=0.5).open().fingerprint != before
    assert calls["decode"] <= 1 and calls["read"] <= 1


def test_audio_that_was_found_from_the_working_folder_is_looked_for_again_from_another(corpus, tmp_path, monkeypatch):
    listed = (corpus / "metadata.csv").rename(tmp_path / "metadata.csv")
    other = simple_corpus(tmp_path / "other", clips=12, seconds=0.5).parent
    for working, seconds in (corpus, 0.4), (other, 0.5):
        monkeypatch.chdir(working)
        clips = request(listed).open().train
        assert clips.seconds == pytest.approx(seconds * len(clips))


def test_a_corpus_that_holds_its_audio_is_not_checked_again_from_another_folder(corpus, calls, monkeypatch):
    for working in corpus.parent, corpus, corpus.parent.parent:
        monkeypatch.chdir(working)
        request(corpus).open()
    assert calls["read_corpus"] == 1


def test_a_folder_of_audio_that_arrives_late_is_taken_in(corpus):
    listed = write(corpus / "filelists/all.txt", (corpus / "metadata.csv").read_text() + "late/x.wav|anna|More.\n")
    before = request(listed, max_excluded=0.5).open()
    write_clip(corpus / "late/x.wav")
    after = request(listed, max_excluded=0.5).open()
    assert len(after.train) + len(after.validation) == len(before.train) + len(before.validation) + 1


def test_a_report_within_the_corpus_is_no_change(corpus, calls):
    request(corpus).check(corpus / "report.json", None)
    request(corpus).open()
    assert calls["read_corpus"] == 1


def test_the_verb_spares_a_relative_run_and_another_nodes_cache(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/mine").mkdir(parents=True)
    keys = [f"data.path={corpus}", "run_dir=runs/mine", "text.frontend=characters", "speaker_encoder=null"]
    leaders = open_corpus(config := settings_of("vits_ms", keys), None, {}, trains=True)
    index, identity = leaders.index.path, leaders.identity
    del leaders
    gc.collect()
    monkeypatch.chdir(corpus)
    cache_verb({"remove": "unneeded", "data": {"cache_dir": None}})
    assert index.exists()
    followers = open_corpus(config, None, {}, trains=True, identity=identity)
    with pytest.raises(UserError, match="A running command uses"):
        cache_verb({"remove": followers.index.path.parent.name, "data": {"cache_dir": None}})


def test_a_list_that_is_edited_while_it_is_checked_is_read_again(corpus):
    def edit(_):
        write(corpus / "metadata.csv", (corpus / "metadata.csv").read_text().replace("home", "out"))

    assert request(corpus).open(further_check=edit).fingerprint != request(corpus).open().fingerprint


def test_a_recording_that_has_become_readable_is_taken_in(corpus, monkeypatch):
    def without_codec(path, contents, original=cache.open_audio):
        if path.endswith("c3.wav"):
            raise cache.AudioFault("unreadable_audio", "A package is missing.")
        return original(path, contents)

    with monkeypatch.context() as patch:
        patch.setattr(cache, "open_audio", without_codec)
        before = request(corpus, max_excluded=0.5).open()
    assert request(corpus, max_excluded=0.5).open().fingerprint != before.fingerprint


def test_damage_to_a_mapped_index_never_reaches_a_batch(corpus):
    first = request(corpus).open()
    expected = everything(first)
    with first.index.path.open("r+b") as file:
        file.seek(first.index.path.read_bytes().index(b"went"))
        file.write(b"sent")
    with pytest.raises(DamagedIndex):
        everything(first)
    assert torch.equal(everything(request(corpus).open(identity=first.identity)).tokens, expected.tokens)


def test_no_index_is_replaced_or_removed_under_a_run_that_has_it_mapped(corpus):
    running = request(corpus).open()
    contents = running.index.path.read_bytes()
    request(corpus).check(None, None)
    assert running.index.path.read_bytes() == contents
    assert pickle.loads(pickle.dumps(running.train))[3] == running.train[3]  # as a spawned worker gets it
    indexes = running.index.path.parent
    del running
    gc.collect()
    request(corpus).check(None, None)
    assert len(list(indexes.glob("*.index"))) == 1


def test_a_damaged_index_that_cannot_be_deleted_is_passed_over(corpus, monkeypatch):
    """As on Windows, while another run has it mapped."""

    def unlink(path, missing_ok=False, original=Path.unlink):
        if path.suffix == ".index":
            raise PermissionError
        original(path, missing_ok)

    monkeypatch.setattr(Path, "unlink", unlink)
    path = request(corpus).open().index.path
    path.write_bytes(path.read_bytes().replace(b"went", b"sent"))
    later = request(corpus).open()
    assert path.exists() and request(corpus).open(identity=later.identity).index.path == later.index.path != path


def test_the_index_of_a_corpus_that_has_since_changed_is_removed(corpus):
    indexes = request(corpus).open().index.path.parent
    gc.collect()
    write_clip(corpus / "wavs/c1.wav", 0.5)
    request(corpus).open()
    assert len(list(indexes.glob("*.index"))) == 1


def test_clips_fill_few_packs_and_a_full_one_is_followed_by_another(corpus, monkeypatch):
    expected = everything(request(corpus, cache_dir=corpus.parent / "one").open())
    monkeypatch.setattr(packs, "PACK_BYTES", 50_000)  # four clips
    assert torch.equal(everything(request(corpus).open()).waves, expected.waves)
    one, several = (list(corpus.parent.glob(f"{name}/corpora/*/audio-*/*.pack")) for name in ("one", "cache"))
    assert (len(one), len(several)) == (1, 4)


def as_tars(corpus):
    for shard in range(4):
        (corpus.parent / "tars").mkdir(exist_ok=True)
        with tarfile.open(corpus.parent / f"tars/{shard}.tar", "w") as tar:
            for index in range(3 * shard, 3 * shard + 3):
                tar.add(corpus / f"wavs/c{index}.wav", f"c{index}.wav")
                (member := tarfile.TarInfo(f"c{index}.txt")).size = len(text := TEXTS[index % 6].encode())
                tar.addfile(member, io.BytesIO(text))
    return corpus.parent / "tars"


@pytest.mark.parametrize("present", [[0, 1, 2], [0], [2, 0]], ids=str)
def test_the_parts_of_a_check_do_everything_once_whichever_tasks_come(corpus, calls, tmp_path, present):
    tars = as_tars(corpus)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda task: request(tars, PITCHED).check(None, None, task, 3), present))
    batch = everything(request(tars, PITCHED).open())
    once = {"scan_tar": 4, "_file_digest": 12, "decode": 12, "read": 6, "track_pitch": 12}
    assert calls == once | {"read_corpus": len(present), "is_unchanged": 1}
    alone = everything(request(tars, PITCHED, cache_dir=tmp_path / "alone").open())
    assert torch.equal(batch.waves, alone.waves) and torch.equal(batch.extras["pitch"], alone.extras["pitch"])


def test_a_task_begins_with_its_own_part(corpus):
    done, shared = [], folder.CorpusFolder(corpus.parent / "cache", [corpus], "", task=1, tasks=3)
    squares = shared.remembered("sums", range(6), str, lambda jobs: done.append(jobs) or [n * n for n in jobs], int)
    assert (done, squares) == ([[2, 3], [4, 5], [0, 1]], [0, 1, 4, 9, 16, 25])


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"RANK": "2", "WORLD_SIZE": "4", "SLURM_PROCID": "0", "SLURM_NTASKS": "2"}, (2, 4)),
        ({"SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "4", "SLURM_NTASKS": "8"}, (3, 4)),
        ({"SLURM_NTASKS": "8"}, (0, 1)),
    ],
)
def test_the_launcher_says_which_task_this_is(monkeypatch, variables, expected):
    monkeypatch.setattr("os.environ", variables)
    assert own_task() == expected


def test_too_little_disk_is_said_before_a_clip_is_decoded(corpus, calls, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=150_000))  # the samples take 153,600
    with pytest.raises(DataError, match=r"12 clips will take about .* data.cache_dir"):
        request(corpus).open()
    assert not calls["decode"]
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=200_000))
    request(corpus).open()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=50_000))
    request(shutil.copytree(corpus, corpus.with_name("copy"))).open()  # its clips are there already


def test_the_verb_removes_only_what_nothing_needs(corpus, tmp_path, caplog):
    def checked(name, seconds, run=None):
        (asked := request(simple_corpus(tmp_path / name, seconds=seconds).parent)).open()
        if run:
            asked.folder.note_run(run)
        return asked.folder.path

    def verb(remove):
        gc.collect()
        caplog.clear()
        cache_verb({"remove": remove, "data": {"cache_dir": None}})
        return caplog.text

    caplog.set_level(logging.INFO, "tts_trainer")
    (run := tmp_path / "run").mkdir()
    lender, borrower = checked("lender", 0.5), checked("borrower", 0.5, run)
    idle, orphan = checked("idle", 0.6), checked("orphan", 0.7, tmp_path / "deleted run")
    live = request(corpus).open()
    mine = [write(idle / "notes.json", "Mine."), write(tmp_path / "cache/corpora/mine/a.pack", "Mine.")]
    (orphan / "link").symlink_to(lender, target_is_directory=True)
    files = set(tmp_path.rglob("*.pack"))

    listed = verb(None)
    assert set(tmp_path.rglob("*.pack")) == files
    assert f"{borrower.name}: needed by the run {run}" in listed and f"0.1 MB  {idle.name}: no run needs it" in listed
    verb("unneeded")
    gone = {Path(*file.parts[: len(idle.parts)]) for file in files if not file.exists()}
    assert gone == {idle, orphan} and all(file.exists() for file in mine)
    with pytest.raises(UserError, match="A running command uses"):
        verb(live.index.path.parent.name)
    verb(borrower.name)
    verb("unneeded")
    assert not borrower.exists() and not lender.exists() and live.index.path.exists()
