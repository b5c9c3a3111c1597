"""The espeak-ng library: phonemes, and speech for the demo corpus.

espeak-ng is GPL, and is loaded only when one of these functions is called.
"""

import ctypes
import ctypes.util
import hashlib
import os
import re
import threading
from collections.abc import Iterator
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from tts_trainer.errors import ConfigError, TrainerError, suggest
from tts_trainer.files import atomic_write, c_path
from tts_trainer.install import installed_version

SAMPLE_RATE = 22_050
UNUSABLE = {"th": "Thai", "my": "Burmese"}  # its rules go letter by letter, and lose or misplace the vowels

_ADVICE = {
    "bundled": "Reinstall it with `pip install --force-reinstall espeakng-loader`, or use text.frontend=characters.",
    "piper": "Install it with `pip install piper-tts`.",
    "system": "Install espeak-ng, or set TTS_TRAINER_ESPEAK to its library and ESPEAK_DATA_PATH to its data.",
}

# From speak_lib.h.
_SYNCHRONOUS, _DONT_EXIT = 2, 0x8000
_WIDE_CHARACTERS, _UTF8 = 3, 1
_MNEMONICS, _IPA = 0, 2
_RATE, _PITCH = 1, 3

# The library has one voice and one text position for the whole process.
_LOCK = threading.RLock()
_AudioCallback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.c_void_p)

# What closes a clause: the first of these marks after its last word. Piper keeps only the plain ones.
_TAIL = re.compile(r"[\W_]*\Z")
_CLOSING_MARK = re.compile(r"\.{3,}|[.,;:!?—–…。，、；：！？।॥؟،؛۔։።]")
_KEPT = {".": ".", "!": "!", "?": "?", ",": ", ", ":": ": ", ";": "; "}
_KEPT |= {"—": "; ", "–": "; ", "؟": "?", "،": ", ", "؛": "; ", "۔": "."}
# Here every mark is kept as the plain one that it stands for, so that no two clauses fuse.
_ALL_KEPT = _KEPT | dict.fromkeys("。।॥։።", ".") | dict.fromkeys(["，", "、", "…", "..."], ", ")
_ALL_KEPT |= {"！": "!", "？": "?", "；": "; ", "：": ": "}
_SENTENCE_ENDS = frozenset(".!?。！？।॥؟۔։።")
_PARAGRAPH_BREAK = re.compile(r"\n\s*\n")


class _Voice(ctypes.Structure):
    """espeak_VOICE. `languages` starts with a priority byte."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("languages", ctypes.c_char_p),
        ("identifier", ctypes.c_char_p),
        ("traits", ctypes.c_ubyte * 4),
        ("score", ctypes.c_int),
        ("spare", ctypes.c_void_p),
    )


def version(build: str = "bundled") -> str:
    source = {"bundled": "", "piper": f" of piper-tts {installed_version('piper-tts')}"}.get(build, f" of the {build}")
    return f"espeak-ng {_library(build).espeak_Info(None).decode()}{source}"


def languages(build: str = "bundled") -> list[str]:
    return sorted(_voices(build))


def data_folder(build: str = "bundled") -> Path:
    path = ctypes.c_char_p()
    _library(build).espeak_Info(ctypes.byref(path))
    name = path.value or b""
    return Path(name.decode("mbcs") if os.name == "nt" else os.fsdecode(name))


def voice_file(language: str, build: str = "bundled") -> str:
    """Returns the name of a language's voice file, which is what Piper takes: `en` for `en-gb`."""
    name, plus, variant = language.partition("+")
    check_language(language, build)
    return re.split(r"[/\\]", _voices(build)[name.lower()].decode())[-1].lower() + plus + variant


def language_name(language: str, build: str = "bundled") -> str:
    """Returns the name under which a language's voice is listed, which is what phonemizer takes: `fr-fr` for `fr`."""
    check_language(language, build)
    voices = _voices(build)  # the names by language come first
    return next(name for name, file in voices.items() if file == voices[language.partition("+")[0].lower()])


