"""Telling voices apart, and finding another person's clips under a speaker's name."""

import logging
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import soxr
import torch

from tts_trainer.console import track
from tts_trainer.data.check.checks import Utterance
from tts_trainer.data.check.findings import Finding, quote
from tts_trainer.data.check.survey import Survey
from tts_trainer.data.record import clip_name
from tts_trainer.errors import UserError
from tts_trainer.speaking.embeddings import RESEMBLYZER, SAMPLE_RATE, SpeakerEncoder, unit

logger = logging.getLogger(__name__)

SHORTEST_SECONDS, FEWEST_CLIPS = 1.0, 6
_STEADY_SECONDS = 6.0  # a shorter clip's embedding strays further, with the root of its length
_SUSPECT_RATIO = 2.5  # times the speaker's median distance
_ALWAYS_ALIKE = 0.9  # however uniform the other clips are

# These hold for Resemblyzer's encoder.
WINDOW_SECONDS = 1.6
SAME_VOICE = 0.86  # the cosine between two centres
_WINDOW_LIKENESS = 0.77  # the usual cosine between two windows of one voice
_MOST_SEEDS, _FEWEST_WINDOWS = 16, 5
_SAMPLED_SPEAKERS, _SAMPLED_CLIPS, _FEWEST_SAMPLED = 10, 100, 10


def load_encoder(name: str | None, device: torch.device | str = "cpu") -> SpeakerEncoder | None:
    """Returns None, with a warning, if it cannot be loaded: the command goes on without it."""
    try:
        return SpeakerEncoder(name, device) if name else None
    except UserError as error:
        logger.warning("Voices are not told apart. %s", error)
        return None


