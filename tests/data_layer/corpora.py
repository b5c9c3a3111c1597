"""Small corpora for the tests, and settings with the project's real defaults."""

import zlib
from pathlib import Path

import numpy as np
import soundfile
import yaml

from tts_trainer.contract import InputLimits
from tts_trainer.data.check.survey import survey_corpus
from tts_trainer.data.corpus import REPORT_NAME, CorpusRequest
from tts_trainer.data.settings import DataSettings
from tts_trainer.text.settings import TextSettings
from tts_trainer.text.tokenizer import Tokenizer

ROOT = Path(__file__).parents[2]
RATE = 16_000
LIMITS = InputLimits(RATE, 128, multi_speaker=True, min_frames=32)
TEXTS = ["Hello there.", "It is a fine day.", "We went home.", "Is it you?", "Yes, it is.", "Good night, all."]


def defaults(section):
    return yaml.safe_load((ROOT / "conf" / section / "default.yaml").read_text(encoding="utf-8"))


def data_settings(path=None, **changes):
    """Clips stay as they were recorded, so that a test can compare their samples."""
    changes = {"trim_silence": None, "loudness": None, "denoise": False} | changes
    path = [str(one) for one in path] if isinstance(path, list) else path and str(path)
    changes = {key: str(value) if isinstance(value, Path) else value for key, value in changes.items()}
    return DataSettings(**defaults("data") | {"path": path} | changes)


def text_settings(**changes):
    return TextSettings(**defaults("text") | changes)


def sound(name, seconds=1.0, rate=RATE):
    """A tone with noise over the whole band, which differs from name to name."""
    rng = np.random.default_rng(zlib.crc32(str(name).encode()))
    time = np.arange(round(seconds * rate)) / rate
    return (0.3 * np.sin(2 * np.pi * rng.uniform(100, 300) * time) + rng.normal(0, 0.02, len(time))).astype("float32")


def write_clip(path, seconds=1.0, rate=RATE, wave=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, sound(path.parts[-2:], seconds, rate) if wave is None else wave, rate, **options)
    return path


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def simple_corpus(folder, clips=6, speakers=("anna", "ben"), extra=(), seconds=1.0):
    """`metadata.csv` with lines of `wavs/cN.wav|speaker|text`, then the lines of `extra`."""
    lines = []
    for index in range(clips):
        write_clip(folder / f"wavs/c{index}.wav", seconds)
        lines.append(f"wavs/c{index}.wav|{speakers[index % len(speakers)]}|{TEXTS[index % len(TEXTS)]}")
    return write(folder / "metadata.csv", "\n".join([*lines, *extra]) + "\n")


def survey(path, limits=LIMITS, text=None, **changes):
    return survey_corpus("a corpus", data_settings(path, **changes), limits, Tokenizer.new(text or text_settings()))


def prepare(path, limits=LIMITS, text=None, base=None, base_speakers=(), report_dir=None, **changes):
    data, text = data_settings(path, **changes), text or text_settings()
    return CorpusRequest(data, text, limits, base, base_speakers).open(report_dir and report_dir / REPORT_NAME)


def found(result, name=None):
    """The codes of the findings about one audio file, or else about any row."""
    findings = [finding for finding in result.findings if finding.row]
    return {f.code for f in findings if name is None or (f.audio and Path(f.audio).name == name)}
