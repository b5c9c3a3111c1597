"""The names within a corpus that `prepare` made."""

from pathlib import Path

LIST, PAGE, CLIPS = "metadata.csv", "proofread.html", "clips"
WORK_FOLDER = ".prepare"  # what a later command resumes from, and the list as it was written


def is_prepared(folder: Path) -> bool:
    return (folder / WORK_FOLDER).is_dir()


def was_edited(file: Path) -> bool:
    """Whether this is the list, and someone has changed it."""
    if file.name != LIST or not file.exists():
        return False
    as_written = file.parent / WORK_FOLDER / LIST
    return not (as_written.exists() and as_written.read_bytes() == file.read_bytes())
