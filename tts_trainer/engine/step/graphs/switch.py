"""Whether a run replays graphs, and the notes in its folder that switch them off after a fault."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tts_trainer.engine.launch.faults import is_out_of_memory
from tts_trainer.engine.step.graphs.cache import Graphs
from tts_trainer.engine.step.graphs.recorders import CudaRecorder, EmulatedRecorder
from tts_trainer.engine.step.stepper import Stepper
from tts_trainer.errors import Stopped, TrainerError
from tts_trainer.files import write_text

logger = logging.getLogger(__name__)
PASSED_ON_A_GPU = False  # `auto` means on once tests/gpu/test_graphs.py has passed on a real one
OFF_NOTE = "graphs_off.txt"
CAPTURE_NOTE = ".capturing_on_rank_"  # exists during a capture, so it outlives only a process that died in one


@contextmanager
def replayed(stepper: Stepper, choice: bool | str, folder: Path) -> Iterator[None]:
    """Gives the stepper graphs for the block, as `trainer.graphs` chooses. All ranks enter it together."""
    on_cuda, group = stepper.replicas.devices[0].type == "cuda", stepper.group
    if not (on_cuda and PASSED_ON_A_GPU if choice == "auto" else choice):
        yield
        return

    @contextmanager
    def capturing() -> Iterator[None]:
        (note := folder / f"{CAPTURE_NOTE}{group.rank}").touch()
        try:
            yield
        finally:
            note.unlink(missing_ok=True)

    stepper.graphs = graphs = Graphs(EmulatedRecorder if choice == "emulate" else CudaRecorder, capturing)
    obstacle = None if on_cuda or choice == "emulate" else "CUDA graphs need a GPU"
    graphs.agree(group.gather(obstacle or (_earlier_fault(folder) if group.is_leader else None)))
    try:
        yield
    except Exception as error:
        device_fault = is_out_of_memory(error) or re.search("CUDA error|captur", str(error))
        suspect = graphs.capture_failed or (graphs.captures and not graphs.fallback and device_fault)
        if suspect and not isinstance(error, TrainerError | Stopped):
            summary = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
            with suppress(OSError):
                write_text(folder / OFF_NOTE, f"{summary}\nWhile this file exists, the run replays no graphs.\n")
        raise
    finally:
        stepper.graphs = None


def _earlier_fault(folder: Path) -> str | None:
    """A death during a capture may have had another cause, so it switches graphs off for one start only."""
    interrupted = list(folder.glob(f"{CAPTURE_NOTE}*"))
    for note in interrupted:
        note.unlink()
    if (note := folder / OFF_NOTE).exists():
        fault = note.read_text(encoding="utf-8", errors="replace").partition("\n")[0]
        return f"an earlier start failed with them ({fault}). To try them again, delete {note}"
    return "the last start died during a capture" if interrupted else None
