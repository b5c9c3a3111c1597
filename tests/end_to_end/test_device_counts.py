"""A step does not depend on the hardware: VITS with dropout, noise and its discriminators, in real processes."""

import signal

import pytest

from scripts.drill.job import wait_for

pytestmark = pytest.mark.long
VITS = [
    *("recipe=vits_ms", "size=tiny", "durations=stochastic", "objective.discriminators_from=0.3"),
    *("model.duration_predictor.couplings=2", "model.text_encoder.channels=32", "model.decoder.channels=32"),
    *("optimizer.lr=2e-4", "trainer.max_steps=6", "trainer.rehearse=false", "log.sample_speakers=0"),
]
EXACT = ["trainer.precision=fp64", "batch.shards=4"]


def validation_line(job):
    return job.output.rpartition("Validation: ")[2].splitlines()[0]


@pytest.fixture(scope="module")
def one_device(new_job):
    job = new_job(*EXACT, family=VITS)
    job.finish("trainer.devices=1")
    return job


@pytest.mark.parametrize("devices", ["2", "3", "4", "3 trainer.strategy=dp"])
def test_four_shards_give_the_same_weights_on_any_devices(new_job, one_device, devices):
    job = new_job(*EXACT, family=VITS)
    job.finish(*f"trainer.devices={devices}".split())
    assert job.distance(one_device) < 1e-9
    assert "mel" in validation_line(job)
    assert validation_line(job) == validation_line(one_device)


def test_a_run_resumes_on_another_device_count(new_job, one_device):
    job = new_job("trainer.precision=fp64", family=VITS)
    job.start("trainer.devices=4", "batch.shards=4", "checkpoint.every_steps=1")
    wait_for(job.checkpoints, "a checkpoint")
    job.signal_all(signal.SIGTERM)
    assert job.wait() == 128 + signal.SIGTERM
    assert max(job.checkpoints()) < 6
    assert "in 4 shard(s)" in job.finish("trainer.devices=3")
    assert job.distance(one_device) < 1e-9


def test_vits2_gives_the_same_weights_on_two_devices_and_across_a_resume(new_job):
    vits2 = ["recipe=vits2", *(item for item in VITS[1:] if "durations" not in item and "couplings" not in item)]
    noise = "objective={alignment_noise:1,alignment_noise_steps:5}"
    whole, resumed = (new_job("batch.shards=2", "trainer.schedule_steps=6", noise, family=vits2) for _ in range(2))
    assert "duration_discriminator" in whole.finish("trainer.devices=1")
    resumed.finish("trainer.devices=2", "trainer.max_steps=3")
    assert "Resum" in resumed.finish("trainer.devices=1")
    assert resumed.distance(whole) == 0


def test_two_shards_are_bit_identical_in_float32_and_a_rehearsal_changes_nothing(new_job):
    one, two = new_job("batch.shards=2", family=VITS), new_job("batch.shards=2", family=VITS)
    one.start("trainer.devices=1")
    assert "Rehearsed" in two.finish("trainer.devices=2", "trainer.rehearse=true")
    assert one.wait() == 0
    assert two.distance(one) == 0
    assert [path.name for path in (two.run / "checkpoints").iterdir()] == ["step_00000006.ckpt"]


def test_without_the_reduction_the_replicas_differ_and_nothing_is_saved(new_job):
    job = new_job("trainer.devices=2", "batch.shards=2", "trainer.max_steps=3", "trainer.rehearse=false")
    job.order("no_reduction", rank="all", repeat=True)
    assert "the replicas differ" in job.finish(status=1)
    assert not job.checkpoints()
