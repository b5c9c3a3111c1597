"""Time and memory to list a generated corpus, which reads no audio.

python scripts/benchmarks/listing.py FOLDER list|parquet|tar|shar ROWS

The first call writes the corpus, and later ones measure. Shards of 10,000 rows are links to one file.
"""

import gzip
import io
import json
import os
import resource
import sys
import tarfile
import time
from pathlib import Path

import psutil
import pyarrow.parquet

from tts_trainer.data.manifests.layouts import read_corpus
from tts_trainer.data.manifests.listing import ReadOptions

SHARD = 10_000
TEXT = "Sentence {} is about as long as the transcript of an ordinary clip of six seconds, give or take."


def write_list(folder: Path, rows: int) -> None:
    with (folder / "metadata.csv").open("w", encoding="utf-8") as file:
        for n in range(rows):
            clip = folder / f"s{n // 1000}/c{n}.wav"
            if n % 1000:
                os.link(clip.with_name(f"c{n - 1}.wav"), clip)
            else:
                clip.parent.mkdir(), clip.touch()
            file.write(f"{clip.parent.name}/{clip.name}|{clip.parent.name}|{TEXT.format(n)}\n")


def write_shards(folder: Path, kind: str, rows: int) -> None:
    items = [{"id": f"c{n}", "text": TEXT.format(n), "speaker": f"s{n // 100}", "language": "en"} for n in range(SHARD)]
    first = folder / {"parquet": "train.0.parquet", "tar": "shard.0.tar", "shar": "recording.0.tar"}[kind]
    if kind == "parquet":
        items = [item | {"audio": {"bytes": os.urandom(500), "path": f"{item['id']}.flac"}} for item in items]
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(items), first, row_group_size=100)
    else:
        with tarfile.open(first, "w") as tar:
            for item in items:
                for suffix, data in (("flac", bytes(20_000)), ("json", json.dumps(item).encode())):
                    member = tarfile.TarInfo(f"{item['id']}.{suffix}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))
    if kind == "shar":
        times, recording = {"start": 0, "duration": 6}, {"recording": {"duration": 6}}
        cuts = (json.dumps({"id": item["id"], "supervisions": [item | times]} | times | recording) for item in items)
        (folder / "cuts.0.jsonl.gz").write_bytes(gzip.compress("\n".join(cuts).encode()))
    for path in list(folder.iterdir()):
        for number in range(1, rows // SHARD):
            os.link(path, path.with_name(path.name.replace(".0.", f".{number}.")))


def main(root: Path, kind: str, rows: int) -> None:
    if not (folder := root.absolute() / f"{kind}_{rows}").exists():
        folder.mkdir(parents=True)
        return write_list(folder, rows) if kind == "list" else write_shards(folder, kind, rows)
    before, start = psutil.Process().memory_info().rss / 1024, time.process_time()
    listings = read_corpus(folder, ReadOptions())
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    assert sum(not row.excluded for listing in listings for row in listing.rows) == rows
    print(f"{kind}, {rows:,} rows: {seconds:.1f} CPU seconds, {peak / 1000:.0f} MB more at the peak")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
