"""The checks on each row's audio and text, and on rows beside each other."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tts_trainer.audio.repair import AudioFault, decibels
from tts_trainer.contract import InputLimits
from tts_trainer.data.cache import Facts
from tts_trainer.data.check.findings import Findings, Row, quote
from tts_trainer.data.manifests.listing import Listing
from tts_trainer.data.settings import DataSettings
from tts_trainer.text.frontends import Reading, has_phonemes, is_phonemes, is_pronounceable, written
from tts_trainer.text.languages import code_of
from tts_trainer.text.lexicon import MARKUP
from tts_trainer.text.settings import REVISION
from tts_trainer.text.tokenizer import Tokenizer, describe_symbol, without_symbols

MAX_TEXT_LENGTH = 5_000

_QUIET_PEAK = 0.005
_WORD_SECONDS, _WORD_MARGIN_SECONDS = 0.6, 0.12  # a tightly cut word may get this much silence to fit its tokens
_FEWEST_FOR_A_RATE = 6
_LANGUAGE_CODES = {"zh": "cmn", "jp": "ja", "kr": "ko", "sp": "es"}


@dataclass(slots=True)
class Utterance:
    """A usable row."""

    row: Row
    facts: Facts
    sentences: list[Sequence[str]]  # as symbols
    frames: int  # with the silence that it is padded with
    language: str | None = None  # in which it was read

    @property
    def speaker(self) -> str:
        return self.row.speaker or ""

    @property
    def symbols(self) -> str:
        return written(self.sentences)

    @property
    def rate(self) -> float:
        """Symbols a second, from the start of the speech to its end."""
        facts = self.facts
        return sum(map(len, self.sentences)) / (facts.seconds * facts.spoken_samples / facts.entry.kept)


def check_frontend(tokenizer: Tokenizer, base: Tokenizer | None, findings: Findings) -> None:
    versions = bool(base and base.phonemizer)  # a published voice seldom says which espeak-ng it was trained with
    if base and (made := _frontend(base, versions)) != (used := _frontend(tokenizer, versions)):
        cause = f"The base voice read its text with {made}, and this run uses {used}."
        findings.general("other_frontend", cause)
    if base and tokenizer.revision < REVISION and tokenizer.frontend == "espeak":
        cause = f"The text is read by the rules of revision {tokenizer.revision}, as the voice was trained."
        findings.general("old_reading", cause)
    if tokenizer.frontend == "espeak" and code_of(tokenizer.language) == "cmn":
        findings.general("merged_tones", "espeak-ng writes Mandarin's first and fourth tones alike.")


def check_writing(listing: Listing, tokenizer: Tokenizer, findings: Findings) -> list[Row]:
    """The checks that need no phonemiser. Returns the rows whose text is worth transcribing."""
    rows = [row for row in listing.rows if row.text]
    in_ipa = sum(is_phonemes(_spelling(row, tokenizer)) for row in rows) >= len(rows) / 2
    if rows and in_ipa and tokenizer.frontend == "espeak":
        findings.general("phoneme_list", "The transcripts are IPA, and are taken as they are.", str(listing.path))
    sound = []
    for row in listing.rows:
        if fault := _writing_fault(row, tokenizer, in_ipa):
            findings.on_row(row, *fault)
        elif row.text:
            sound.append(row)
            if tokenizer.frontend == "characters" and not tokenizer.normalize and re.search(r"\d", row.text):
                findings.on_row(row, "digits", f"Its transcript has digits: {quote(row.text)}.")
            in_one_language = tokenizer.frontend == "espeak" and not tokenizer.reader.multilingual
            if in_one_language and row.language and not _same_language(row.language, tokenizer.language):
                cause = f"It is marked {quote(row.language)}, and read as {tokenizer.language}."
                findings.on_row(row, "other_language", cause)
    return sound


def check_symbols(row: Row, said: Reading, tokenizer: Tokenizer, findings: Findings) -> list[Sequence[str]]:
    """The row's sentences, in the symbols that the model will get."""
    sentences = [tokenizer.spell(sentence) for sentence in said.sentences]
    for fault in said.faults:
        findings.on_row(row, *fault)
    if said.switches:
        findings.on_row(row, "language_switch", f"Flags for a switch to {', '.join(said.switches)} were taken out.")
    for symbol in tokenizer.reserved:
        if any(symbol in sentence for sentence in sentences):
            if symbol in row.text or tokenizer.frontend != "espeak":  # espeak-ng itself writes ^ for a Russian ь
                findings.on_row(row, "reserved_symbol", f"{describe_symbol(symbol)} is reserved, and was left out.")
            sentences = [without_symbols(sentence, [symbol]) for sentence in sentences]
    if not any(map(is_pronounceable, sentences)) and not (said.faults and row.excluded):
        findings.on_row(row, "nothing_to_pronounce", f"There is nothing to say in {quote(row.text)}.")
    return sentences


