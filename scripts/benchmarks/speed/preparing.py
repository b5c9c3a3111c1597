"""What the benchmark needs before any clock starts: the peers' environment, and one corpus for all trainers."""

import csv
import math
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import numpy as np
import torch

from tts_trainer import load_config
from tts_trainer.audio.io import write_audio
from tts_trainer.build import parse
from tts_trainer.config.compose import to_plain
from tts_trainer.config.settings import TrainConfig
from tts_trainer.data.clips import Clips
from tts_trainer.data.corpus import Corpus, CorpusRequest
from tts_trainer.data.plan import StepPlan
from tts_trainer.engine.startup.setup import input_limits

PEERS = ("piper-tts==1.8.0", "coqui-tts[codec]==0.28.0", "monotonic-alignment-search", "six")
ROW_BYTES = 4096  # room for one more row of a manifest


@dataclass
class Material:
    overrides: list[str]  # for our trainer
    peer_file: Path  # the same tokens and samples, for the peers
    clips: Clips
    shard_seconds: float  # with which our epoch has as many steps as the peers'

    def plan(self, seconds: float | None = None) -> StepPlan:
        return StepPlan(self.clips, seed=0, shard_seconds=seconds or self.shard_seconds, shards=1)


def peer_python(folder: Path) -> Path:
    """An environment of their own, which sees ours behind it, so that all trainers use one build of torch."""
    python, stamp = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python"), folder / "installed"
    wanted = " ".join([*PEERS, torch.__version__, sysconfig.get_path("purelib")])
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing the peers into {folder}.", flush=True)
        venv.create(folder, with_pip=True, clear=stamp.exists())
        (next(folder.glob("[Ll]ib/**/site-packages")) / "ours.pth").write_text(sysconfig.get_path("purelib"))
        subprocess.run(
            [python, "-m", "pip", "install", "--quiet", *PEERS, f"torch=={metadata.version('torch')}"], check=True
        )
        stamp.write_text(wanted)
    return python


def prepare_material(data: str | None, most_clips: int, batch_size: int, folder: Path) -> Material:
    """At most `most_clips`, evenly spread over the corpus's lengths."""
    whole = open_corpus(data)
    by_length = np.argsort(whole.train.frames, kind="stable")
    chosen = by_length[np.linspace(0, len(by_length) - 1, min(most_clips, len(by_length))).round().astype(int)]
    write_clips(whole, chosen, folder)

    overrides = corpus_overrides(folder / "metadata.csv")
    corpus, clips = _corpus([*overrides, f"data.cache_dir={folder / 'cache'}"]), {}
    for index in range(len(corpus.train)):
        clip, wave = corpus.train[index], corpus.train.batch([index]).waves[0]
        clips[clip.name] = {"tokens": torch.tensor(clip.tokens), "wave": wave, "speaker": clip.speaker}
    tables = {"symbols": len(corpus.tokenizer.symbols), "speakers": len(corpus.speakers)}
    torch.save({"clips": clips, **tables}, folder / "clips.pt")

    material = Material(overrides, folder / "clips.pt", corpus.train, 1.0)
    steps, mean = len(clips) / batch_size, batch_size * corpus.train.seconds / len(clips)
    candidates = (mean * np.linspace(0.9, 1.6, 71)).round(1).tolist()
    material.shard_seconds = min(candidates, key=lambda seconds: abs(material.plan(seconds).steps_per_epoch - steps))
    return material


def write_clips(corpus: Corpus, indices: Iterable[int], folder: Path, most_bytes: float = math.inf) -> list[float]:
    """Writes training clips as a corpus of FLAC files, until the next would not fit. Returns their seconds."""
    rate, seconds = corpus.limits.sample_rate, []
    with (folder / "metadata.csv").open("w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file)
        rows.writerow(["audio", "speaker", "text"])
        for index in indices:
            path, wave = folder / f"{index}.flac", corpus.train.batch([index]).waves[0].numpy()
            write_audio(path, wave, rate)
            most_bytes -= path.stat().st_size
            if most_bytes < file.tell() + ROW_BYTES:
                path.unlink()
                break
            rows.writerow([path.name, corpus.speakers[corpus.train[index].speaker], corpus.train.text(index)])
            seconds.append(len(wave) / rate)
    return seconds


def peer_epochs(clips: Clips, batch_size: int) -> dict[str, list[list[str]]]:
    """Each one's default batching. Piper shuffles and drops a ragged batch; Coqui sorts by length, and keeps it."""
    rng = np.random.default_rng(0)
    shuffled = rng.permutation(len(clips))[: len(clips) - len(clips) % batch_size]

    def batches(order: Sequence[int]) -> list[list[str]]:
        starts = rng.permutation(range(0, len(order), batch_size))  # so that a part of the epoch is a fair sample
        return [[clips.name(index) for index in order[start : start + batch_size]] for start in starts]

    return {"piper": batches(shuffled), "coqui": batches(np.argsort(clips.frames, kind="stable"))}


def open_corpus(data: str | None) -> Corpus:
    """At VITS's sample rate. None is the demo corpus."""
    return _corpus(corpus_overrides(data))


def corpus_overrides(data: str | Path | None) -> list[str]:
    as_recorded = ["data.trim_silence=null", "data.loudness=null"]  # whatever a baseline's defaults are
    return ["data.max_validation_clips=1", *as_recorded, *([f"data.path={data}"] if data else [])]


def _corpus(overrides: Sequence[str]) -> Corpus:
    config = parse(TrainConfig, to_plain(load_config("vits_ms", ["size=base", *overrides])))
    return CorpusRequest(config.data, config.text, input_limits(config)).open()
