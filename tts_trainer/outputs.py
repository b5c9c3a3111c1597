"""The one check of what a verb will write, made before any work.

An output is never an input, a part of a run, or a file of another kind. Where it replaces something that cannot be
made again, the old one is kept beside it: another voice, or any audio or word times but the very bytes that a command
wrote there. A mark within a file cannot tell, since editors keep it, so the cache holds a receipt for each path.
"""

import errno
import filecmp
import hashlib
import json
import logging
import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tts_trainer.audio.io import FORMATS, is_audio, is_synthesized
from tts_trainer.data.check.findings import Source
from tts_trainer.data.settings import DataSettings, cache_folder
from tts_trainer.errors import TrainerError, UserError
from tts_trainer.files import LONGEST_NAME, atomic_write, user_path, with_suffix, write_text
from tts_trainer.storage.run_folder import RunFolder

logger = logging.getLogger(__name__)

Recognise = Callable[[Path], bool]  # whether a file that exists is of the kind
Inputs = Mapping[str, str | Sequence[str] | None]  # config key -> its value
RECORD = "made_from.json"
_VOICE_FILES = ("voice.json", "model.safetensors")
_INPUT_NOUNS = {"data.path": "manifest", "data.validation_path": "manifest", "source": "recording", "text_file": "text"}


@dataclass(frozen=True)
class Kind:
    name: str
    suffixes: tuple[str, ...]  # none for a folder
    files: Callable[[Path], Mapping[Path, Recognise]]  # all that is written, for the path that the user gave
    is_precious: Recognise = lambda file: False  # whether the old file is kept


def _has(pattern: bytes) -> Recognise:
    def recognise(file: Path) -> bool:
        with file.open("rb") as opened:
            return bool(re.search(pattern, opened.read(2**16), re.DOTALL))

    return recognise


def _receipt(path: Path) -> Path:
    name = os.fsencode(os.path.normcase(os.path.realpath(path)))
    return cache_folder() / "outputs" / hashlib.sha256(name).hexdigest()[:32]


def _digest(file: Path) -> bytes:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").digest()


def _identity(file: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        return file.stat().st_ino, file.stat().st_mtime_ns
    return None


def _is_not_as_written(file: Path) -> bool:
    with suppress(OSError):
        return _receipt(file).read_bytes() != _digest(file)
    return True


@contextmanager
def _alone_at(path: Path) -> Iterator[None]:
    """Commands that write one path take turns, so that the second finds what the first wrote, and keeps it."""
    lock = FileLock(_receipt(path).with_suffix(".lock"))
    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):  # a cache that cannot be used must not stop the output
            try:
                held.enter_context(lock.acquire(timeout=0))
            except Timeout:
                logger.info("Waiting for another command, which is writing %s.", path)
                held.enter_context(lock.acquire())
        yield


def _report(name: str, title: bytes, json_start: bytes) -> Kind:
    page = rb"\A<!doctype html>.{,200}<title>%b</title>" % title

    def files(path: Path) -> dict[Path, Recognise]:
        return {with_suffix(path, ".json"): _has(json_start), with_suffix(path, ".html"): _has(page)}

    return Kind(name, (".json", ".html"), files)


def card_files(path: Path, is_folder: bool) -> dict[Path, Recognise]:
    """An export's model card and its sample. A README that is no such card is left alone."""
    is_card = _has(rb"\A(\xef\xbb\xbf)?---.*\ntts_trainer:")
    if not is_folder:
        return {path.with_suffix(".card.md"): is_card, path.with_suffix(".sample.wav"): is_synthesized}
    readme = path / "README.md"
    is_taken = os.path.lexists(readme) and not (readme.is_file() and is_card(readme))
    return {path / "MODEL_CARD.md" if is_taken else readme: is_card, path / "sample.wav": is_synthesized}


def _folder(name: str, index: str, pattern: bytes, *others: str) -> Kind:
    """An export that is a folder. It is known by its file `index`, and the `others` by lying beside that."""

    def files(folder: Path) -> dict[Path, Recognise]:
        beside = dict.fromkeys(map(folder.joinpath, others), lambda file: (folder / index).is_file())
        return {folder / index: _has(pattern), **beside, **card_files(folder, is_folder=True)}

    return Kind(name, (), files, lambda file: True)


