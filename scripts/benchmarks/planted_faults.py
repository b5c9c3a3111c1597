#!/usr/bin/env python3
"""Plant faults among one speaker's clips, run `check listen=true`, and count its hits and false alarms.

The corpus needs two speakers. Further words go to `check`, such as recognizer=null.
"""

import argparse
import json
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from tts_trainer.audio.io import read_audio, write_audio
from tts_trainer.cli import main as command
from tts_trainer.data.check.findings import Row
from tts_trainer.data.manifests.layouts import read_corpus
from tts_trainer.data.manifests.listing import ReadOptions

RATE, EACH = 22_050, 3
NOISE = np.random.default_rng(0)
SPOIL = {
    "other_voice": lambda wave: wave,
    "noisy": lambda wave: wave + NOISE.normal(0, wave.std() * 10 ** (-20 / 20), len(wave)),
    "edge_silence": lambda wave: np.concatenate([NOISE.normal(0, 1e-4, 2 * RATE), wave]),
    "uneven_level": lambda wave: wave * 10 ** (-18 / 20),
}


def write_corpus(folder: Path, own: list[Row], others: list[Row]) -> dict[str, str]:
    """Returns the fault of each planted clip, by its path."""
    clips, planted, draws = [(row.audio.path, row.text) for row in own], {}, random.Random(0)
    for code, spoil in SPOIL.items():
        for row in draws.sample(others if code == "other_voice" else own, EACH):
            path = str(folder / f"planted_{len(planted)}.wav")
            write_audio(path, spoil(read_audio(row.audio.path, RATE)), RATE)
            planted[path] = code
            clips.insert(draws.randrange(len(clips)), (path, row.text))
    lines = (json.dumps({"audio": path, "text": text}) + "\n" for path, text in clips)
    (folder / "metadata.jsonl").write_text("".join(lines))
    return planted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("speaker")
    arguments, overrides = parser.parse_known_args()
    rows = [row for listing in read_corpus(arguments.corpus.absolute(), ReadOptions()) for row in listing.rows]
    own, others = ([row for row in rows if (row.speaker == arguments.speaker) == same] for same in (True, False))
    if min(len(own), len(others)) < EACH:
        sys.exit(f"The corpus needs {EACH} clips of {arguments.speaker}, and as many of others.")
    with tempfile.TemporaryDirectory() as scratch:
        planted, report = write_corpus(Path(scratch), own, others), Path(scratch, "out/report.json")
        keys = ["recipe=vits", "size=tiny", f"data.path={scratch}", f"report={report}", "listen=true"]
        unrepaired = ["data.trim_silence=null", "data.loudness=null", "data.denoise=false"]
        command(["check", *keys, *unrepaired, *overrides])
        findings = [one for one in json.loads(report.read_bytes())["findings"] if one["action"] != "repaired"]

    found = Counter(one["code"] for one in findings if planted.get(one["audio"]) == one["code"])
    print(*(f"{code}: {found[code]} of {EACH} found" for code in SPOIL), sep="\n")
    print("At the head of the report:", [planted.get(one["audio"], "not planted") for one in findings[:EACH]])
    wrong = [one for one in findings if one["audio"] and one["audio"] not in planted]
    print(f"Own clips with a warning: {len({one['audio'] for one in wrong})} of {len(own)}")
    print(*(f"  {Path(one['audio']).name} {one['code']}: {one['message']}" for one in wrong), sep="\n")


if __name__ == "__main__":
    main()
