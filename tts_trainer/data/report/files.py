"""The report's two files: JSON for scripts, and for a browser one page with no scripts, which needs no other file."""

import json
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from tts_trainer.data.check.checks import Utterance
from tts_trainer.data.check.findings import Finding, Row
from tts_trainer.data.check.survey import Survey
from tts_trainer.data.report.markup import opening_of, player, render
from tts_trainer.data.report.summary import by_reason, by_speaker, headline
from tts_trainer.errors import UserError
from tts_trainer.files import atomic_write, with_suffix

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


def write_reports(survey: Survey, path: Path) -> Path:
    """Write FILE.json and FILE.html, given either. Returns the page's path."""
    as_json, page = with_suffix(path, ".json"), with_suffix(path, ".html")
    read = [listing.path for listing in survey.listings]
    read += [Path(finding.file or "") for finding in survey.findings if finding.code == "unreadable_list"]
    try:
        if as_json.exists() and any(file.exists() and as_json.samefile(file) for file in read):
            raise UserError(f"The report would replace the manifest {as_json}. Give the report another name.")
        for target, pieces in ((as_json, _json_pieces(survey)), (page, [_page(survey)])):
            with atomic_write(target, durable=False) as file:
                file.writelines(piece.encode("utf-8", "backslashreplace") for piece in pieces)
    except OSError as error:
        raise UserError(f"Cannot write the report {path}: {error.strerror}. Choose another place.") from None
    return page


def _json_pieces(survey: Survey) -> Iterator[str]:
    """One item on each line, so that the file can be searched, and is never in memory as a whole."""
    encode = json.JSONEncoder(ensure_ascii=False).encode
    yield f'{{"accepted": {encode(not survey.refusals)}, "rows": {len(survey.rows)}'
    for key, items in _sections(survey).items():
        yield f',\n"{key}": ['
        for index, item in enumerate(items):
            yield f"{',' if index else ''}\n {encode(item)}"
        yield "]"
    yield "}\n"


def _sections(survey: Survey) -> dict[str, Iterable[Any]]:
    return {
        "refusals": survey.refusals,
        "readings": ({"path": str(listing.path), "reading": listing.reading} for listing in survey.listings),
        "speakers": ({"name": name, **vars(tally)} for name, tally in by_speaker(survey).items()),
        "reasons": (
            {"code": code, "action": findings[0].action, "count": len(findings)}
            for code, findings in by_reason(survey).items()
        ),
        "symbols": (
            {"symbol": s, "code_point": _code_points(s), "count": count, "example": survey.symbol_examples[s].place}
            for s, count in survey.symbol_counts.most_common()
        ),
        "findings": map(_finding, survey.findings),
        "utterances": (_utterance(one, survey.cache.sample_rate) for one in survey.utterances),
    }


def _finding(finding: Finding) -> dict[str, Any]:
    return {
        "code": finding.code,
        "action": finding.action,
        "audio": finding.audio,
        "file": finding.file,
        "line": finding.line,
        "speaker": finding.speaker,
        "message": f"{finding.cause} {finding.fix}".strip(),
    }


def _utterance(utterance: Utterance, sample_rate: int) -> dict[str, Any]:
    row, facts = utterance.row, utterance.facts
    assert row.audio
    return {
        "audio": row.audio.path,
        "speaker": row.speaker,
        "text": row.text,
        "language": utterance.language,
        "symbols": utterance.symbols,
        "seconds": round(facts.seconds + sum(facts.entry.cut) / sample_rate, 6),  # as recorded, like `start`
        "split": "validation" if row.held_out else "train",
    } | ({"start": row.audio.start} if row.audio.start or row.audio.end else {})


def _page(survey: Survey) -> str:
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


def _suspects(survey: Survey, reasons: Mapping[str, list[Finding]]) -> Iterator[tuple[Finding, str]]:
    usable = {id(utterance.row): utterance for utterance in survey.utterances}
    rare = [code for code in _SUSPECT_CODES_IF_RARE if len(reasons.get(code, ())) <= len(usable) / 2]
    groups = [[f for f in reasons.get(code, ()) if id(f.row) in usable] for code in (*_SUSPECT_CODES, *rare)]
    strangers, rate = reasons.get("other_voice", [])[: _MOST_SUSPECTS // 2], survey.cache.sample_rate
    for finding in _in_turn(groups, _MOST_SUSPECTS, strangers):
        row, entry = usable[id(finding.row)].row, usable[id(finding.row)].facts.entry
        assert row.audio
        yield finding, player(survey.cache.load(entry, row.audio)[: _MOST_SUSPECT_SECONDS * rate], rate)


def _excluded(survey: Survey, reasons: Mapping[str, list[Finding]]) -> Iterator[tuple[Finding, str]]:
    """Yields the excluded rows. The first few that can be decoded get a player."""
    groups = [[one for one in group if one.row] for group in reasons.values() if group[0].action == "excluded"]
    rate, players = survey.cache.sample_rate, 0
    for finding in _in_turn(groups, _MOST_FINDINGS):
        source = finding.row.audio if finding.row and players < _MOST_SUSPECTS else None
        if source and (wave := opening_of(source, rate, _MOST_SUSPECT_SECONDS)) is not None:
            players += 1
            yield finding, player(wave, rate)
        else:
            yield finding, "No sound to play" * (players < _MOST_SUSPECTS)


def _in_turn(groups: Sequence[Sequence[Finding]], most: int, first: Sequence[Finding] = ()) -> Iterable[Finding]:
    """The worst of each reason in turn, so that a common reason does not crowd out the others. A row comes once."""
    chosen: dict[int, Finding] = {}
    for finding in filter(None, chain(first, chain.from_iterable(zip_longest(*groups)))):
        if len(chosen) < most:
            chosen.setdefault(id(finding.row), finding)
    return chosen.values()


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
        yield shown, f"{_code_points(symbol)} {name}", count, survey.symbol_examples[symbol]


def _code_points(symbol: str) -> str:
    return " ".join(f"U+{ord(character):04X}" for character in symbol)
