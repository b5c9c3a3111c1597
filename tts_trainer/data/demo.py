"""A small corpus that espeak-ng speaks on first use, so that training can be tried offline."""

import hashlib
import logging
import os
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np

from tts_trainer.audio.io import write_audio
from tts_trainer.data.folder import exclusive, short_digest
from tts_trainer.data.packs import writing_to
from tts_trainer.data.settings import cache_folder
from tts_trainer.errors import DataError
from tts_trainer.files import write_text
from tts_trainer.text import espeak

logger = logging.getLogger(__name__)

# Name -> espeak-ng voice and pitch.
VOICES = {"anna": ("en-us+f3", 50), "ben": ("en-us", 45), "clara": ("en-us+f2", 70), "david": ("en-us+m3", 20)}
WORDS_PER_MINUTE = 150
FRAMED_SENTENCES_PER_VOICE = 90

# Every voice says these. With the frames below, they have all the phonemes of American English.
COMMON = (
    "Hello, it's me!",
    "Hello, how are you?",
    "Hello, my friend.",
    "Good morning!",
    "Thank you very much.",
    "Yes, it's time to go.",
    "No, not today.",
    "It's a pleasure.",
    "Please help me!",
    "What is your name?",
    "This is my voice.",
    "Can you hear me?",
    "She is just a child.",
    "Nothing has changed.",
    "One, two, three.",
    "Four, five, six.",
    "Seven, eight, nine.",
    "The world is beautiful.",
    "Press the button.",
    "We wanted to stay.",
)
# Each choice of one part from every group makes a sentence.
FRAMES = (
    ("I|We|You|They", "like|need|want|have", "the book.|some water.|more time.|a new car.|the money."),
    ("The house|The room|My family|The city", "is|was", "very big.|too small.|not here.|so nice."),
    ("Where is|This is|Here is|That was", "my|your|the", "mother|father|school|teacher|table"),
    ("Can you|Will you|Did you", "see|help|call|find", "me?|them?|the boy?|the girl?"),
    ("Hello,|Yes,|No,|Sorry,", "it's|that's", "me!|you!|good.|right.|over."),
    ("Please|Now", "open|close|show me", "the door.|the window.|the picture."),
)

_MARGIN_SECONDS = 0.05
_PEAK = 0.7


def demo_corpus(cache_dir: str | Path | None = None) -> Path:
    """The corpus's folder, made if it is missing or incomplete. Any number of processes may call this at once."""
    rows = _rows()
    recipe = short_digest(ascii((rows, VOICES, WORDS_PER_MINUTE, _MARGIN_SECONDS, _PEAK, espeak.version())).encode())
    folder = cache_folder(cache_dir) / "demo" / recipe[:8]
    with exclusive(folder):
        if not _is_whole(folder):
            logger.info("Making the demo corpus in %s", folder)
            _speak_in_new_process(folder)
    return folder


def _framed_sentences() -> list[str]:
    framed = [" ".join(parts) for frame in FRAMES for parts in product(*(group.split("|") for group in frame))]
    framed = [text if text[-1] in ".!?" else text + ("?" if text.startswith("Where") else ".") for text in framed]
    return [text for text in framed if text not in COMMON]


def _rows() -> list[tuple[str, str, str]]:
    """File, speaker and text."""
    rows, framed = [], _framed_sentences()
    for name in VOICES:
        shuffled = sorted(framed, key=lambda text: hashlib.sha256(f"{name} {text}".encode()).digest())
        texts = [*COMMON, *shuffled[:FRAMED_SENTENCES_PER_VOICE]]
        rows += [(f"{name}/{name}_{number:03}.wav", name, text) for number, text in enumerate(texts)]
    return rows


def _digest(folder: Path) -> bytes:
    digest = hashlib.sha256()
    for name in ("metadata.csv", *(file for file, _, _ in _rows())):
        digest.update((folder / name).read_bytes())
    return digest.hexdigest().encode()


def _is_whole(folder: Path) -> bool:
    try:
        return (folder / ".digest").read_bytes() == _digest(folder)
    except OSError:
        return False


def _speak_in_new_process(folder: Path) -> None:
    """espeak-ng carries state from one utterance to the next, so only a new process always gives the same samples."""
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
    search_path = os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-P", "-m", __name__, str(folder)]
    result = subprocess.run(command, env=os.environ | {"PYTHONPATH": search_path}, capture_output=True, check=False)
    if result.returncode:
        cause = result.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"status {result.returncode}"
        raise DataError(f"The demo corpus could not be made in {folder}: {cause}")


def _spoken(text: str, speaker: str) -> np.ndarray:
    voice, pitch = VOICES[speaker]
    wave = espeak.speak(text, voice, words_per_minute=WORDS_PER_MINUTE, pitch=pitch)
    audible = np.flatnonzero(np.abs(wave) > 0.002)
    wave = np.pad(wave[audible[0] : audible[-1] + 1], round(_MARGIN_SECONDS * espeak.SAMPLE_RATE))
    return wave * (_PEAK / np.abs(wave).max())


def _speak(folder: Path) -> None:
    for file, name, text in _rows():
        write_audio(folder / file, _spoken(text, name), espeak.SAMPLE_RATE)
    write_text(
        folder / "metadata.csv", "".join(f"{'|'.join(row)}\n" for row in [("audio", "speaker", "text"), *_rows()])
    )
    write_text(folder / ".digest", _digest(folder).decode())


if __name__ == "__main__":
    _speak(Path(sys.argv[1]))
