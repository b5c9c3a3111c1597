"""Short recordings, and the ways in which a person works on the corpus that is prepared from them."""

import csv
import json
import re
import uuid
from functools import cache
from itertools import count

import numpy as np
import soundfile
import soxr

from tests.speech import synthetic
from tts_trainer.data.manifests.layouts import read_corpus
from tts_trainer.data.manifests.listing import ReadOptions
from tts_trainer.text import espeak

RATE = 16_000
FIRST = ("Good morning to all of you.", "The boats came in at dawn.", "Please shut the window.", "We left before noon.")
SECOND = ("It rained all through the night.", "Nobody knew the way home.", "She sold her old piano.")
_clock = count(1)


@cache
def spoken(texts, pitch):
    waves = [np.trim_zeros(synthetic(text, pitch=pitch)) for text in texts]
    padded = [np.pad(0.7 * soxr.resample(wave, espeak.SAMPLE_RATE, RATE), (round(0.7 * RATE), 0)) for wave in waves]
    ends = np.cumsum([len(wave) for wave in padded]) / RATE
    whole = np.concatenate([*padded, np.zeros(RATE // 2)])
    spans = [(end - len(wave) / espeak.SAMPLE_RATE, end) for wave, end in zip(waves, ends, strict=True)]
    return whole + np.random.default_rng(0).normal(0, 3e-4, len(whole)), spans


def record(path, texts=FIRST, pitch=50):
    """Writes a recording with its subtitles, and returns the seconds in which each text sounds."""
    wave, spans = spoken(texts, pitch)
    soundfile.write(path, wave, RATE)
    cues = (f"00:00:{a:06.3f} --> 00:00:{b:06.3f}\n{text}\n\n" for text, (a, b) in zip(texts, spans, strict=True))
    path.with_suffix(".srt").write_text("".join(cues), encoding="utf-8")
    return spans


def replace_in(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")


def rows_of(corpus):
    with (corpus / "metadata.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_rows(corpus, rows, columns=("audio", "speaker", "text")):
    """Saves the list as a spreadsheet does."""
    with (corpus / "metadata.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([columns, *(row.values() for row in rows)])


def clips_on(page):
    """Returns the clips of a proofreading page, given as text or as its corpus, by their names."""
    text = page if isinstance(page, str) else (page / "proofread.html").read_text(encoding="utf-8")
    data = json.loads(re.search(r'<script id="data" type="application/json">(.*?)</script>', text)[1])
    return {clip["audio"]: clip for clip in data["clips"]}


def correction(clip, **changes):
    was = {key: clip[key] for key in ("text", "speaker", "language", "dropped")}
    return {"audio": clip["audio"], **changes, "was": was, "id": uuid.uuid4().hex, "time": next(_clock)}


def save(path, items):
    path.write_text("".join(json.dumps(item) + "\n" for item in items), encoding="utf-8")


def trained_on(corpus):
    """Returns the rows and the findings that `check` and `train` begin with."""
    listings = read_corpus(corpus.absolute(), ReadOptions())
    return [row for one in listings for row in one.rows], [finding for one in listings for finding in one.findings]


def texts_of(corpus):
    return [row.text for row in trained_on(corpus)[0]]
