"""What the clips' levels tell of faults that a voice would learn: noise, a room, silent edges, another loudness."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from tts_trainer.data.check.checks import Utterance
from tts_trainer.data.check.findings import Findings, quote
from tts_trainer.data.settings import DataSettings

_LONGEST_EDGE_SECONDS = 1.5
_UNEVEN_DB = 10
_DRY_DECAY = 0.69
_FEWEST_FOR_A_MEDIAN = 4


def check_sound(utterances: Sequence[Utterance], sample_rate: int, data: DataSettings, findings: Findings) -> None:
    """Warns of each kind, the worst clip first. One clip tells too little of its room, so that is judged by speaker."""
    by_speaker, faults = defaultdict(list), []
    for utterance in utterances:
        by_speaker[utterance.speaker].append((utterance.row, utterance.facts.levels))
    for speaker, clips in by_speaker.items():
        decays = [levels.decay for _, levels in clips if levels.decay is not None]
        if len(decays) >= _FEWEST_FOR_A_MEDIAN and (decay := median(decays)) < _DRY_DECAY:
            cause = f"The sounds of {quote(speaker)} die away only {decay:.0%} as fast as they begin."
            findings.general("reverberant", f"{cause} Dry speech has {_DRY_DECAY:.0%} or more.")
        usual = median(levels.speech for _, levels in clips)
        for row, levels in clips:
            lead, tail, off = levels.lead / sample_rate, levels.tail / sample_rate, levels.speech - usual
            if levels.is_noisy:
                cause = f"Its speech is only {levels.above_noise:.0f} dB above the noise."
                faults.append(("noisy", levels.above_noise, row, cause))
            if data.trim_silence is None and max(lead, tail) > _LONGEST_EDGE_SECONDS:
                cause = f"It has {lead:.1f} s of silence before the speech, and {tail:.1f} after."
                faults.append(("edge_silence", -lead - tail, row, cause))
            if data.loudness is None and len(clips) >= _FEWEST_FOR_A_MEDIAN and abs(off) > _UNEVEN_DB:
                cause = f"It is {abs(off):.0f} dB {'quieter' if off < 0 else 'louder'} than its speaker's usual clip."
                faults.append(("uneven_level", -abs(off), row, cause))
    for code, _, row, cause in sorted(faults, key=lambda fault: fault[:2]):
        findings.on_row(row, code, cause)
