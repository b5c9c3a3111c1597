"""Synthetic speech that is the same whichever tests ran before."""

import subprocess
import sys
from functools import cache

import numpy as np

SPEAK = """
import sys
from tts_trainer.text import espeak
text, voice, pace, pitch = sys.argv[1:]
sys.stdout.buffer.write(espeak.speak(text, voice, words_per_minute=int(pace), pitch=int(pitch)).tobytes())
"""


def synthetic(text, voice="en-us", *, words_per_minute=150, pitch=50):
    """espeak-ng carries its oscillators over from one text to the next, so each text gets a process of its own."""
    return np.frombuffer(_samples(text, voice, str(words_per_minute), str(pitch)), np.float32).copy()


@cache
def _samples(*arguments):
    return subprocess.run([sys.executable, "-c", SPEAK, *arguments], stdout=subprocess.PIPE, check=True).stdout
