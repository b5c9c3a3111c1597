"""Which clips are held out for validation."""

from collections import Counter
from collections.abc import Sequence

from tts_trainer.data.check.checks import Utterance
from tts_trainer.data.check.findings import Findings, Row
from tts_trainer.data.record import CorpusRecord, RecordedRow
from tts_trainer.data.settings import DataSettings


def choose_validation(
    utterances: Sequence[Utterance], rows: Sequence[Row], data: DataSettings, record: CorpusRecord, findings: Findings
) -> None:
    """Follows the corpus's own split if `rows` have one. A clip that the run has trained on is never held out."""
    before = record.splits([RecordedRow.of(one) for one in utterances]) if record.rows else [None] * len(utterances)
    if not any(row.held_out for row in rows):
        hold_out(utterances, data.validation_share, data.max_validation_clips, before, data.min_validation_clips)
        return
    for utterance, was_held in zip(utterances, before, strict=True):
        if utterance.row.held_out and was_held is False:
            utterance.row.held_out = False
            findings.on_row(utterance.row, "kept_in_training", "It is listed for validation, but has been trained on.")


def hold_out(
    utterances: Sequence[Utterance], share: float, most: int, before: Sequence[bool | None] = (), fewest: int = 1
) -> None:
    """Holds out the clips whose digests are in the lowest `share` of all possible ones, up to `most`.

    At least one is held out, and `fewest` if that is no more than an eighth of them.
    A digest depends on the audio alone, so neither the seed, the corpus's place nor other clips change a clip's lot.
    Every speaker keeps a clip to train on. `before` says which clips a run has held out or trained on: they stay so.
    """
    remaining = Counter(utterance.speaker for utterance in utterances)
    lots = zip(utterances, before or [None] * len(utterances), strict=True)
    candidates = [(was_held is None, one.facts.entry.digest, one) for one, was_held in lots if was_held is not False]
    held, fewest = 0, max(1, min(fewest, len(utterances) // 8))
    for is_new, digest, utterance in sorted(candidates, key=lambda candidate: candidate[:2]):
        if held == most or (held >= fewest and is_new and int(digest, 16) >= share * 16 ** len(digest)):
            return
        if remaining[utterance.speaker] > 1:
            remaining[utterance.speaker] -= 1
            utterance.row.held_out = True
            held += 1
