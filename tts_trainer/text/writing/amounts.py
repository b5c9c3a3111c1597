"""Money and units. Their names and plurals are CLDR's, so money is put in order in every language that it covers."""

from decimal import Decimal
from functools import partial

import regex
from babel.numbers import get_currency_name
from babel.units import format_unit

from tts_trainer.text.writing.numbers import Numbers, spaced

_SIGNS = {"US$": "USD", "R$": "BRL", "C$": "CAD", "CA$": "CAD", "A$": "AUD", "AU$": "AUD", "NZ$": "NZD", "HK$": "HKD"}
_SIGNS |= {"$": "USD", "＄": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "￥": "JPY", "₹": "INR", "₽": "RUB", "₩": "KRW"}
_SIGNS |= {"₺": "TRY", "₴": "UAH", "₪": "ILS", "₫": "VND", "₦": "NGN", "zł": "PLN", "Kč": "CZK", "руб": "RUB"}
_SIGNS |= {code: code for code in (*_SIGNS.values(), "CHF", "CNY", "SEK", "NOK", "DKK", "MXN")}
_SIGN = rf"(?<!\p{{Latn}})(?P<sign>{'|'.join(map(regex.escape, _SIGNS))})(?!\p{{Latn}}|\p{{Cyrl}})"
_SCALE = r"(?i:thousand|[mbt]r?ill?[ijh]\p{L}+|mill\p{L}+|mil|mila|(?:миллион|миллиард|тысяч)\p{L}*)\b|[万萬亿億]"
_INNER_STOP = r"(?:(?<=[\p{L}″])\.(?= \p{Ll}|,))?"  # of an abbreviation within its sentence
_SHORT_SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion", "tn": "trillion"}

# A reader says "dollars" for "US dollars": the word that a currency's name shares with a namesake's.
_NAMESAKES = {"USD": "CAD", "GBP": "EGP", "RUB": "BYN", "CHF": "DJF", "INR": "PKR", "KRW": "KPW"}
_NOUN_FIRST = ("fr", "es", "it", "pt", "pl")
_SHORT_NAMES = {("en", "JPY"): "yen", ("ja", "JPY"): "円", ("ja", "USD"): "ドル", ("ja", "GBP"): "ポンド"}
_SHORT_NAMES |= {("zh", "CNY"): "元", ("en", "CNY"): "yuan", ("de", "JPY"): "Yen", ("nl", "JPY"): "yen"}
_FEMININE = ("GBP fr", "GBP es", "GBP it", "GBP pt", "INR fr", "INR es", "INR it", "INR pt", "INR ru", "INR pl")
_MILLIONS_OF = {"fr": "de", "es": "de", "pt": "de", "it": "di"}
# How a price joins its hundredths, and their name for one, few and many. Some languages name them only when alone.
_CENTS = {
    "en": ("{} and {} {}", "cent cents cents"),
    "de": ("{} {}", "Cent Cent Cent"),
    "fr": ("{} {}", "centime centimes centimes"),
    "nl": ("{} {}", "cent cent cent"),
    "es": ("{} con {} {}", "céntimo céntimos céntimos"),
    "it": ("{} e {} {}", "centesimo centesimi centesimi"),
    "pt": ("{} e {} {}", "centavo centavos centavos"),
    "pl": ("{} {} {}", "cent centy centów"),
    "ru": ("{} {} {}", "цент цента центов"),
}
_OTHER_CENTS = {"GBP en": "penny pence pence", "GBP de": "Penny Pence Pence", "INR en": "paisa paise paise"}
_OTHER_CENTS |= {"USD es": "centavo centavos centavos", "EUR pt": "cêntimo cêntimos cêntimos"}
_OTHER_CENTS |= {"PLN pl": "grosz grosze groszy", "RUB ru": "копейка копейки копеек"}

_UNITS = {
    "length": "km=kilometer m=meter cm=centimeter mm=millimeter μm=micrometer µm=micrometer nm=nanometer ft=foot "
    "mi=mile yd=yard ″=inch км=kilometer м=meter см=centimeter мм=millimeter",
    "mass": "kg=kilogram g=gram mg=milligram lb=pound lbs=pound oz=ounce кг=kilogram",
    "volume": "l=liter L=liter ml=milliliter mL=milliliter gal=gallon m³=cubic-meter л=liter "
    "tsp=teaspoon tbsp=tablespoon",
    "area": "m²=square-meter km²=square-kilometer ha=hectare sq_m=square-meter sq_km=square-kilometer "
    "sq_ft=square-foot sq_mi=square-mile",
    "speed": "km/h=kilometer-per-hour kph=kilometer-per-hour mph=mile-per-hour m/s=meter-per-second "
    "км/ч=kilometer-per-hour",
    "duration": "ms=millisecond sec=second secs=second min=minute mins=minute h=hour hr=hour hrs=hour",
    "temperature": "°C=celsius ℃=celsius °F=fahrenheit ℉=fahrenheit",
    "angle": "°=degree",
    "digital": "kB=kilobyte KB=kilobyte MB=megabyte GB=gigabyte TB=terabyte",
    "frequency": "Hz=hertz kHz=kilohertz MHz=megahertz GHz=gigahertz",
    "power": "W=watt kW=kilowatt MW=megawatt",
    "energy": "kWh=kilowatt-hour kcal=kilocalorie",
    "electric": "V=volt",
    "concentr": "%=percent",
}
UNITS = {
    sign.replace("_", " "): f"{kind}-{name}"
    for kind, units in _UNITS.items()
    for sign, name in (unit.split("=") for unit in units.split())
}
_UNIT = "|".join(map(regex.escape, sorted(UNITS, key=len, reverse=True)))


