"""Converting a long recording in memory that does not grow with it."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from tts_trainer.audio.io import decode, open_audio
from tts_trainer.audio.repair import AudioFault, repair
from tts_trainer.errors import DataError

LONGEST_RECORDING_SECONDS = 3600
WINDOW_SECONDS, MARGIN_SECONDS = 20, 3  # whole seconds fall on a sample at any rate
SEAM_SECONDS = 0.02


def converted_in_windows(
    path: Path, sample_rate: int, convert: Callable[[np.ndarray], np.ndarray], progress: Callable[[float], None]
) -> Iterator[np.ndarray]:
    """Converts windows that overlap by two margins, and fades from one to the next where the recording is quietest."""
    margin, seam = MARGIN_SECONDS * sample_rate, round(SEAM_SECONDS * sample_rate)
    held = None  # the previous window, from where this one begins
    for wave, share in _windows(path, sample_rate):
        converted = convert(wave) if wave.any() else wave
        if held is not None:
            middle = wave[margin // 2 :][: margin // seam * seam].reshape(-1, seam)
            cut = margin // 2 + seam * int(np.square(middle).sum(1).argmin())
            share_of_new = ((np.arange(len(held), dtype=np.float32) - cut) / seam).clip(0, 1)
            converted[: len(held)] += (held - converted[: len(held)]) * (1 - share_of_new)
        progress(share)
        end = len(converted) if share == 1 else WINDOW_SECONDS * sample_rate
        held = converted[end : end + 2 * margin - margin // 4]
        yield converted[:end]


def _windows(path: Path, sample_rate: int) -> Iterator[tuple[np.ndarray, float]]:
    """Each with the share of the recording that has been read."""
    try:
        with open_audio(str(path)) as file:
            rate, heard = file.samplerate, False
            if (seconds := file.frames / rate) > LONGEST_RECORDING_SECONDS:
                most = LONGEST_RECORDING_SECONDS // 60
                raise AudioFault("too_long", f"It lasts {seconds / 60:.0f} minutes. Cut it into pieces of {most}.")
            overlap = 2 * MARGIN_SECONDS * rate
            for start in range(0, max(1, file.frames - overlap), WINDOW_SECONDS * rate):
                end = min(file.frames, start + WINDOW_SECONDS * rate + overlap)
                samples = decode(file, start, end - start)
                try:
                    wave, heard = repair(samples, rate, sample_rate).wave, True
                except AudioFault as fault:
                    if fault.code != "silent_audio" or (end == file.frames and not heard):
                        raise
                    wave = np.zeros(len(samples) * sample_rate // rate, np.float32)
                yield wave, end / file.frames
    except AudioFault as fault:
        raise DataError(f"Cannot use the recording {path}. {fault}") from None