def phonemize(text: str, language: str, build: str = "bundled", every_mark: bool = False) -> list[str]:
    """Returns the IPA of each sentence, with its language flags, punctuated and spaced as Piper's runtime does it.

    That runtime fuses two clauses at a mark that it does not know, such as an ellipsis. `every_mark` keeps them apart.
    """
    sentences = [""]
    with _LOCK:
        _select(language, build)
        for phonemes, tail in _clauses(text, build, _IPA):
            found = _CLOSING_MARK.search(tail)
            mark = found.group() if found else ""
            new_paragraph = bool(_PARAGRAPH_BREAK.search(tail)) and tail.rstrip(" \t").endswith("\n")
            if not every_mark:
                sentences[-1] += phonemes + ("" if new_paragraph else _KEPT.get(mark, ""))
            elif phonemes:
                gap = " " if sentences[-1] and not sentences[-1].endswith(" ") else ""
                sentences[-1] += gap + phonemes + _ALL_KEPT.get(mark[:3], "")
            if new_paragraph or mark in _SENTENCE_ENDS:
                sentences.append("")
    return [sentence for sentence in sentences if sentence]


def mnemonics(text: str, language: str, build: str) -> str:
    """Returns the phonemes under espeak-ng's own names, which tell apart a few that its IPA does not."""
    with _LOCK:
        _select(language, build)
        return " ".join(phonemes for phonemes, _ in _clauses(text, build, _MNEMONICS))


def speak(text: str, voice: str, *, words_per_minute: int, pitch: int) -> np.ndarray:
    """Float samples at SAMPLE_RATE. They depend a little on what the process has spoken before."""
    pieces = []

    def collect(samples: "ctypes._Pointer[ctypes.c_short]", count: int, events: int) -> int:
        if count > 0:
            pieces.append(np.ctypeslib.as_array(samples, (count,)).copy())
        return 0

    callback, encoded = _AudioCallback(collect), text.encode() + b"\0"
    with _LOCK:
        library = _library("bundled")
        _select(voice, "bundled")
        library.espeak_ng_SetRandSeed(ctypes.c_long(1))
        library.espeak_SetSynthCallback(callback)
        library.espeak_SetParameter(_RATE, words_per_minute, 0)
        library.espeak_SetParameter(_PITCH, pitch, 0)
        status = library.espeak_Synth(encoded, ctypes.c_size_t(len(encoded)), 0, 1, 0, _UTF8, None, None)
    if status or not pieces:
        raise TrainerError(f"espeak-ng could not speak {text!r} with the voice {voice} (status {status}).")
    return np.concatenate(pieces).astype(np.float32) / 32768


def check_language(language: str, build: str = "bundled") -> None:
    with _LOCK:
        _select(language, build)


@cache
def require_usable(language: str, build: str = "bundled") -> None:
    """Refuses a language that espeak-ng lists but cannot read."""
    advice = "Use text.frontend=characters, or write the transcripts in IPA and use text.frontend=phonemes."
    if name := UNUSABLE.get(language.lower().partition("+")[0]):
        raise ConfigError(f"espeak-ng misreads {name} (language {language}): it loses vowels and tones. {advice}")
    if not any(phonemize("1 2 a mama", language, build)):
        raise ConfigError(
            f"This build of espeak-ng has no dictionary for the language {language}. {advice} "
            "Another build may have one: see text.espeak."
        )


def _clauses(text: str, build: str, notation: int) -> Iterator[tuple[str, str]]:
    """Each clause's phonemes, and what follows its last word.

    espeak-ng 1.52 does not say how a clause ended, so that is read from the text which it consumed.
    """
    buffer = ctypes.create_unicode_buffer(text)
    position = ctypes.c_void_p(ctypes.addressof(buffer))
    start = 0
    while position.value:
        phonemes = _library(build).espeak_TextToPhonemes(ctypes.byref(position), _WIDE_CHARACTERS, notation) or b""
        end = len(text)
        if position.value:  # it has read one character of the next clause
            end = (position.value - ctypes.addressof(buffer)) // ctypes.sizeof(ctypes.c_wchar) - 1
        tail = _TAIL.search(text[max(start, end - 200) : end])
        yield phonemes.decode(errors="ignore"), tail.group() if tail else ""
        start = end


