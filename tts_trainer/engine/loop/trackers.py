"""CSV, Weights & Biases and MLflow, each with one unbroken curve across restarts."""

import csv
import io
import json
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, MLFlowLogger, WandbLogger

from tts_trainer.files import write_text
from tts_trainer.install import require_extra


class LastPoints(dict[str, int]):
    """The step of each curve's last point. A restart repeats the steps since its checkpoint, which have points."""

    def take_new(self, metrics: Mapping[str, Any], step: int | None) -> dict[str, Any]:
        new = {name: value for name, value in metrics.items() if step is None or step > self.get(name, -1)}
        self.update(dict.fromkeys(new, step) if step is not None else {})
        return new


class CsvTable(Logger):
    """metrics.csv. Lightning's CSVLogger would start another file at each resume, or delete the first."""

    name = version = "csv"

    def __init__(self, folder: Path, resumed_step: int) -> None:
        super().__init__()
        self.path, self.columns, self.last = folder / "metrics.csv", ["step"], LastPoints()
        rows = self._read() if resumed_step else []
        kept = [row for row in rows if int(row["step"]) <= resumed_step]
        for row in kept:
            self.last.take_new({name: value for name, value in row.items() if value}, int(row["step"]))
        self.columns = list(rows[0]) if rows else self.columns
        self._rewrite(kept)

    @property
    def save_dir(self) -> str:
        return str(self.path.parent)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """The run's config.yaml holds them."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        step = max(self.last.values(), default=0) if step is None else step
        row = {name: float(value) for name, value in self.last.take_new(metrics, step).items()}
        if added := [name for name in row if name not in self.columns]:
            self.columns += added
            self._rewrite(self._read())
        if row:
            with self.path.open("a", encoding="utf-8", newline="") as file:
                csv.DictWriter(file, self.columns).writerow(row | {"step": step})

    def _read(self) -> list[dict[str, str]]:
        text = self.path.read_text(encoding="utf-8-sig") if self.path.exists() else ""
        return list(csv.DictReader(io.StringIO(text.rpartition("\n")[0])))  # a kill may have cut the last line short

    def _rewrite(self, rows: list[dict[str, str]]) -> None:
        writer = csv.DictWriter(text := io.StringIO(), self.columns)
        writer.writeheader()
        writer.writerows(rows)
        write_text(self.path, text.getvalue(), durable=False)


class _Bookmark:
    """A service's id for this run, and the points that it has: it cannot drop them. Step 0 begins another run."""

    def __init__(self, folder: Path, resumed_step: int) -> None:
        self.path = folder / "resume.json"
        stored = json.loads(self.path.read_bytes()) if resumed_step and self.path.exists() else {}
        self.id, self.last = stored.get("id"), LastPoints(stored.get("last", {}))
        folder.mkdir(parents=True, exist_ok=True)

    def write(self, run_id: str | None) -> None:
        write_text(self.path, json.dumps({"id": run_id, "last": self.last}))


class WandbTracker(WandbLogger):
    """Takes the options of Lightning's WandbLogger."""

    def __init__(self, folder: Path, resumed_step: int, offline: bool, **options: Any) -> None:
        if offline:
            os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        require_extra("wandb", "wandb")
        self.bookmark = _Bookmark(folder, resumed_step)
        own = {"id": self.bookmark.id or uuid.uuid4().hex[:12], "name": folder.absolute().parent.name}
        super().__init__(**{"save_dir": folder, **own, **options}, offline=offline)

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        if new := self.bookmark.last.take_new(metrics, step):
            super().log_metrics(new, step)
            self.bookmark.write(self.version)


class MlflowTracker(MLFlowLogger):
    """Takes the options of Lightning's MLFlowLogger. Without a `tracking_uri`, the store is a database in `folder`."""

    def __init__(self, folder: Path, resumed_step: int, tracking_uri: str | None = None, **options: Any) -> None:
        self.bookmark, folder = _Bookmark(folder, resumed_step), folder.absolute()
        own = {"run_id": self.bookmark.id, "run_name": folder.parent.name}
        if tracking_uri is None:
            os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
            tracking_uri, own["artifact_location"] = (
                f"sqlite:///{folder / 'mlflow.db'}",
                (folder / "artifacts").as_uri(),
            )
        require_extra("mlflow", "mlflow")
        super().__init__(**{**own, **options}, tracking_uri=tracking_uri)

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        if new := self.bookmark.last.take_new(metrics, step):
            super().log_metrics(new, step)
            self.bookmark.write(self.run_id)