def find_second_voices(survey: Survey, encoder_name: str | None) -> None:
    """Warns of a speaker who is several people. It hears a sample of the clips of the speakers who have the most."""
    compared, size = _by_speaker(survey, WINDOW_SECONDS, _FEWEST_SAMPLED), round(WINDOW_SECONDS * SAMPLE_RATE)
    if not (compared and encoder_name and (encoder := load_encoder(RESEMBLYZER))):
        return
    for own in sorted(compared, key=len, reverse=True)[:_SAMPLED_SPEAKERS]:
        sample = [own[index] for index in np.linspace(0, len(own) - 1, min(len(own), _SAMPLED_CLIPS)).astype(int)]
        waves = (soxr.resample(_speech(survey, one), survey.cache.sample_rate, SAMPLE_RATE) for one in sample)
        windows = [np.resize(wave[max(0, len(wave) - size) // 2 :], size) for wave in waves]
        names = [clip_name(one.row.audio) for one in sample if one.row.audio]
        voices, centres = find_voices(vectors := encoder.embed_windows(np.stack(windows)))
        if len(centres) > 1:
            typical = (vectors @ centres.T).argmax(axis=0)
            shares = ", ".join(f"{np.mean(voices == n):.0%} like {names[index]}" for n, index in enumerate(typical))
            cause = f"{quote(own[0].speaker)} sounds like {len(centres)} people. Of {len(sample)} clips: {shares}."
            survey.findings.insert(0, Finding("several_voices", cause, own[0].row.file))


def find_strangers(survey: Survey, embed: Callable[[np.ndarray, int], np.ndarray]) -> None:
    """Puts a finding for each suspect clip at the head of the findings, the worst first."""
    rate, groups, suspects = survey.cache.sample_rate, _by_speaker(survey, SHORTEST_SECONDS, FEWEST_CLIPS), []
    compared = [utterance for own in groups for utterance in own]
    vectors = iter([embed(_speech(survey, one), rate) for one in track(compared, "Comparing the voices")])
    for own in groups:
        speaker, likeness = own[0].speaker, _likeness_to_the_rest(np.stack([next(vectors) for _ in own]))
        seconds = np.array([utterance.facts.spoken_samples / rate for utterance in own])
        distances = (1 - likeness) * np.sqrt(np.minimum(seconds, _STEADY_SECONDS))
        ratios, usual = distances / max(float(np.median(distances)), 1e-6), np.median(likeness)
        for index in np.flatnonzero((ratios > _SUSPECT_RATIO) & (likeness < _ALWAYS_ALIKE)):
            row = own[index].row
            cause = f"Its likeness to {quote(speaker)} is {likeness[index]:.2f}, where {usual:.2f} is usual."
            suspects.append((ratios[index], Finding("other_voice", cause, row.file, row.line, row)))
    survey.findings[:0] = [finding for _, finding in sorted(suspects, key=lambda suspect: -suspect[0])]
    if left := len(survey.utterances) - len(compared):
        why = f"under {SHORTEST_SECONDS:g} s of speech, or a speaker with fewer than {FEWEST_CLIPS} longer clips"
        survey.findings.general("voice_not_compared", f"{left:,} clips have {why}.")


def _by_speaker(survey: Survey, shortest_seconds: float, fewest: int) -> list[list[Utterance]]:
    """Returns the clips that are long enough to compare, of each speaker who has enough of them."""
    groups = defaultdict(list)
    for utterance in survey.utterances:
        if utterance.facts.spoken_samples >= shortest_seconds * survey.cache.sample_rate:
            groups[utterance.speaker].append(utterance)
    return [own for own in groups.values() if len(own) >= fewest]


def _speech(survey: Survey, utterance: Utterance) -> np.ndarray:
    assert utterance.row.audio
    return survey.cache.load(utterance.facts.trimmed(0, survey.cache.sample_rate).entry, utterance.row.audio)


def _likeness_to_the_rest(vectors: np.ndarray) -> np.ndarray:
    """Returns each unit vector's cosine to the mean of the more typical half, without itself."""
    typical = np.ones(len(vectors), bool)
    for _ in range(3):
        likeness = (vectors * unit(vectors[typical].sum(axis=0) - vectors * typical[:, None])).sum(axis=1)
        typical = likeness >= np.median(likeness)
    return np.asarray(likeness)


def find_voices(vectors: np.ndarray, count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Clusters the embeddings of windows of speech. Returns each window's voice, and each voice's embedding.

    K-means makes more clusters than there are speakers. The two most alike are then merged, until no two are one
    person's, or `count` are left.
    """
    seeds = min(max(_MOST_SEEDS, 2 * (count or 0)), max(len(vectors) // _FEWEST_WINDOWS, count or 1))
    centres = vectors[np.linspace(0, len(vectors) - 1, seeds).astype(int)]
    stretches = unit(vectors[:-2] + vectors[1:-1] + vectors[2:])
    for _ in range(seeds // 2 if len(stretches) else 0):  # for those who speak too little to be hit by the others
        centres = np.vstack([centres, stretches[(stretches @ centres.T).max(axis=1).argmin()]])
    while True:
        for _ in range(5):
            members = np.eye(len(centres), dtype=vectors.dtype)[(vectors @ centres.T).argmax(axis=1)].T
            members = members[members.any(axis=1)]
            centres, sizes = unit(members @ vectors), members.sum(axis=1)
        # The centre of few windows strays from its voice, and so seems less like any other.
        steadiness = np.sqrt(sizes * _WINDOW_LIKENESS / (1 + (sizes - 1) * _WINDOW_LIKENESS))
        likeness = np.triu(centres @ centres.T / np.outer(steadiness, steadiness), 1)
        first, second = np.unravel_index(likeness.argmax(), likeness.shape)
        if len(centres) <= (count or 1):
            break
        if likeness[first, second] < SAME_VOICE and sizes.min() < _FEWEST_WINDOWS:
            centres = np.delete(centres, sizes.argmin(), axis=0)
        elif likeness[first, second] >= SAME_VOICE or count:
            centres[first] = unit((members[first] + members[second]) @ vectors)
            centres = np.delete(centres, second, axis=0)
        else:
            break
    return members.argmax(axis=0), centres
