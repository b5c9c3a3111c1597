"""The user's Lightning callbacks: building them from the config, and refusing those that cannot work here."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from lightning.pytorch import Callback
from lightning.pytorch import callbacks as stock
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from tts_trainer.build import TARGET, build, import_class
from tts_trainer.config.settings import TrainConfig
from tts_trainer.engine.loop.strategy import is_plain
from tts_trainer.errors import ConfigError

logger = logging.getLogger(__name__)
METRIC_PREFIXES = ("loss/", "statistic/", "gradient_norm/", "validation/")
EPOCH_HOOKS = {"on_train_epoch_start", "on_train_epoch_end"}
UNCALLED_PREFIXES = ("on_test_", "on_predict_", "on_sanity_check_")
ONE_EPOCH = "the whole run is one epoch to Lightning"
INSTEAD: dict[type, str] = {
    stock.Checkpoint: "The run saves itself: set checkpoint.every_steps, .every_minutes and .keep.",
    stock.ProgressBar: "The run shows its own progress: set log.every_steps.",
    stock.GradientAccumulationScheduler: "A step sums its shards' gradients: set batch.shards.",
    stock.BatchSizeFinder: "Set batch.seconds=auto.",
    stock.LearningRateFinder: "Compare short runs over optimizer.lr.",
    stock.StochasticWeightAveraging: "Set trainer.average_decay.",
    stock.WeightAveraging: "Set trainer.average_decay.",
    stock.BaseFinetuning: "Set optimizer.frozen, or call requires_grad_ from on_train_batch_start.",
    stock.ModelPruning: "It renames weights, which checkpoints hold by name. Prune the saved voice.",
    stock.SpikeDetection: "Set optimizer.clip_norm and trainer.max_skips.",
    stock.ThroughputMonitor: "The loggers already get throughput/steps_per_second and /audio_seconds_per_second.",
    stock.BasePredictionWriter: "Use the verb synthesize.",
}


def require_workable(config: TrainConfig, given: Sequence[Callback] = ()) -> None:
    """Finds the mistakes in `callbacks` and `logger` before any slow work."""
    build_callbacks(config, given)
    for name, spec in config.logger.items():
        if spec is not None:
            configured_class(spec, f"logger.{name}", Logger)


def build_callbacks(config: TrainConfig, given: Sequence[Callback] = ()) -> list[Callback]:
    """The config's callbacks, then the `given` ones."""
    callbacks = []
    for name, spec in config.callbacks.items():
        if spec is not None:
            _refuse_kind(configured_class(spec, f"callbacks.{name}", Callback))
            callbacks.append(construct(spec, f"callbacks.{name}", {}))
    callbacks += given
    for callback in callbacks:
        _refuse_kind(type(callback))
        if reason := _reason_it_cannot_work(callback, callbacks, config):
            raise ConfigError(f"The callback {type(callback).__name__} cannot work here. {reason}")
    return callbacks


def warn_of_unused_hooks(callbacks: Sequence[Callback]) -> None:
    for callback in callbacks:
        if not _is_stock(callback) and (hooks := sorted(overridden_hooks(callback) & EPOCH_HOOKS)):
            logger.warning(
                "%s has %s, which will run once: %s.", type(callback).__name__, " and ".join(hooks), ONE_EPOCH
            )


def overridden_hooks(callback: Callback) -> set[str]:
    names = [name for name in vars(Callback) if name.startswith("on_") or name in ("setup", "teardown")]
    return {name for name in names if getattr(getattr(callback, name), "__func__", None) is not vars(Callback)[name]}


def configured_class(spec: Mapping[str, Any], where: str, base: type) -> type:
    if TARGET not in spec:
        raise ConfigError(f"{where} lacks a class. Add +{where}.{TARGET}=package.Class.")
    kind = import_class(str(spec[TARGET]))
    if not issubclass(kind, base):
        raise ConfigError(f"{where}.{TARGET} must name a {base.__name__} of lightning.pytorch, not {spec[TARGET]}.")
    return kind


def construct(spec: Mapping[str, Any], where: str, facts: Mapping[str, Any]) -> Any:
    try:
        return build(spec, where, facts)
    except (MisconfigurationException, ModuleNotFoundError, TypeError) as error:
        raise ConfigError(f"In {where}: {error}") from error


def _refuse_kind(kind: type) -> None:
    for refused, instead in INSTEAD.items():
        if issubclass(kind, refused):
            raise ConfigError(f"The callback {kind.__name__} cannot work here. {instead}")


def _reason_it_cannot_work(callback: Callback, everyone: Sequence[Callback], config: TrainConfig) -> str | None:
    hooks = overridden_hooks(callback)
    if hooks and all(name in EPOCH_HOOKS or name.startswith(UNCALLED_PREFIXES) for name in hooks):
        return (
            f"It has only {', '.join(sorted(hooks))}: {ONE_EPOCH}, with no test, prediction or sanity check. Use "
            "on_train_batch_end with trainer.global_step, or on_validation_end with trainer.validate_every_steps."
        )
    interval = getattr(callback, "logging_interval", getattr(callback, "_interval", None))
    if interval == "epoch" or getattr(callback, "_check_on_train_epoch_end", False):
        return f"It is set to act at each epoch, and {ONE_EPOCH}. Leave its interval at the default."
    if not is_plain(callback.state_dict()):
        return "Its state_dict must hold only tensors, numbers, text, lists and dicts, as checkpoints do."
    if callback.state_dict() and sum(other.state_key == callback.state_key for other in everyone) > 1:
        return f"Another one saves its state as {callback.state_key} too. Keep one, or give each its own state_key."
    if isinstance(callback, stock.LearningRateMonitor | stock.DeviceStatsMonitor) and not any(config.logger.values()):
        return "It needs a logger, such as logger=csv."
    if (
        isinstance(callback, stock.EarlyStopping)
        and not callback.monitor.startswith((*METRIC_PREFIXES, "lr-"))
        and all(map(_is_stock, everyone))
    ):
        return f"Nothing logs {callback.monitor!r}. Monitor one of the run's figures, such as validation/mel."
    return None


def _is_stock(callback: Callback) -> bool:
    return type(callback).__module__.startswith("lightning.") and not isinstance(callback, stock.LambdaCallback)
