"""The objects of a JSON manifest: one on each line, or an array of them."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tts_trainer.data.manifests.decoding import check_line_lengths
from tts_trainer.errors import DataError

Item = tuple[int, dict[str, Any] | str]  # a line, and its object or else what is wrong with it

_NOT_AN_OBJECT = "It is not a JSON object."


def is_json_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "//", "```"))


def json_items(path: Path, lines: list[str]) -> Iterator[Item] | None:
    """Returns None if the lines are not JSON. Each item is parsed when it is asked for."""
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip(' \t|;,"\xa0')]
    filled = [(number, line) for number, line in filled if not is_json_comment(line)]
    if filled and re.match(r"\s*\[\s*(\{|$)", filled[0][1]):
        return _array(path, ["" if is_json_comment(line) else line for line in lines])
    if not filled or 2 * sum(line.lstrip().startswith("{") for _, line in filled) < len(filled):
        return None
    check_line_lengths(path, lines)
    return ((number, _object(line)) for number, line in filled)


def _array(path: Path, lines: list[str]) -> Iterator[Item]:
    text, decoder, gap = "\n".join(lines), json.JSONDecoder(), re.compile(r"[\s,]*")
    position, counted, line = text.index("[") + 1, 0, 1
    while True:
        position += len(gap.match(text, position).group())  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, position), position
        if text[position : position + 1] == "]" and not text[position + 1 :].strip():
            return
        try:
            item, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise DataError(f"{path}:{line} is not valid JSON: {error}. Correct it there.") from None
        yield line, item if isinstance(item, dict) else _NOT_AN_OBJECT


def _object(line: str) -> dict[str, Any] | str:
    try:
        item = json.loads(line.strip().removesuffix(","), strict=False)
    except (ValueError, RecursionError) as error:
        return f"It is not valid JSON: {getattr(error, 'msg', 'it is too large or too deep')}."
    return item if isinstance(item, dict) else _NOT_AN_OBJECT