def _results(name: str, *patterns: str) -> Kind:
    """A folder with a file for each clip. They are known by lying beside the `RECORD` of how they were made."""

    def files(folder: Path) -> dict[Path, Recognise]:
        found = [file for pattern in patterns for file in folder.glob(pattern)]
        beside = dict.fromkeys(found, lambda file: (folder / RECORD).is_file())
        return {folder / RECORD: _has(rb'\A\{\s*"weights": '), **beside}

    return Kind(name, (), files)


def digest_of(*contents: Any) -> str:
    """Returns a short hash of some buffers."""
    return hashlib.sha256(b"".join(hashlib.sha256(item).digest() for item in contents)).hexdigest()[:16]


def file_stems(sources: Sequence[Source]) -> list[str]:
    """Names each clip after its recording. Names that would be alike also get their folder's, or else a number."""

    def alike(names: list[str]) -> list[bool]:
        counts = Counter(name.casefold() for name in names)
        return [counts[name.casefold()] > 1 for name in names]

    paths = [Path(source.path) for source in sources]
    stems = [re.sub(r"[^\w.-]", "_", path.stem)[:50].lstrip(".") or "_" for path in paths]
    stems = [
        f"{stem}_{source.start:.2f}" if source.start else stem for stem, source in zip(stems, sources, strict=True)
    ]
    stems = [
        f"{path.parent.name[:20]}_{stem}" if twin else stem
        for stem, path, twin in zip(stems, paths, alike(stems), strict=True)
    ]
    return [
        f"{stem}~{number}" if twin else stem
        for number, (stem, twin) in enumerate(zip(stems, alike(stems), strict=True), 1)
    ]


def _onnx_files(path: Path) -> dict[Path, Recognise]:
    tables = path.with_name(f"{path.name}.json")
    files = {tables: _has(rb'"(phoneme_id_map|tokenizer)":'), path: lambda file: tables.is_file()}
    return files | card_files(path, is_folder=False)


def _run_files(folder: Path) -> dict[Path, Recognise]:
    """Those that a first start replaces. `RunFolder.require_unused` guards its config and its voice."""
    return {} if _has_checkpoints(folder) else dict(CORPUS_REPORT.files(folder / "corpus_report.json"))


AUDIO = Kind("an audio file", tuple(FORMATS), lambda path: {path: is_audio}, _is_not_as_written)
TIMINGS = Kind(
    "a file of word times",
    (".json", ".srt", ".vtt"),
    lambda path: {path: _has(rb'\A(\{"words": \[\n\{"word"|WEBVTT - word times by tts_trainer|1\n[\d:,]+ --> )')},
    _is_not_as_written,
)
CORPUS_REPORT = _report("a corpus report", b"Corpus report", rb'\A\{"accepted": (true|false), "rows": ')
EVALUATION = _report("an evaluation report", b"Evaluation", rb'\A\{\s*"voice": [^\n]*\s*"overall": \{')
EXPORTS = {  # by format
    **dict.fromkeys(["piper", "onnx"], Kind("an exported voice", (".onnx",), _onnx_files, lambda file: True)),
    "sherpa": _folder("a voice for sherpa-onnx", "tokens.txt", rb"\A(\S* +\d+\r?\n){2}", "model.onnx", "lexicon.txt"),
    "kokoro": _folder("a voice for kokoro-onnx", "voices.bin", rb"\APK.{,400}\.npy", "model.onnx"),
    "voice": _folder("a voice", "voice.json", rb'"format_version".*"family"', "model.safetensors"),
}
TEST_SET = _results("speech that synthesize wrote", "*.wav")
ALIGNMENTS = _results("an alignment that align wrote", "*.TextGrid", "durations.jsonl")
RUN = Kind("a run's report", (), _run_files)
CACHE = Kind("a cache", (), lambda folder: {})


