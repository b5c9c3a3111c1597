"""The Japanese and Mandarin front ends. Their libraries read the words, and the punctuation is kept here."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

import regex

from tts_trainer.install import installed_version, require_extra
from tts_trainer.text import espeak
from tts_trainer.text.frontends import Fault, Reading, without_flags
from tts_trainer.text.languages import advice_on_script
from tts_trainer.text.lexicon import HELD, Pronunciations

_MARKS = {"。": ".", "．": ".", "！": "!", "？": "?", "，": ",", "、": ",", "；": ";", "：": ":", "…": ",", "—": ","}
# A point or comma between digits belongs to the number. Open JTalk refuses a very long input.
_PIECES = regex.compile(
    rf"(?P<held>{HELD})|(?P<mark>[。．！？，、；：…—.!?,;:]+|\n\s*\n)"
    rf"|(?:(?<=\d)[.,．](?=\d)|(?!{HELD}|\n\s*\n)[^。．！？，、；：…—.!?,;:]){{1,500}}"
)

# Japanese
_IPA = {"u": "ɯ", "A": "ḁ", "I": "i̥", "U": "ɯ̥", "E": "e̥", "O": "o̥", "N": "ɴ", "cl": "ʔ", "g": "ɡ", "r": "ɾ"}
_IPA |= {"y": "j", "f": "ɸ", "sh": "ɕ", "ch": "tɕ", "j": "dʑ", "ny": "ɲ", "hy": "ç", "kw": "kʷ", "gw": "ɡʷ"}
_IPA |= {f"{plain}y": f"{_IPA.get(plain, plain)}ʲ" for plain in "bdfgkmprtv"}
_MORA_ENDS = {*"aiueoAIUEON", "cl"}
# A full-context label: the phoneme, and its mora's place from the accent, from its phrase's start and from the end.
_LABEL = regex.compile(r"-(\w+)\+.*?/A:(-?\d+)\+(\d+)\+(\d+)")
_STAND_IN, _STAND_IN_PHONEMES = "これ", 4  # lets a は that follows a fixed pronunciation be read as a particle

# Mandarin
_PACKAGES = ("pypinyin", "rjieba", "opencc", "pinyin_to_ipa")
_RUNS = regex.compile(
    r"(?P<hanzi>\p{Hani}+)|(?P<pinyin>\b(?:[a-zü]+[1-5])+\b)|(?P<latin>\p{Latn}[\p{Latn}' ]*(?![a-zü]*[1-5]))"
    r"|[[\p{L}\p{M}\p{N}]--\p{Hani}]+",
    regex.V1,
)
_SYLLABLE = regex.compile("[a-zü]+[1-5]")
_ALONE = {"地": "de5", "得": "de5", "长": "chang2", "只": "zhi3"}  # as words, these mostly differ from pypinyin's first
_NUMERALS = "第初零〇一二三四五六七八九十点"


def japanese_version() -> str:
    return f"pyopenjtalk {require_extra('pyopenjtalk', 'ja').__version__}"


def read_japanese(text: str, fixed: Pronunciations) -> Reading:
    """Returns Open JTalk's phonemes as IPA. ↑ and ↓ follow the mora after which the pitch rises or falls."""
    jtalk, unread = require_extra("pyopenjtalk", "ja"), list[str]()

    def read(clause: str, after_fixed: bool) -> str:
        words = jtalk.run_frontend(_STAND_IN * after_fixed + clause)
        unread.extend(w["string"] for w in words if not w["mora_size"] and regex.search(r"[\p{L}\p{N}]", w["string"]))
        if not any(word["mora_size"] for word in words):
            return ""
        return "".join(_with_pitch(jtalk.make_label(words))[_STAND_IN_PHONEMES * after_fixed :])

    sentences = _read_by_clauses(text, read, fixed.of)
    return Reading(sentences, [], _unread_faults(unread, "Japanese"))


def _with_pitch(labels: list[str]) -> list[str]:
    """Returns each phoneme, with what follows it: a change of pitch, or a space at the end of an accent phrase."""
    symbols = []
    for found in filter(None, map(_LABEL.search, labels)):  # silences have no place in a phrase
        phoneme, (from_accent, from_start, from_end) = found[1], map(int, found.groups()[1:])
        after = " " if from_end == 1 else "↓" if from_accent == 0 else "↑" if from_start == 1 else ""
        symbols.append(_IPA.get(phoneme, phoneme) + (after if phoneme in _MORA_ENDS else ""))
    return symbols


def mandarin_version() -> str:
    for package in _PACKAGES:
        require_extra(package, "zh")
    return ", ".join(f"{package} {installed_version(package)}" for package in _PACKAGES)


