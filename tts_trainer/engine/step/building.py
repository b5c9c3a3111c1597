"""Builds a run's step plan and stepper from its settings, and applies the faster layers and `torch.compile`.

`nn.cpu` and `nn.gpu` change how activations lie in memory. `auto` keeps that from other people's code, which may call
`view` on them.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import nn

from tts_trainer.config.settings import TrainConfig
from tts_trainer.contract import Objective
from tts_trainer.data.corpus import Corpus
from tts_trainer.data.plan import StepPlan
from tts_trainer.engine.devices.group import Group
from tts_trainer.engine.devices.hardware import Precision
from tts_trainer.engine.launch.status import Heartbeat
from tts_trainer.engine.step.optim import Timeline, WeightAverage, build_optimizers
from tts_trainer.engine.step.replicas import Replicas
from tts_trainer.engine.step.stepper import Stepper
from tts_trainer.errors import ConfigError
from tts_trainer.nn.cpu import cpu_kernels
from tts_trainer.nn.gpu import GpuLayers

logger = logging.getLogger(__name__)
SEARCH_FROM_STEPS = 20_000  # VITS makes cuDNN search about 7,300 times at each start, which a short run cannot repay
KNOWN_PACKAGES = ("tts_trainer", "torch", "torchaudio", "transformers", "einops")
VARIANTS_OF_A_FORWARD = 256  # one class serves many widths, phases and devices; past the limit it runs uncompiled


def plan_steps(config: TrainConfig, corpus: Corpus) -> StepPlan:
    """Plans each step's shards. Until a first start has chosen the batch, a step is one clip."""
    seconds, shards, splits = config.batch.seconds, config.batch.shards, config.batch.splits
    seconds, shards = 1e-3 if seconds == "auto" else seconds, 1 if shards == "auto" else shards
    return StepPlan(corpus.train, seed=config.seed, shard_seconds=seconds, shards=shards, splits=splits)


def build_replicas(config: TrainConfig, objective: Objective, corpus: Corpus, devices: list[torch.device]) -> Replicas:
    tables = {"symbol_count": len(corpus.tokenizer.symbols), "speaker_count": max(1, len(corpus.speakers))}
    return Replicas(objective, devices, Precision(str(config.trainer.precision)), tables)


def build_stepper(config: TrainConfig, replicas: Replicas, group: Group, trial: bool = False) -> Stepper:
    """Builds the optimisers and the schedule. A `trial` stepper has no loss scale, so that its first update counts."""
    objective, trainer = replicas.primary, config.trainer
    steps = trainer.max_steps if trainer.schedule_steps == "auto" else trainer.schedule_steps
    if replicas.devices[0].type != "cpu" and not replicas.gpu_layers:
        replicas.gpu_layers = chosen_gpu_layers(config.trainer.gpu_layers, replicas.objectives)
    optimizers = build_optimizers(objective, config.optimizer, "fp32" if trial else replicas.precision.name)
    timeline = Timeline(objective.phases(), config.schedule, steps, trainer.replans)
    average = WeightAverage(objective.model, decay) if (decay := config.trainer.average_decay) else None
    # A search takes whatever memory is free, which would mislead a trial, and its choice varies from start to start.
    search = objective.limits().pad_to_class and steps >= SEARCH_FROM_STEPS and not trial and not trainer.deterministic
    return Stepper(replicas, optimizers, group, timeline, config.seed, config.optimizer.frozen, average, search)


def chosen_kernels(choice: bool | str, objective: nn.Module, *replicas: nn.Module) -> AbstractContextManager[None]:
    """Returns the block within which `objective` and its other `replicas` train on a CPU."""
    if choice == "auto" and (stranger := _foreign_code(objective)):
        logger.info(
            "The faster CPU layers are off, since %s may not expect their memory layout. So this run is slower than "
            "one without it, and rounds differently. trainer.cpu_kernels=true turns them on.",
            stranger,
        )
        return nullcontext()
    return cpu_kernels(objective, *replicas) if choice else nullcontext()


def chosen_gpu_layers(choice: bool | str, objectives: Sequence[nn.Module]) -> dict[nn.Module, GpuLayers]:
    """Returns the layers for each replica on a GPU, or none."""
    stranger = _foreign_code(objectives[0]) if choice == "auto" else None
    if stranger:
        logger.info(
            "Convolutions stay channels-first, since %s may not expect another layout. So this run may be slower "
            "than one without it. trainer.gpu_layers=true changes them anyway.",
            stranger,
        )
    return {objective: GpuLayers(objective, channels_last=not stranger) for objective in objectives if choice}


def _foreign_code(network: nn.Module) -> str | None:
    """Describes the first class from outside the known packages, or the first forward hook."""
    for module in network.modules():
        for kind in type(module).__mro__:  # a parametrisation hides the class behind one of torch's
            if issubclass(kind, nn.Module) and kind.__module__.partition(".")[0] not in KNOWN_PACKAGES:
                return f"the class {kind.__name__}"
        if module._forward_hooks or module._forward_pre_hooks:
            return f"a hook on {type(module).__name__}"
    return None


@contextmanager
def compiled(objectives: Sequence[Objective], heartbeat: Heartbeat) -> Iterator[None]:
    """Compiles the objectives' networks in place, so that the weights keep their names. Random draws do not change."""
    from torch._dynamo.exc import TorchDynamoException

    modules = [module for objective in objectives for module in objective.compilable()]
    if not modules:
        raise ConfigError("trainer.compile has nothing to compile: this objective's `compilable` names no network.")
    for module in modules:
        module.compile(dynamic=True, options={"fallback_random": True})
    logger.info("Compiling %d networks. The first steps of each phase will take minutes.", len(modules))
    limit, torch._dynamo.config.recompile_limit = torch._dynamo.config.recompile_limit, VARIANTS_OF_A_FORWARD

    def beat(_: object) -> None:
        heartbeat.beat()  # a step that compiles many networks is not a stalled one

    torch._dynamo.on_compile_start(beat)
    try:
        yield
    except TorchDynamoException as error:
        raise ConfigError(
            f"torch.compile failed: {str(error).strip().splitlines()[0]}\nIt needs a C++ compiler, and on a GPU "
            "Triton. With trainer.compile=false the same run goes on without it."
        ) from error
    finally:
        torch._dynamo.callback_handler.remove_start_callback(beat)
        torch._dynamo.config.recompile_limit = limit


def uncompiled() -> AbstractContextManager[object]:
    """Turns compilation off for validation and samples, which are too rare and too varied in shape to repay it."""
    return torch.compiler.set_stance("force_eager")
