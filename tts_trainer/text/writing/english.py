"""English dates, times, fractions, ordinals, Roman numerals and numbers."""

import unicodedata
from collections.abc import Callable
from functools import partial

import regex
import roman
from babel.dates import get_day_names, get_month_names
from regex import Match

from tts_trainer.text.writing.abbreviations import END, letters
from tts_trainer.text.writing.amounts import expand_money, expand_units
from tts_trainer.text.writing.numbers import Numbers, spaced

_MONTHS = list(get_month_names("wide", locale="en").values())
_MONTH = (
    rf"\b(?P<month>{'|'.join(_MONTHS)}|(?:{'|'.join(name[:3] for name in _MONTHS)}|Sept)(?:\.(?= ?\d))?)(?!\p{{L}})"
)
_WEEKDAYS = {name[:3]: name for name in get_day_names("wide", locale="en").values()}
_DAY = r"(?P<day>3[01]|[12]\d|0?[1-9])(?i:st|nd|rd|th)?\b(?![.,:]\d)"
_DAYS = rf"{_DAY}(?:[-–]{_DAY})?"
_YEAR = r"(?:1[1-9]|20)\d\d"
_ALONE = r"(?<![\w.,/:-])"
_NUMBERED = "chapter|part|book|volume|act|scene|section|article|appendix|war|phase|stage|type|class|title|episode|bowl"
_TITLES = "King|Queen|Pope|Emperor|Empress|Tsar|Czar|Kaiser|Prince|Sultan|Pharaoh"
_RULERS = (
    "Alexander|Alfonso|Benedict|Boniface|Catherine|Charles|Christian|Clement|Constantine|Edward|Elizabeth|Ferdinand"
    "|Francis|Frederick|George|Gregory|Henry|Innocent|Ivan|James|John|Leo|Leopold|Louis|Mary|Napoleon|Nicholas|Otto"
    "|Paul|Peter|Philip|Pius|Ramesses|Richard|Urban|Wilhelm|William"
)
_ROMAN = regex.compile(
    r"\b(?=[IVXLCDM]+\b)(?:M{0,2}(?:CM|CD|D?C{0,3})(?:XC|XL|L?X{0,3})(?:IX|IV|V?I{0,3}))\b(?!-|['’][^s])"
)


def expand_roman_numerals(text: str, numbers: Numbers) -> str:
    def expand(found: Match) -> str:
        numeral, before = found[0], text[max(0, found.start() - 40) : found.start()]
        if not numeral:
            return numeral
        after, value = text[found.end() : found.end() + 20], roman.fromRoman(numeral)
        if len(numeral) == 1 and regex.match(r"\. \p{Lu}\.", after):  # an initial
            return numeral
        # A lone I is mostly the pronoun, though not before these.
        sure = numeral != "I" or regex.match(r"[.,;:!?)]|$|['’]s| (?:of|is|has|in|and|to)\b", after)
        if heading := regex.search(rf"\b(?i:{_NUMBERED})s? $", before):
            numbered = numeral not in tuple("LCDM") and (heading[0][0].isupper() or (sure and numeral != "I"))
            return numbers.cardinal(value) if numbered else numeral
        if regex.search(r"\b(?i:vol|ch|sec|fig)\. $", before):
            return str(value)
        if regex.match(r"(?:th)? [Cc]entur", after) and value < 22:
            return numbers.ordinal(value)
        if value >= 40:
            return numbers.year(value) if value > 1400 and len(numeral) > 3 else numeral
        titled = regex.search(rf"\b(?:{_TITLES}) (?:\p{{Lu}}\p{{Ll}}+ ){{1,2}}$", before)
        opening = regex.search(rf"(?:^|[.!?] )(?:{_RULERS}) $", before) and regex.match(" was", after)
        initial = len(numeral) == 1 and regex.match(r"\. (?!The|He|She|It|In)\p{Lu}", after)
        if titled or opening or (sure and not initial and regex.search(rf"\b(?:{_RULERS}) $", before)):
            return f"the {numbers.ordinal(value)}"
        return numbers.cardinal(value) if len(numeral) > 1 and numeral not in ("IV", "XX", "XXX") else numeral

    text = regex.sub("[\u2160-\u216b]+", lambda found: unicodedata.normalize("NFKC", found[0]), text)
    text = regex.sub(r"\bWW(I{1,2}|[12])\b", r"World War \1", text)
    return _ROMAN.sub(expand, text)


