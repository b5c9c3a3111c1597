"""The `data` section of the config. The defaults are in conf/data/default.yaml."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from platformdirs import user_cache_path

from tts_trainer.errors import ConfigError

LONGEST_CLIP_SECONDS = 600


@dataclass(frozen=True)
class DataSettings:
    path: str | list[str] | None
    columns: list[str] | None
    audio_root: str | None
    encoding: str | None
    speakers: list[str | int] | None
    without_speakers: list[str | int]
    validation_path: str | None
    validation_share: float
    max_validation_clips: int
    min_seconds: float
    max_seconds: float
    max_excluded: float
    loudness: float | None
    workers: Literal["auto"] | int
    cache_dir: str | None
    extra_texts: str | None
    extras: list[str]
    sampling: dict[str, Any]
    merge_speakers: bool
    accept_changes: bool
    trim_silence: float | None
    min_validation_clips: int
    denoise: bool
    keep_music: bool

    def __post_init__(self) -> None:
        paths = [self.path] if isinstance(self.path, str) else self.path
        self._require("path", paths is None or (bool(paths) and all(paths)), "a manifest, a folder or a list of them")
        self._require("speakers", self.speakers != [], "a list of names, or null for all")
        self._require("extras", all(self.extras) and len(set(self.extras)) == len(self.extras), "different names")
        self._require("validation_share", 0 < self.validation_share <= 0.5, "above 0 and at most 0.5")
        self._require("min_validation_clips", self.min_validation_clips >= 1, "at least 1")
        self._require("max_validation_clips", self.max_validation_clips >= 1, "at least 1")
        self._require("max_seconds", 0 < self.max_seconds <= LONGEST_CLIP_SECONDS, f"at most {LONGEST_CLIP_SECONDS}")
        self._require("min_seconds", 0 <= self.min_seconds < self.max_seconds, "from 0 up to data.max_seconds")
        self._require("max_excluded", 0 <= self.max_excluded <= 1, "a share from 0 to 1, such as 0.1 for 10%")
        self._require("loudness", self.loudness is None or -60 <= self.loudness < 0, "in dBFS, such as -23")
        is_margin = self.trim_silence is None or 0 <= self.trim_silence <= LONGEST_CLIP_SECONDS
        self._require("trim_silence", is_margin, "the seconds of silence to keep at each edge, such as 0.2")
        counted = isinstance(self.workers, int) and self.workers >= 0
        self._require("workers", self.workers == "auto" or counted, "auto, or a count from 0 up")
        self._require("encoding", self.encoding is None or _is_encoding(self.encoding), "a name such as cp1251")

    @property
    def paths(self) -> list[Path]:
        """The corpora. There are none for the demo corpus."""
        return [full_path(path) for path in ([self.path] if isinstance(self.path, str) else self.path or [])]

    @property
    def cache_path(self) -> Path:
        return cache_folder(self.cache_dir)

    def _require(self, key: str, holds: bool, expected: str) -> None:
        if not holds:
            raise ConfigError(f"data.{key}={getattr(self, key)} is not possible: it must be {expected}.")


def cache_folder(chosen: str | Path | None = None) -> Path:
    return full_path(chosen or os.environ.get("TTS_TRAINER_CACHE") or user_cache_path("tts_trainer", appauthor=False))


def full_path(path: str | Path) -> Path:
    """Absolute, with `~` expanded. Links are kept: a linked manifest's audio lies beside the link."""
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111 - Path's own resolve links or raise


def _is_encoding(name: str) -> bool:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        return False
    return True
