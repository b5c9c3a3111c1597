"""Which clips are held out for validation."""

from collections import Counter
from collections.abc import Sequence

from tts_trainer.data.check.checks import Utterance


def hold_out(utterances: Sequence[Utterance], share: float, most: int) -> None:
    """Hold out the clips whose digests are in the lowest `share` of all possible ones: at least one, at most `most`.

    A digest depends on the audio alone, so neither the seed, the corpus's place nor other clips change a clip's lot.
    Every speaker keeps a clip to train on.
    """
    remaining = Counter(utterance.speaker for utterance in utterances)
    held = 0
    for utterance in sorted(utterances, key=lambda utterance: utterance.facts.entry.digest):
        digest = utterance.facts.entry.digest
        if held == most or (held and int(digest, 16) >= share * 16 ** len(digest)):
            return
        if remaining[utterance.speaker] > 1:
            remaining[utterance.speaker] -= 1
            utterance.row.held_out = True
            held += 1
