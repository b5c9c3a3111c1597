"""The report for a browser: one page with no scripts, which needs no other file."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tts_trainer.data.check.findings import Finding
from tts_trainer.data.check.survey import Survey
from tts_trainer.data.report.markup import Html, as_markup, document, player, table, tag
from tts_trainer.data.report.tally import by_reason, by_speaker, headline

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
    verdict = "Training would refuse this corpus" if survey.refusals else "Ready to train"
    return document(
        "Corpus report",
        tag("h1", f"Corpus report: {survey.description}"),
        tag(
            "div",
            tag("strong", verdict),
            *(tag("p", line) for line in (headline(survey), *survey.refusals)),
            kind="verdict excluded" if survey.refusals else "verdict repaired",
        ),
        *(tag("p", f"{listing.path}: {listing.reading}", kind="note") for listing in survey.listings[:20]),
        *_section("Findings", _findings(survey)),
        *_section("Clips to listen to", _suspects(survey)),
        *_section("Speakers", _speakers(survey)),
        *_section("Lengths and speaking rates", _plots(survey)),
        *_section("Symbols, rarest first", _symbols(survey)),
    )


def _findings(survey: Survey) -> Iterator[Html]:
    for code, findings in by_reason(survey).items():
        first, rest = findings[0], len(findings) - _MOST_FINDINGS
        title = tag("summary", tag("span", first.action, kind=f"badge {first.action}"), f" {code}: {len(findings):,}")
        rows = [(_place(f), _name(f.audio), f.speaker or "", f.cause) for f in findings[:_MOST_FINDINGS]]
        more = f" The JSON report has the other {rest:,}." if rest > 0 else ""
        content = tag("p", first.fix + more), table(("Where", "Audio", "Speaker", "Cause"), rows)
        yield tag("details", title, *content, attributes=" open" * (first.action == "excluded" and len(findings) < 20))


def _suspects(survey: Survey) -> Iterator[Html]:
    usable = {id(utterance.row): utterance for utterance in survey.utterances}
    reasons = by_reason(survey)
    rare = [code for code in _SUSPECT_CODES_IF_RARE if len(reasons.get(code, ())) <= len(usable) / 2]
    groups = [[f for f in reasons.get(code, ()) if id(f.row) in usable] for code in (*_SUSPECT_CODES, *rare)]
    # The worst of each reason in turn, so that one common reason does not crowd out the others.
    chosen: dict[int, Finding] = {}
    for finding in (group[rank] for rank in range(_MOST_SUSPECTS) for group in groups if rank < len(group)):
        if len(chosen) < _MOST_SUSPECTS:
            chosen.setdefault(id(finding.row), finding)
    rows, rate = [], survey.cache.sample_rate
    for key, finding in chosen.items():
        row, entry = usable[key].row, usable[key].facts.entry
        assert row.audio
        wave = survey.cache.load(entry, row.audio)[: _MOST_SUSPECT_SECONDS * rate]
        rows.append((player(wave, rate), _name(finding.audio), row.text, f"{finding.code}: {finding.cause}"))
    if rows:
        yield table(("As the model hears it", "Audio", "Transcript", "Why"), rows)


def _speakers(survey: Survey) -> Iterator[Html]:
    tallies = by_speaker(survey)
    most = max((tally.seconds for tally in tallies.values()), default=0) or 1
    rows = [
        (
            name,
            Html(f'<span class="bar" style="width:{12 * tally.seconds / most:.2f}em"></span> {tally.seconds / 60:.1f}'),
            *(f"{count:,}" for count in (tally.clips, tally.validation_clips)),
            *(f"{tally.rows[action]:,}" for action in ("excluded", "warned", "repaired")),
        )
        for name, tally in list(tallies.items())[:_MOST_SPEAKERS]
    ]
    if rows:
        yield table(("Speaker", "Minutes", "Clips", "For validation", "Excluded", "Warned", "Repaired"), rows)
    if len(tallies) > len(rows):
        yield tag("p", f"The JSON report has the other {len(tallies) - len(rows):,}.")


def _plots(survey: Survey) -> Iterator[Html]:
    if survey.utterances:
        lengths = _histogram([utterance.facts.seconds for utterance in survey.utterances], "length in seconds")
        rates = _histogram([utterance.rate for utterance in survey.utterances], "symbols a second")
        yield tag("div", lengths, rates, kind="plots")


def _histogram(values: Sequence[float], label: str) -> Html:
    """40 bars of 10 units, from 0 to a round number."""
    step = next(s * 10.0**e for e in range(-2, 9) for s in (1, 2, 5) if 8 * s * 10.0**e >= max(values))
    top = step * np.ceil(max(values) / step + 1e-9)
    counts, edges = np.histogram(values, bins=40, range=(0, top))
    marks = ['<line x1="40" y1="150" x2="440" y2="150"/>']
    for index in np.flatnonzero(counts):
        height = max(2, 140 * counts[index] / counts.max())  # a lone outlier stays visible
        marks.append(
            f'<rect x="{40 + 10 * index}" y="{150 - height:.1f}" width="9" height="{height:.1f}">'
            f"<title>{counts[index]:,} from {edges[index]:.3g} to {edges[index + 1]:.3g}</title></rect>"
        )
    ticks = np.arange(0, top + step / 2, step)
    marks += [f'<text x="{40 + 400 * tick / top:.0f}" y="165">{tick:g}</text>' for tick in ticks]
    marks += [f'<text x="20" y="18">{counts.max():,}</text>', '<text x="20" y="84">clips</text>']
    marks += [f'<text x="240" y="184">{label}</text>']
    return Html(f'<svg viewBox="0 0 460 190" role="img" aria-label="Clips by {label}">{"".join(marks)}</svg>')


def _symbols(survey: Survey) -> Iterator[Html]:
    def row(symbol: str, count: int) -> tuple[str, ...]:
        example = survey.symbol_examples[symbol]
        shown = f"◌{symbol}" if unicodedata.combining(symbol) else symbol
        amount = tag("span", f"{count:,}", kind="badge warned" if count < _RARE_SYMBOL else "")
        name = f"U+{ord(symbol):04X} {unicodedata.name(symbol, '').lower()}"
        return shown, name, amount, f"{Path(example.file).name}:{example.line}", example.text[:80]

    if counts := survey.symbol_counts.most_common()[::-1]:
        yield table(("Symbol", "Code point", "Count", "First in", "Transcript"), (row(*count) for count in counts))


def _place(finding: Finding) -> Html:
    return _name(finding.file, f":{finding.line}" if finding.line else "")


def _name(path: str | None, suffix: str = "") -> Html:
    """A file's name, with its whole path on hover."""
    return tag("span", Path(path or "").name + suffix, kind="file", attributes=f' title="{as_markup(path or "")}"')


def _section(title: str, content: Iterable[Html]) -> list[Html]:
    return [tag("h2", title), *(list(content) or [tag("p", "None.", kind="note")])]
