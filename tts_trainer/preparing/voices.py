"""Who speaks in each phrase of a recording, and where music plays.

Long windows of speech are clustered by their speaker embeddings. If that gives several voices, short windows are
decoded as a sequence of turns, which also finds a change of speaker that no pause marks. Music is decoded alike.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tts_trainer.evaluation.strangers import WINDOW_SECONDS, find_voices
from tts_trainer.preparing.parts import TWO_SPEAKERS, Part
from tts_trainer.preparing.pauses import FRAME_SECONDS, Phrase, Span
from tts_trainer.speaking.embeddings import unit

UNSURE = -1  # in place of a voice: a phrase holds two, or lies between two turns and could belong to either
SHORTEST_CLUSTERED, SHORT_WINDOW, SHORT_STRIDE, SHORTEST_PIECE = 1.0, 0.8, 0.4, 0.2  # seconds
LONGEST_CLOSURE, STRAY_SOUND = 0.2, 0.3  # seconds
DIP = 10 ** (-25 / 10)  # of a phrase's mean power; a speaker may change in two frames below this
# In seconds of speech that is typical of a voice. A turn begins more readily at a pause than within a phrase.
TURN_COST, TURN_WITHIN_PHRASE_COST, LEAST_MARGIN = 0.3, 0.4, 0.1
MUSIC_STEP = 0.5  # seconds
MUSICAL_SHARE, FULLEST_SHARE = 0.06, 0.3  # of a step's frames with a held note: a sign of music, and a sure one
MUSIC_COST, MUSIC_MARGIN = 0.8, 0.32  # in such shares. The margin adds about 3 s to each end of the music

Embed = Callable[[Sequence[Span], float], np.ndarray]


class Voices(NamedTuple):
    of_phrases: list[int]  # they are numbered as they first speak
    embeddings: list[list[float]]  # of each voice


def tell_voices(
    phrases: Sequence[Phrase], clear: Sequence[Phrase], power: np.ndarray, embed: Embed, count: int | None
) -> Voices:
    """The voices are learnt from the `clear` phrases. `power` is each frame's, and `count` that of the speakers."""
    spans = [(phrase.start, phrase.end) for phrase in clear if phrase.end - phrase.start >= SHORTEST_CLUSTERED]
    windows = [window for span in spans for window in _windows(span, WINDOW_SECONDS, WINDOW_SECONDS)]
    if not windows:
        return Voices([0] * len(phrases), [])
    voices, centres = find_voices(embed(windows, WINDOW_SECONDS), count)
    if len(centres) < 2:
        return Voices([0] * len(phrases), centres.tolist())

    pieces = [(index, piece) for index, phrase in enumerate(phrases) for piece in _pieces(phrase, power)]
    groups = [(index, piece, _windows(piece, SHORT_WINDOW, SHORT_STRIDE)) for index, piece in pieces]
    owners = np.array([index for index, _, own in groups for _ in own])
    seconds = np.array([(end - start) / len(own) for _, (start, end), own in groups for _ in own])
    vectors = embed([window for _, _, own in groups for window in own], SHORT_WINDOW)
    costs = np.where(np.diff(owners), TURN_COST, TURN_WITHIN_PHRASE_COST)
    middles = [sum(window) / 2 for _, _, own in groups for window in own]
    voices = voices[np.interp(middles, np.mean(windows, axis=1), np.arange(len(windows))).round().astype(int)]
    for _ in range(2):  # short windows have centres of their own
        own = unit(np.eye(len(centres))[voices].T * seconds @ vectors + 1e-3 * centres)
        voices, margins = _decode(_evidence(vectors @ own.T, voices) * seconds[:, None], costs)

    found = []
    for indices in np.split(np.arange(len(owners)), np.flatnonzero(np.diff(owners)) + 1):
        is_sure = len(set(voices[indices])) == 1 and margins[indices].min() >= LEAST_MARGIN
        found.append(int(voices[indices[0]]) if is_sure else UNSURE)
    for index in list(_with_stray_edges(phrases, found, power)):
        found[index] = UNSURE
    order = [voice for voice in dict.fromkeys(found) if voice != UNSURE]
    return Voices([voice if voice == UNSURE else order.index(voice) for voice in found], centres[order].tolist())