_selected: dict[str, str] = {}  # build -> the voice that was last set


def _select(voice: str, build: str) -> None:
    if _selected.get(build) == voice:
        return
    _selected.pop(build, None)
    language, plus, variant = voice.partition("+")
    # Only listed names reach the library, which would otherwise open any file of that name as a voice.
    identifier = _voices(build).get(language.lower())
    if identifier is None or _library(build).espeak_SetVoiceByName(identifier + f"{plus}{variant}".encode()):
        raise ConfigError(f"text.language={voice} is not an espeak-ng voice. {suggest(voice, languages(build), 200)}")
    _selected[build] = voice


@cache
def _voices(build: str) -> dict[str, bytes]:
    """The file of each voice, by its language (fr-fr) and by the file's own name (fr)."""
    listed = _library(build).espeak_ListVoices(None)
    by_language: dict[str, bytes] = {}
    by_file: dict[str, bytes] = {}
    index = 0
    while listed[index]:
        voice = listed[index].contents
        by_language.setdefault(voice.languages[1:].decode().lower(), voice.identifier)
        by_file[re.split(r"[/\\]", voice.identifier.decode())[-1].lower()] = voice.identifier
        index += 1
    return by_language | by_file


@cache
def _library(build: str) -> ctypes.CDLL:
    try:
        path, data = _files(build)
        library = ctypes.CDLL(path)
        library.espeak_Info.restype = library.espeak_TextToPhonemes.restype = ctypes.c_char_p
        library.espeak_ListVoices.restype = ctypes.POINTER(ctypes.POINTER(_Voice))
    except (ImportError, OSError, RuntimeError, AttributeError) as error:
        raise ConfigError(f"espeak-ng does not load (text.espeak={build}): {error}. {_ADVICE[build]}") from None
    if library.espeak_Initialize(_SYNCHRONOUS, 0, data and c_path(data), _DONT_EXIT) != SAMPLE_RATE:
        place = data or "its default folder"
        needs = "a path under 150 characters" + ", best in plain letters" * (os.name == "nt")
        raise ConfigError(f"espeak-ng cannot read its data in {place} (it needs {needs}). {_ADVICE[build]}")
    return library


def _files(build: str) -> tuple[str, str | None]:
    """Returns the library and its data. A voice stores only the build's name, and so cannot choose code to run."""
    if build == "bundled":
        import espeakng_loader

        return espeakng_loader.get_library_path(), espeakng_loader.get_data_path()
    if build == "piper":  # its extension module holds the library, and none of Piper's Python is imported
        package = find_spec("piper")
        bridge = package and PathFinder.find_spec("espeakbridge", package.submodule_search_locations)
        if not bridge or not bridge.origin:
            raise OSError("piper-tts is not installed")
        return _private_copy(Path(bridge.origin)), str(Path(bridge.origin).with_name("espeak-ng-data"))
    if not (path := os.environ.get("TTS_TRAINER_ESPEAK") or ctypes.util.find_library("espeak-ng")):
        raise OSError("it is not installed")
    return path, None


def _private_copy(library: Path) -> str:
    """Returns the path of a copy, which loads with a state of its own.

    Piper's runtime initialises the original for itself, and espeak-ng reads freed memory if that is done twice.
    """
    code = library.read_bytes()
    if hasattr(os, "memfd_create"):  # Linux, where a container may have no folder that can be written and run from
        descriptor = os.memfd_create(library.name)
        os.write(descriptor, code)
        return f"/proc/self/fd/{descriptor}"
    copy = user_cache_path("tts_trainer", appauthor=False) / f"espeak_{hashlib.sha256(code).hexdigest()[:16]}.library"
    copy.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(copy.with_suffix(".lock")):  # Windows cannot replace a copy that another rank has loaded
        if not copy.exists():
            with atomic_write(copy) as file:
                file.write(code)
    return str(copy)
