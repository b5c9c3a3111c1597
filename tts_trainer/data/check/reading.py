"""Every text into symbols, each in its own language, skipping what is known from an earlier check."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache

from tts_trainer.data.cache import VERSION
from tts_trainer.data.check.findings import Findings, Row
from tts_trainer.data.folder import CorpusFolder, short_digest
from tts_trainer.errors import ConfigError, DataError
from tts_trainer.text.frontends import Fault, Reading, is_phonemes
from tts_trainer.text.identification import other_language
from tts_trainer.text.languages import code_of, find_language, name_of, usual_code
from tts_trainer.text.settings import AUTO, PHONETIC, TextSettings
from tts_trainer.text.tokenizer import Tokenizer

_ODDS_TO_ADOPT, _ODDS_TO_REFUSE = 3, 20  # by which another language must be likelier than the expected one


def choose_language(
    rows: Sequence[Row], tokenizer: Tokenizer, text: TextSettings, findings: Findings
) -> tuple[str, str]:
    """Returns a new run's language, and how it was chosen. Raises DataError if the transcripts are plainly in another.

    Under `auto` it is that of most rows. Those that mark none count for the language that they are written in.
    """
    language, is_auto = tokenizer.language, text.language == AUTO
    source = "by default" if is_auto else "as given"
    marks = Counter(row.language if tokenizer.reader.multilingual else "" for row in rows)
    if is_auto and marks and (marked := marks.most_common(1)[0][0]):
        is_own = marked.isalpha() and usual_code(marked) == code_of(language)
        try:
            return language if is_own else tokenizer.reader.find_language(marked), "as the corpus marks it"
        except DataError:  # `row_languages` excludes those rows
            return language, source
    is_phonetic = tokenizer.frontend in PHONETIC
    if not ((is_phonetic or tokenizer.frontend == "characters") if is_auto else is_phonetic and text.check_language):
        return language, source
    unmarked = (row.text for row in rows if not (row.language and tokenizer.reader.multilingual))
    if not (other := other_language((words for words in unmarked if not is_phonemes(words)), language)):
        return language, source

    name = name_of(other.code)
    told = find_language(other.code, language, tokenizer.espeak) if is_phonetic else other.code
    is_plain = other.ample and other.odds >= _ODDS_TO_REFUSE
    if is_auto and told and other.odds >= _ODDS_TO_ADOPT:
        return told, "told from the transcripts"
    if is_auto and is_plain and text.check_language:
        raise DataError(
            f"The transcripts are in {name}, which espeak-ng cannot read. Add text.frontend=characters, "
            "or give a close language that it has in text.language."
        )
    if told and is_plain:
        raise DataError(
            f"The transcripts are in {name}, but text.language={language} reads them as {name_of(language)}. "
            f"Set text.language={told}. If {language} is meant, add text.check_language=false"
        )
    if told and other.ample and is_phonetic and text.check_language:
        findings.general("other_language", f"Much of the text seems to be {name} ({told}), and is read as {language}.")
    return language, source


def row_languages(rows: Sequence[Row], tokenizer: Tokenizer, findings: Findings) -> list[str | None]:
    """Returns the language in which each row is read, or None for a row that is excluded for its language."""
    if not tokenizer.reader.multilingual:
        return [tokenizer.language] * len(rows)
    known, refused = {"": tokenizer.language}, {}
    for marked in {row.language for row in rows} - {""}:
        try:
            known[marked] = tokenizer.reader.find_language(marked)
        except (ConfigError, DataError) as error:
            refused[marked] = str(error)
    for row in rows:
        if row.language in refused:
            findings.on_row(row, "unknown_language", refused[row.language])
    languages = [known.get(row.language) for row in rows]
    used = sorted(set(filter(None, languages)))
    if used and tokenizer.frontend in PHONETIC and code_of(tokenizer.language) not in map(code_of, used):
        cause = (
            f"The rows are marked {', '.join(used)}, but unless told otherwise the voice reads {tokenizer.language}."
        )
        findings.general("other_language", cause)
    return languages


def read_texts(
    texts: Iterable[tuple[str, str]], tokenizer: Tokenizer, folder: CorpusFolder
) -> dict[tuple[str, str], Reading]:
    """Returns the reading of each pair of a text and its language."""

    @cache
    def rules(language: str) -> str | None:
        if (key := tokenizer.reader.cache_key(language)) is None:
            return None
        return short_digest(ascii((VERSION, key, sorted(tokenizer.lexicon.items()))).encode())

    pairs = list(dict.fromkeys(texts))
    readings = folder.remembered(
        "text",
        pairs,
        key=lambda pair: rules(pair[1]) and f"{rules(pair[1])} {pair[0]}",
        work=lambda left: (tokenizer.reader.read(text, language) for text, language in left),
        parse=lambda values: Reading(values[0], values[1], [Fault(*fault) for fault in values[2]]),
    )
    return dict(zip(pairs, readings, strict=True))
