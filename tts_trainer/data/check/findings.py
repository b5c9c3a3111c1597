"""Rows, and what the check has to say about them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Action = Literal["repaired", "excluded", "warned"]
ACTIONS: tuple[Action, ...] = ("excluded", "warned", "repaired")

_SPACING = "\xa0\u2007\u2009\u200a\u202f\u3000\u180e\u200c\u200d"
_NOTHING = "Nothing to do."
_FIX_ROW = "Correct the row, or remove it."
_REPLACE = "Export or copy the recording again, or remove the row."

# Every code, with what is done about it and the fix. docs/checking.md lists them.
POLICY: dict[str, tuple[Action, str]] = {
    # Lists
    "unreadable_list": ("excluded", ""),
    "malformed_row": ("excluded", _FIX_ROW),
    "command": ("excluded", "Commands are never run. Convert the audio yourself, and list the files."),
    "no_transcript": ("excluded", "Write its words in a .txt file of the same name, or move the clip away."),
    "skipped_line": ("repaired", _NOTHING),
    "unquoted_text": ("repaired", _NOTHING),
    "bad_extra": ("excluded", "Give it a value like those of the other rows, or take the name out of data.extras."),
    "conflict": ("warned", "Two edits disagree. Choose between them with the verb proofread."),
    "old_list": ("warned", "To drop them all, use the verb proofread, or delete their files too."),
    "unused_correction": ("warned", "If it is another corpus's file, move it there."),
    "mixed_channels": ("warned", "If the channels hold different people, write each to a file of its own."),
    "legacy_encoding": ("warned", "If that reads wrongly, set data.encoding or save the file as UTF-8."),
    "untranscribed_speaker": ("warned", "VCTK is published so; nothing to do."),
    # Audio
    "missing_audio": (
        "excluded",
        "Correct the path or remove the row. If the audio is elsewhere, set data.audio_root.",
    ),
    "unreadable_audio": ("excluded", "Convert it to WAV or FLAC, or remove the row."),
    "truncated_audio": ("excluded", _REPLACE),
    "empty_audio": ("excluded", _REPLACE),
    "non_finite_audio": ("excluded", _REPLACE),
    "silent_audio": ("excluded", _REPLACE),
    "bad_segment": ("excluded", "Give its start and end in seconds, within the recording."),
    "too_short": ("excluded", "Remove the row, or lower data.min_seconds."),
    "too_long": (
        "excluded",
        "Split it at pauses into clips of a sentence or two, as the verb prepare does, or raise data.max_seconds.",
    ),
    "resampled": ("repaired", _NOTHING),
    "downmixed": ("repaired", _NOTHING),
    "dead_channel": ("repaired", _NOTHING),
    "channels_cancel": ("repaired", _NOTHING),
    "out_of_range": ("repaired", _NOTHING),
    "wrong_scale": ("repaired", _NOTHING),
    "offset": ("repaired", _NOTHING),
    "padded": ("repaired", _NOTHING),
    "trimmed": ("repaired", _NOTHING),
    "denoised": ("repaired", "Its copy in the cache was denoised. data.denoise=false keeps the noise."),
    "noisy": ("warned", "The voice will learn the noise. Record it again, or remove the row."),
    "music": ("excluded", "Use a recording without music. If it has none, or is sung, add data.keep_music=true."),
    "reverberant": ("warned", "The voice will learn the room. Record nearer the microphone, or among soft things."),
    "edge_silence": ("warned", "The voice will learn to wait. Leave out data.trim_silence=null in a new run."),
    "uneven_level": ("warned", "Leave out data.loudness=null in a new run, to bring all clips to one level."),
    "clipped": ("warned", "Listen to it, and record it again more quietly if it is distorted."),
    "band_limited": ("warned", "The voice will sound as dull. Use the original recordings, or a lower sample rate."),
    "very_quiet": ("warned", "Leave out data.loudness=null in a new run, to bring all clips to one level."),
    # Text
    "empty_text": ("excluded", "Write what is said, or remove the row."),
    "nothing_to_pronounce": ("excluded", "Write what is said in words, and check text.language."),
    "only_sound": ("excluded", "Remove the row. If its words are spoken, remove the brackets."),
    "damaged_text": ("excluded", "Retype the transcript, and save the file as UTF-8."),
    "phonemes_as_text": ("excluded", "Put the IPA in [[...]]. For a list of IPA, set text.frontend=phonemes."),
    "text_as_phonemes": ("excluded", "Write it in IPA. For ordinary text, set text.frontend=espeak or characters."),
    "other_script": ("excluded", "Set text.language, mark the row's language, or give the words as [[IPA]]."),
    "unknown_word": ("excluded", "Respell it, or give its pronunciation as [[IPA]] or in text.lexicon."),
    "unknown_language": ("excluded", "Mark it with a code such as en, de or pt-br, or ignore it in data.columns."),
    "spelt_out": ("warned", "Check text.language, or give the pronunciation as [[IPA]] or in text.lexicon."),
    "no_vowels": ("warned", "Add the vowel marks, or leave them to the model with text.frontend=characters."),
    "unread_stress": ("warned", "Give its pronunciation as [[IPA]] or in text.lexicon."),
    "digits": ("warned", "Write numbers in words, or set text.language and text.normalize=true."),
    "merged_tones": ("warned", "Set text.frontend=mandarin."),
    "unused_phonemes": ("warned", "To train on it, set text.frontend=phonemes."),
    "old_reading": ("warned", "Set text.revision=3 in a new run: it reads numbers, dates and marks better."),
    "too_many_tokens": ("excluded", "Split the clip and its transcript."),
    "more_tokens_than_frames": ("excluded", "Check that the transcript belongs to this clip, and the clip is whole."),
    "phoneme_list": ("repaired", "If they are not espeak-ng's phonemes for text.language, set text.frontend=phonemes."),
    "language_switch": ("repaired", "Respell the foreign word if the speaker says it otherwise."),
    "reserved_symbol": ("warned", "Write it out in words if it is spoken."),
    "new_symbol": ("warned", "It gets a new row, to be learnt. Check text.language if you expected none."),
    "unlearnt_symbol": ("warned", "Add clips that have these symbols."),
    "other_language": ("warned", "Set text.language, or mark each row's language in a column."),
    "other_frontend": ("warned", "The voice must learn the difference. A base voice that reads alike learns sooner."),
    # Speakers
    "no_speaker": ("excluded", _FIX_ROW),
    "other_voice": ("warned", "Listen to it: it may be another person. Correct its speaker, or remove the row."),
    "several_voices": ("warned", "Listen to them. If they are different people, give each a name of their own."),
    "voice_not_compared": ("warned", "Listen to some of them yourself."),
    "speaker_spelling": ("repaired", "If they are two people, give them different names."),
    "similar_speakers": ("warned", "If they are one person, spell the name one way."),
    "shared_speaker": ("warned", "If they are different people, rename one."),
    "little_audio": ("warned", "Add recordings, or start from a trained voice with init_from."),
    "absent_speaker": ("warned", "Add some of their recordings to keep their voice."),
    # The corpus
    "duplicate_audio": ("excluded", "Remove one of the two rows."),
    "validation_overlap": ("repaired", _NOTHING),
    "kept_in_training": ("warned", "Give validation clips that this run has not trained on."),
    "misheard": ("warned", "Listen to it, and correct the transcript if the recogniser is right."),
    "speaking_rate": ("warned", "Listen to it: the transcript may be another clip's, or incomplete."),
}


class Source(NamedTuple):
    """A recording, or a stretch of one."""

    path: str
    start: float = 0.0  # seconds
    end: float | None = None


@dataclass(slots=True)
class Row:
    """A clip as its corpus lists it."""

    file: str  # where its transcript is
    line: int
    audio: Source | None  # None in a row too broken to name any
    text: str = ""
    speaker: str | None = None  # None where the corpus names no speakers
    language: str = ""
    held_out: bool = False  # for validation
    excluded: bool = False
    extras: dict[str, Any] | None = None  # its values for `data.extras`

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"


class Finding(NamedTuple):
    code: str
    cause: str
    file: str | None = None
    line: int | None = None
    row: Row | None = None

    @property
    def action(self) -> Action:
        return POLICY[self.code][0]

    @property
    def fix(self) -> str:
        return POLICY[self.code][1]

    @property
    def audio(self) -> str | None:
        return self.row.audio.path if self.row and self.row.audio else None

    @property
    def speaker(self) -> str | None:
        return self.row.speaker if self.row else None


class Findings(list[Finding]):
    def on_row(self, row: Row, code: str, cause: str) -> None:
        """Record a finding, and exclude the row if that is the code's action."""
        self.append(Finding(code, cause, row.file, row.line, row))
        row.excluded |= POLICY[code][0] == "excluded"

    def general(self, code: str, cause: str, file: str | None = None, line: int | None = None) -> None:
        self.append(Finding(code, cause, file, line))


def printable(text: str) -> str:
    """Escapes control and invisible characters, so that a transcript can neither hide nor steer a terminal.

    The spaces and joiners that belong to a script's spelling, as in French and Persian, stay as they are.
    """
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in _SPACING else ascii(c)[1:-1] for c in text)


def quote(text: str, most: int = 80) -> str:
    """Returns a piece of the user's file for a message: short, printable and in quotes."""
    mark = '"' if "'" in text and '"' not in text else "'"
    return mark + printable(text if len(text) <= most else text[: most - 1] + "…") + mark


def spelt_out(name: str) -> str:
    """Returns a file's or a folder's name as text. A byte that is not UTF-8 is written as its code."""
    return re.sub("[\udc80-\udcff]", lambda byte: f"\\x{ord(byte[0]) - 0xDC00:x}", name)
