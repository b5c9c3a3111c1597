"""The keys of `prepare`. conf/verbs/prepare.yaml explains them."""

import codecs
from dataclasses import dataclass

WINDOW_SECONDS = (10.0, 24.0)  # the recogniser hears this much at a time


@dataclass
class PrepareSettings:
    source: str | None
    out: str | None
    language: str | None
    speaker: str | None
    speaker_folders: bool
    speaker_count: int | None
    keep_music: bool
    track: int | None
    min_seconds: float
    max_seconds: float
    encoding: str | None
    recognizer: str | None
    device: str

    def __post_init__(self) -> None:
        if not 0 < self.min_seconds < self.max_seconds <= WINDOW_SECONDS[1]:
            raise ValueError(f"min_seconds must lie between 0 and max_seconds, which is at most {WINDOW_SECONDS[1]:g}")
        for key in ("speaker_count", "track"):
            if getattr(self, key) is not None and getattr(self, key) < 1:
                raise ValueError(f"{key} must be at least 1, or null")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"encoding={self.encoding} is unknown. Give one such as cp1252 or shift_jis") from None
