"""The keys of a training config, with their types and ranges. Their defaults and meanings are in conf/."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from tts_trainer.config.origin import Origin
from tts_trainer.data.settings import DataSettings
from tts_trainer.errors import ConfigError, suggest
from tts_trainer.text.settings import TextSettings

Auto = Literal["auto"]
COMPILE_SECONDS = 3600
PRECISIONS = ("auto", "fp32", "bf16", "fp16", "fp64")
LIGHTNING_PRECISIONS = {
    **dict.fromkeys(["32", "32-true", "float32"], "fp32"),
    **dict.fromkeys(["64", "64-true", "float64"], "fp64"),
    **dict.fromkeys(["16", "16-mixed", "float16"], "fp16"),
    **dict.fromkeys(["bf16-mixed", "bfloat16"], "bf16"),
}
LIGHTNING_KEYS = {
    "gradient_clip_val": "Here it is optimizer.clip_norm.",
    "accumulate_grad_batches": "Here it is batch.shards: shards beyond the device count are accumulated.",
    "val_check_interval": "Here it is trainer.validate_every_steps.",
    "check_val_every_n_epoch": "Here it is trainer.validate_every_steps.",
    "log_every_n_steps": "Here it is log.every_steps.",
    "batch_size": "A batch is seconds of audio here: batch.step_seconds for a step, and batch.seconds for a device.",
    "ckpt_path": "run_dir=FOLDER resumes a run, and init_from=CHECKPOINT starts a new one from its weights.",
    "default_root_dir": "Here it is run_dir.",
    "num_workers": "Here it is data.workers.",
}
# A later command on the same run does not inherit these.
FOR_ONE_COMMAND = {
    **dict.fromkeys(["report", "trainer.max_time"], None),
    **dict.fromkeys(["listen", "data.accept_changes"], False),
    "trainer.profile_steps": 0,
}
MOST_SECONDS = 100_000  # in a shard or a step


def require_at_least(settings: object, least: float, *names: str, exclusive: bool = False) -> None:
    for name in names:
        value = getattr(settings, name)
        if isinstance(value, int | float) and (value <= least if exclusive else value < least):
            raise ValueError(f"{name} must be {'above' if exclusive else 'at least'} {least}, not {value}")


def parse_seconds(duration: float | str) -> float:
    """Seconds, from a number of them, from 90m or 1h30m, or from [[days:]hours:]minutes:seconds."""
    text, units = str(duration), {"s": 1, "m": 60, "h": 3600, "d": 86400}
    if re.fullmatch(r"(\d+:){0,3}\d+(\.\d+)?", text):
        return sum(float(part) * unit for part, unit in zip(reversed(text.split(":")), units.values(), strict=False))
    if re.fullmatch(r"(\d+(\.\d+)?[smhd])+", text):
        return sum(float(amount) * units[unit] for amount, unit in re.findall(r"([\d.]+)([smhd])", text))
    raise ValueError(f"{text!r} is not a length of time. Write seconds, or 90m, 12h, 1d or 12:00:00")


@dataclass(frozen=True)
class TrainerSettings:
    accelerator: Literal["auto", "cpu", "cuda", "gpu"]
    devices: int | list[int] | Auto
    num_nodes: int | Auto
    strategy: Literal["ddp", "dp"]
    precision: str | int
    deterministic: bool
    max_steps: int
    schedule_steps: int | Auto
    max_time: float | str | None
    max_restarts: int
    max_skips: int
    stall_seconds: float
    rehearse: bool
    compile: bool
    profile_steps: int
    average_decay: float | None
    cpu_kernels: bool | Auto
    validate_every_steps: int | None
    gpu_layers: bool | Auto
    max_epochs: float | None
    budget: float | str | None
    fill_budget: bool
    replans: list[list[int]]
    graphs: bool | Literal["auto", "emulate"]
    tf32: bool

    @property
    def stall_limit(self) -> float:
        """Seconds. A rank that waits for another's compilation is silent, and its collective must not time out."""
        return self.stall_seconds + COMPILE_SECONDS * self.compile

    def __post_init__(self) -> None:
        require_at_least(self, 1, "devices", "num_nodes", "max_steps", "schedule_steps", "max_skips", "stall_seconds")
        require_at_least(self, 0, "max_restarts", "profile_steps")
        require_at_least(self, 1, "validate_every_steps")
        if self.average_decay is not None and not 0 < self.average_decay < 1:
            raise ValueError(f"average_decay must lie between 0 and 1, such as 0.999, not {self.average_decay}")
        if isinstance(self.devices, list) and not (
            len(set(self.devices)) == len(self.devices) > 0 <= min(self.devices)
        ):
            raise ValueError(f"devices must be a count, or a list of different GPU numbers, not {self.devices}")
        if (precision := LIGHTNING_PRECISIONS.get(str(self.precision), str(self.precision))) not in PRECISIONS:
            raise ValueError(f"there is no precision {precision!r}. {suggest(precision, PRECISIONS)}")
        object.__setattr__(self, "precision", precision)
        for name in ("max_time", "budget"):
            if (duration := getattr(self, name)) is not None:
                object.__setattr__(self, name, parse_seconds(duration))
        if any(len(pair) != 2 or not 0 < pair[0] < pair[1] for pair in self.replans):
            raise ValueError(f"replans must be pairs of a step and a later last step, not {self.replans}")
        require_at_least(self, 0, "max_epochs", "budget", exclusive=True)


