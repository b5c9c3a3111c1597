"""`cache`: list each corpus's share of the cache, and remove what no run needs."""

import json
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tts_trainer.data.folder import ABOUT, CORPORA, exclusive, remove_replaced_indexes, users
from tts_trainer.data.settings import cache_folder
from tts_trainer.errors import UserError, suggest

logger = logging.getLogger(__name__)

UNNEEDED = "unneeded"
_OWN_FILE = re.compile(
    r"\.?[0-9a-f]{24}\.(pack|keys|index|json|html|user)(\.\w+\.partial)?|(check|\w+-\d+-of-\d+)\.lock|\w*-\w{12}\.lender"
)


def cache(config: Mapping[str, Any]) -> None:
    root, remove = cache_folder(config["data"]["cache_dir"]), config["remove"]
    if not (folders := [path.parent for path in sorted(root.glob(f"{CORPORA}/*/{ABOUT}"))]):
        logger.info("The cache in %s holds no corpus.", root)
        return
    if remove not in (None, UNNEEDED, *(names := [folder.name for folder in folders])):
        raise UserError(f"remove={remove} is not in the cache. {suggest(str(remove), [UNNEEDED, *names])}")
    with exclusive(root / CORPORA):  # no run starts meanwhile
        busy, runs = {folder for folder in folders if users(folder)}, _runs(root)
        kept = busy | {folder for folder in folders if runs[folder.name]}
        if remove in names:
            if (chosen := root / CORPORA / remove) in busy:
                raise UserError(f"A running command uses {remove}. Stop it first.")
            kept = {*folders} - {chosen}
        logger.info("The cache in %s holds:", root)
        for folder in folders:
            borrowers = sorted(other.name for other in kept if (other / f"{folder.name}.lender").exists())
            reasons = ["in use"] * (folder in busy) + [f"needed by the run {run}" for run in runs[folder.name]]
            reasons += [f"holds audio of {name}" for name in borrowers]
            before = _size(folder)
            if remove and folder not in kept and not borrowers:
                _remove(folder)
            elif remove == UNNEEDED and folder not in busy:
                remove_replaced_indexes(folder)
            state = ", ".join(reasons) or "no run needs it"
            freed = f"; {(before - _size(folder)) / 1e6:,.1f} MB removed" if remove in (UNNEEDED, folder.name) else ""
            logger.info("%12s MB  %s: %s%s", f"{before / 1e6:,.1f}", folder.name, state, freed)
            with suppress(OSError, ValueError):
                logger.info("%17s%s", "", json.loads((folder / ABOUT).read_bytes()))
    if not remove:
        logger.info("Add remove=%s for those that no run needs, or remove=NAME for one.", UNNEEDED)


def _runs(root: Path) -> dict[str, list[str]]:
    """Returns the runs that still exist, by the name of the folder that each last trained from."""
    runs = defaultdict(list)
    for note in sorted(root.glob(f"{CORPORA}/*.run")):
        with suppress(FileNotFoundError, NotADirectoryError, ValueError):
            run, name = json.loads(note.read_bytes())
            with suppress(PermissionError):  # another user's run
                Path(run).stat()
            runs[name].append(run)
    return runs


def _own_files(folder: Path) -> Iterator[Path]:
    """Links are not followed, and a file that the trainer would not have written is not yielded."""
    for parent, _, names in os.walk(folder):
        yield from (Path(parent, name) for name in names if _OWN_FILE.fullmatch(name))


def _size(folder: Path) -> int:
    total = 0
    for file in _own_files(folder):
        with suppress(FileNotFoundError):  # a check is at work there
            total += file.lstat().st_size
    return total


def _remove(folder: Path) -> None:
    try:
        for file in [*_own_files(folder), folder / ABOUT]:
            file.unlink()
    except OSError as error:
        logger.warning("%s is kept: %s.", error.filename, error.strerror)
    for parent, _, _ in os.walk(folder, topdown=False):
        with suppress(OSError):  # it holds something else
            Path(parent).rmdir()
