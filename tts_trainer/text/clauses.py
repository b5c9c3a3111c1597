"""What the Japanese and Mandarin front ends share: their libraries read words, and the punctuation is kept here."""

from collections.abc import Callable, Sequence

import regex

from tts_trainer.text.frontends import Fault
from tts_trainer.text.languages import advice_on_script
from tts_trainer.text.lexicon import HELD

_MARKS = {"。": ".", "．": ".", "！": "!", "？": "?", "，": ",", "、": ",", "；": ";", "：": ":", "…": ",", "—": ","}
# A point or comma between digits belongs to the number. Open JTalk refuses a very long input.
_PIECES = regex.compile(
    rf"(?P<held>{HELD})|(?P<mark>[。．！？，、；：…—.!?,;:]+|\n\s*\n)"
    rf"|(?:(?<=\d)[.,．](?=\d)|(?!{HELD}|\n\s*\n)[^。．！？，、；：…—.!?,;:]){{1,500}}"
)


def read_by_clauses(text: str, read: Callable[[str, bool], str], fixed: Callable[[str], str]) -> list[Sequence[str]]:
    """`read` is given a clause and whether it follows a fixed pronunciation, and `fixed` a character of HELD."""
    sentences, after_fixed = [""], False
    for piece in _PIECES.finditer(text):
        if mark := piece["mark"]:
            mark = "," if mark.startswith("..") else "." if mark.isspace() else _MARKS.get(mark[0], mark[0])
            if sentences[-1].strip():
                sentences[-1] = sentences[-1].rstrip(" ,;:") + f"{mark} "
                sentences += [""] * (mark in ".!?")
        else:
            sentences[-1] += f"{fixed(piece[0]) if piece['held'] else read(piece[0], after_fixed)} "
        after_fixed = bool(piece["held"])
    return [" ".join(sentence.split()) for sentence in sentences]


def unread_faults(words: Sequence[str], language: str) -> list[Fault]:
    """Returns the faults for words that were left out: rare characters, and those of other scripts."""
    rare = [word for word in words if regex.match(r"\p{Hani}", word)]
    foreign = [word for word in words if word not in rare]
    faults = [Fault.about("unknown_word", rare, f"is not in the {language} dictionary.")] if rare else []
    if foreign:
        advice = advice_on_script("".join(foreign))
        faults.append(Fault.about("other_script", foreign, f"cannot be read as {language}. {advice}"))
    return faults
