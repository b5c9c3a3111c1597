"""What the judges make of clips: means with their uncertainty, and whether one voice is clearly better than another."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from scipy.special import stdtr, stdtrit

from tts_trainer.evaluation.recognizer import Errors

# A clip's merit, in points of naturalness. 0.1 of it is worth 0.02 of likeness, or 2% of the characters.
WEIGHTS = {"naturalness": 1.0, "likeness": 5.0, "errors": -5.0}
SMALLEST_DIFFERENCE = 0.05  # of merit. Less is a tie, however sure it is
FIGURES = {  # with their names and formats
    "naturalness": ("Naturalness", "{:.2f}"),
    "dnsmos": ("DNSMOS", "{:.2f}"),
    "likeness": ("Likeness", "{:.3f}"),
    "word_error_rate": ("Word errors", "{:.1%}"),
    "character_error_rate": ("Character errors", "{:.1%}"),
}
MEASUREMENTS = {  # likewise, of the figures that need no judge and have no margin
    "mel_cepstral_distortion_db": ("MCD, dB", "{:.2f}"),
    "pitch_error_cents": ("Pitch error, cents", "{:.0f}"),
    "median_pitch_hz": ("Pitch, Hz", "{:.0f}"),
    "real_time_factor": ("RTF", "{:.3f}"),
}
MARGIN = "_margin"  # ends the key of a figure's uncertainty
Portion = tuple[float, int]  # a clip's amount and its size, such as its wrong words and all its words


@dataclass(frozen=True)
class Rating:
    """Of one clip. None where a judge is missing."""

    naturalness: float | None = None
    likeness: float | None = None
    heard: str | None = None
    errors: Errors | None = None
    dnsmos: float | None = None  # a second opinion on naturalness, which has no part in the merit

    def portions(self) -> dict[str, Portion]:
        """Returns what the clip adds to each of the `FIGURES` that it was scored on."""
        means = {"naturalness": self.naturalness, "dnsmos": self.dnsmos, "likeness": self.likeness}
        found: dict[str, Portion] = {name: (value, 1) for name, value in means.items() if value is not None}
        if self.errors:
            found["word_error_rate"] = self.errors.wrong_words, self.errors.words
            found["character_error_rate"] = self.errors.wrong_characters, self.errors.characters
        return found

    def measure(self, name: str) -> float | None:
        if name == "errors":
            return min(1.0, self.errors.character_rate) if self.errors else None  # a recogniser that loops counts once
        return getattr(self, name)


Ratings = Sequence[Rating]


def margin(values: Sequence[float]) -> float | None:
    """Returns half the width of the 95% confidence interval of their mean, or None for fewer than two."""
    count = len(values)
    return float(stdtrit(count - 1, 0.975)) * stdev(values) / math.sqrt(count) if count > 1 else None


def _ratio(portions: Sequence[Portion]) -> tuple[float, list[float]]:
    """Returns the summed amounts over the summed sizes, and each clip's deviation from that, by the delta method."""
    whole = max(1, sum(size for _, size in portions))
    ratio = sum(amount for amount, _ in portions) / whole
    return ratio, [(amount - ratio * size) * len(portions) / whole for amount, size in portions]


def figures_of(ratings: Ratings) -> dict[str, float | None]:
    """Each of `FIGURES`, and its margin. An error rate weighs each clip by its length."""
    figures: dict[str, float | None] = {}
    for name in FIGURES:
        mean, deviations = _ratio([own[name] for own in map(Rating.portions, ratings) if name in own])
        figures[name], figures[name + MARGIN] = mean if deviations else None, margin(deviations)
    return figures


def paired_test(first: Sequence[Portion], second: Sequence[Portion]) -> dict[str, float | None]:
    """Returns the first voice's figure less the second's on the same clips, its margin, and a two-sided t-test's p."""
    (own, own_deviations), (other, other_deviations) = _ratio(first), _ratio(second)
    deviations, p = [a - b for a, b in zip(own_deviations, other_deviations, strict=True)], None
    if (count := len(deviations)) > 1:
        error = stdev(deviations) / math.sqrt(count)
        p = 2 * float(stdtr(count - 1, -abs(own - other) / error)) if error else float(own == other)
    return {"difference": own - other, "margin": margin(deviations), "p": p}


def shown(figures: Mapping[str, float | None], name: str) -> str:
    """Such as `3.81 ± 0.12`, or a dash for a missing figure."""
    _, form = (FIGURES | MEASUREMENTS)[name]
    known = [form.format(figures[key]) for key in (name, name + MARGIN) if figures.get(key) is not None]
    return " ± ".join(known) or "-"


def in_words(ratings: Ratings) -> str:
    figures = figures_of(ratings)
    known = [name for name in FIGURES if figures[name] is not None]
    return ", ".join(f"{FIGURES[name][0].lower()} {shown(figures, name)}" for name in known)


def merits(voices: Sequence[Ratings]) -> list[list[float]]:
    """For voices that said the same sentences, each clip's merit, from the measures that all of them have for it."""
    by_clip = []
    for ratings in zip(*voices, strict=True):
        totals = [0.0] * len(ratings)
        for name, weight in WEIGHTS.items():
            values = [value for rating in ratings if (value := rating.measure(name)) is not None]
            if len(values) == len(ratings):
                totals = [total + weight * value for total, value in zip(totals, values, strict=True)]
        by_clip.append(totals)
    return [[totals[index] for totals in by_clip] for index in range(len(voices))]


def clearly_above(first: Sequence[float], second: Sequence[float], least: float = SMALLEST_DIFFERENCE) -> bool:
    """Compares clip by clip, since some sentences are harder than others for every voice."""
    gains = [own - other for own, other in zip(first, second, strict=True)]
    uncertainty = margin(gains)
    return uncertainty is not None and fmean(gains) > max(uncertainty, least)


def places(voices: Sequence[Sequence[float]]) -> list[int]:
    """From 1, by merit. A voice shares the place of the best one that is not clearly above it."""
    order, found = sorted(range(len(voices)), key=lambda index: -fmean(voices[index])), {}
    leader = 0
    for position, index in enumerate(order):
        if clearly_above(voices[order[leader]], voices[index]):
            leader = position
        found[index] = leader + 1
    return [found[index] for index in range(len(voices))]
