"""The IPA chart as phonological features, to find the known phones that are nearest to a new one."""

import math
from collections.abc import Iterable

# A row for each manner, under (sonorant, continuant, nasal, lateral, rhotic). The last outweighs any place.
# The cells are bilabial, labiodental, dental, alveolar, postalveolar, retroflex, alveolo-palatal, palatal, velar,
# uvular, pharyngeal and glottal. Each is voiceless, then voiced.
_CONSONANTS = {
    (0, 0, 0, 0, 0): "pb .. .. td .. ʈɖ .. cɟ kɡ qɢ ʡ. ʔ.",  # plosives
    (0.3, 0, 0, 0, 0): ".ɓ .. .. .ɗ .. .. .. .ʄ .ɠ .ʛ",  # implosives
    (0, 0.6, 0, 0, 0): ".. .. .. ʦʣ ʧʤ ꭧ. ʨʥ",  # affricates
    (0, 1, 0, 0, 0): "ɸβ fv θð sz ʃʒ ʂʐ ɕʑ çʝ xɣ χ. ħʕ hɦ",  # fricatives
    (0, 1, 0, 1, 0): ".. .. .. ɬɮ",  # lateral fricatives
    (1, 0, 1, 0, 0): ".m .ɱ .. .n .. .ɳ .. .ɲ .ŋ .ɴ",  # nasals
    (1, 0.5, 0, 0, 1.5): ".. .. .. .ɾ .. .ɽ",  # taps
    (1, 0.7, 0, 0, 1.5): ".. .. .. .r .. .. .. .. .. .ʀ",  # trills
    (0.8, 1, 0, 0, 1.5): ".. .. .. .ɹ .. .ɻ .. .. .. .ʁ",  # the other rhotics
    (1, 1, 0, 0, 0): "ʍw .ʋ .. .. .. .. .ɥ .j .ɰ",  # approximants
    (1, 1, 0, 1, 0): ".. .. .. .l .ɫ .ɭ .. .ʎ .ʟ",  # laterals
}
# From close to open. The cells go from front to back, and each is unrounded, then rounded.
_VOWELS = (
    "iy .. ɨʉ .. ɯu",
    ".. ɪʏ ᵻ. .ʊ ..",
    "eø .. ɘɵ .. ɤo",
    ".. .. ə. .. ..",
    "ɛœ .. ɜɞ .. ʌɔ",
    "æ. .. ɐ. .. ..",
    "aɶ .. .. .. ɑɒ",
)
_PLACE, _VOICE = 0.2, 0.5  # the distance of one cell, and within one. That between two manners is about 1
_HEIGHT, _BACKNESS, _ROUNDING = 0.35, 0.25, 0.5


def _cells(row: str) -> list[tuple[str, int, int]]:
    cells = enumerate(row.split())
    return [(phone, place, side) for place, cell in cells for side, phone in enumerate(cell) if phone != "."]


_CHARTS = (
    {
        phone: (*manner, _PLACE * place, _VOICE * voiced)
        for manner, row in _CONSONANTS.items()
        for phone, place, voiced in _cells(row)
    },
    {
        phone: (_HEIGHT * height, _BACKNESS * backness, _ROUNDING * rounded)
        for height, row in enumerate(_VOWELS)
        for phone, backness, rounded in _cells(row)
    },
)
_ALIKE = {"g": "ɡ", "ɚ": "ə", "ɝ": "ɜ", "ɺ": "ɾ"}  # these are outside the chart


def nearest_phones(phone: str, known: Iterable[str]) -> list[str]:
    """Returns the known phones at the least distance. A symbol that is no phone, such as a stress mark, has none."""
    phone = _ALIKE.get(phone, phone)
    chart = next((chart for chart in _CHARTS if phone in chart), {})
    distances = {other: round(math.dist(chart[phone], chart[other]), 6) for other in known if other in chart}
    return [other for other, distance in distances.items() if distance == min(distances.values())]