def expand_numbers(text: str, numbers: Numbers) -> str:
    def apply(pattern: str, rule: Callable[[Match, Numbers], str]) -> None:
        nonlocal text
        text = regex.sub(pattern, partial(_replace, rule=rule, numbers=numbers), text)

    number = numbers.pattern
    text = regex.sub(r"(?<=\p{Sc})(?=\.\d)", "0", text)
    text = expand_money(regex.sub(r"(?<!\S)[-−](?=\p{Sc}\d)", "minus ", text), numbers)
    text = regex.sub(r"(\d?)([¼-¾⅐-⅞])", lambda found: f"{found[1]} {unicodedata.normalize('NFKC', found[2])}", text)
    text = text.replace("⁄", "/")
    apply(r"\b(Mon|Tues?|Wed|Thu(?:rs?)?|Fri|Sat|Sun)\.?(?=,? \d|,? " + _MONTH + ")", lambda f, _: _WEEKDAYS[f[1][:3]])
    text = regex.sub(r"\b(\d) ?(?:['′’]|ft\.?) ?(1?\d) ?(?:[\"″”]|in\b\.?(?= \p{Ll})|in(?=[.,]|$))", _height, text)
    text = regex.sub(r"(?<=\d)m(?= (?:people|users|copies|viewers|years|times)\b)", " million", text)
    text = regex.sub(r"(?<=\d[ -]?)in(?=\. \p{Ll})", "″", text)
    text = regex.sub(r"(?<=\d)[x×](?= \p{Ll})", " times", text)
    text = regex.sub(r"(?<=\d)%[-–](?=\d)", " to ", text)
    text = regex.sub(r"\b(\d\d?):([0-5]\d):([0-5]\d)\b", lambda f: f"{f[1]}:{f[2]} and {int(f[3])} sec", text)
    apply(r"[#№] ?(?=\d)", lambda *_: "number")
    apply(_ALONE + r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)\b", _numeric_date)
    apply(
        _ALONE + r"(?P<a>\d\d?)(?:/(?P<b>\d\d?)/(?P<year>\d\d(?:\d\d)?)|[.-](?P<b>\d\d?)[.-](?P<year>\d{4}))\b",
        _numeric_date,
    )
    apply(rf"(?P<the>\b[Tt]he )?{_ALONE}{_DAYS} (?:of )?{_MONTH}(?! \d\d?\b)", _day_and_month)
    apply(rf"{_MONTH} ?(?P<the>the )?{_DAYS}", _month_and_day)
    apply(rf"{_MONTH}(?= \d{{4}})", lambda found, _: _month(found))
    half = rf"(?: ?(?P<half>[AaPp])(?:\. ?)?[Mm]\b{END})"
    apply(
        rf"(?<![\w.,:])(?P<hour>2[0-4]|[01]?\d)(?::(?P<minute>[0-5]\d)(?![\d:]){half}?|(?:\.(?P<minute>[0-5]\d))?{half})",
        _time,
    )
    apply(r"(?:\(\d{3}\) ?|\b(?:1-)?\d{3}-)\d{3}-\d{4}\b|\b\d{3}-(?!\d\d00)\d{4}\b", _telephone)
    apply(r"(?<![\w.,/])(?:(?P<whole>\d{1,6}) +)?(?P<over>\d\d?)/(?P<under>\d{1,3})(?![\d/]|[.,]\d)", _fraction)
    text = regex.sub(r"(?<=\d):(?=\d)", " to ", text)
    apply(rf"\b({_YEAR})[-–/](\d\d)\b(?!-)", lambda found, _: f"{found[1]} to {found[2]}")
    text = regex.sub(rf"(?<![\w.-])({number})(?:-| ?– ?)(?={number}(?![\d-]))", r"\1 to ", text)
    apply(r"(?<![\w.,)%-])[-−](?=\.?\d)", lambda *_: "minus ")
    text = regex.sub(r"(?<=\d) ?[x×] ?(?=\d)", " by ", text)
    apply(rf"(?<![\d,])({number})(?i:st|nd|rd|th)\b", _ordinal)
    apply(rf"(?:['’]|\b)({_YEAR}(?<=0)|[1-9]0)['’]?s\b", _decade)
    apply(r"\d+(?:\.\d+){2,}", lambda found, _: " point ".join(map(numbers.read, found[0].split("."))))
    apply(
        rf"(?<=\d |^| )(?P<era>B\.?C\.?E|B\.?C|A\.?D|C\.?E)\b(?<=\d [A-E.]+){END}",
        lambda f, _: letters(f[1].replace(".", "")),
    )
    text = expand_units(text, numbers)
    apply(rf"(?<![\d.,]|[Nn]umber |page |[Rr]oom )(?:{_YEAR}|10[1-9]\d)(?![\d]|[.,]\d)", _year)
    apply(rf"{number}|(?<![\w.])\.\d+", lambda found, _: numbers.read(found[0]))
    return text