def read_mandarin(text: str, build: str, fixed: Pronunciations) -> Reading:
    """Returns IPA with the tone's number after each syllable (5 is neutral) and a space between words.

    Pinyin with tone numbers is read as it is written, and other Latin words as English.
    """
    unread, switches = list[str](), set[str]()

    def read(clause: str, after_fixed: bool) -> str:
        words = []
        for run in _RUNS.finditer(clause):
            if run["hanzi"]:
                for word, syllables in to_pinyin(run[0]):
                    unread.extend(c for c, syllable in zip(word, syllables, strict=True) if not _to_ipa(syllable))
                    words.append("".join(map(_to_ipa, syllables)))
            elif said := _read_pinyin(run[0]):
                words.append(said)
            elif run["latin"] or run["pinyin"]:
                switches.add("en")
                words += map(without_flags, espeak.phonemize(run[0], "en-us", build))
            else:
                unread.append(run[0])
        return " ".join(words)

    sentences = _read_by_clauses(text, read, lambda held: _read_pinyin(fixed.of(held)) or fixed.of(held))
    return Reading(sentences, list(switches), _unread_faults(unread, "Mandarin"))


def to_pinyin(hanzi: str) -> list[tuple[str, list[str]]]:
    """Returns each word of a phrase with its syllables, in the tones that are spoken."""
    pypinyin, text = require_extra("pypinyin", "zh"), _converter().convert(hanzi)
    words = require_extra("rjieba", "zh").cut(text, False)
    syllables: list[str] = []
    for word in words:
        found = pypinyin.lazy_pinyin(word, pypinyin.Style.TONE3, errors=list, neutral_tone_with_five=True)
        syllables += [_ALONE[word]] if word in _ALONE else found
    ends = list(accumulate(map(len, words)))
    for index in range(len(text) - 1):
        ends_word = index + 1 in ends and index not in (0, *ends)
        syllables[index] = _before(text, index, syllables[index], syllables[index + 1], ends_word)
    # Of two third tones the first rises: within words first, and then between them.
    for between in (False, True):
        for index in range(len(text) - 1):
            if (index + 1 in ends) == between and syllables[index][-1] == syllables[index + 1][-1] == "3":
                syllables[index] = syllables[index][:-1] + "2"
    return [(word, syllables[end - len(word) : end]) for word, end in zip(words, ends, strict=True)]


def _before(text: str, index: int, syllable: str, following: str, ends_word: bool) -> str:
    """不 and 一 take their tones from the next syllable, unless 一 is a digit, an ordinal or the end of a word."""
    if text[index] == "不" and syllable == "bu4" and following.endswith("4"):
        return "bu2"
    if text[index] == "一" and syllable == "yi1":
        counted = (index and text[index - 1] in _NUMERALS) or text[index + 1] in _NUMERALS[2:] + "月号日"
        if not counted and not ends_word:
            return "yi2" if following[-1] in "45" else "yi4"
    return syllable


def _read_pinyin(text: str) -> str | None:
    words = [[_to_ipa(syllable) for syllable in _SYLLABLE.findall(word)] for word in text.split()]
    if _SYLLABLE.sub("", text).strip() or not all(map(all, words)):
        return None
    return " ".join(map("".join, words))


@cache
def _to_ipa(syllable: str) -> str:
    """Returns nothing for what is not pinyin."""
    if not _SYLLABLE.fullmatch(syllable):
        return ""
    try:
        variants = require_extra("pinyin_to_ipa", "zh").pinyin_to_ipa(
            f"{'er' if syllable[:-1] == 'r' else syllable[:-1]}5"
        )
    except (ValueError, KeyError):
        return ""
    return "".join(variants[0]) + syllable[-1]


@cache
def _converter() -> Any:
    return require_extra("opencc", "zh").OpenCC("t2s")


def _read_by_clauses(text: str, read: Callable[[str, bool], str], fixed: Callable[[str], str]) -> list[Sequence[str]]:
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


def _unread_faults(words: Sequence[str], language: str) -> list[Fault]:
    """Returns the faults for words that were left out: rare characters, and those of other scripts."""
    rare = [word for word in words if regex.match(r"\p{Hani}", word)]
    foreign = [word for word in words if word not in rare]
    faults = [Fault.about("unknown_word", rare, f"is not in the {language} dictionary.")] if rare else []
    if foreign:
        advice = advice_on_script("".join(foreign))
        faults.append(Fault.about("other_script", foreign, f"cannot be read as {language}. {advice}"))
    return faults
