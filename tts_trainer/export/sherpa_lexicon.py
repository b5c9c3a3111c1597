"""The lexicon by which sherpa-onnx 2 reads text: the language's common words, as the voice's front end says them."""

import logging
from collections.abc import Iterator, Sequence
from itertools import product

import regex

from tts_trainer.console import track
from tts_trainer.install import require_extra
from tts_trainer.text.languages import locale_of
from tts_trainer.text.marks import lower
from tts_trainer.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

WORDS = 100_000
NUMBERS = range(2101)  # which covers years
IN_CONTEXT, IN_PAIRS = 1000, 40  # of the commonest words, which have weak forms, and may fuse as "of the" does
SPACE = "$"  # an entry can hold no space, so tokens.txt gives this symbol its id
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*(?:['’][\p{L}\p{M}]+)*")
_NEIGHBOUR = "pa"


def lexicon_of(tokenizer: Tokenizer, texts: Sequence[str]) -> str:
    """Returns the file's contents. A word that has a symbol which the voice lacks is said without that symbol."""
    common = _common_words(tokenizer.language)
    own = [lower(word, tokenizer.language) for text in texts for word in _WORD.findall(text)]
    known = set(tokenizer.symbols[len(tokenizer.reserved) :])

    def say(text: str, in_context: bool) -> str:
        text = f"[[{_NEIGHBOUR}]] {text} [[{_NEIGHBOUR}]]" if in_context else text
        said = " ".join(map("".join, tokenizer.reader.read(text, markup=True).sentences))
        said = said.removeprefix(_NEIGHBOUR).removesuffix(_NEIGHBOUR) if in_context else said
        return "".join(symbol for symbol in tokenizer.spell(said) if symbol in known).strip()

    words = list(dict.fromkeys([*common, *own, *map(str, NUMBERS)]))
    entries = {word: say(word, rank < IN_CONTEXT) for rank, word in enumerate(track(words, "Writing the lexicon"))}
    for pair in product(common[:IN_PAIRS], repeat=2):
        if " " not in (fused := say(" ".join(pair), True)):
            entries[" ".join(pair)] = fused
    entries |= {lower(word, tokenizer.language): say(word, False) for word in tokenizer.lexicon}
    entries = {word: said for word, said in entries.items() if said and not word.startswith("#")}
    logger.info("The lexicon for sherpa-onnx 2 has %s entries. It skips any other word.", f"{len(entries):,}")
    return "".join(
        f"{spelling} || {' '.join(said.replace(' ', SPACE))}\n"
        for word, said in entries.items()
        for spelling in dict.fromkeys([word, word.replace("'", "’")])
    )


def _common_words(language: str) -> list[str]:
    wordfreq, locale = require_extra("wordfreq", "sherpa"), locale_of(language)
    code = locale.language if locale else ""
    code = {"hr": "sh", "bs": "sh", "sr": "sh"}.get(code, code)
    if code not in wordfreq.available_languages():
        logger.warning(
            "There is no list of words for %s, so sherpa-onnx 2 knows only those of the corpus. Use sherpa-onnx 1, or "
            "give it the symbols.",
            language,
        )
        return []
    return [
        form for word in wordfreq.top_n_list(code, WORDS) if _WORD.fullmatch(word) for form in _unfolded(word, code)
    ]


def _unfolded(word: str, code: str) -> Iterator[str]:
    """The list is case-folded, which loses the Greek final sigma and the German ß."""
    yield regex.sub("σ$", "ς", word)
    if code == "de":
        yield from (f"{word[: found.start()]}ß{word[found.end() :]}" for found in regex.finditer("ss", word))