def _replace(found: Match, rule: Callable[[Match, Numbers], str], numbers: Numbers) -> str:
    words = rule(found, numbers)
    return words if words == found[0] else spaced(found, words)


def _month(found: Match) -> str:
    return next(name for name in _MONTHS if name.startswith(found["month"][:3]))


def _numeric_date(found: Match, numbers: Numbers) -> str:
    """The month comes first in American English, unless it cannot be the month."""
    parts = found.groupdict()
    month, day = (int(parts.get(key) or parts[other]) for key, other in (("month", "a"), ("day", "b")))
    if "a" in parts and (month > 12 or (numbers.british and day <= 12)):
        month, day = day, month
    if not (1 <= month <= 12 and 1 <= day <= 31):
        return found[0]
    name, year = _MONTHS[month - 1], found["year"]
    year = f"oh {year[1]}" if len(year) == 2 and year[0] == "0" else year
    return f"{day} {name} {year}" if numbers.british else f"{name} {day}, {year}"


def _day_and_month(found: Match, numbers: Numbers) -> str:
    return f"{found['the'] or 'the '}{_days(found, numbers, 'the ')} of {_month(found)}"


def _month_and_day(found: Match, numbers: Numbers) -> str:
    article = "the " * bool(found["the"] or numbers.british)
    return f"{_month(found)} {article}{_days(found, numbers, article)}"


def _days(found: Match, numbers: Numbers, article: str) -> str:
    return f" to {article}".join(numbers.ordinal(int(day)) for day in found.captures("day"))


def _time(found: Match, numbers: Numbers) -> str:
    hour, minute, half = int(found["hour"]), int(found["minute"] or 0), found["half"]
    on_the_hour = "" if half else "o'clock" if 0 < hour <= 12 else "hundred"
    minutes = f"{'oh ' * (minute < 10)}{numbers.cardinal(minute)}" if minute else on_the_hour
    return " ".join(filter(None, (numbers.cardinal(hour), minutes, half and letters(f"{half.upper()}M"))))


def _height(found: Match) -> str:
    return f"{found[1]} ft {found[2]} inch{'es' * (found[2] != '1')}"


def _telephone(found: Match, numbers: Numbers) -> str:
    return ", ".join(map(numbers.digits, regex.findall(r"\d+", found[0])))


def _fraction(found: Match, numbers: Numbers) -> str:
    over, under = int(found["over"]), int(found["under"])
    if not 0 < over < under or under not in (*range(11), 12, 16, 32, 64, 100):  # 24/7 and 9/11
        return found[0].replace("/", " ")
    part = {2: "half", 4: "quarter", 100: "hundredth"}.get(under) or numbers.ordinal(under)
    count = "a" if found["whole"] and over == 1 and under != 8 else numbers.cardinal(over)
    return f"{found['whole'] + ' and ' if found['whole'] else ''}{count} {part}{'s' * (over > 1)}"


def _ordinal(found: Match, numbers: Numbers) -> str:
    whole, fraction = numbers.split(found[1])
    return found[0] if fraction or len(whole) > 12 else numbers.ordinal(int(whole))


def _decade(found: Match, numbers: Numbers) -> str:
    return regex.sub("y$", "ie", numbers.year(int(found[1]))) + "s"


def _year(found: Match, numbers: Numbers) -> str:
    """Before a plural it is a count, as in "1250 soldiers", unless a word such as "in" makes it a year."""
    before, after = found.string[max(0, found.start() - 12) : found.start()], found.string[found.end() :][:30]
    dated = regex.search(r"\b(?i:in|since|until|year|of|by|from|to|the)\s$|\p{Lu}\p{Ll}+,? $|, $", before)
    counted = regex.match(r" (?:(?!was\b|has\b|his\b|its\b|this\b)\p{Ll}{2,}[^su\W]s|people|men|women|feet)\b", after)
    return numbers.cardinal(int(found[0])) if counted and not dated else numbers.year(int(found[0]))
