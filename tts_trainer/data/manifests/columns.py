"""Which column is which in a manifest without a header. It is decided over the whole file, or not at all."""

import re
from collections.abc import Callable
from difflib import SequenceMatcher
from itertools import combinations
from pathlib import Path

from tts_trainer.data.check.findings import quote
from tts_trainer.data.manifests.headers import Roles, has_transcript, roles_by_choice, roles_by_name, squash
from tts_trainer.data.manifests.locating import AudioLocator, audio_stem, has_audio_suffix
from tts_trainer.data.manifests.tables import PUNCTUATION, Table, sample
from tts_trainer.errors import DataError
from tts_trainer.text.frontends import is_phonemes

Column = list[str]

_LANGUAGE = re.compile(r"(?i)(en|zh|ja|jp|ko|kr|yue|es|sp|fr|de|it|pt|ru|nl|pl|tr|ar|hi|vi)([-_]\w+)*")
_DERIVED = re.compile(r"\{.*\}|\d+( \d+){2,}|\d+[.,]\d*[1-9]\d*")  # ARPAbet, phoneme ids, a duration
_IDENTIFIER = re.compile(r"0\d+|(?=.*\d)(?=.*[A-Za-z])[\w-]+|\w+_\w+")  # 007, p225, mary_ann
_SENTENCE_MARK = re.compile(r"[.,;:!?…。，、！？]['\"”’」]?$|[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]{6}")
_MOST_ROWS = 20_000


def find_roles(path: Path, table: Table, locator: AudioLocator, chosen: list[str] | None) -> tuple[Roles, int]:
    """The role of each column that is used, and the number of columns."""
    width = table.width
    if chosen:
        used = max((_used_width(record.cells) for record in table.records), default=0)
        loose = table.separator in PUNCTUATION and not table.header
        if (len(chosen) > width and not loose) or (len(chosen) < min(width, used) and not loose):
            raise DataError(
                f"{path}:{table.records[0].line} has {width} columns, but data.columns names {len(chosen)}. "
                "Name them all, with ignore for those that are not needed."
            )
        return roles_by_choice(chosen), len(chosen)

    roles = roles_by_name(table.header or [])
    if "audio" in roles and has_transcript(roles):
        names = [squash(name) for name in table.header or []]
        if twice := [role for role, column in roles.items() if names.count(names[column]) > 1]:
            raise _undecided(path, table, f"its header has two columns for the {twice[0]}")
        return roles, width

    records = [record for record in sample(table.records, _MOST_ROWS) if len(record.cells) >= width]
    columns = {index: [record.cells[index].strip() for record in records] for index in range(width)}
    columns = {index: cells for index, cells in columns.items() if any(cells)}
    if "audio" not in roles:
        roles["audio"] = _audio_column({i: cells for i, cells in columns.items() if i not in roles.values()}, locator)
    paths = columns.get(roles["audio"], [])
    free = {index: cells for index, cells in columns.items() if index not in roles.values()}
    free = {index: cells for index, cells in free.items() if not (index < roles["audio"] and _counts_rows(cells))}
    if table.header:  # a column of numbers with a name of its own is neither the text nor the speaker
        free = {index: cells for index, cells in free.items() if not _mostly(cells, str.isdecimal)}
    if not _assign(roles, free, paths):
        raise _undecided(path, table, "its columns can be read in more than one way" if free else "it has no text")
    return roles, width


def _audio_column(columns: dict[int, Column], locator: AudioLocator) -> int:
    def found(cells: Column) -> int:
        return len(set(filter(None, locator.locate(sample(cells, 40)))))

    named = [index for index, cells in columns.items() if _mostly(cells, has_audio_suffix)]
    candidates = named or list(columns)[:8]
    if len(candidates) > 1 and not _counts_rows(columns[candidates[0]]) and found(columns[candidates[0]]):
        return candidates[0]
    # Row numbers may match file names by chance, so a later column wins a tie with them.
    counts = {index: found(columns[index]) for index in candidates}
    return max(counts, key=lambda i: (counts[i], counts[i] > 0 and not _counts_rows(columns[i])), default=0)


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
            if _digit_count(free[normalized]) > _digit_count(free[raw]):
                raw, normalized = normalized, raw
            roles |= {"text": raw, "normalized": normalized}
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


def _used_width(cells: list[str]) -> int:
    return max((index + 1 for index, cell in enumerate(cells) if cell.strip()), default=0)


def _undecided(path: Path, table: Table, cause: str) -> DataError:
    record = next((record for record in table.records if len(record.cells) == table.width), table.records[0])
    extra = ",ignore" * min(table.width - 3, 20)
    examples = f"data.columns=[audio,speaker,text{extra}] or data.columns=[audio,text,speaker{extra}]"
    return DataError(
        f"Cannot tell how to read {path}: {cause}. Line {record.line} has {', '.join(map(quote, record.cells[:8]))}. "
        f"Give the order, such as {examples if table.width > 2 else 'data.columns=[audio,text]'}"
    )