def give_speakers(parts: Sequence[Part], phrases: Sequence[Phrase], voices: Sequence[int]) -> None:
    """Gives each part that has no label its voice, or the label which that voice has elsewhere.

    A label that is the only one names the voice that it stands before, since it says nothing of any other.
    """
    starts, labelled = [phrase.start for phrase in phrases], len({part.speaker for part in parts} - {""}) > 1
    heard = [voices[bisect_left(starts, part.phrase.start) : bisect_left(starts, part.phrase.end)] for part in parts]
    votes = defaultdict[int, Counter[str | int]](Counter)
    for part, own in zip(parts, heard, strict=True):
        if part.speaker and len(set(own)) == 1 and own[0] != UNSURE and (labelled or not votes):
            votes[own[0]][part.speaker] += 1
    for part, own in zip(parts, heard, strict=True):
        if not (labelled and part.speaker):
            voice = next((voice for voice in own if voice != UNSURE), 0)
            part.speaker = votes[voice].most_common(1)[0][0] if voice in votes else voice
            if set(own) != {voice}:
                part.left_out = part.left_out or TWO_SPEAKERS


def end_turns(parts: Sequence[Part], power: np.ndarray) -> None:
    """Ends each turn in the quietest frame after its speech, since the next speaker may then draw breath."""
    for part, following in pairwise(parts):
        if part.speaker != following.speaker or following.left_out == TWO_SPEAKERS:
            first, last = round(part.phrase.end / FRAME_SECONDS), int(part.phrase.tail / FRAME_SECONDS)
            quietest = first + int(power[first : max(first, last) + 1].argmin())
            part.phrase = replace(part.phrase, tail=round((quietest + 0.5) * FRAME_SECONDS, 3))


def find_music(shares: np.ndarray) -> np.ndarray:
    """Takes each step's share of frames with a held note, and returns whether music plays in it, or may."""
    signs = np.pad(np.minimum(shares, FULLEST_SHARE) - MUSICAL_SHARE, 1, constant_values=-10)  # none plays outside
    plays, margins = _decode(np.outer(signs, [0, 1]), np.full(len(signs) - 1, MUSIC_COST))
    return ((plays == 1) | (margins < MUSIC_MARGIN * plays.any()))[1:-1]


def _windows(span: Span, length: float, stride: float) -> list[Span]:
    start, end = span
    spare = max(0.0, end - start - length)
    return [(first, min(first + length, end)) for first in start + np.linspace(0, spare, 1 + round(spare / stride))]


def _dips(phrase: Phrase, power: np.ndarray) -> list[float]:
    """Returns the times at which a phrase falls silent too briefly to count as a pause."""
    own = power[round(phrase.start / FRAME_SECONDS) : round(phrase.end / FRAME_SECONDS)]
    quiet = np.flatnonzero(own < DIP * own.mean())
    runs = np.split(quiet, np.flatnonzero(np.diff(quiet) > 1) + 1)
    within = (run for run in runs if len(run) > 1 and run[0] > 0 and run[-1] < len(own) - 1)
    return [phrase.start + (run.mean() + 0.5) * FRAME_SECONDS for run in within]


def _pieces(phrase: Phrase, power: np.ndarray) -> Iterator[Span]:
    cuts = [phrase.start]
    for time in _dips(phrase, power):
        if min(time - cuts[-1], phrase.end - time) >= SHORTEST_PIECE:
            cuts.append(time)
    yield from pairwise([*cuts, phrase.end])


def _with_stray_edges(phrases: Sequence[Phrase], voices: Sequence[int], power: np.ndarray) -> Iterator[int]:
    """Yields the phrases whose first or last sound may be the other speaker's, and is too short to tell.

    A short pause between two turns may be the closure of a last consonant, whose release then begins the next phrase.
    """
    for index, (before, after) in enumerate(pairwise(phrases)):
        if voices[index] != voices[index + 1] and after.start - before.end < LONGEST_CLOSURE:
            if any(before.end - time < STRAY_SOUND for time in _dips(before, power)):
                yield index
            if any(time - after.start < STRAY_SOUND for time in _dips(after, power)):
                yield index + 1


def _evidence(likeness: np.ndarray, voices: np.ndarray) -> np.ndarray:
    """Scales [windows, voices] so that a window's own voice usually leads by 1, and none leads by much more."""
    is_own = np.eye(likeness.shape[1], dtype=bool)[voices]
    lead = np.median(likeness[is_own] - np.where(is_own, -1, likeness).max(axis=1))
    return np.maximum((likeness - likeness.max(axis=1, keepdims=True)) / max(lead, 1e-3), -1.5)


def _decode(evidence: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's state on the best path, and that path's lead over the best that gives it another."""

    def best_so_far(evidence: np.ndarray, costs: np.ndarray) -> np.ndarray:
        scores = evidence.astype(float)
        for index, cost in enumerate(costs):
            scores[index + 1] += np.maximum(scores[index], scores[index].max() - cost)
        return scores

    through = best_so_far(evidence, costs) + best_so_far(evidence[::-1], costs[::-1])[::-1] - evidence
    return through.argmax(axis=1), np.diff(np.sort(through)[:, -2:])[:, 0]
