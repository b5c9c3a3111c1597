"""Japanese as IPA with pitch accent, by Open JTalk. ↑ and ↓ follow the mora after which the pitch rises or falls."""

import regex

from tts_trainer.install import require_extra
from tts_trainer.text.clauses import read_by_clauses, unread_faults
from tts_trainer.text.frontends import Reading
from tts_trainer.text.lexicon import Pronunciations

_IPA = {"u": "ɯ", "A": "ḁ", "I": "i̥", "U": "ɯ̥", "E": "e̥", "O": "o̥", "N": "ɴ", "cl": "ʔ", "g": "ɡ", "r": "ɾ"}
_IPA |= {"y": "j", "f": "ɸ", "sh": "ɕ", "ch": "tɕ", "j": "dʑ", "ny": "ɲ", "hy": "ç", "kw": "kʷ", "gw": "ɡʷ"}
_IPA |= {f"{plain}y": f"{_IPA.get(plain, plain)}ʲ" for plain in "bdfgkmprtv"}
_MORA_ENDS = {*"aiueoAIUEON", "cl"}
# A full-context label: the phoneme, and its mora's place from the accent, from its phrase's start and from the end.
_LABEL = regex.compile(r"-(\w+)\+.*?/A:(-?\d+)\+(\d+)\+(\d+)")
_STAND_IN, _STAND_IN_PHONEMES = "これ", 4  # lets a は that follows a fixed pronunciation be read as a particle


def version() -> str:
    return f"pyopenjtalk {require_extra('pyopenjtalk', 'ja').__version__}"


def read_japanese(text: str, fixed: Pronunciations) -> Reading:
    jtalk, unread = require_extra("pyopenjtalk", "ja"), list[str]()

    def read(clause: str, after_fixed: bool) -> str:
        words = jtalk.run_frontend(_STAND_IN * after_fixed + clause)
        unread.extend(w["string"] for w in words if not w["mora_size"] and regex.search(r"[\p{L}\p{N}]", w["string"]))
        if not any(word["mora_size"] for word in words):
            return ""
        return "".join(_symbols(jtalk.make_label(words))[_STAND_IN_PHONEMES * after_fixed :])

    sentences = read_by_clauses(text, read, fixed.of)
    return Reading(sentences, [], unread_faults(unread, "Japanese"))


def _symbols(labels: list[str]) -> list[str]:
    """Returns each phoneme, with what follows it: a change of pitch, or a space at the end of an accent phrase."""
    symbols = []
    for found in filter(None, map(_LABEL.search, labels)):  # silences have no place in a phrase
        phoneme, (from_accent, from_start, from_end) = found[1], map(int, found.groups()[1:])
        after = " " if from_end == 1 else "↓" if from_accent == 0 else "↑" if from_start == 1 else ""
        symbols.append(_IPA.get(phoneme, phoneme) + (after if phoneme in _MORA_ENDS else ""))
    return symbols
