"""`python -m tts_trainer`, with a line in $COUNTS for each clip that it decodes. It hangs before number $HANG_AT."""

import itertools
import os
import sys
import time
from pathlib import Path

from tts_trainer import cli
from tts_trainer.data import cache
from tts_trainer.data.check import measuring

counts, numbers, store = Path(os.environ["COUNTS"]), itertools.count(1), cache.AudioCache._store


def note(line):
    with counts.open("a") as file:
        print(os.environ["RANK"], line, file=file)


def counted(self, digest, *others):
    if (number := next(numbers)) == 1:  # both tasks are at work before either can take the other's part
        note("began")
        while counts.read_text().count("began") % 2:
            time.sleep(0.1)
    if str(number) == os.environ.get("HANG_AT"):
        note("hangs")
        time.sleep(3600)
    facts = store(self, digest, *others)
    note(digest)
    return facts


cache.AudioCache._store, measuring._MOST_THREADS = counted, 1
cli.main(sys.argv[3:])