def expand_money(text: str, numbers: Numbers) -> str:
    if numbers.locale is None:
        return text
    amount = rf"(?P<amount>{numbers.pattern})(?:,[-–](?!\d))?(?:\s?(?P<scale>{_SCALE}))?"
    short = r"(?P<short>(?i:k|m|bn?|tn)\b)?" if numbers.code == "en" else "(?P<short>(?!))?"
    upto = rf"(?:[-–]\p{{Sc}}?(?P<upto>{numbers.pattern}))?" if numbers.code == "en" else "(?P<upto>(?!))?"
    for pattern in (rf"{_SIGN}\s?{amount}{upto}{short}", rf"{amount}{upto}{short}\s?{_SIGN}{_INNER_STOP}"):
        text = regex.sub(pattern, partial(_price, numbers=numbers), text)
    if numbers.code == "en":
        text = regex.sub(r"\b(\d{1,2})¢", lambda found: _cents(int(found[1]), "USD", numbers), text)
        if numbers.british:
            text = regex.sub(r"\b(\d{1,2})p\b(?!\.m)", lambda found: _cents(int(found[1]), "GBP", numbers), text)
    return text


def expand_units(text: str, numbers: Numbers) -> str:
    def expand(found: regex.Match[str]) -> str:
        written, unit = found["amount"], UNITS[found["unit"]]
        if numbers.code == "zh" and unit == "concentr-percent":
            return f"百分之{numbers.read(written)}"
        attributive = numbers.code == "en" and (found["gap"] == "-" or _is_attributive(found))
        phrase = format_unit(1 if attributive else numbers.value(written), unit, "long", locale=numbers.locale)
        if numbers.code in ("ja", "zh"):  # the number stays in digits, and may follow the unit
            return found[0] if "%" in phrase else regex.sub(r"\d[\d.,]*", written, phrase.replace(" ", ""))
        name = regex.sub(r"^\d[\d\s.,]*", "", phrase).replace("per cent", "percent")
        feminine = unit in ("duration-hour", "duration-second") or (
            unit == "duration-minute" and numbers.code in ("de", "fr", "pl", "ru")
        )
        return spaced(found, f"{numbers.read(written, 'feminine' if feminine else 'masculine')} {name}")

    pattern = rf"(?<!\p{{Latn}})(?P<amount>{numbers.pattern})(?P<gap>[\s-]?)(?P<unit>{_UNIT})"
    return regex.sub(pattern + r"(?![\p{Latn}\p{Cyrl}\d'’]|\.m\b|-\p{L})" + _INNER_STOP, expand, text)


def _price(found: regex.Match[str], numbers: Numbers) -> str:
    sign, written, code = found["sign"], found["upto"] or found["amount"], numbers.code
    currency = "CNY" if code in ("zh", "yue") and sign in "¥￥" else _SIGNS[sign]
    scale = found["scale"] or _SHORT_SCALES.get((found["short"] or "").lower())
    gender = "feminine" if f"{currency} {code}" in _FEMININE else "masculine"
    whole, fraction = numbers.split(written)
    in_cents = len(fraction) == 2 and code in _CENTS and not scale
    written = whole if in_cents else written
    count = (
        Decimal(1000) if scale else Decimal(1) if code == "en" and _is_attributive(found) else numbers.value(written)
    )
    name = _currency_name(currency, count, numbers, short=sign != currency)
    if name == currency:  # CLDR has no name in this language
        return found[0]
    if code in ("ja", "zh"):
        return f"{written}{scale or ''}{name}"
    words = " ".join(filter(None, (numbers.read(written, "masculine" if scale else gender), scale)))
    if code == "de" and scale and written == "1":
        words = f"eine {regex.sub(r'(?<=on)en$|(?<=de)n$', '', scale)}"
    if code in _MILLIONS_OF and regex.search(r"[mb]ill?[ihoó]\p{L}+$", words):
        name = f"d'{name}" if code == "fr" and name[0] in "aeiou" else f"{_MILLIONS_OF[code]} {name}"
    words = f"{words} {name}"
    if in_cents and int(fraction):
        cents = _cents(int(fraction), currency, numbers)
        words = _CENTS[code][0].format(words, *cents.rsplit(" ", 1)) if whole.strip("0") else cents
    return spaced(found, f"{numbers.read(found['amount'])} to {words}" if found["upto"] else words)


def _cents(count: int, currency: str, numbers: Numbers) -> str:
    assert numbers.locale
    names = _OTHER_CENTS.get(f"{currency} {numbers.code}", _CENTS[numbers.code][1]).split()
    name = names[{"one": 0, "few": 1}.get(numbers.locale.plural_form(count), 2)]
    return f"{numbers.cardinal(count, 'feminine' if name.startswith('коп') else 'masculine')} {name}"


def _currency_name(currency: str, count: Decimal, numbers: Numbers, short: bool) -> str:
    if name := _SHORT_NAMES.get((numbers.code, currency)):
        return name
    name = get_currency_name(currency, count, numbers.locale)
    if short and numbers.code in _NOUN_FIRST and currency not in _NAMESAKES.values():
        return name.split()[0]
    if not short or currency not in _NAMESAKES:
        return name
    namesake = regex.findall(r"[\p{L}\p{M}]+", get_currency_name(_NAMESAKES[currency], count, numbers.locale).lower())
    return max((w for w in regex.findall(r"[\p{L}\p{M}]+", name) if w.lower() in namesake), key=len, default=name)


def _is_attributive(found: regex.Match[str]) -> bool:
    """English has a singular in "a five dollar bill"."""
    before, after = found.string[max(0, found.start() - 4) : found.start()], found.string[found.end() : found.end() + 2]
    return bool(regex.search(r"\b[Aa]n? $", before) and regex.match(r" \p{L}", after))
