"""`trainer.compile`: torch.compile for the networks that an objective offers."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import torch

from tts_trainer.contract import Objective
from tts_trainer.engine.launch.status import Heartbeat
from tts_trainer.errors import ConfigError

logger = logging.getLogger(__name__)
VARIANTS_OF_A_FORWARD = 256  # one class serves many widths, phases and devices; past the limit it runs uncompiled


@contextmanager
def compiled(objectives: Sequence[Objective], heartbeat: Heartbeat) -> Iterator[None]:
    """In place, so that the weights keep their names. The random draws stay torch's own, and so the updates too."""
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
    """Validation and samples are too rare, and their shapes too varied, to repay a compilation."""
    return torch.compiler.set_stance("force_eager")
