"""`synthesize data.path=LIST`: speak each text of a test set into a file of its own."""

import copy
import logging
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from tts_trainer.audio.io import write_audio
from tts_trainer.console import track
from tts_trainer.contract import LANGUAGE, SPEAKER_EMBEDDING
from tts_trainer.data.check.findings import Findings, Row, Source
from tts_trainer.data.manifests.decoding import read_lines
from tts_trainer.data.manifests.layouts import read_corpus
from tts_trainer.data.manifests.listing import Listing, ReadOptions
from tts_trainer.data.settings import full_path
from tts_trainer.errors import DataError, UserError
from tts_trainer.outputs import Output, digest_of, file_stems
from tts_trainer.voice import Voice

logger = logging.getLogger(__name__)
GPU_BATCH_SIZE = 4


@dataclass(frozen=True)
class TextList:
    path: str | list[str] | None
    columns: list[str] | None
    audio_root: str | None
    encoding: str | None


def speak_list(voice: Voice, data: TextList, out: Output, options: Mapping[str, Any], batch_size: int | None) -> None:
    """Writes the clips that the folder lacks. `options` are those of `Voice.synthesize`, and win over a row's own."""
    rows, failures = _read(data, voice)
    clips = dict(zip(file_stems([row.audio for row in rows if row.audio]), rows, strict=True))
    given = {key: value for key, value in options.items() if value is not None}
    requests = {name: _own_options(row, voice) | given for name, row in clips.items()}
    trials: list[dict[str, Any]] = [request | {"text": "a"} for request in requests.values()]
    for trial in {str(trial): trial for trial in trials}.values():
        voice.stream(**trial)  # refuses a wrong speaker or option, and does not speak yet
    files = {key: digest_of(full_path(given[key]).read_bytes()) for key in ("reference", "lexicon") if key in given}
    recorded = {name: request | files for name, request in requests.items()}
    own = threading.local()

    def speak(name: str) -> str | None:
        own.voice = getattr(own, "voice", None) or _sharing_weights(voice)
        try:
            wave = own.voice.synthesize(**requests[name])
        except UserError as error:
            return f"{clips[name].place}: {error}"
        write_audio(out.path / f"{name}.wav", wave, voice.sample_rate)
        return None

    with out.continuing(voice.weights(), recorded), _side_by_side(voice, batch_size) as pool:
        jobs = [pool.submit(speak, name) for name in clips if not (out.path / f"{name}.wav").exists()]
        unspoken = [failure for job in track(jobs, "Speaking") if (failure := job.result())]
    logger.info("Wrote %d clip(s) to %s, which had %d.", len(jobs) - len(unspoken), out.given, len(clips) - len(jobs))
    if failures := failures + unspoken:
        raise DataError("\n".join([f"{len(failures)} row(s) were not spoken:", *failures[:20]]))


def _read(data: TextList, voice: Voice) -> tuple[list[Row], list[str]]:
    """Returns the rows to speak, whose recordings need not exist, and what is wrong with the others."""
    columns = tuple(name for name in voice.conditions if name not in (LANGUAGE, SPEAKER_EMBEDDING))
    root, tokenizer = full_path(data.audio_root) if data.audio_root else None, voice.tokenizer
    options = ReadOptions(
        data.columns, root, data.encoding, tokenizer.language, tokenizer.frontend == "phonemes", columns
    )
    paths = map(full_path, [data.path] if isinstance(data.path, str) else data.path or [])
    rows, failures = [], {}
    for listing in (one for path in paths for one in _listings(path, options)):
        logger.info("Read %s: %s", listing.path, listing.reading)
        for finding in listing.findings:
            if finding.action == "excluded" and finding.code != "missing_audio":
                failures[id(finding.row or finding)] = f"{finding.file}:{finding.line}: {finding.cause}"
            elif finding.action == "warned":
                logger.warning("%s: %s", finding.file, finding.cause)
        rows += [row for row in listing.rows if id(row) not in failures]
    if not rows and not failures:
        raise DataError(f"{data.path} has no text. Put one on each line.")
    return rows, list(failures.values())


def _listings(path: Path, options: ReadOptions) -> list[Listing]:
    """Reads a corpus, or a .txt file that has no columns. There a line's number names its clip."""
    if path.suffix.lower() == ".txt" and path.is_file() and not options.columns:
        findings = Findings()
        lines = [line.strip() for line in read_lines(path, options, findings)]
        if sum("|" in line or "\t" in line for line in lines) <= sum(map(bool, lines)) / 2:
            rows = [Row(str(path), n, Source(f"{n:05d}"), line) for n, line in enumerate(lines, 1) if line]
            return [Listing(path, "a text on each line", rows, findings)]
    return read_corpus(path, options)


def _own_options(row: Row, voice: Voice) -> dict[str, Any]:
    speaker = row.speaker if len(voice.speakers) > 1 else None
    cells = {"speaker": speaker, "language": row.language, **(row.extras or {})}
    return {"text": row.text} | {key: value for key, value in cells.items() if value}


def _sharing_weights(voice: Voice) -> Voice:
    """Returns a voice that speaks while the other does. Threads that share one would take turns."""
    return Voice(copy.deepcopy(voice.model, {id(item): item for item in voice.model.parameters()}), voice.description)


@contextmanager
def _side_by_side(voice: Voice, batch_size: int | None) -> Iterator[ThreadPoolExecutor]:
    """Gives each clip of a batch one thread. Padded into one tensor, clips would change each other's rounding."""
    threads = torch.get_num_threads()
    size = batch_size or (GPU_BATCH_SIZE if next(voice.model.parameters()).is_cuda else threads)
    pool = ThreadPoolExecutor(size, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
