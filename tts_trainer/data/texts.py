"""Files of text with no audio: a text on each line, alone or as in a pipe list (`text|...` or `a.wav|text|...`)."""

import logging
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from tts_trainer.data.check.findings import POLICY, Findings
from tts_trainer.data.check.reading import read_texts
from tts_trainer.data.demo import demo_corpus
from tts_trainer.data.folder import CorpusFolder
from tts_trainer.data.manifests.decoding import read_lines
from tts_trainer.data.manifests.listing import ReadOptions
from tts_trainer.data.manifests.locating import has_audio_suffix
from tts_trainer.data.settings import DataSettings, full_path
from tts_trainer.errors import DataError
from tts_trainer.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)
LONGEST_TEXT = 300  # characters, which take about 20 s to say


class Passage(NamedTuple):
    place: str  # file and line
    text: str
    sentences: list[Sequence[str]]  # as symbols


def read_passages(
    paths: Sequence[Path], data: DataSettings, tokenizer: Tokenizer, max_tokens: int | None, folder: CorpusFolder
) -> list[Passage]:
    """The lines of `paths`, or else the demo corpus's transcripts. A line over `max_tokens` is cut into sentences."""
    lines = dict(_demo_lines(data) if not paths else (item for path in paths for item in _lines(path, data, tokenizer)))
    texts = [(text, tokenizer.language) for text in lines.values()]
    readings = read_texts(texts, tokenizer, folder)

    def fits(sentences: list[Sequence[str]]) -> bool:
        return bool(sentences) and (max_tokens is None or tokenizer.token_count(sentences) <= max_tokens)

    passages, lost = [], []
    for place, text in lines.items():
        reading = readings[text, tokenizer.language]
        sentences = [tokenizer.spell(sentence) for sentence in reading.sentences]
        sound = "\ufffd" not in text and all(POLICY[fault.code][0] != "excluded" for fault in reading.faults)
        pieces = [sentences] if fits(sentences) or not sentences else [[sentence] for sentence in sentences]
        for piece in pieces:
            if fits(piece) and sound and set(tokenizer.reserved).isdisjoint(chain(*piece)):
                passages.append(Passage(place, text, piece))
            else:
                lost.append(place)
    fault = f"have no words, over {max_tokens} tokens, or a damaged, reserved or unreadable character"
    _account(passages, lost, fault, paths)
    return passages


def read_extra_texts(
    path: Path, data: DataSettings, tokenizer: Tokenizer, max_tokens: int | None, folder: CorpusFolder
) -> list[list[int]]:
    """The tokens of the texts that hold only the voice's symbols."""
    known, kept, lost = set(tokenizer.symbols), [], []
    for passage in read_passages([path], data, tokenizer, max_tokens, folder):
        if known.issuperset(chain(*passage.sentences)):
            kept.append(passage)
        else:
            lost.append(passage.place)
    _account(kept, lost, "have symbols that the corpus lacks", [path])
    return [tokenizer.ids(passage.sentences) for passage in kept]


def texts_to_read_aloud(data: DataSettings, tokenizer: Tokenizer) -> list[str]:
    """The lines of `data.extra_texts` that are short enough to be a clip."""
    if not data.extra_texts:
        return []
    lines = dict(_lines(path := full_path(data.extra_texts), data, tokenizer))
    kept = [text for text in lines.values() if len(text) <= LONGEST_TEXT]
    lost = [place for place, text in lines.items() if len(text) > LONGEST_TEXT]
    _account(kept, lost, f"have over {LONGEST_TEXT} characters", [path])
    return kept


def _lines(path: Path, data: DataSettings, tokenizer: Tokenizer) -> Iterable[tuple[str, str]]:
    options = ReadOptions(encoding=data.encoding, language=tokenizer.language)
    findings = Findings()
    for number, line in enumerate(read_lines(path, options, findings), start=1):
        first, *others = line.split("|")
        if text := " ".join((others[0] if others and has_audio_suffix(first) else first).split()):
            yield f"{path}:{number}", text
    for finding in findings:
        logger.warning("%s: %s", path, finding.cause)


def _demo_lines(data: DataSettings) -> Iterable[tuple[str, str]]:
    _, *rows = (demo_corpus(data.cache_path) / "metadata.csv").read_text(encoding="utf-8").splitlines()
    return ((row.partition("|")[0], row.rpartition("|")[2]) for row in rows)


def _account(kept: Sequence[object], lost: Sequence[str], fault: str, paths: Sequence[Path]) -> None:
    if not kept:
        cause = f"its texts {fault}" if lost else "it is empty"
        raise DataError(f"There is no text to use in {', '.join(map(str, paths))}: {cause}. Put a text on each line.")
    if lost:
        logger.warning("Left out %d of %d texts that %s, such as %s.", len(lost), len(lost) + len(kept), fault, lost[0])
