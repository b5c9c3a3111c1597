#!/usr/bin/env python3
"""Write lists of the Kathleen corpus that share no sentence: held_out.txt and tuning.txt, of 40 each, and train.txt."""

import argparse
import re
from collections import defaultdict
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the folder `data` of github.com/rhasspy/dataset-voice-kathleen")
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    takes = defaultdict(list)
    for path in sorted(options.corpus.resolve().glob("*.txt")):
        text = " ".join(path.read_text(encoding="utf-8").split())
        takes[re.sub(r"[^a-z0-9]", "", text.lower())].append(f"{path.with_suffix('.wav')}|{text}\n")
    sentences = sorted(takes)
    held_out, tuning = sentences[::28][:40], sentences[14::28][:40]
    lists = {
        "held_out": [takes[sentence][-1] for sentence in held_out],
        "tuning": [takes[sentence][-1] for sentence in tuning],
        "train": [row for sentence in sentences if sentence not in held_out + tuning for row in takes[sentence]],
    }
    options.folder.mkdir(parents=True, exist_ok=True)
    for name, rows in lists.items():
        (options.folder / f"{name}.txt").write_text("".join(rows), encoding="utf-8")
        print(f"{name}.txt: {len(rows)} clips")


if __name__ == "__main__":
    main()
