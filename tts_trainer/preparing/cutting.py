"""Choosing the pauses to cut in, and saying how doubtful each clip is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from rapidfuzz.distance import Levenshtein

from tts_trainer.preparing.parts import Part
from tts_trainer.preparing.pauses import FRAME_SECONDS, MARGINS, Phrase, Span
from tts_trainer.preparing.settings import WINDOW_SECONDS
from tts_trainer.preparing.words import Ending, letters_of, text_of

# The search takes the cheapest set of clips. A cut at a sentence's end is a gain, and leaving out speech a last resort.
CUT_COSTS = {Ending.SENTENCE: -1.5, Ending.CLAUSE: 2.0, Ending.NONE: 6.0}
WITHIN_CUE_COST, UNSURE_CUT_COST, SHORT_CLIP_COST, LEAVING_OUT_COST = 50.0, 3.0, 0.6, 1000.0
CLEAR_PAUSE, LONG_PAUSE, LONGEST_PAUSE, SHORT_CLIP = 0.25, 0.6, 2.0, 2.0  # seconds
LONGEST_TAIL = MARGINS[1] * FRAME_SECONDS
DOUBTFUL_DIFFERENCE, DOUBTFUL_CERTAINTY = 0.1, 0.5


@dataclass(frozen=True)
class Clip:
    start: float
    end: float
    text: str
    doubt: float = 0.0  # from 0 to 1
    note: str = ""  # why it is doubtful, or left out
    left_out: bool = False
    heard: str = ""  # if it is doubtful beside the user's text
    unsure: str = ""  # the word that the recogniser doubted
    speaker: str | int = ""


def windows_of(phrases: Sequence[Phrase]) -> Iterator[Sequence[Phrase]]:
    """Yields stretches for the recogniser, each of which ends at its longest pause."""
    first = 0
    while first < len(phrases):
        best, last, begin = (False, -1.0, first + 1), first + 1, phrases[first].lead
        while last <= len(phrases) and phrases[last - 1].tail - begin <= WINDOW_SECONDS[1]:
            pause = phrases[last].start - phrases[last - 1].end if last < len(phrases) else float("inf")
            best = max(
                best, (phrases[last - 1].tail - begin >= WINDOW_SECONDS[0] or pause > LONGEST_PAUSE, pause, last)
            )
            last += 1
        yield phrases[first : best[2]]
        first = best[2]


def cut(parts: Sequence[Part], shortest: float, longest: float, fixed: Sequence[Span] = ()) -> list[Clip]:
    """Returns clips that hold every part once. Those that cannot be trained on are marked as left out.

    The parts within each `fixed` span of seconds are one clip, whatever its length.
    """

    def span_of(part: Part) -> Span | None:
        return next((span for span in fixed if span[0] < part.phrase.end and part.phrase.start < span[1]), None)

    clips: list[Clip] = []
    for span, run in groupby(parts, span_of):
        group = list(run)
        if span:
            if 0 <= span[1] - (last := group[-1]).phrase.end < LONGEST_TAIL:  # a turn ends sooner than other clips
                group[-1] = replace(last, phrase=replace(last.phrase, tail=span[1]))
            clips.append(_clip(group, next(filter(None, (part.left_out for part in group)), "")))
        else:
            clips += _cut_freely(group, shortest, longest)
    return clips


def _cut_freely(parts: Sequence[Part], shortest: float, longest: float) -> list[Clip]:
    clips: list[Clip] = []
    for (reason, _), run in groupby(parts, lambda part: (part.left_out, part.speaker)):
        for group in _cheapest_groups(list(run), shortest, longest):
            seconds = _seconds(group)
            if seconds > longest:
                clips.append(_clip(group, f"It lasts {seconds:.1f} s, with no pause to cut at."))
            else:
                too_short = f"It lasts {seconds:.1f} s, and cannot join a neighbour." * (seconds < shortest)
                clips.append(_clip(group, reason or too_short))
    return clips


def _cheapest_groups(parts: Sequence[Part], shortest: float, longest: float) -> list[Sequence[Part]]:
    best = [(0.0, 0)]  # for each number of parts: the cost, and where the last clip begins
    for last in range(1, len(parts) + 1):
        options, pauses = [(best[last - 1][0] + LEAVING_OUT_COST, last - 1)], 0.0
        for first in reversed(range(last)):
            if first < last - 1:
                pause = parts[first + 1].phrase.start - parts[first].phrase.end
                pauses += WITHIN_CUE_COST if pause > LONGEST_PAUSE else 5 * max(0, pause - LONG_PAUSE)
            if (seconds := _seconds(parts[first:last])) > longest:
                break
            if seconds >= shortest:
                options.append((best[first][0] + pauses + SHORT_CLIP_COST * (seconds < SHORT_CLIP), first))
        cost, first = min(options)
        best.append((cost + (_cut_cost(parts[last - 1], parts[last]) if last < len(parts) else 0), first))
    groups, last = [], len(parts)
    while last:
        groups.append(parts[best[last][1] : last])
        last = best[last][1]
    return groups[::-1]


def _cut_cost(before: Part, after: Part) -> float:
    ending = before.words[-1].ending if before.words else Ending.NONE
    brevity = max(0, 1 - (after.phrase.start - before.phrase.end) / CLEAR_PAUSE)
    cost = CUT_COSTS[ending] + (4 if ending else 12) * brevity + WITHIN_CUE_COST * before.within_cue
    if before.heard and after.heard:
        ends_agree = letters_of(before.heard)[-2:] == letters_of(before.words)[-2:]
        cost += UNSURE_CUT_COST * (not ends_agree and letters_of(after.heard)[:2] != letters_of(after.words)[:2])
    return cost


def _seconds(parts: Sequence[Part]) -> float:
    return parts[-1].phrase.tail - parts[0].phrase.lead


def _clip(parts: Sequence[Part], left_out: str) -> Clip:
    words = [word for part in parts for word in part.words]
    heard = [word for part in parts for word in part.heard or ()]
    doubts = [(0.5, doubt) for part in parts for doubt in part.doubts]
    if heard and (share := Levenshtein.normalized_distance(*map(letters_of, (heard, words)))) >= DOUBTFUL_DIFFERENCE:
        doubts.append((share, "The recogniser heard other words."))
    unsure = min(parts, key=lambda part: part.certainty)
    if is_unsure := unsure.certainty < DOUBTFUL_CERTAINTY and not left_out:
        doubts.append((1 - unsure.certainty, "The recogniser was unsure of a word."))
    doubt = 1.0 if left_out else max((level for level, _ in doubts), default=0.0)
    note = " ".join(dict.fromkeys(filter(None, [left_out, *(reason for _, reason in doubts)])))
    facts = text_of(words), round(doubt, 3), note, bool(left_out), text_of(heard) * (doubt > 0)
    return Clip(parts[0].phrase.lead, parts[-1].phrase.tail, *facts, unsure.unsure * is_unsure, parts[0].speaker)
