"""Loading the heavy dependencies: quickly, and with a plain message when torch and torchaudio do not match."""

import gc
from importlib import import_module, metadata
from types import ModuleType

from tts_trainer.errors import UserError


def installed_version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "(not installed)"


def preload(module: str) -> None:
    """Import without the garbage collector, whose passes over new modules take about a fifth of the time."""
    gc.disable()
    try:
        require_torch_pair()
        import_module(module)
    finally:
        gc.freeze()
        gc.enable()


def require_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise UserError(f'This needs {module}. In the project\'s folder, run: pip install ".[{extra}]"') from error


def require_torch_pair() -> None:
    try:
        import_module("torchaudio")
    except (ImportError, OSError, RuntimeError) as error:
        cause = next(iter(str(error).splitlines()), type(error).__name__)
        raise UserError(
            f"torchaudio {installed_version('torchaudio')} does not load beside torch {installed_version('torch')} "
            f"({cause}). Install both from one source: pip install --force-reinstall torch torchaudio"
        ) from error
