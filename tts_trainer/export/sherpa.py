"""A VITS voice as the folder that sherpa-onnx plays.

Its version 1 reads text with espeak-ng, and version 2 with a lexicon, so the folder serves both. Neither frames and
spaces the symbols quite as training does, so the graph takes the bare symbols and does that itself. It also respells
the few sounds that version 1's espeak-ng writes differently from the voice's.
"""

import logging
import random
import shutil
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, product
from pathlib import Path
from typing import Any

import regex
import torch
from torch import Tensor, nn

from tts_trainer.console import track
from tts_trainer.errors import UserError
from tts_trainer.export.piper import LONG_SYMBOLS, VitsGraph
from tts_trainer.export.texts import GIVE_SYMBOLS, stock_phrases
from tts_trainer.export.tracing import Weights, export_graph, trace
from tts_trainer.files import atomic_write, write_text
from tts_trainer.install import require_extra
from tts_trainer.text import espeak
from tts_trainer.text.frontends import without_flags
from tts_trainer.text.languages import code_of, locale_of
from tts_trainer.text.marks import lower
from tts_trainer.text.settings import PHONETIC
from tts_trainer.text.tokenizer import PAD, Tokenizer
from tts_trainer.voice import Voice

logger = logging.getLogger(__name__)

NOTHING = -1
WORDS = 100_000  # of the language's commonest, in the lexicon
NUMBERS = range(2101)  # which covers years
IN_CONTEXT, IN_PAIRS = 1000, 40  # of the commonest words, which have weak forms, and may fuse as "of the" does
SPACE = "$"  # an entry can hold no space, so tokens.txt gives this symbol its id
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*(?:['’][\p{L}\p{M}]+)*")
_NEIGHBOUR = "pa"
_NEIGHBOURS = regex.compile("(?<=(.))(.)(?=( ?[ˈˌ]?.))")  # of a symbol, up to the next sound
PHRASES = 8000  # of six words, in which two builds of espeak-ng are compared
CONTEXT, ANY = 5, "_"  # a context has the symbol before, the symbol itself and three more. ANY fits every symbol


class _Retokenize(nn.Module):
    """From the ids in tokens.txt, which are the voice's own and some more, to the tokens of one sentence."""

    expansions: Tensor  # [ids, most symbols], filled up with NOTHING
    contexts: Tensor  # [respellings, CONTEXT], with PAD for ANY. Their expansions are the last ones

    def __init__(self, tokenizer: Tokenizer, respellings: Mapping[str, str]) -> None:
        super().__init__()
        known = {symbol: row for row, symbol in enumerate(tokenizer.symbols) if row >= len(tokenizer.reserved)}
        self.space = known.get(" ", NOTHING)
        rows = [[row] if row >= len(tokenizer.reserved) else [] for row in range(len(tokenizer.symbols))]
        self.ids = {symbol: row for symbol, row in known.items() if symbol == " " or len(symbol.strip()) == 1}
        if tokenizer.frontend in PHONETIC:  # the lexicon of sherpa-onnx 2 puts no space after these
            for mark in known.keys() & set(",;:"):
                rows[known[mark]].append(self.space)
        if tokenizer.frontend != "espeak":  # sherpa-onnx neither decomposes letters nor lowers any but ASCII's
            for letter in filter(str.isalpha, map(chr, range(0x80, 0x10000))):
                cased = lower(letter, tokenizer.language) if tokenizer.frontend == "characters" else letter
                parts = tokenizer.spell(unicodedata.normalize("NFD", cased))
                if parts != letter and all(part in known for part in parts):
                    self.ids[letter] = len(rows)
                    rows.append([known[part] for part in parts])
        else:
            self.ids |= {"_": PAD, "^": PAD, SPACE: known.get(" ", PAD)}  # its own padding, start and end
        respellings = {c: said for c, said in respellings.items() if {*said, c[0], *c[2:]} <= self.ids.keys()}
        for unlearnt in sorted({context[1] for context in respellings} - self.ids.keys()):
            self.ids[unlearnt] = len(rows)
            rows.append([])
        rows += [[known[symbol] for symbol in said] for said in respellings.values()]
        self.register_buffer("contexts", torch.tensor([[self.ids[s] for s in context] for context in respellings]))
        width = max(map(len, rows))
        self.register_buffer("expansions", torch.tensor([row + [NOTHING] * (width - len(row)) for row in rows]))

        symbol, row = next(iter(known.items()))
        framed = tokenizer.ids([[symbol]])
        self.blanks = len(tokenizer.ids([[symbol, symbol]])) - len(framed) - 1
        self.start, self.end = framed[: framed.index(row)], framed[framed.index(row) + 1 + self.blanks :]

    def forward(self, ids: Tensor) -> Tensor:
        symbols = self.expansions[self._respelt(ids[0]) if len(self.contexts) else ids[0]].flatten()
        symbols = symbols[symbols != NOTHING]
        # Spaces stand singly, and only between other symbols.
        sounding = (symbols != self.space).long()
        after_one = torch.cat([sounding.new_zeros(1), sounding])[:-1] > 0
        symbols = symbols[(sounding > 0) | (after_one & (sounding.cumsum(0) < sounding.sum()))]
        body = torch.stack([symbols, *[torch.full_like(symbols, PAD)] * self.blanks], 1).flatten()
        return torch.cat([body.new_tensor(self.start), body, body.new_tensor(self.end)])[None]

    def _respelt(self, ids: Tensor) -> Tensor:
        ids = ids[ids != PAD]
        padded = nn.functional.pad(ids, (1, CONTEXT - 1), value=self.space)
        around = torch.stack([padded[place : place - CONTEXT] for place in range(CONTEXT)], 1)
        fits = ((around[:, None] == self.contexts) | (self.contexts == PAD)).all(2)
        return torch.where(fits.any(1), len(self.expansions) - len(self.contexts) + fits.long().argmax(1), ids)


def export_sherpa(
    voice: Voice, folder: Path, texts: Sequence[str] = (), weights: Weights = "fp32", corpus_words: bool = False
) -> float:
    """Returns the largest difference from the model's samples, or with a source its spectra, with the noise off.

    The lexicon has the language's commonest words. `corpus_words` adds those of `texts`, which may be private.
    """
    tokenizer, graph, onnx = voice.tokenizer, VitsGraph(voice), require_extra("onnx", "sherpa")
    if tokenizer.clusters:
        raise UserError(LONG_SYMBOLS)
    lexicon = lexicon_of(tokenizer, texts if corpus_words else ()) if tokenizer.frontend == "espeak" else None
    retokenize = _Retokenize(tokenizer, _respellings(tokenizer, texts) if tokenizer.frontend == "espeak" else {})
    traced = export_graph(graph, texts, weights)
    model = _preceded(traced.serialized, retokenize)
    onnx.helper.set_model_props(model, {key: str(value) for key, value in _metadata(voice).items()})
    with atomic_write(folder / "model.onnx") as file:
        file.write(model.SerializeToString())
    write_text(folder / "tokens.txt", "".join(f"{symbol} {row}\n" for symbol, row in retokenize.ids.items()))
    if lexicon is None:
        (folder / "lexicon.txt").unlink(missing_ok=True)
    else:
        write_text(folder / "lexicon.txt", lexicon)
        _copy_espeak_data(tokenizer, folder / "espeak-ng-data")
    if tokenizer.frontend not in ("espeak", "characters"):
        logger.info("sherpa-onnx does not have the front end %s, so %s", tokenizer.frontend, GIVE_SYMBOLS)
    return traced.difference


def _respellings(tokenizer: Tokenizer, texts: Sequence[str]) -> dict[str, str]:
    """Returns what the voice's espeak-ng regularly writes in place of a symbol of the bundled one.

    sherpa-onnx 1 writes as the bundled library does, whatever data it is given: it has no linking ʲ, and a German ɾ
    for Piper's r. A context that the voice's own symbols have is left out, so that those pass unchanged.
    """

    def say(phrase: str, build: str) -> str:
        said = without_flags(" ".join(espeak.phonemize(phrase, language, build)))
        return unicodedata.normalize("NFD", said).replace("^", "")  # which is padding in tokens.txt

    language = tokenizer.language
    if tokenizer.espeak == "bundled" or language.partition("+")[0].lower() not in espeak.languages():
        return {}
    words = _common_words(language) or " ".join([*texts, *stock_phrases(language)]).split()
    frequencies, chance = list(accumulate(rank**-0.7 for rank in range(1, len(words) + 1))), random.Random(0)
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    for _ in range(PHRASES):
        phrase = " ".join(chance.choices(words, cum_weights=frequencies, k=6))
        theirs, own = say(phrase, "bundled"), say(phrase, tokenizer.espeak)
        wanted = list(theirs)
        for change, start, end, first, last in SequenceMatcher(None, theirs, own, autojunk=False).get_opcodes():
            if change == "insert" and start:
                wanted[start - 1] += own[first:last]
            elif change == "replace" and end - start == last - first:
                wanted[start:end] = own[first:last]
        for symbols, said in ((theirs, wanted), (own, list(own))):
            for index, (before, symbol, after) in enumerate(_NEIGHBOURS.findall(f" {symbols} ")):
                for context in (
                    ANY + symbol + after,
                    before + symbol + after[0],
                    before + symbol + after,
                    before + symbol,
                ):
                    votes[context.ljust(CONTEXT, ANY)][said[index]] += 1
    return {
        context: said
        for context, counts in votes.items()
        for said, count in counts.most_common(1)
        if said != context[1] and count >= max(2, 0.97 * counts.total())
    }


def _preceded(serialized: bytes, retokenize: nn.Module) -> Any:
    """Returns the ONNX model with `retokenize` before it. Traced as one, the model would get a fixed length."""
    onnx, axes = require_extra("onnx", "sherpa"), {"input": {1: "ids"}, "output": {1: "tokens"}}
    first = onnx.load_from_string(trace(retokenize, {"input": torch.arange(4)[None]}, axes, VitsGraph.opset))
    first, model = (
        onnx.compose.add_prefix_graph(first.graph, "text/", rename_inputs=False),
        onnx.load_from_string(serialized),
    )
    renamed = {"input": "text/output", "input_lengths": "text/lengths"}
    for node in model.graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    lengths = onnx.helper.make_node("Shape", ["text/output"], ["text/lengths"], start=1)
    for node in reversed([*first.node, lengths]):
        model.graph.node.insert(0, node)
    model.graph.initializer.extend(first.initializer)
    return model


def _metadata(voice: Voice) -> dict[str, object]:
    tokenizer = voice.tokenizer
    metadata = {
        "model_type": "vits",
        "comment": "piper",  # which chooses the graph's inputs
        "language": tokenizer.language,
        "sample_rate": voice.sample_rate,
        "n_speakers": len(voice.description.variants()),
    }
    if tokenizer.frontend != "espeak":
        return metadata | {"frontend": "characters"}
    return metadata | {"has_espeak": 1, "voice": espeak.voice_file(tokenizer.language, tokenizer.espeak)}


def _copy_espeak_data(tokenizer: Tokenizer, target: Path) -> None:
    """Of the dictionaries, only the voice's and English, which any language falls back on."""
    source = espeak.data_folder(tokenizer.espeak)
    name = espeak.voice_file(tokenizer.language, tokenizer.espeak).partition("+")[0]
    wanted = {"en", code_of(name), code_of(tokenizer.language)}
    for file in source.glob("lang/**/*"):
        if file.name.lower() == name and file.is_file():
            lines = (line.split() for line in file.read_text(encoding="utf-8", errors="replace").splitlines())
            wanted |= {code_of(words[1]) for words in lines if words[1:] and words[0] in ("dictionary", "language")}
    unwanted = [file.name for file in source.glob("*_dict") if file.name.removesuffix("_dict") not in wanted]
    shutil.copytree(source, target, ignore=shutil.ignore_patterns(*unwanted), dirs_exist_ok=True)


def lexicon_of(tokenizer: Tokenizer, texts: Sequence[str]) -> str:
    """Returns the contents of lexicon.txt. A symbol that the voice lacks is left out of its word."""
    if not (common := _common_words(tokenizer.language)):
        logger.warning(
            "There is no list of words for %s to fill the lexicon of sherpa-onnx 2. Use sherpa-onnx 1, give it the "
            "symbols, or publish the corpus's words with corpus_words=true.",
            tokenizer.language,
        )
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
        return []
    return [
        form for word in wordfreq.top_n_list(code, WORDS) if _WORD.fullmatch(word) for form in _unfolded(word, code)
    ]


def _unfolded(word: str, code: str) -> Iterator[str]:
    """The list is case-folded, which loses the Greek final sigma and the German ß."""
    yield regex.sub("σ$", "ς", word)
    if code == "de":
        yield from (f"{word[: found.start()]}ß{word[found.end() :]}" for found in regex.finditer("ss", word))
