"""The report for a browser: one page with no scripts, which needs no other file."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, zip_longest

import numpy as np

from tts_trainer.audio.io import decode, open_audio
from tts_trainer.audio.repair import AudioFault, repair
from tts_trainer.data.check.findings import Finding, Row, Source
from tts_trainer.data.check.survey import Survey
from tts_trainer.data.manifests.packed import read_packed
from tts_trainer.data.report.markup import Html, player, render
from tts_trainer.data.report.tally import by_reason, by_speaker, code_points, headline

# Worth a listen, the most telling first.
_SUSPECT_CODES = (
    "misheard",
    "speaking_rate",
    "noisy",
    "uneven_level",
    "edge_silence",
    "clipped",
    "channels_cancel",
    "wrong_scale",
    "very_quiet",
    "language_switch",
)
_SUSPECT_CODES_IF_RARE = ("band_limited", "out_of_range", "dead_channel", "offset", "downmixed", "resampled")
_MOST_SUSPECTS, _MOST_SUSPECT_SECONDS = 20, 15
_MOST_FINDINGS = 200  # of each reason
_MOST_SPEAKERS = 500
_RARE_SYMBOL = 5


def render_page(survey: Survey) -> str:
    reasons = by_reason(survey)
    measures = {
        "length in seconds": [utterance.facts.seconds for utterance in survey.utterances],
        "symbols a second": [utterance.rate for utterance in survey.utterances],
    }
    return render(
        "corpus.html",
        "Corpus report",
        survey=survey,
        headline=headline(survey),
        reasons=reasons,
        suspects=list(_suspects(survey, reasons)),
        excluded=list(_excluded(survey, reasons)),
        speakers=list(by_speaker(survey).items()),
        plots={label: _histogram(values) for label, values in measures.items() if values},
        symbols=list(_symbols(survey)),
        most_findings=_MOST_FINDINGS,
        most_speakers=_MOST_SPEAKERS,
        rare_symbol=_RARE_SYMBOL,
    )


def _suspects(survey: Survey, reasons: Mapping[str, list[Finding]]) -> Iterator[tuple[Finding, Html]]:
    usable = {id(utterance.row): utterance for utterance in survey.utterances}
    rare = [code for code in _SUSPECT_CODES_IF_RARE if len(reasons.get(code, ())) <= len(usable) / 2]
    groups = [[f for f in reasons.get(code, ()) if id(f.row) in usable] for code in (*_SUSPECT_CODES, *rare)]
    strangers, rate = reasons.get("other_voice", [])[: _MOST_SUSPECTS // 2], survey.cache.sample_rate
    for finding in islice(_one_a_row(chain(strangers, _in_turn(groups))), _MOST_SUSPECTS):
        row, entry = usable[id(finding.row)].row, usable[id(finding.row)].facts.entry
        assert row.audio
        yield finding, player(survey.cache.load(entry, row.audio)[: _MOST_SUSPECT_SECONDS * rate], rate)


def _excluded(survey: Survey, reasons: Mapping[str, list[Finding]]) -> Iterator[tuple[Finding, str]]:
    """Yields the excluded rows. The first few that can be decoded get a player."""
    groups = [[one for one in group if one.row] for group in reasons.values() if group[0].action == "excluded"]
    rate, players = survey.cache.sample_rate, 0
    for finding in islice(_one_a_row(_in_turn(groups)), _MOST_FINDINGS):
        if players == _MOST_SUSPECTS:
            yield finding, ""
        elif finding.row and finding.row.audio and (wave := opening_of(finding.row.audio, rate)) is not None:
            players += 1
            yield finding, player(wave, rate)
        else:
            yield finding, "No sound to play"


def opening_of(source: Source, sample_rate: int, seconds: float = _MOST_SUSPECT_SECONDS) -> np.ndarray | None:
    """Returns the clip's first seconds, or None if it cannot be decoded."""
    try:
        with open_audio(source.path, read_packed(source.path)) as file:
            end = min(source.end or np.inf, source.start + seconds, file.frames / file.samplerate)
            if not 0 <= source.start < end:
                return None
            samples = decode(file, int(source.start * file.samplerate), int((end - source.start) * file.samplerate))
            return repair(samples, file.samplerate, sample_rate).wave
    except (AudioFault, ValueError):
        return None


def _in_turn(groups: Sequence[Sequence[Finding]]) -> Iterator[Finding]:
    """The worst of each reason in turn, so that one common reason does not crowd out the others."""
    return filter(None, chain.from_iterable(zip_longest(*groups)))


def _one_a_row(findings: Iterable[Finding]) -> Iterator[Finding]:
    seen = set()
    for finding in findings:
        if id(finding.row) not in seen:
            seen.add(id(finding.row))
            yield finding


def _histogram(values: Sequence[float]) -> dict[str, list[float]]:
    """40 bars, from 0 to a round number."""
    step = next(s * 10.0**e for e in range(-2, 9) for s in (1, 2, 5) if 8 * s * 10.0**e >= max(values))
    top = step * np.ceil(max(values) / step + 1e-9)
    counts, edges = np.histogram(values, bins=40, range=(0, top))
    return {"counts": counts.tolist(), "edges": edges.tolist(), "ticks": np.arange(0, top + step / 2, step).tolist()}


def _symbols(survey: Survey) -> Iterator[tuple[str, str, int, Row]]:
    for symbol, count in reversed(survey.symbol_counts.most_common()):
        shown = f"◌{symbol}" if unicodedata.combining(symbol[0]) else symbol
        name = unicodedata.name(symbol, "").lower() if len(symbol) == 1 else ""
        yield shown, f"{code_points(symbol)} {name}", count, survey.symbol_examples[symbol]
