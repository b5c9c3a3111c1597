import numpy as np
import pytest

from tts_trainer.evaluation import judges


class Brightness:
    """A cheap stand-in for the model of naturalness, which likes dull sounds."""

    def __init__(self, device=None):
        pass

    def to(self, device):
        pass

    def score(self, wave, sample_rate):
        return 5 - 2 * float(np.diff(wave).std() / wave.std())


class Stutterer:
    """A stand-in for the recogniser, which hears the same in every clip."""

    def __init__(self, name, language, device):
        pass

    def to(self, device):
        pass

    def hear(self, wave, sample_rate, language=None):
        return "Good evening <b>"


@pytest.fixture(scope="module")
def cheap_judges():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(judges, "Naturalness", Brightness)
        patch.setattr(judges, "Dnsmos", Brightness)
        patch.setattr(judges, "Recognizer", Stutterer)
        yield
