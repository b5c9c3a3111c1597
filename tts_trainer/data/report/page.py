"""The report for a browser: one page with no scripts, which needs no other file."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tts_trainer.data.check.findings import Finding, Row
from tts_trainer.data.check.survey import Survey
from tts_trainer.data.report.markup import Html, player, render
from tts_trainer.data.report.tally import by_reason, by_speaker, code_points, headline

# Worth a listen, the most telling first.
_SUSPECT_CODES = (
    "misheard",
    "speaking_rate",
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
    # The worst of each reason in turn, so that one common reason does not crowd out the others.
    chosen: dict[int, Finding] = {}
    for finding in (group[rank] for rank in range(_MOST_SUSPECTS) for group in groups if rank < len(group)):
        if len(chosen) < _MOST_SUSPECTS:
            chosen.setdefault(id(finding.row), finding)
    rate = survey.cache.sample_rate
    for key, finding in chosen.items():
        row, entry = usable[key].row, usable[key].facts.entry
        assert row.audio
        yield finding, player(survey.cache.load(entry, row.audio)[: _MOST_SUSPECT_SECONDS * rate], rate)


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