def check_audio(row: Row, measure: Facts | AudioFault, data: DataSettings, findings: Findings) -> Facts | None:
    if isinstance(measure, AudioFault):
        findings.on_row(row, measure.code, str(measure))
        return None
    if measure.seconds < data.min_seconds:
        findings.on_row(row, "too_short", f"It lasts {measure.seconds:.3f} s, under {data.min_seconds:g} s.")
        return None
    if measure.levels.has_music and not data.keep_music:
        findings.on_row(row, "music", "Held notes sound behind its speech.")
    for code, cause in measure.notes.items():
        findings.on_row(row, code, cause)
    if measure.peak < _QUIET_PEAK and data.loudness is None:
        findings.on_row(row, "very_quiet", f"Its peak is {decibels(measure.peak):.0f} dBFS.")
    return measure


def trim_silence(row: Row, facts: Facts, margin: float, sample_rate: int, findings: Findings) -> Facts:
    facts = facts.trimmed(margin, sample_rate)
    if any(facts.entry.cut):
        start, end = (samples / sample_rate for samples in facts.entry.cut)
        findings.on_row(
            row, "trimmed", f"{start:.2f} s of silence were cut from its start, and {end:.2f} from its end."
        )
    return facts


def check_fit(row: Row, facts: Facts | None, tokens: int, limits: InputLimits, findings: Findings) -> int:
    """Whether the model can take the row. Returns its frames, padded."""
    if limits.max_tokens is not None and tokens > limits.max_tokens:
        findings.on_row(row, "too_many_tokens", f"It has {tokens} tokens, and the model takes {limits.max_tokens}.")
    if facts is None:
        return 0
    frames = (facts.entry.kept + 2 * limits.edge_samples) // limits.hop_length
    frame_seconds = limits.hop_length / limits.sample_rate
    margin = int(_WORD_MARGIN_SECONDS / frame_seconds) if facts.seconds < _WORD_SECONDS else 0
    padded = max(frames, tokens, limits.min_frames)
    if tokens > max(frames + margin, limits.min_frames):
        cause = f"It has {tokens} tokens, but only {frames} frames ({facts.seconds:.2f} s) to align them with."
        findings.on_row(row, "more_tokens_than_frames", cause)
    elif padded > frames and not row.excluded:
        cause = f"Padded with silence from {frames} frames ({facts.seconds:.2f} s) to the {padded} that it needs."
        findings.on_row(row, "padded", cause)
    return padded


def without_duplicates(utterances: Sequence[Utterance], findings: Findings) -> list[Utterance]:
    """Of rows with the same sound, one stays: a validation row if there is one, and else the first."""
    first: dict[str, Row] = {}
    kept = set()
    for index in sorted(range(len(utterances)), key=lambda index: not utterances[index].row.held_out):
        row = utterances[index].row
        other = first.setdefault(utterances[index].facts.sound, row)
        if other is row:
            kept.add(index)
        elif other.held_out and not row.held_out:
            findings.on_row(
                row, "validation_overlap", f"It is in validation too ({other.place}), and stays only there."
            )
        else:
            differs = f", whose text is {quote(other.text)}" if other.text != row.text else ""
            findings.on_row(row, "duplicate_audio", f"It has the same audio as {other.place}{differs}.")
    return [utterance for index, utterance in enumerate(utterances) if index in kept]