@dataclass(frozen=True)
class BatchSettings:
    seconds: float | Auto
    shards: int | Auto
    splits: int
    step_seconds: float | None
    max_step_seconds: float | None
    device_seconds: float

    def __post_init__(self) -> None:
        require_at_least(self, 0, *vars(self), exclusive=True)
        for name in ("seconds", "step_seconds", "max_step_seconds"):
            if isinstance(seconds := getattr(self, name), float) and seconds > MOST_SECONDS:
                raise ValueError(f"{name} is seconds of audio, at most {MOST_SECONDS:,}, not {seconds:g}")


@dataclass(frozen=True)
class OptimizerOverride:
    """Settings for one parameter group or part. None keeps the common value."""

    lr: float | None = None
    betas: list[float] | None = None
    eps: float | None = None
    weight_decay: float | None = None
    _target_: str | None = None  # an optimiser of its own
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_at_least(self, 0, "lr", "eps", "weight_decay")
        if self.betas is not None and (len(self.betas) != 2 or not all(0 <= beta < 1 for beta in self.betas)):
            raise ValueError(f"betas must be two numbers from 0 to below 1, not {self.betas}")


@dataclass(frozen=True)
class OptimizerSettings:
    lr: float
    betas: list[float]
    eps: float
    weight_decay: float
    clip_norm: float | None
    overrides: dict[str, OptimizerOverride]
    frozen: list[str]
    _target_: str | None
    options: dict[str, Any]

    def __post_init__(self) -> None:
        OptimizerOverride(self.lr, self.betas, self.eps, self.weight_decay)
        require_at_least(self, 0, "clip_norm", exclusive=True)


@dataclass(frozen=True)
class ScheduleSettings:
    shape: Literal["exponential", "cosine"]
    warmup: float
    final: float
    _target_: str | None
    options: dict[str, Any]

    def __post_init__(self) -> None:
        require_at_least(self, 0, "final", exclusive=True)
        if not 0 <= self.warmup < 1:
            raise ValueError(f"warmup is a share of the run from 0 to below 1, not {self.warmup}")


@dataclass(frozen=True)
class CheckpointSettings:
    every_steps: int | None
    every_minutes: float | None
    per_run: int | None
    keep: int

    def __post_init__(self) -> None:
        require_at_least(self, 0, "every_steps", "every_minutes", "per_run", "keep", exclusive=True)


@dataclass(frozen=True)
class ScoringSettings:
    clips: int
    share: float | None
    step_seconds: float
    patience: int | None
    restore_best: bool

    def __post_init__(self) -> None:
        require_at_least(self, 0, "clips", "step_seconds")
        require_at_least(self, 1, "patience")
        if self.share is not None and not 0 < self.share <= 1:
            raise ValueError(f"share is a share of the run's time, above 0 and at most 1, not {self.share}")
        if self.patience and self.clips < 2:
            raise ValueError("patience needs scoring.clips of 2 or more, such as 16")


@dataclass(frozen=True)
class TeacherSettings:
    recipe: str | None
    overrides: dict[str, Any]
    voice: str | None
    training_share: float
    reading_share: float
    minutes: float
    recordings_share: float

    def __post_init__(self) -> None:
        require_at_least(self, 0, "training_share", "reading_share", "minutes", exclusive=True)
        if self.training_share + self.reading_share >= 1:
            raise ValueError("training_share and reading_share must add up to less than 1, to leave time for the run")
        if not 0 <= self.recordings_share < 1:
            raise ValueError(f"recordings_share is a share from 0 to below 1, not {self.recordings_share}")

    @property
    def is_used(self) -> bool:
        return bool(self.recipe or self.voice)


@dataclass(frozen=True)
class LogSettings:
    every_steps: int
    sample_speakers: int

    def __post_init__(self) -> None:
        require_at_least(self, 1, "every_steps")
        require_at_least(self, 0, "sample_speakers")


@dataclass(frozen=True)
class TrainConfig:
    recipe: str
    family: str
    size: str | None
    seed: int
    run_dir: str
    init_from: str | None
    init_sample_rate: int | None
    report: str | None
    listen: bool
    recognizer: str | None
    data: DataSettings
    text: TextSettings
    batch: BatchSettings
    trainer: TrainerSettings
    optimizer: OptimizerSettings
    schedule: ScheduleSettings
    checkpoint: CheckpointSettings
    log: LogSettings
    audio: dict[str, Any]
    model: dict[str, Any]
    objective: dict[str, Any]
    synthesis: dict[str, Any]
    callbacks: dict[str, dict[str, Any] | None]
    logger: dict[str, dict[str, Any] | None]
    allow: list[str]
    cpu_advice: str | None
    speaker_encoder: str | None
    naturalness: bool
    scoring: ScoringSettings
    teacher: TeacherSettings
    choices: dict[str, Any]
    origin: Origin = field(default_factory=Origin)

    def __post_init__(self) -> None:
        require_at_least(self, 0, "seed")
        require_at_least(self, 4000, "init_sample_rate")
        if self.listen and not (self.recognizer or self.speaker_encoder):
            raise ValueError("listen=true needs a recognizer or a speaker_encoder")
        chosen = "auto" if "options" in self.choices else self.choices.get("teacher", "auto")
        if chosen != "auto" and (chosen == "none") == self.teacher.is_used:
            raise ConfigError(
                f"choices.teacher={chosen} disagrees with teacher.recipe and teacher.voice. For no teacher, give the "
                "whole first command with choices.teacher=none, and neither of those keys."
            )

    def updated(self, section: str, **values: Any) -> "TrainConfig":
        """Returns a copy in which these keys of one section have other values."""
        return replace(self, **{section: replace(getattr(self, section), **values)})

    @property
    def run_path(self) -> Path:
        return Path(self.run_dir).expanduser()
