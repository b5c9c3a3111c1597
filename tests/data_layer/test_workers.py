"""The worker budget, on machines imitated by cgroup files and SLURM's variables."""

import os
from types import SimpleNamespace

import psutil
import pytest

from tests.data_layer.corpora import prepare, simple_corpus, write
from tts_trainer.data import resources
from tts_trainer.data.resources import GIB, MemoryWatch, allowed_cpus, available_memory
from tts_trainer.data.workers import worker_budget


@pytest.fixture
def cgroup(tmp_path, monkeypatch):
    """A machine with 64 CPUs and 256 GiB. Returns a function that writes its cgroup files."""
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=256 * GIB))
    monkeypatch.setattr(resources, "available_shared_memory", lambda: 128 * GIB)
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    own = write(tmp_path / "own", "4:cpu,cpuacct:/job/step\n3:memory:/job/step\n0::/job/step\n")
    monkeypatch.setattr(resources, "OWN_CGROUPS", own)
    return lambda files: [write(tmp_path / name, f"{value}\n") for name, value in files.items()]


def test_the_real_machine():
    assert 1 <= allowed_cpus() <= len(psutil.Process().cpu_affinity())
    assert 0 < available_memory() <= psutil.virtual_memory().total


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"job/step/cpu.max": "max 100000"}, 64),
        ({"job/step/cpu.max": "max 100000", "job/cpu.max": "250000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": 400000, "cpu/cpu.cfs_period_us": 100000}, 4),
        ({"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_cpu_quotas(cgroup, files, expected):
    cgroup(files)
    assert allowed_cpus() == expected


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, 16),
        ({"CPUS_ON_NODE": "8"}, 2),
        ({"CPUS_PER_TASK": "12"}, 3),
        ({"CPUS_PER_TASK": "12", "STEP_TASKS_PER_NODE": "4(x2)"}, 12),
    ],
)
def test_slurm_cpus_for_each_of_four_ranks(cgroup, monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert allowed_cpus(local_ranks=4) == expected


@pytest.mark.parametrize(
    "names",
    [
        ("job/memory.max", "job/memory.current", "job/memory.stat"),
        ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat"),
    ],
)
def test_memory_under_a_limit_counts_cached_files_as_free(cgroup, names):
    cgroup(dict(zip(names, (8 * GIB, 7 * GIB, f"anon 5\ninactive_file {2 * GIB}"), strict=True)))
    assert available_memory() == 3 * GIB


def test_auto_is_at_most_two_a_rank_and_shows_the_sum(cgroup):
    budget = worker_budget("auto", local_ranks=8)
    assert budget.per_rank == 2
    assert "2 a rank x 8 ranks + 0 for validation = 16" in budget.explanation
    assert worker_budget(6, local_ranks=8).per_rank == 6
    assert worker_budget("auto", local_ranks=32).per_rank == 1


def test_a_request_beyond_the_memory_is_lowered_with_a_message(cgroup, caplog):
    cgroup({"memory.max": 4 * GIB, "memory.current": 0})
    assert worker_budget("auto", local_ranks=2).per_rank == 1
    assert not caplog.records
    assert worker_budget(8, local_ranks=2).per_rank == 2
    assert "data.workers=8 is lowered to 2, the most that fits with 4.0 GiB of free memory" in caplog.text


def test_dockers_small_shared_memory_lowers_the_workers(cgroup, monkeypatch):
    monkeypatch.setattr(resources, "available_shared_memory", lambda: 64 * 2**20)
    budget = worker_budget("auto", local_ranks=4, shard_seconds=100)
    assert (budget.per_rank, "/dev/shm" in budget.explanation) == (0, True)


def test_a_small_corpus_gets_few_workers_on_a_big_machine(cgroup, tmp_path):
    corpus = prepare(simple_corpus(tmp_path / "corpus", clips=10))
    assert worker_budget("auto", local_ranks=1, corpus=corpus, shard_seconds=30).per_rank == 0
    assert worker_budget("auto", local_ranks=1, corpus=corpus, shard_seconds=1).per_rank == 2
    assert worker_budget(16, local_ranks=1, corpus=corpus, shard_seconds=30).per_rank == len(corpus.train)


def test_the_watch_warns_before_memory_runs_out_and_again_as_it_halves(cgroup, caplog):
    cgroup({"memory.max": 16 * GIB, "memory.current": 0})
    watch, warnings = MemoryWatch(seconds_between_looks=0), []
    for used in (8, 15, 15.1, 15.6):
        cgroup({"memory.current": int(used * GIB)})
        watch.check()
        warnings.append(len(caplog.records))
    assert warnings == [0, 1, 1, 2]
