"""Each logger has one unbroken curve after a crash and a resume. W&B and MLflow stay offline, and are optional."""

import csv
from importlib.util import find_spec

import pytest
import soundfile
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tts_trainer.engine.loop.trackers import CsvTable
from tts_trainer.errors import UserError


@pytest.fixture
def crash_and_resume(train_toy, run_dir, tmp_path, monkeypatch):
    """Steps 3 and 4 are logged, lost and trained again."""
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    homes = {f"WANDB_{name}_DIR": str(tmp_path / "home") for name in ("CACHE", "CONFIG", "DATA")}
    for name, value in (offline | homes).items():
        monkeypatch.setenv(name, value)

    def run(loggers):
        settings = [f"logger={loggers}", "log.every_steps=1", "trainer.schedule_steps=6", "trainer.rehearse=false"]
        train_toy(*settings, "trainer.max_steps=4")
        (run_dir / "checkpoints" / "step_00000004.ckpt").unlink()
        train_toy(*settings)

    return run


def table_curve(run_dir, name="loss/mel"):
    rows = csv.DictReader((run_dir / "csv" / "metrics.csv").read_text().splitlines())
    return [(int(row["step"]), pytest.approx(float(row[name]))) for row in rows if row[name]]


def test_csv_and_tensorboard_get_the_same_unbroken_curves(crash_and_resume, run_dir):
    crash_and_resume("[csv,tensorboard]")
    events = EventAccumulator(str(run_dir / "tensorboard")).Reload()
    for name, steps in (("loss/mel", [1, 2, 3, 4, 5, 6]), ("validation/mel", [2, 4, 6])):
        assert [step for step, _ in table_curve(run_dir, name)] == steps
        assert [(event.step, event.value) for event in events.Scalars(name)] == table_curve(run_dir, name)
    assert events.Tags()["audio"]


def test_a_table_that_a_kill_cut_short_loses_only_its_last_row(tmp_path):
    (tmp_path / "metrics.csv").write_text("step,a\n1,0.5\n2,0.25\n1")
    CsvTable(tmp_path, resumed_step=2).log_metrics({"a": 0.125, "b": 1}, 3)
    assert (tmp_path / "metrics.csv").read_text().split() == ["step,a,b", "1,0.5,", "2,0.25,", "3,0.125,1.0"]


@pytest.mark.parametrize("name", ["wandb", "mlflow"])
def test_a_missing_tracker_names_its_extra(train_toy, name):
    if find_spec(name):
        pytest.skip(f"{name} is installed")
    with pytest.raises(UserError, match=rf'pip install "\.\[{name}\]"'):
        train_toy(f"logger={name}")


@pytest.mark.long
def test_wandb_gets_one_run_with_audio(crash_and_resume, run_dir):
    pytest.importorskip("wandb")
    from wandb.proto.wandb_internal_pb2 import Record

    crash_and_resume("[csv,wandb]")
    files = sorted(run_dir.glob("wandb/wandb/offline-run-*/*.wandb"))
    assert len({path.name for path in files}) == 1
    curve = []
    for path in files:
        for data in leveldb_records(path.read_bytes()):
            row = {
                "".join(item.nested_key) or item.key: item.value_json for item in Record.FromString(data).history.item
            }
            curve += [(int(row["trainer/global_step"]), float(row["loss/mel"]))] if "loss/mel" in row else []
    assert curve == table_curve(run_dir)
    assert soundfile.info(next(run_dir.glob("wandb/wandb/offline-run-*/files/media/audio/**/*.wav"))).samplerate == 8000


def leveldb_records(data):
    """W&B's offline file: after 7 bytes, pieces with a header of 7 bytes, in blocks of 32 KiB."""
    position, record = 7, b""
    while position + 7 <= len(data):
        if (left := -position % 32768) and left < 7:
            position += left
            continue
        length, kind = int.from_bytes(data[position + 4 : position + 6], "little"), data[position + 6]
        record += data[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):  # whole, or the last piece
            yield record
            record = b""


@pytest.mark.long
def test_mlflow_gets_one_run_with_audio(crash_and_resume, run_dir):
    mlflow = pytest.importorskip("mlflow")
    crash_and_resume("[csv,mlflow]")
    client = mlflow.MlflowClient(f"sqlite:///{run_dir}/mlflow/mlflow.db")
    (run,) = client.search_runs([client.get_experiment_by_name("tts_trainer").experiment_id])
    history = client.get_metric_history(run.info.run_id, "loss/mel")
    assert [(point.step, point.value) for point in history] == table_curve(run_dir)
    assert (run.info.status, run.data.params["optimizer/lr"]) == ("FINISHED", "0.01")
    assert client.list_artifacts(run.info.run_id, "samples/step_00000006")[0].path.endswith(".wav")
