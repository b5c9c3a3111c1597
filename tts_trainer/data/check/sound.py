"""What a clip's levels tell of faults that a voice would learn: noise, silent edges, and another loudness."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from tts_trainer.data.check.checks import Utterance
from tts_trainer.data.check.findings import Findings
from tts_trainer.data.settings import DataSettings

_CLEAR_DB, _CLEAR_IF_SHORT_DB = 30, 24  # of speech above noise; with few gaps, the noise is overestimated
_SHORT_SECONDS = 3
_LONGEST_EDGE_SECONDS = 1.5
_UNEVEN_DB = 10
_FEWEST_FOR_A_LEVEL = 4


def check_sound(utterances: Sequence[Utterance], sample_rate: int, data: DataSettings, findings: Findings) -> None:
    """Warns of each kind, the worst clip first."""
    levels = defaultdict(list)
    for utterance in utterances:
        levels[utterance.speaker].append(utterance.facts.levels.speech)
    usual = {speaker: median(own) for speaker, own in levels.items() if len(own) >= _FEWEST_FOR_A_LEVEL}

    faults = []
    for utterance in utterances:
        row, (speech, noise, lead, tail) = utterance.row, utterance.facts.levels
        is_short = utterance.facts.spoken_samples < _SHORT_SECONDS * sample_rate
        if noise is not None and speech - noise < (_CLEAR_IF_SHORT_DB if is_short else _CLEAR_DB):
            faults.append(
                (speech - noise, row, "noisy", f"Its speech is only {speech - noise:.0f} dB above the noise.")
            )
        if data.trim_silence is None and max(lead, tail) > _LONGEST_EDGE_SECONDS * sample_rate:
            cause = (
                f"It has {lead / sample_rate:.1f} s of silence before the speech, and {tail / sample_rate:.1f} after."
            )
            faults.append((-lead - tail, row, "edge_silence", cause))
        if data.loudness is None and abs(off := speech - usual.get(utterance.speaker, speech)) > _UNEVEN_DB:
            cause = f"It is {abs(off):.0f} dB {'quieter' if off < 0 else 'louder'} than its speaker's usual clip."
            faults.append((-abs(off), row, "uneven_level", cause))
    for _, row, code, cause in sorted(faults, key=lambda fault: (fault[2], fault[0])):
        findings.on_row(row, code, cause)
