"""Finding another person's clips under a speaker's name."""

import logging
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from tts_trainer.console import track
from tts_trainer.data.check.checks import Utterance
from tts_trainer.data.check.findings import Finding, quote
from tts_trainer.data.check.survey import Survey
from tts_trainer.errors import UserError
from tts_trainer.evaluation.speakers import SpeakerEncoder

logger = logging.getLogger(__name__)

SHORTEST_SECONDS, FEWEST_CLIPS = 1.0, 6
_STEADY_SECONDS = 6.0  # a shorter clip's embedding strays further, with the root of its length
_SUSPECT_RATIO = 2.5  # times the speaker's median distance
_ALWAYS_ALIKE = 0.9  # however uniform the other clips are


def load_encoder(name: str | None) -> SpeakerEncoder | None:
    """Returns None, with a warning, if it cannot be loaded: the rest of the check does without it."""
    try:
        return SpeakerEncoder(name) if name else None
    except UserError as error:
        logger.warning("The clips' voices are not compared. %s", error)
        return None


def find_strangers(survey: Survey, embed: Callable[[np.ndarray, int], np.ndarray]) -> None:
    """Puts a finding for each suspect clip at the head of the findings, the worst first."""
    rate, by_speaker = survey.cache.sample_rate, defaultdict[str, list[Utterance]](list)
    for utterance in survey.utterances:
        if utterance.facts.spoken_samples >= SHORTEST_SECONDS * rate:
            by_speaker[utterance.speaker].append(utterance)
    compared = [utterance for own in by_speaker.values() if len(own) >= FEWEST_CLIPS for utterance in own]
    embeddings = defaultdict[str, list[np.ndarray]](list)
    for utterance in track(compared, "Comparing the voices"):
        assert utterance.row.audio
        wave = survey.cache.load(utterance.facts.trimmed(0, rate).entry, utterance.row.audio)
        embeddings[utterance.speaker].append(embed(wave, rate))

    suspects = []
    for speaker, vectors in embeddings.items():
        own, likeness = by_speaker[speaker], likeness_to_the_rest(np.stack(vectors))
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


def likeness_to_the_rest(vectors: np.ndarray) -> np.ndarray:
    """Returns each unit vector's cosine to the mean of the more typical half, without itself."""
    typical = np.ones(len(vectors), bool)
    for _ in range(3):
        others = vectors[typical].sum(axis=0) - vectors * typical[:, None]
        likeness = (vectors * others).sum(axis=1) / np.maximum(np.linalg.norm(others, axis=1), 1e-30)
        typical = likeness >= np.median(likeness)
    return np.asarray(likeness)
