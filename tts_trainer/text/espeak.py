"""The espeak-ng library that the espeakng-loader wheel carries: phonemes, and speech for the demo corpus.

espeak-ng is GPL, and is loaded only when one of these functions is called.
"""

import ctypes
import os
import re
import threading
from collections.abc import Iterator
from functools import cache

import numpy as np

from tts_trainer.errors import ConfigError, TrainerError, suggest

SAMPLE_RATE = 22_050

# From speak_lib.h.
_SYNCHRONOUS, _DONT_EXIT = 2, 0x8000
_WIDE_CHARACTERS, _UTF8 = 3, 1
_IPA = 2
_RATE, _PITCH = 1, 3

# The library has one voice and one text position for the whole process.
_LOCK = threading.RLock()
_AudioCallback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.c_void_p)

# What closes a clause: the first of these marks after its last word. Piper keeps only the plain ones.
_TAIL = re.compile(r"[\W_]*\Z")
_CLOSING_MARK = re.compile(r"\.{3,}|[.,;:!?—–…。，、；：！？।॥؟،؛۔։።]")
_KEPT = {".": ".", "!": "!", "?": "?", ",": ", ", ":": ": ", ";": "; "}
_KEPT |= {"—": "; ", "–": "; ", "؟": "?", "،": ", ", "؛": "; ", "۔": "."}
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


def version() -> str:
    return f"espeak-ng {_library().espeak_Info(None).decode()}"


def phonemize(text: str, language: str) -> list[str]:
    """The IPA of each sentence, punctuated and spaced as Piper's runtime does it. Language flags are left in."""
    sentences = [""]
    with _LOCK:
        _select(language)
        for phonemes, tail in _clauses(text):
            found = _CLOSING_MARK.search(tail)
            mark = found.group() if found else ""
            new_paragraph = bool(_PARAGRAPH_BREAK.search(tail)) and tail.rstrip(" \t").endswith("\n")
            sentences[-1] += phonemes + ("" if new_paragraph else _KEPT.get(mark, ""))
            if new_paragraph or mark in _SENTENCE_ENDS:
                sentences.append("")
    return [sentence for sentence in sentences if sentence]


def speak(text: str, voice: str, *, words_per_minute: int, pitch: int) -> np.ndarray:
    """Float samples at SAMPLE_RATE. They depend a little on what the process has spoken before."""
    pieces = []

    def collect(samples: "ctypes._Pointer[ctypes.c_short]", count: int, events: int) -> int:
        if count > 0:
            pieces.append(np.ctypeslib.as_array(samples, (count,)).copy())
        return 0

    callback, encoded = _AudioCallback(collect), text.encode() + b"\0"
    with _LOCK:
        library = _library()
        _select(voice)
        library.espeak_ng_SetRandSeed(ctypes.c_long(1))
        library.espeak_SetSynthCallback(callback)
        library.espeak_SetParameter(_RATE, words_per_minute, 0)
        library.espeak_SetParameter(_PITCH, pitch, 0)
        status = library.espeak_Synth(encoded, ctypes.c_size_t(len(encoded)), 0, 1, 0, _UTF8, None, None)
    if status or not pieces:
        raise TrainerError(f"espeak-ng could not speak {text!r} with the voice {voice} (status {status}).")
    return np.concatenate(pieces).astype(np.float32) / 32768


def check_language(language: str) -> None:
    with _LOCK:
        _select(language)


def _clauses(text: str) -> Iterator[tuple[str, str]]:
    """Each clause's phonemes, and what follows its last word.

    espeak-ng 1.52 does not say how a clause ended, so that is read from the text which it consumed.
    """
    buffer = ctypes.create_unicode_buffer(text)
    position = ctypes.c_void_p(ctypes.addressof(buffer))
    start = 0
    while position.value:
        phonemes = _library().espeak_TextToPhonemes(ctypes.byref(position), _WIDE_CHARACTERS, _IPA) or b""
        end = len(text)
        if position.value:  # it has read one character of the next clause
            end = (position.value - ctypes.addressof(buffer)) // ctypes.sizeof(ctypes.c_wchar) - 1
        tail = _TAIL.search(text[max(start, end - 200) : end])
        yield phonemes.decode(errors="ignore"), tail.group() if tail else ""
        start = end


_selected: str | None = None


def _select(voice: str) -> None:
    global _selected
    if voice == _selected:
        return
    _selected = None
    language, plus, variant = voice.partition("+")
    # Only listed names reach the library, which would otherwise open any file of that name as a voice.
    identifier = _voices().get(language.lower())
    if identifier is None or _library().espeak_SetVoiceByName(identifier + f"{plus}{variant}".encode()):
        raise ConfigError(f"text.language={voice} is not an espeak-ng voice. {suggest(voice, sorted(_voices()), 200)}")
    _selected = voice


@cache
def _voices() -> dict[str, bytes]:
    """The file of each voice, by its language (fr-fr) and by the file's own name (fr)."""
    listed = _library().espeak_ListVoices(None)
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
def _library() -> ctypes.CDLL:
    advice = "Reinstall it with `pip install --force-reinstall espeakng-loader`, or use text.frontend=characters."
    try:
        import espeakng_loader

        library = ctypes.CDLL(espeakng_loader.get_library_path())
        data = espeakng_loader.get_data_path()
    except (ImportError, OSError, RuntimeError) as error:
        raise ConfigError(f"espeak-ng does not load: {error}. {advice}") from None
    library.espeak_Info.restype = library.espeak_TextToPhonemes.restype = ctypes.c_char_p
    library.espeak_ListVoices.restype = ctypes.POINTER(ctypes.POINTER(_Voice))
    if library.espeak_Initialize(_SYNCHRONOUS, 0, os.fsencode(data), _DONT_EXIT) != SAMPLE_RATE:
        raise ConfigError(f"espeak-ng cannot read its data in {data} (it needs a path under 150 characters). {advice}")
    return library
