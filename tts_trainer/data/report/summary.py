"""The counts that the three reports share, and the short report for the terminal."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tts_trainer.data.check.findings import ACTIONS, POLICY, Finding, printable, quote
from tts_trainer.data.check.speakers import in_order
from tts_trainer.data.check.survey import Survey
from tts_trainer.data.manifests.listing import Listing
from tts_trainer.text.languages import name_of

_EXAMPLES = {"excluded": 5, "warned": 2, "repaired": 1}
_MOST_LISTINGS = 6
_MOST_SPEAKERS = 8


@dataclass
class SpeakerTally:
    clips: int = 0
    validation_clips: int = 0
    seconds: float = 0.0
    rows: Counter[str] = field(default_factory=Counter)  # action -> the rows that it was taken on
    reasons: Counter[str] = field(default_factory=Counter)  # code -> findings


def summarize(survey: Survey) -> str:
    if not survey.listings:
        return f"Could not read {printable(survey.description)}."
    lines = [line for listing in survey.listings[:_MOST_LISTINGS] for line in _reading(listing)]
    if (more := len(survey.listings) - _MOST_LISTINGS) > 0:
        lines.append(f"Read {more} more lists")
    lines.append(headline(survey))
    speakers = [f"{name[:24]} {duration(tally.seconds)}" for name, tally in by_speaker(survey).items()]
    if len(speakers) > 1:
        lines.append(f"  {_some(speakers)}")
    language = survey.tokenizer.language
    lines.append(f"Language: {name_of(language)} (text.language={language}), {survey.language_source}".rstrip(", "))
    for code, findings in by_reason(survey).items():
        if code != "unreadable_list":  # the refusal says it
            lines += _reason(findings)
    return "\n".join(map(printable, lines))


def by_speaker(survey: Survey) -> dict[str, SpeakerTally]:
    tallies: dict[str, SpeakerTally] = defaultdict(SpeakerTally)
    for utterance in survey.utterances:
        tally = tallies[utterance.speaker]
        tally.clips += 1
        tally.validation_clips += utterance.row.held_out
        tally.seconds += utterance.facts.seconds
    counted = set()
    for finding in survey.findings:
        if finding.speaker:
            tallies[finding.speaker].reasons[finding.code] += 1
            tallies[finding.speaker].rows[finding.action] += (id(finding.row), finding.action) not in counted
            counted.add((id(finding.row), finding.action))
    return {name: tallies[name] for name in in_order(tallies)}


def by_reason(survey: Survey) -> dict[str, list[Finding]]:
    """Other people's clips, and then the gravest action first, and within it the commonest reason."""
    groups = defaultdict(list)
    for finding in survey.findings:
        groups[finding.code].append(finding)
    ranks = {code: (code != "other_voice", ACTIONS.index(POLICY[code][0]), -len(groups[code])) for code in groups}
    return {code: groups[code] for code in sorted(groups, key=ranks.__getitem__)}


def headline(survey: Survey) -> str:
    held_out = sum(utterance.row.held_out for utterance in survey.utterances)
    seconds = sum(utterance.facts.seconds for utterance in survey.utterances)
    speakers = len({utterance.speaker for utterance in survey.utterances})
    unchosen = f"; {survey.unchosen:,} rows of other speakers not used" if survey.unchosen else ""
    return (
        f"{len(survey.utterances):,} usable clips ({held_out:,} for validation), {duration(seconds)}, "
        f"{speakers:,} speaker{'s' * (speakers != 1)}; "
        f"{sum(row.excluded for row in survey.rows):,} of {len(survey.rows):,} rows excluded{unchosen}"
    )


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _reading(listing: Listing) -> Iterator[str]:
    yield f"Read {listing.path}: {listing.reading}"
    if row := next((row for row in listing.rows if not row.excluded), next(iter(listing.rows), None)):
        audio = Path(row.audio.path).name if row.audio else ""
        yield f"  for example: audio {quote(audio)}, speaker {quote(row.speaker or '', 24)}, text {quote(row.text)}"


def _reason(findings: list[Finding]) -> Iterator[str]:
    first = findings[0]
    speakers = Counter(finding.speaker for finding in findings if finding.speaker)
    whose = f" ({_some([f'{name[:24]} {count:,}' for name, count in speakers.most_common()])})" if speakers else ""
    fix = "" if first.action == "repaired" and first.row else f" {first.fix}"
    yield f"{first.action.capitalize()} {len(findings):,}: {first.code}{whose}.{fix}"
    for finding in findings[: _EXAMPLES["excluded" if first.code == "other_voice" else first.action]]:
        place = ":".join(str(part) for part in (Path(finding.file or "").name, finding.line) if part)
        where = " ".join(filter(None, (place, Path(finding.audio or "").name)))
        yield f"  {where}: {finding.cause}" if where else f"  {finding.cause}"


def _some(items: list[str]) -> str:
    rest = f" and {len(items) - _MOST_SPEAKERS:,} more" if len(items) > _MOST_SPEAKERS else ""
    return ", ".join(items[:_MOST_SPEAKERS]) + rest
