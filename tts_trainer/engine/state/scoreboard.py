"""What a run's voice scored at each step. It is a file of its own, since a step is scored after it is saved."""

import json
import logging
import math
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any

from tts_trainer.evaluation.ratings import SMALLEST_DIFFERENCE, Rating, clearly_above, figures_of, merits
from tts_trainer.evaluation.recognizer import Errors
from tts_trainer.files import write_text

logger = logging.getLogger(__name__)
FEWEST_TAKES = 4
CHANCE_FALL = 0.5  # of merit, with fewer. One sentence fell by 0.45 in naturalness while ten others rose


@dataclass
class Scoreboard:
    """Every list has an entry for each of `takes`."""

    judges: dict[str, Any] = field(default_factory=dict)  # the config's keys for them
    takes: list[list[Any]] = field(default_factory=list)  # the speaker, the text and the seed
    recordings: list[Rating] = field(default_factory=list)
    base: list[Rating] = field(default_factory=list)  # empty without a base voice
    steps: dict[int, list[Rating]] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path, last_step: int) -> "Scoreboard":
        """Leaves out the steps after `last_step`, which the run will take again."""
        try:
            stored = json.loads(path.read_bytes())
            steps = {int(step): _ratings(item) for step, item in stored["steps"].items() if int(step) <= last_step}
            recordings, base = [_ratings(stored[name]) for name in ("recordings", "base")]
            return cls(stored["judges"], stored["takes"], recordings, base, steps) if steps else cls()
        except FileNotFoundError:
            return cls()
        except (ValueError, LookupError, TypeError, AttributeError):
            names = (path.with_name(f"{path.name}.{number}.damaged") for number in count(1))
            kept = path.rename(next(name for name in names if not name.exists()))
            logger.warning("%s is not this run's scores, so they begin anew. It is now %s.", path, kept.name)
            return cls()

    def write(self, path: Path) -> None:
        contents: dict[str, Any] = {"judges": self.judges, "takes": self.takes}
        contents |= {"recordings": _entry(self.recordings), "base": _entry(self.base)}
        contents |= {"steps": {step: _entry(ratings) for step, ratings in self.steps.items()}}
        write_text(path, json.dumps(contents, indent=1, ensure_ascii=False) + "\n")

    def since(self, start: int, until: float = math.inf) -> "Standings":
        """Returns the standings of the steps after `start`."""
        steps = sorted(step for step in self.steps if start < step <= until)
        return Standings(dict(zip(steps, merits([self.steps[step] for step in steps]), strict=True)))


@dataclass(frozen=True)
class Standings:
    merits: dict[int, list[float]]  # of each clip, by step, the earliest first

    def __bool__(self) -> bool:
        return bool(self.merits)

    @property
    def last(self) -> int:
        return max(self.merits)

    @property
    def best(self) -> int:
        """The step with the highest mean, and of equals the earliest."""
        return max(self.merits, key=lambda step: fmean(self.merits[step]))

    @property
    def last_gain(self) -> int:
        """The latest step that was clearly better than the gain before it. Small gains add up."""
        gain = min(self.merits)
        for step in self.merits:
            gain = step if self.is_better(step, gain) else gain
        return gain

    @property
    def fell(self) -> bool:
        """Whether the best step is the better bet. Few clips seldom make a fall clear, so the means decide."""
        best, last = self.merits[self.best], self.merits[self.last]
        chance = SMALLEST_DIFFERENCE if len(last) >= FEWEST_TAKES else CHANCE_FALL
        return fmean(best) - fmean(last) > chance or self.is_better(self.best, self.last)

    def is_better(self, step: int, other: int) -> bool:
        return clearly_above(self.merits[step], self.merits[other])


def _entry(ratings: list[Rating]) -> dict[str, Any]:
    return {**figures_of(ratings), "clips": [asdict(rating) for rating in ratings]}


def _ratings(entry: dict[str, Any]) -> list[Rating]:
    return [Rating(**clip | {"errors": clip["errors"] and Errors(**clip["errors"])}) for clip in entry["clips"]]
