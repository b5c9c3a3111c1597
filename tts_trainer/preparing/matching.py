"""Which words of a text each phrase holds, given what the recogniser heard in it.

Runs of letters that both share give the likely places. Among those, a search finds the cheapest account of the
recording: each phrase reads the next words or is a remark, and the words between two phrases may go unread.
Costs and distances are in letters of English. `scale` converts them for a script that takes fewer letters a second.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from tts_trainer.preparing.words import Ending, Word

LETTERS_A_SECOND = 13
RUN_LETTERS, SLACK_LETTERS = 8, 16
PAUSE_COSTS = {Ending.NONE: 3.0, Ending.CLAUSE: 1.0, Ending.SENTENCE: 0.0}
# To begin, and for each letter. So a phrase that differs in over 60% of its letters is not a reading of the text.
REMARK_COSTS, UNREAD_COSTS, UNREAD_LINES_COSTS = (3.0, 0.45), (4.0, 0.15), (0.5, 0.15)
LATER_TAKE = 1e-6  # of two equal readings, the second was meant
ACCOUNTS_KEPT, RUNS_TRIED = 30, 4


class _Account(NamedTuple):
    cost: float
    read: range | None = None  # by the latest phrase
    earlier: "_Account | None" = None


def match_text(heard: Sequence[str], words: Sequence[Word], scale: float) -> list[range | None]:
    """Returns the indices of the words in each phrase, or None for a remark. `heard` has each phrase's letters."""
    text = _Text(words, scale)
    accounts = {0: _Account(0.0)}  # the cheapest that ends before each word
    for number, (letters, places) in enumerate(zip(heard, text.likely_places(heard), strict=True)):
        remark = REMARK_COSTS[0] * scale + REMARK_COSTS[1] * len(letters)
        following = {end: _Account(account.cost + remark, None, account) for end, account in accounts.items()}
        places = [*places, text.offsets[next(iter(accounts))]]
        ends = sorted({end for place in places for end in text.near(place + len(letters), len(letters))})
        for first in sorted({first for place in places for first in text.near(place)}):
            ways = [(account.cost + text.unread(end, first), end) for end, account in accounts.items() if end <= first]
            if not (ways and letters):
                continue
            before, end = min(ways)
            for last in ends[bisect_right(ends, first) :]:
                cost = before + text.reading(first, last, letters) - LATER_TAKE * number
                if last not in following or cost < following[last].cost:
                    following[last] = _Account(cost, range(first, last), accounts[end])
        ranked = sorted(following, key=lambda end: following[end].cost - UNREAD_COSTS[1] * text.offsets[end])
        accounts = {end: following[end] for end in ranked[:ACCOUNTS_KEPT]}

    best, read = accounts[min(accounts, key=lambda end: accounts[end].cost + text.unread(end, len(words)))], []
    while best.earlier:
        read.append(best.read)
        best = best.earlier
    return read[::-1]


def largest_departure(heard: str, written: str) -> int:
    """Returns the most letters that one has in a row and the other lacks. A misheard word has about as many."""
    shared = [block for block in Levenshtein.opcodes(heard, written).as_matching_blocks() if block.size >= 3]
    shifts = [0, *(block.a - block.b for block in shared), len(heard) - len(written)]
    return max(abs(after - before) for before, after in pairwise(shifts))


class _Text:
    def __init__(self, words: Sequence[Word], scale: float) -> None:
        self.words, self.scale = words, scale
        self.letters = "".join(word.letters for word in words)
        self.offsets = list(accumulate((len(word.letters) for word in words), initial=0))

    def likely_places(self, heard: Sequence[str]) -> Iterator[list[int]]:
        """Yields the letters at which each phrase would begin, by the runs in it and the nearest on either side."""
        size = max(3, round(RUN_LETTERS * self.scale))
        runs = ([hash(text[at : at + size]) for at in range(len(text))] for text in ("".join(heard), self.letters))
        shared = Levenshtein.opcodes(*runs).as_matching_blocks()
        starts = [block.a for block in shared]
        for start, end in pairwise(accumulate(map(len, heard), initial=0)):
            first, last = max(0, bisect_right(starts, start) - 1), bisect_left(starts, end)
            longest = sorted(shared[first:last], key=lambda block: -block.size)[:RUNS_TRIED]
            around = [*shared[first : first + 1], *shared[last : last + 1]]
            yield [start + block.b - block.a for block in (*longest, *around)]

    def near(self, place: int, beyond: int = 0) -> range:
        """The words that begin near a letter, which was reckoned over `beyond` letters."""
        slack = SLACK_LETTERS * self.scale + beyond / 8
        return range(bisect_left(self.offsets, place - slack), bisect_right(self.offsets, place + slack))

    def reading(self, first: int, last: int, heard: str) -> float:
        written = self.letters[self.offsets[first] : self.offsets[last]]
        if len(written) > 3 * len(heard) + 2 * SLACK_LETTERS:
            return len(written)
        return Levenshtein.distance(heard, written) + self._pause(last)

    def unread(self, first: int, last: int) -> float:
        if first == last:
            return 0.0
        whole_lines = all(end in (0, len(self.words)) or "\n" in self.words[end - 1].text for end in (first, last))
        start, each = UNREAD_LINES_COSTS if whole_lines else UNREAD_COSTS
        return start * self.scale + each * (self.offsets[last] - self.offsets[first]) + self._pause(last)

    def _pause(self, before: int) -> float:
        return PAUSE_COSTS[self.words[before - 1].ending] * self.scale if before < len(self.words) else 0.0