def check_speaking_rates(utterances: Sequence[Utterance], findings: Findings) -> None:
    """Warn of clips far from their speaker's usual rate, worst first. One with few clips is held to everyone's."""
    by_speaker = defaultdict(list)
    for utterance in utterances:
        by_speaker[utterance.speaker].append(utterance)
    if len(utterances) < _FEWEST_FOR_A_RATE:
        return
    everyone, outliers = _usual_rate(utterances), []
    for own in by_speaker.values():
        usual, tolerance = _usual_rate(own) if len(own) >= _FEWEST_FOR_A_RATE else everyone
        for utterance in own:
            if (ratio := max(utterance.rate / usual, usual / utterance.rate)) > tolerance:
                outliers.append((ratio, usual, utterance))
    for _, usual, utterance in sorted(outliers, key=lambda outlier: -outlier[0]):
        cause = (
            f"It has {utterance.rate:.1f} symbols a second, where {usual:.1f} is usual: {quote(utterance.row.text)}."
        )
        findings.on_row(utterance.row, "speaking_rate", cause)


def check_coverage(first_rows: Mapping[str, Row], trained: set[str], base: Tokenizer | None, found: Findings) -> None:
    """`first_rows` has a row for each symbol of the corpus, and `trained` the symbols of the training clips."""
    known = set(base.symbols if base else ())
    for symbol, row in first_rows.items():
        if base and symbol not in known:
            found.on_row(row, "new_symbol", f"{describe_symbol(symbol)} is not in the base voice's table.")
    if unlearnt := sorted(first_rows.keys() - trained - known):
        found.general("unlearnt_symbol", f"Only validation clips have {', '.join(map(describe_symbol, unlearnt))}.")


def _usual_rate(utterances: Sequence[Utterance]) -> tuple[float, float]:
    """The median rate, and the factor by which a clip may differ: 1.7, or four robust standard deviations."""
    rates = np.log([utterance.rate for utterance in utterances])
    median = np.median(rates)
    return float(np.exp(median)), max(1.7, float(np.exp(4 * 1.48 * np.median(np.abs(rates - median)))))


def _writing_fault(row: Row, tokenizer: Tokenizer, in_ipa: bool) -> tuple[str, str] | None:
    text = row.text
    if not text:
        return None if row.excluded else ("empty_text", "It has no transcript.")
    if len(text) > MAX_TEXT_LENGTH:
        return "too_many_tokens", f"Its transcript has {len(text):,} characters, and the limit is {MAX_TEXT_LENGTH:,}."
    if "\ufffd" in text or "\0" in text:
        return "damaged_text", f"Its transcript has bytes that are not text: {quote(text, 160)}."
    if tokenizer.frontend == "phonemes":
        # A short word such as "no" is the same in both.
        spelt = not has_phonemes(text) and (not in_ipa or text != text.lower() or len(text.split()) > 3)
        return ("text_as_phonemes", f"Its transcript is not IPA: {quote(text)}.") if spelt else None
    text = _spelling(row, tokenizer)
    if tokenizer.frontend == "espeak" and has_phonemes(text) and not is_phonemes(text):
        return "phonemes_as_text", f"Its transcript mixes IPA with spelling, and would be spelt out: {quote(text)}."
    if tokenizer.frontend == "characters" and "ˈ" in text:  # some alphabets have IPA letters, but none has stress
        return "phonemes_as_text", f"Its transcript is IPA, but text.frontend is characters: {quote(text)}."
    return None


def _spelling(row: Row, tokenizer: Tokenizer) -> str:
    """Returns the transcript without its fixed pronunciations."""
    return MARKUP.sub("…", row.text) if tokenizer.reader.takes_markup else row.text


def _frontend(tokenizer: Tokenizer, version: bool) -> str:
    if tokenizer.frontend in ("characters", "phonemes"):
        return tokenizer.frontend
    return f"{(version and tokenizer.phonemizer) or tokenizer.frontend} ({tokenizer.language})"


def _same_language(marked: str, voice: str) -> bool:
    code = marked.lower().replace("_", "-").partition("-")[0]
    return _LANGUAGE_CODES.get(code, code) == voice.lower().partition("-")[0].partition("+")[0] or len(code) > 3
