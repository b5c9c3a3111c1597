"""Stock callbacks on two real ranks."""

import csv
import json

import pytest

pytestmark = pytest.mark.long
STOCK = "lightning.pytorch.callbacks"
TOY = [
    *("trainer.devices=2", "trainer.max_steps=12", "trainer.rehearse=false", "checkpoint.every_steps=100"),
    *("log.every_steps=1", "log.sample_speakers=1", "logger=csv"),
]


def test_stock_callbacks_see_the_truth_stop_all_ranks_and_leave_the_weights_alone(new_job):
    job = new_job(*TOY, "trainer.validate_every_steps=2")
    job.arguments += [
        f"+callbacks.watch={{_target_:tests.engine.probes.Watcher,folder:'{job.folder}'}}",
        f"+callbacks.rates._target_={STOCK}.LearningRateMonitor",
        f"+callbacks.early={{_target_:{STOCK}.EarlyStopping,monitor:validation/mel,min_delta:100,patience:3}}",
    ]
    notes = []

    def run(*overrides):
        output = job.finish(*overrides)
        notes.append([json.loads((job.folder / f"rank{rank}.json").read_text()) for rank in (0, 1)])
        return output

    assert "Stopped by a callback at step 5" in run("+callbacks.one={_target_:tests.engine.probes.StopsOneRank,step:5}")
    assert list(job.checkpoints()) == [5]
    # It has waited through steps 4 and 5, so its patience ends at the next validation only if its state came back.
    assert "Stopped by a callback at step 6" in run()
    assert max(job.checkpoints()) == 6
    job.arguments.pop()
    assert "Finished at step 12" in run("++callbacks.early=null")

    for rank in (0, 1):
        own = [ranks[rank] for ranks in notes]
        assert [row for part in own for row in part["steps"]] == [[step] * 3 for step in range(1, 13)]
        assert [step for part in own for step, _ in part["validated"]] == [2, 4, 5, 6, 8, 10, 12]
        assert all(part["place"] == [rank == 0, rank, 2, 2] and part["gathered"] == [0, 1] for part in own)
    assert all(first[name] == second[name] for first, second in notes for name in ("gradient", "validated"))

    rows = list(csv.DictReader((job.run / "csv" / "metrics.csv").read_text().splitlines()))
    logged = [(row["step"], float(row["lr-AdamW/hummer"])) for row in rows if row["lr-AdamW/hummer"]]
    assert logged == [item for first, _ in notes for item in first["rates"].items()]
    assert len({rate for _, rate in logged}) == 12
    assert {row["rank"] for row in rows} == {"", "0.5"}

    plain = new_job(*TOY)
    plain.finish()
    assert job.distance(plain) == 0


def test_a_timer_stops_both_ranks_with_a_save_and_remembers_its_time(new_job):
    job = new_job(
        *TOY, "trainer.max_steps=1000000", f"+callbacks.timer={{_target_:{STOCK}.Timer,duration:{{seconds:1}}}}"
    )
    output, step = job.finish(), job.trace()[-1][1]
    assert f"Stopped by a callback at step {step}." in output
    assert list(job.checkpoints()) == [step] == [job.trace(1)[-1][1]]
    job.finish()
    assert job.trace()[-1][1] == step
