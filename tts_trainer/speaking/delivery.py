"""From a model's sentences to the waves that a listener gets: their pace, loudness, pauses and word times."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tts_trainer.speaking.script import Script
from tts_trainer.speaking.timings import Word, WordTimer
from tts_trainer.speaking.waves import compressed, gain_for_loudness

logger = logging.getLogger(__name__)
TOLERATED_EXCESS = 1.02  # of a sentence's length. Compressing a wave costs some of its naturalness


@dataclass(frozen=True)
class Delivery:
    script: Script
    sample_rate: int
    speed: float
    loudness: float | None
    timer: WordTimer
    on_word: Callable[[Word], None] | None
    progress: Callable[[float], None]

    def waves(self, sentences: Iterable[tuple[np.ndarray, np.ndarray | None]]) -> Iterator[np.ndarray]:
        """Takes each sentence's wave, with the samples that each token is to last, if known."""
        clock, highest_peak, rate = 0, 1.0, self.sample_rate
        for spoken, durations in sentences:
            cue = self.script.cues.popleft()
            excess = len(spoken) / durations.sum() if durations is not None and self.speed > 1 else 1.0
            wave = compressed(spoken, rate, float(excess)) if excess > TOLERATED_EXCESS else spoken
            if self.loudness is not None:
                wave = wave * np.float32(gain_for_loudness(wave, rate, self.loudness))
                peak = max(1.0, float(np.abs(wave).max()))
                wave, highest_peak = wave / np.float32(peak), max(highest_peak, peak)
            pause = round(cue.pause * rate)
            if self.on_word and durations is not None:
                edges = np.r_[0, durations.cumsum()] * len(wave) / durations.sum()
                for word in self.timer.words(cue, (clock + pause + edges) / rate):
                    self.on_word(word)
            clock += pause + len(wave)
            self.progress(cue.share)
            yield np.pad(wave, (pause, 0))
        if self.script.breaks:
            yield np.zeros(round(sum(self.script.breaks) * rate), np.float32)
        if highest_peak > 1:
            decibels = 20 * math.log10(highest_peak)
            logger.warning("Some sentences stay up to %.1f dB below that loudness, so as not to clip.", decibels)
