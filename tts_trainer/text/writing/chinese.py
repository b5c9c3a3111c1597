"""Numbers in Mandarin."""

import regex

from tts_trainer.text.writing.numbers import Numbers

_MEASURES = (
    "[个個只隻位本条條张張件次天岁歲年种種名人家块塊元点點倍辆輛台杯瓶双雙份万萬亿億]|小[时時]|分[钟鐘]|公[里斤]"
)


def expand_numbers(text: str, numbers: Numbers) -> str:
    def time(found: regex.Match[str]) -> str:
        minute = int(found[2])
        return f"{int(found[1])}点" + (f"{'零' * (minute < 10)}{minute}分" if minute else "")

    text = regex.sub(
        r"(?<!\d)(\d{4})[-/](\d\d?)[-/](\d\d?)(?!\d)", lambda f: f"{f[1]}年{int(f[2])}月{int(f[3])}日", text
    )
    text = regex.sub(r"(?<![\d.,])(?:\d{4}(?=\s?年)|\d{11,}(?!\d))", lambda found: numbers.digits(found[0]), text)
    text = regex.sub(r"(?<!\d)(2[0-4]|[01]?\d)[:：]([0-5]\d)(?!\d)", time, text)
    text = regex.sub(r"(\d+)/(\d+)", r"\2分之\1", text)
    text = regex.sub(rf"({numbers.pattern})％", r"百分之\1", text)
    text = regex.sub(r"(?<=\d)[-–~～](?=\d)", "到", text)
    text = regex.sub(r"(?<!\p{Latn})[-−](?=\d)", "负", text)
    text = regex.sub(rf"(?<![\d.,第a-z])2(?=\s?(?:{_MEASURES}))", "两", text)
    # A digit that ends a syllable of pinyin is its tone.
    pattern = rf"\s?(?!(?<=[aeiouüvngr])[1-5](?!\d))({numbers.pattern})\s?"
    return regex.sub(pattern, lambda found: numbers.read(found[1]), text)
