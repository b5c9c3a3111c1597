"""Which column is which: by `data.columns`, by its name, or by what it holds over the whole file."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import combinations

from tts_trainer.data.check.findings import quote
from tts_trainer.data.manifests.listing import PUNCTUATION, ReadOptions, Table, sample
from tts_trainer.data.manifests.locating import AudioLocator, audio_stem, has_audio_suffix
from tts_trainer.errors import ConfigError, DataError, suggest
from tts_trainer.text.frontends import is_phonemes

Column = list[str]
Roles = dict[str, int]  # role -> column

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
_KNOWN = {
    name.replace("_", ""): (role, rank) for role, names in _NAMES.items() for rank, name in enumerate(names.split())
}
_LANGUAGE = re.compile(
    r"(?i)(en|zh|cmn|ja|jp|ko|kr|yue|es|sp|fr|de|it|pt|ru|nl|pl|tr|ar|hi|vi|sv|da|nb|fi|cs|uk|el|he|hu|ro|fa|th|bn)"
    r"([-_]\w+)*"
)
_DERIVED = re.compile(r"\{.*\}|\d+( \d+){2,}|\d+[.,]\d*[1-9]\d*")  # ARPAbet, phoneme ids, a duration
_IDENTIFIER = re.compile(r"0\d+|(?=.*\d)(?=.*[A-Za-z])[\w-]+|\w+_\w+")  # 007, p225, mary_ann
_SENTENCE_MARK = re.compile(r"[.,;:!?…。，、！？]['\"”’」]?$|[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]{6}")
_COMMON_WORD = re.compile(r"(?i)zero|oh|one|two|three|four|five|six|seven|eight|nine|ten|yes|no")
_MOST_ROWS = 20_000
_MOST_SPEAKERS_OF_ONE_ROW = 200  # a validation list may have a row for each speaker


def squash(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).lower()


@lru_cache(1024)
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


def has_transcript(roles: Roles) -> bool:
    return bool(roles.keys() & {"text", "normalized", "phonemes"})


def extra_columns(names: Sequence[str], extras: Sequence[str]) -> dict[str, int]:
    """Returns the column of each of `extras` that is among `names`."""
    columns = {squash(name): column for column, name in enumerate(names)}
    return {extra: columns[squash(extra)] for extra in extras if squash(extra) in columns}


def find_roles(table: Table, locator: AudioLocator, options: ReadOptions) -> tuple[Roles, int]:
    """Returns the role of each column that is used, and the number of columns."""
    path, width = table.path, table.width
    if chosen := options.columns:
        is_loose = table.separator in PUNCTUATION and not table.header
        unnamed = (cell.strip() for record in table.records for cell in record.cells[len(chosen) :])
        if not is_loose and (len(chosen) > width or (len(chosen) < width and any(unnamed))):
            raise DataError(
                f"{path}:{table.records[0].line} has {width} columns, but data.columns names {len(chosen)}. "
                "Name them all, with ignore for those that are not needed."
            )
        return _roles_by_choice(chosen, options.extras), len(chosen)

    roles = roles_by_name(table.header or [])
    if "audio" in roles and has_transcript(roles):
        names = [squash(name) for name in table.header or []]
        if twice := [role for role, column in roles.items() if names.count(names[column]) > 1]:
            raise _undecided(table, f"its header has two columns for the {twice[0]}", roles["audio"])
        return roles, width

    records = [record for record in sample(table.records, _MOST_ROWS) if len(record.cells) >= width]
    columns = {index: [record.cells[index].strip() for record in records] for index in range(width)}
    columns = {index: cells for index, cells in columns.items() if any(cells)}
    if "audio" not in roles:
        roles["audio"] = _audio_column({i: cells for i, cells in columns.items() if i not in roles.values()}, locator)
    audio, paths = roles["audio"], columns.get(roles["audio"], [])
    free = {index: cells for index, cells in columns.items() if index not in roles.values()}
    free = {index: cells for index, cells in free.items() if not (index < audio and _counts_rows(cells))}
    if table.header:  # a column of numbers with a name of its own is neither the text nor the speaker
        extras = extra_columns(table.header, options.extras).values()
        free = {index: cells for index, cells in free.items() if not (index in extras or _mostly(cells, str.isdecimal))}
    if table.kind == "WebDataset":  # a sample's JSON holds ids and scores of all kinds
        free = {index: cells for index, cells in free.items() if _is_prose(cells)}
    if options.revision > 1:
        free = _set_aside(roles, free)
    if not _assign(roles, free, paths):
        if table.header and not free:
            header = quote((table.separator or ",").join(table.header))
            raise DataError(f"{path} has no text: its header is {header}. Add a column `text` with what is said.")
        cause = "its columns can be read in more than one way" if free else "it has no text"
        raise _undecided(table, cause, audio)
    texts = columns.get(roles["text"], []) if roles.keys() == {"audio", "text"} else []
    if options.revision > 1 and _are_names(texts, paths):
        shown = ", ".join(quote(name, 24) for name in list(dict.fromkeys(texts))[:3])
        order = ",".join({audio: "audio", roles["text"]: "text"}.get(index, "ignore") for index in range(width))
        raise DataError(
            f"{path} has no transcripts: column {roles['text'] + 1} looks like speakers ({shown}). Add what is said "
            f"to each row. If those are the words that are said, confirm it with data.columns=[{order}]"
        )
    return roles, width


def _roles_by_choice(columns: Sequence[str], extras: Sequence[str] = ()) -> Roles:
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


def _audio_column(columns: dict[int, Column], locator: AudioLocator) -> int:
    """Returns the first column if it names files, or else the one that names most. Row numbers may do so by chance."""
    candidates = [index for index, cells in columns.items() if _mostly(cells, has_audio_suffix)] or list(columns)[:8]
    ranked = sorted(candidates, key=lambda index: _counts_rows(columns[index]))
    counts = {index: len(set(filter(None, locator.locate(sample(columns[index], 40))))) for index in ranked}
    first = next(iter(candidates), 0)
    is_plain = not any(counts.values()) or (counts[first] and not _counts_rows(columns[first]))
    return first if is_plain else max(counts, key=counts.__getitem__)


def _set_aside(roles: Roles, free: dict[int, Column]) -> dict[int, Column]:
    """Returns the columns that do not merely restate the transcript, and takes a column of languages at either end."""
    texts = [index for index, cells in free.items() if _is_prose(cells) and not _mostly(cells, is_phonemes)]
    if not texts:
        return free
    text, rest = free[texts[0]], {}
    for index, cells in free.items():
        at_an_end = index in (min(free), max(free))
        if at_an_end and _mostly(cells, lambda cell: cell[:2].islower() and _LANGUAGE.fullmatch(cell), 0.99):
            roles.setdefault("language", index)
        elif not (_are_lengths(cells, text) or (index in texts[1:] and _rewrites(cells, text))):
            rest[index] = cells
    return rest


def _are_lengths(cells: Column, texts: Column) -> bool:
    """Mimic Studio writes the length of each transcript, which may have been corrected since."""
    pairs = zip(cells, texts, strict=True)
    return 2 * sum(cell == str(len(text)) for cell, text in pairs) > len(cells)


def _rewrites(cells: Column, texts: Column) -> bool:
    """A romanisation or a translation into Latin letters, or Hangul taken apart, as in CSS10 and KSS."""

    def is_latin(cell: str) -> bool:
        return 2 * sum(letter < "ɐ" for letter in squash(cell)) > len(squash(cell))

    def is_composed(cell: str) -> bool:
        return unicodedata.is_normalized("NFC", cell)

    if _mostly(texts, is_latin, 0.5):
        return False
    if _mostly(cells, is_latin):
        return len(set(cells)) == len(cells) or not _may_be_speakers(cells)
    return _mostly(texts, is_composed) and not _mostly(cells, is_composed)


def _are_names(cells: Column, paths: Column) -> bool:
    """Returns whether the only column that could be the transcript is more likely the speaker."""
    if _is_prose(cells) or not _mostly(cells, lambda cell: len(cell.split()) <= 3, 0.9):
        return False
    if _mostly(cells, _COMMON_WORD.fullmatch) or _mostly(cells, is_phonemes):
        return False
    repeated = 2 * len(set(cells)) <= len(cells)
    return repeated or _mostly(cells, _IDENTIFIER.fullmatch) or _name_folders(cells, paths)


def _name_folders(cells: Column, paths: Column) -> bool:
    found = (cell.lower() in re.split(r"[/\\]", path.lower())[:-1] for cell, path in zip(cells, paths, strict=False))
    return sum(found) >= 0.9 * len(cells)


def _assign(roles: Roles, free: dict[int, Column], paths: Column) -> bool:
    """Give roles to the `free` columns. False if no reading survives, or more than one."""
    language = next((i for i in list(free)[1:-1] if _mostly(free[i], _LANGUAGE.fullmatch, 0.99)), None)
    if language is not None:  # GPT-SoVITS and MeloTTS: speaker, language, text, and then what was derived from it
        roles["language"] = language
        text = next(index for index in free if index > language)
        free = {index: cells for index, cells in free.items() if index < language or index == text}

    derived = [index for index, cells in free.items() if _mostly(cells, _DERIVED.fullmatch)]
    rest = {index: cells for index, cells in free.items() if index not in derived}
    if has_transcript(roles) or any(_is_prose(cells) or _mostly(cells, is_phonemes) for cells in rest.values()):
        free = rest
    for index in [index for index, cells in free.items() if _mostly(cells, is_phonemes)][:1]:
        roles["phonemes"] = index
        del free[index]
    for raw, normalized in combinations(list(free)[:8], 2):
        if "text" not in roles and _say_the_same(free[raw], free[normalized]):
            roles["text"], roles["normalized"] = sorted((raw, normalized), key=lambda i: -_digit_count(free[i]))
            del free[raw], free[normalized]
            break

    match list(free):
        case []:
            return has_transcript(roles)
        case [only] if not has_transcript(roles) or ("text" not in roles and _is_prose(free[only])):
            roles["text"] = only
            return True
        case [only] if "speaker" not in roles and _may_be_speakers(free[only]):
            roles["speaker"] = only
            return True
        case [first, second] if not roles.keys() & {"text", "normalized", "speaker"}:
            in_order = _is_speaker_beside(free[first], free[second])
            swapped = _is_speaker_beside(free[second], free[first])
            if not in_order and not swapped:
                in_order = _names_the_files(free[first], free[second], paths)
                in_order = in_order or (_is_prose(free[second]) and _are_ids_of_one_row(free[first], paths))
            roles |= {"speaker": first, "text": second} if in_order else {"speaker": second, "text": first}
            return in_order != swapped
    return False


def _is_speaker_beside(names: Column, texts: Column) -> bool:
    if not _may_be_speakers(names):
        return False
    distinct_names, distinct_texts = len(set(names)), len(set(texts))
    if _is_prose(texts):
        return not _is_prose(names) or 3 * distinct_names <= distinct_texts
    if _is_prose(names):
        return False
    if _mostly(names, _IDENTIFIER.fullmatch) != _mostly(texts, _IDENTIFIER.fullmatch):
        return _mostly(names, _IDENTIFIER.fullmatch)
    if _mostly(names, str.isdecimal) and _mostly(texts, str.isdecimal):
        return False
    # Single words on both sides: one name throughout, or a few names beside words that never repeat.
    return distinct_texts >= 3 and (distinct_names == 1 or distinct_texts >= max(0.9 * len(texts), 3 * distinct_names))


def _names_the_files(names: Column, texts: Column, paths: Column) -> bool:
    """As in 0_george_1.wav|george|zero: the usual order, fewer names than words, and only the name in the path."""

    def in_paths(cells: Column) -> bool:
        found = (cell.lower() in audio_stem(path).lower() for cell, path in zip(cells, paths, strict=False))
        return sum(found) >= 0.9 * len(cells)

    worded = not _mostly(names, str.isdecimal)
    return worded and in_paths(names) and not in_paths(texts) and len(set(names)) <= len(set(texts))


def _are_ids_of_one_row(cells: Column, paths: Column) -> bool:
    few = len(cells) <= _MOST_SPEAKERS_OF_ONE_ROW
    return (few and _mostly(cells, str.isdecimal, 1)) or _name_folders(cells, paths)


def _may_be_speakers(cells: Column) -> bool:
    """Short, and repeated once there are enough rows to tell."""
    return _mostly(cells, lambda cell: len(cell.split()) <= 4, 0.9) and len(set(cells)) <= max(12, 0.9 * len(cells))


def _is_prose(cells: Column) -> bool:
    def is_sentence(cell: str) -> bool:
        words = cell.split()
        in_lower_case = any(word[0].islower() for word in words)
        return bool(_SENTENCE_MARK.search(cell)) or len(words) >= 4 or (len(words) >= 2 and in_lower_case)

    return _mostly(cells, lambda cell: is_sentence(cell) and not re.fullmatch(r"(?i)\w+ \d+", cell), 0.4)


def _say_the_same(raw: Column, normalized: Column) -> bool:
    pairs = [(a[:300].lower(), b[:300].lower()) for a, b in zip(raw, normalized, strict=True) if a and b]
    pairs = list(sample(pairs, 100))
    if not pairs or _mostly(raw, str.isdecimal):
        return False
    if _is_prose(raw) and _is_prose(normalized):
        return 2 * sum(a == b or SequenceMatcher(None, a, b, False).ratio() > 0.55 for a, b in pairs) >= len(pairs)
    return 2 * sum(squash(a) == squash(b) for a, b in pairs) >= len(pairs)


def _digit_count(cells: Column) -> int:
    return len(re.findall(r"\d", "".join(cells)))


def _counts_rows(cells: Column) -> bool:
    numbers = [int(cell) for cell in cells if re.fullmatch(r"0|[1-9][0-9]{0,8}", cell)]
    return len(numbers) == len(cells) > 1 and numbers == sorted(set(numbers))


def _mostly(cells: Column, test: Callable[[str], object], share: float = 0.6) -> bool:
    filled = [cell for cell in sample(cells, 2000) if cell]
    return bool(filled) and sum(bool(test(cell)) for cell in filled) >= share * len(filled)


def _undecided(table: Table, cause: str, audio: int) -> DataError:
    record = next((record for record in table.records if len(record.cells) == table.width), table.records[0])
    examples = " or ".join(f"data.columns=[{','.join(order)}]" for order in _possible_orders(table, audio)[:4])
    return DataError(
        f"Cannot tell how to read {table.path}: {cause}. Line {record.line} has "
        f"{', '.join(map(quote, record.cells[:8]))}. Give the order, such as {examples or 'data.columns=[audio,text]'}"
    )


def _possible_orders(table: Table, audio: int) -> list[list[str]]:
    """Returns orders in which the text is a column of words, and the speaker one of a few short names."""
    width = min(table.width, 24)
    rows = [record.cells for record in sample(table.records, 2000) if len(record.cells) >= width]
    columns = {index: [row[index].strip() for row in rows] for index in range(width) if index != audio}
    columns = {index: cells for index, cells in columns.items() if not _mostly(cells, _DERIVED.fullmatch)}
    texts = [index for index, cells in columns.items() if _is_prose(cells)] or list(columns)
    names = [index for index, cells in columns.items() if any(cells) and _may_be_speakers(cells)]
    choices = [{name: "speaker", text: "text"} for text in texts for name in names if name != text]
    choices = [*choices[:2], *({text: "text"} for text in texts)]
    return [[(choice | {audio: "audio"}).get(index, "ignore") for index in range(width)] for choice in choices]