@dataclass(frozen=True)
class Output:
    key: str
    given: str | None  # None: not asked for
    kind: Kind

    @property
    def path(self) -> Path:
        return user_path(self.given or "", self.key)

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Keeps the old files beside the path if the block changes them, and they are precious or the block fails.

        They are kept by hard links, so the block must make new files and never write into the old ones.
        """
        path = self.path
        with _alone_at(path), self._keeping_old_files(), self._naming_failures():
            before = _identity(path)
            try:
                yield path
            finally:
                if self.kind.is_precious is _is_not_as_written and _identity(path) != before:
                    with suppress(OSError), atomic_write(_receipt(path), durable=False) as receipt:
                        receipt.write(_digest(path))  # without it, the next command keeps this file too

    @contextmanager
    def continuing(self, weights: Mapping[str, Any], clips: Mapping[str, Mapping[str, Any]]) -> Iterator[None]:
        """Records what a folder's clips are made from. One that has clips of other weights or settings is refused."""
        digest = digest_of(*(weights[name].cpu().contiguous().numpy() for name in sorted(weights)))
        with _alone_at(self.path), self._naming_failures():
            made = {file.stem for file in self.kind.files(self.path) if file.name != RECORD}
            old: dict[str, Any]
            try:
                old = json.loads((self.path / RECORD).read_bytes()) if made else {"weights": digest, "clips": {}}
                changes = ["other weights"] * (old["weights"] != digest)
                for name in sorted(made & clips.keys()):
                    was, now = old["clips"].get(name, {}), clips[name]
                    changes += [f"another {key} for {name}" for key in was | now if was.get(key) != now.get(key)]
            except (ValueError, KeyError):
                changes = [f"settings that its damaged {RECORD} no longer tells"]
            if changes:
                raise UserError(f"{self.key}={self.given} was made from {changes[0]}. Choose another {self.key}.")
            write_text(self.path / RECORD, json.dumps({"weights": digest, "clips": old["clips"] | clips}, indent=1))
            yield

    @contextmanager
    def _naming_failures(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:  # a failed write names no file
            fix = "Free some space there" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Check the disk"
            cause = error.strerror or str(error)[-200:]
            raise TrainerError(f"Cannot write {self.path}: {cause}. {fix}, or choose another {self.key}.") from error

    @contextmanager
    def _keeping_old_files(self) -> Iterator[None]:
        path = self.path
        old = [file for file in self.kind.files(path) if file.is_file() and file.stat().st_size]
        if not old:
            yield
            return
        keep, aside = any(map(self.kind.is_precious, old)), self._free_name()
        names = dict(zip(self.kind.files(path), self.kind.files(aside), strict=True))
        try:
            for file in old:
                _link_or_copy(file, names[file])
        except OSError as error:
            self._remove(aside)
            raise UserError(f"Cannot keep the old {path} as {aside}: {error.strerror}. Choose another name.") from None
        try:
            yield
        except BaseException:
            keep = True
            raise
        finally:
            if keep and not all(file.is_file() and filecmp.cmp(file, names[file], shallow=False) for file in old):
                logger.warning("%s held %s already, which is kept as %s.", path, self.kind.name, aside)
            else:
                self._remove(aside)

    def _free_name(self) -> Path:
        suffix = self.path.suffix if self.kind.suffixes else ""
        stem = self.path.name.removesuffix(suffix)
        names = (self.path.with_name(f"{stem}.previous{number if number > 1 else ''}{suffix}") for number in count(1))
        return next(name for name in names if not any(map(os.path.lexists, (name, *self.kind.files(name)))))

    def _remove(self, aside: Path) -> None:
        for file in self.kind.files(aside):
            with suppress(OSError):
                file.unlink()
        with suppress(OSError):
            aside.rmdir()


def check_outputs(*outputs: Output, inputs: Inputs) -> None:
    """Raises UserError for an output that cannot be written, or that would destroy something. Changes nothing."""
    read = [(key, file) for key, value in inputs.items() for file in _files_read(key, value)]
    for output in outputs:
        if output.given is None:
            continue
        try:
            fault = next(_faults(output, read), None)
        except OSError as error:
            fault = f"cannot be used: {error.strerror}"
        if fault:
            raise UserError(f"{output.key}={output.given} {fault}. Choose another {output.key}.")


def check_corpus_outputs(data: DataSettings, *outputs: Output, inputs: Inputs) -> None:
    """`check_outputs` for a verb that reads a corpus, and so fills the cache."""
    cache = Output("data.cache_dir", data.cache_dir or None, CACHE)
    lists = {"data.path": data.path, "data.validation_path": data.validation_path or None}
    check_outputs(*outputs, cache, inputs={**inputs, **lists})


def _faults(output: Output, read: Sequence[tuple[str, Path]]) -> Iterator[str]:
    path, kind = output.path, output.kind
    if kind.suffixes and path.suffix.lower() not in kind.suffixes:
        yield f"must name a file that ends with {' or '.join(kind.suffixes)}"
    if os.path.realpath(os.path.normpath(Path(output.given or "").expanduser())) != os.path.realpath(path):
        yield "has .. after a link, which programs read in two ways"
    folder = path.parent if kind.suffixes else path
    yield from _folder_faults(folder)
    if kind is RUN and (path / _VOICE_FILES[0]).exists() and not _has_checkpoints(path):
        yield "holds a voice, and a run needs a folder of its own"
    if kind in EXPORTS.values() and _is_run(path):
        yield "is a run"
    files = kind.files(path)
    for place in files if kind.suffixes else [path]:
        if run := _run_that_owns(place):
            yield f"would write into a part of the run {run}"
    for file, recognise in files.items():
        if len(os.fsencode(file.name)) > LONGEST_NAME - len(".previous999"):
            yield "has too long a name"
        if file.is_symlink():
            yield f"would replace the link {file}"
        if file.exists():
            for key, source in read:
                if file.samefile(source):
                    yield f"would replace the {_INPUT_NOUNS.get(key, key)} {file}, which this command reads"
            if not file.is_file() or (file.stat().st_size and not recognise(file)):
                yield f"would replace {file}, which is not {kind.name}"
    if files and not os.access(existing := next(filter(Path.exists, (folder, *folder.parents))), os.W_OK | os.X_OK):
        yield f"cannot be written: {existing} is read-only"


def _folder_faults(folder: Path) -> Iterator[str]:
    for place in (*reversed(folder.parents), folder):
        if place.is_symlink() and not place.exists():
            yield f"leads through the link {place}, which is dangling or a loop"
        if place.exists() and not place.is_dir():
            yield f"needs a folder at {place}, which is a file"


def _files_read(key: str, value: str | Sequence[str] | None) -> Iterable[Path]:
    """A folder, or either file of a voice, stands for the voice in it."""
    for given in [value] if isinstance(value, str) else value or ():
        path = user_path(given, key)
        with suppress(OSError):  # the reader will say so
            folder = path.parent if path.name in _VOICE_FILES else path
            voice = [file for name in _VOICE_FILES if (file := folder / name).exists()]
            published = [] if voice or _is_run(folder) else folder.glob("*.onnx")
            yield from filter(Path.exists, (path, *voice, *published))


def _run_that_owns(path: Path) -> Path | None:
    for spelling in (path, Path(os.path.realpath(path))):
        for part in (spelling, *spelling.parents):
            layout = RunFolder(part.parent)
            parts = {item.name for item in vars(layout).values() if isinstance(item, Path) and item != layout.path}
            if part.name in {*parts, "traces", "corpus_report.json", "corpus_report.html"} and _is_run(layout.path):
                return layout.path
    return None


def _is_run(folder: Path) -> bool:
    config = RunFolder(folder).config
    return _has_checkpoints(folder) or (config.is_file() and _has(rb"\A#[^\n]*tts_trainer run")(config))


def _has_checkpoints(folder: Path) -> bool:
    return any(RunFolder(folder).checkpoints.glob("step_*.ckpt"))


def _link_or_copy(file: Path, name: Path) -> None:
    name.parent.mkdir(exist_ok=True)
    try:
        name.hardlink_to(file)
    except OSError:  # such as on FAT
        shutil.copy2(file, name)
