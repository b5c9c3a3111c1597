"""Signals, kills and faults, dealt to the real command on the toy family."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from scripts.drill.job import Job

pytestmark = pytest.mark.long
TOY = [
    *("trainer.devices=2", "data.workers=1", "trainer.max_steps=24", "checkpoint.every_steps=5"),
    *("trainer.rehearse=false", "log.every_steps=1", "log.sample_speakers=1"),
]


@pytest.fixture(scope="module")
def undisturbed(new_job):
    job = new_job(*TOY)
    assert "1 a rank x 2 ranks" in job.finish()
    return job


def curve(job):
    events = EventAccumulator(str(job.run / "tensorboard")).Reload()
    return [(event.step, event.value) for event in events.Scalars("loss/mel")]


def test_a_signal_to_one_rank_then_a_move_then_a_kill_lose_nothing(new_job, undisturbed):
    job = new_job(*TOY)
    job.order("SIGUSR1", rank=1, steps=[7])
    assert "Traceback" not in job.finish(status=128 + signal.SIGUSR1)
    assert max(job.checkpoints()) == 7

    job.run = job.run.rename(job.folder / "moved, café")
    job.order("SIGKILL", rank=1, steps=[14])
    assert "Rank 1 died of SIGKILL at step 14" in job.finish()
    assert job.distance(undisturbed) == 0
    assert curve(job) == curve(undisturbed)
    assert [step for step, _ in curve(job)] == list(range(1, 25))
    assert json.loads((job.run / "faults.jsonl").read_text())["saved_step"] == 10


def test_the_restart_budget_refills_with_progress(new_job, undisturbed):
    job = new_job(*TOY, "trainer.max_restarts=1", "trainer.max_steps=100000", "trainer.schedule_steps=24").start()
    for fault in range(3):
        job.wait_for_step(max(job.checkpoints(), default=0) + 12)
        job.order("cuda_error", rank=fault % 2)
        while (job.folder / "order.json").exists():
            time.sleep(0.01)
    job.wait_for_step(job.trace()[-1][1] + 12)
    job.process.terminate()
    assert job.wait() == 128 + signal.SIGTERM
    assert job.output.count("(restart 1 of 1)") == 3
    assert "CUDNN_STATUS_INTERNAL_ERROR" in job.output
    assert "device or host memory running out" in job.output
    assert "Memory: host" in job.output


def test_repeated_failure_at_one_step_stops_and_names_its_clips(new_job):
    job = new_job(*TOY)
    job.order("cuda_error", rank=1, steps=[7], repeat=True)
    output = job.finish(status=1)
    assert "Step 7 failed 3 times" in output
    assert output.rpartition("The clips of step 7: ")[2].count(".wav") >= 2
    assert list(job.checkpoints()) == [5]


def test_ctrl_c_still_saves_when_nothing_reads_the_output(new_job):
    job = new_job(*TOY, "trainer.devices=1")
    job.order("lose_reader", steps=[3])
    job.finish(status=128 + signal.SIGINT)
    assert list(job.checkpoints()) == [3]


def test_a_lone_rank_that_hangs_in_its_samples_is_restarted(new_job):
    job = new_job(*TOY, "trainer.devices=1", "trainer.stall_seconds=8", "trainer.max_steps=7")
    job.order("hang_in_samples", steps=[3])
    assert "stalled at step 5" in job.finish()


def test_a_stalled_rank_ends_the_job_in_time_with_a_hint(new_job):
    job = new_job(*TOY, "trainer.stall_seconds=8", "trainer.max_restarts=0")
    job.order("hang", rank=1, steps=[3])
    job.start().wait_for_step(3, rank=1)
    began = time.monotonic()
    assert job.wait() == 1
    assert time.monotonic() - began < 60
    assert "NCCL_P2P_DISABLE=1" in job.output


def test_non_finite_losses_are_skipped_on_every_rank_and_then_stop_the_run(new_job):
    job = new_job(*TOY, "trainer.max_skips=3")
    job.order("nan", rank=1, steps=[2, 3, 11, 12, 13], repeat=True)
    output = job.finish(status=1)
    assert "Skipped the update of step 2 for non-finite values: loss/mel in the shard of" in output
    assert "Stopped at step 13, after 3 steps in a row" in output
    assert "Restarting" not in output
    assert max(job.checkpoints()) == 10  # whose save found the replicas equal
    assert all(tensor.isfinite().all() for tensor in job.weights().values())


def test_two_jobs_cannot_share_a_run_folder_and_ranks_die_with_their_supervisor(new_job, tmp_path):
    job = new_job(*TOY, "trainer.max_steps=100000").start()
    job.wait_for_step(2)
    with Job(tmp_path, family=job.arguments) as second:
        second.run = job.run
        assert "Another job is training" in second.finish(status=2)
    job.process.kill()
    assert job.wait() == -signal.SIGKILL


def test_the_drill_survives_six_faults():
    kinds = ["kill_worker", "kill_in_save", "truncated_checkpoint", "full_disk", "hang_up", "lost_terminal"]
    command = [sys.executable, Path(__file__).parents[2] / "scripts/fault_drill.py", "--faults=6", "--only", *kinds]
    result = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Largest difference from the undisturbed weights: 0\n" in result.stdout
