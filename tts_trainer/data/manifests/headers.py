"""The names that corpora give their columns."""

import re
from collections.abc import Sequence

from tts_trainer.errors import ConfigError, suggest

# For each role, the best name comes first. Names are compared in lower case, without spaces or punctuation.
_NAMES = {
    "audio": "audio_file audio_filepath file_name audio_path audio_filename wav_path wav_file wav_filename file_path "
    "path audio wav file clip recording audio_id file_id clip_id utterance_id utt_id id",
    "normalized": "normalized normalized_text text_normalized normalized_transcription normalized_transcript "
    "normalised normalised_text text_normalised normalised_transcription normalised_transcript",
    "text": "text sentence transcription transcript transcripts raw_text text_original original_text "
    "text_no_preprocessing utterance",
    "phonemes": "phonemes ipa phoneme phones",
    "speaker": "speaker_name speaker speaker_id client_id spk spk_id sid voice reader narrator",
    "language": "language lang locale",
    "start": "offset start start_time begin begin_time",
    "end": "end end_time",
    "duration": "duration",
}
Roles = dict[str, int]  # role -> column


def squash(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).lower()


_KNOWN = {squash(name): (role, rank) for role, names in _NAMES.items() for rank, name in enumerate(names.split())}


def is_column_name(cell: str) -> bool:
    return len(cell) < 40 and squash(cell) in _KNOWN and not cell.strip().endswith((".", "!", "?"))


def roles_by_name(header: Sequence[str]) -> Roles:
    named = sorted((_KNOWN[squash(cell)], column) for column, cell in enumerate(header) if is_column_name(cell))
    roles: Roles = {}
    for (role, _), column in named:
        roles.setdefault(role, column)
    if "start" not in roles:  # alone, a duration only describes the file
        roles.pop("duration", None)
        roles.pop("end", None)
    return roles


def roles_by_choice(columns: Sequence[str], extras: Sequence[str] = ()) -> Roles:
    """Returns the roles that `data.columns` gives. Its `extras` need none."""
    roles: Roles = {}
    for column, name in enumerate(columns):
        if squash(name) in ("ignore", "skip", "") or (name in extras and squash(name) not in _KNOWN):
            continue
        if squash(name) not in _KNOWN:
            raise ConfigError(
                f"data.columns has an unknown column {name!r}. {suggest(name, [*_NAMES, 'ignore'])} "
                "A column for the model is named in data.extras too."
            )
        role = _KNOWN[squash(name)][0]
        if roles.setdefault(role, column) != column:
            raise ConfigError(f"data.columns has two columns for the {role}. Call one of them ignore.")
    if "audio" not in roles or not has_transcript(roles):
        raise ConfigError("data.columns needs audio, and text or phonemes, as in data.columns=[audio,speaker,text].")
    return roles


def has_transcript(roles: Roles) -> bool:
    return bool(roles.keys() & {"text", "normalized", "phonemes"})


def extra_columns(names: Sequence[str], extras: Sequence[str]) -> dict[str, int]:
    """Returns the column of each of `extras` that is among `names`."""
    columns = {squash(name): column for column, name in enumerate(names)}
    return {extra: columns[squash(extra)] for extra in extras if squash(extra) in columns}
