"""`trainer.cpu_kernels`: whether a run on a CPU trains with `tts_trainer.nn.cpu`."""

import logging
from contextlib import AbstractContextManager, nullcontext

from torch import nn

from tts_trainer.nn.cpu import cpu_kernels

logger = logging.getLogger(__name__)
KNOWN_PACKAGES = ("tts_trainer", "torch", "torchaudio", "transformers", "einops")


def chosen_kernels(choice: bool | str, objective: nn.Module) -> AbstractContextManager[None]:
    """`auto` keeps them from other people's code, which may take a convolution's output to be contiguous."""
    if choice == "auto" and (stranger := next(filter(None, map(_strange_code, objective.modules())), None)):
        logger.info("Using torch's convolutions, since %s may need them. See trainer.cpu_kernels.", stranger)
        return nullcontext()
    return cpu_kernels() if choice else nullcontext()


def _strange_code(module: nn.Module) -> str | None:
    for kind in type(module).__mro__:  # a parametrisation hides the class behind one of torch's
        if issubclass(kind, nn.Module) and kind.__module__.partition(".")[0] not in KNOWN_PACKAGES:
            return f"the class {kind.__name__}"
    return f"a hook on {type(module).__name__}" if module._forward_hooks else None
