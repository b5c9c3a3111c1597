"""Whatever a person does to a corpus, and in whatever order, no recorded sound and no correction is lost or ignored."""

import shutil
import tempfile
from collections import defaultdict
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.data_layer.corpora import survey, text_settings
from tests.preparing.sittings import FIRST, SECOND, clips_on, correction, record, rows_of, save, trained_on, write_rows
from tts_trainer.build import parse
from tts_trainer.config.compose import load_task_config, to_plain
from tts_trainer.data.manifests.listing import ReadOptions
from tts_trainer.data.report.proofreading import Proofreader
from tts_trainer.errors import DataError
from tts_trainer.preparing.gathering import gather
from tts_trainer.preparing.settings import PrepareSettings

pytestmark = pytest.mark.long
DEFAULTS = to_plain(load_task_config("prepare", ["recognizer=null", "speaker_count=1"]))
places, kinds = st.integers(0, 11), st.sampled_from(["text", "text", "speaker", "dropped"])
spellings = st.sampled_from(["Plain {}.", 'A "quote", and {};', "={}|b|c", "é\xa0{} <b>", "#{}\\"])


class Person(RuleBasedStateMachine):
    """`wishes` has, for each field of each clip, the values that were set and that nobody has knowingly changed."""

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.corpus, self.numbers = self.folder / "corpus", count(1)
        self.sources, self.sentences, self.sounds = [], [], {}
        self.wishes, self.tab, self.unsaved = defaultdict(set), {}, []

    def teardown(self):
        shutil.rmtree(self.folder)

    def prepare(self, source, **keys):
        with all_may_be_dropped():
            chosen = parse(PrepareSettings, DEFAULTS | keys | {"out": str(self.corpus)})
            gather(source, self.corpus, chosen, torch.device("cpu"))

    def sit(self, source):
        number = len(self.sentences)
        spans, before = record(source, (FIRST, SECOND)[number % 2], 30 + 5 * number), set(self.sounds)
        self.prepare(source)
        (recording,) = {name.rsplit("_", 2)[0] for name in clips_on(self.corpus).keys() - before}
        self.sentences.append((recording, spans))

    def changes(self, clip, kind, spelling):
        value = not clip["dropped"] if kind == "dropped" else spelling.format(next(self.numbers))
        return {kind: value}

    def wish(self, name, seen, changes):
        for key, value in changes.items():
            self.wishes[name, key] = self.wishes[name, key] - {seen[key]} | {value}

    @initialize()
    def begin(self):
        self.add()
        self.open_the_page()

    @precondition(lambda self: len(self.sentences) < 3)
    @rule()
    def add(self):
        self.sources.append(self.folder / f"rec{len(self.sources)}.wav")
        self.sit(self.sources[-1])

    @precondition(lambda self: len(self.sentences) < 3)
    @rule(place=places)
    def replace(self, place):
        self.sit(pick(self.sources, place))

    @rule(place=places, shortest=st.sampled_from([1, 3.5, 5]))
    def recut(self, place, shortest):
        self.prepare(pick(self.sources, place), min_seconds=shortest)

    @rule(place=places, word=st.sampled_from([" the ", " all ", " before "]))
    def change_a_comma_and_prepare(self, place, word):
        subtitles = pick(self.sources, place).with_suffix(".srt")
        subtitles.write_text(subtitles.read_text().replace(word, f",{word}"))
        self.prepare(pick(self.sources, place))

    @rule(place=places, kind=kinds, spelling=spellings)
    def edit_by_hand(self, place, kind, spelling):
        if rows := rows_of(self.corpus):
            row = pick(rows, place)
            seen = {key: cell.strip() for key, cell in row.items()} | {"dropped": False}
            if kind == "dropped" and self.would_be_an_old_list(rows, row):
                return
            self.wish(row["audio"], seen, changes := self.changes(seen, kind, spelling))
            if kind == "dropped":
                rows.remove(row)
                for key in ("text", "speaker"):  # what was typed into the row since the last command goes with it
                    if seen[key] != clips_on(self.corpus)[row["audio"]][key]:
                        self.wishes[row["audio"], key].discard(seen[key])
            else:
                row.update(changes)
            write_rows(self.corpus, rows)

    def would_be_an_old_list(self, rows, row):
        """A list without any of the latest clips is warned of, and the person puts the row back."""
        write_rows(self.corpus, [other for other in rows if other is not row])
        codes = {finding.code for finding in self.read()[1]}
        write_rows(self.corpus, rows)
        return "old_list" in codes

    @rule(place=places, kind=kinds, spelling=spellings)
    def edit_on_the_served_page(self, place, kind, spelling):
        proofreader = Proofreader(self.corpus, ReadOptions())
        clip = pick(list(clips_on(proofreader.page()).values()), place)
        self.wish(clip["audio"], clip, changes := self.changes(clip, kind, spelling))
        assert not proofreader.save([correction(clip, **changes)])["warning"]
        assert changes.items() <= clips_on(self.corpus)[clip["audio"]].items()

    @rule()
    def open_the_page(self):
        """Its tab stays open, and grows stale."""
        self.tab, self.unsaved = clips_on(self.corpus), []

    @rule(place=places, kind=kinds, spelling=spellings)
    def edit_on_the_page_from_disk(self, place, kind, spelling):
        clip = pick(list(self.tab.values()), place)
        self.wish(clip["audio"], clip, changes := self.changes(clip, kind, spelling))
        self.unsaved.append(correction(clip, **changes))
        clip.update(changes)
        save(self.corpus / f"proofread ({next(self.numbers)}).jsonl", self.unsaved)

    @rule()
    def check(self):
        result = survey(self.corpus, text=text_settings(frontend="characters"), max_excluded=1)
        assert [(row.audio, row.text) for row in result.rows] == [(row.audio, row.text) for row in self.read()[0]]
        assert not [finding for finding in result.findings if finding.code in ("missing_audio", "duplicate_audio")]

    def read(self):
        with all_may_be_dropped():
            return trained_on(self.corpus)
        return [], []

    @invariant()
    def nothing_is_lost_or_ignored(self):
        now = {f"clips/{path.name}": path.read_bytes() for path in self.corpus.glob("clips/*")}
        assert self.sounds.items() <= now.items()
        self.sounds = now

        listed, findings = self.read()
        rows = {f"clips/{Path(row.audio.path).name}": row for row in listed}
        assert len(rows) == len(listed) and {finding.code for finding in findings} <= {"conflict"}
        with tempfile.TemporaryDirectory() as other:  # serving the page would merge the saved files
            copy = shutil.copytree(self.corpus, Path(other, "corpus"))
            shown = clips_on(Proofreader(copy, ReadOptions()).page())
        assert {name: (row.text, row.speaker) for name, row in rows.items()} == {
            name: (clip["text"], clip["speaker"]) for name, clip in shown.items() if not clip["dropped"]
        }
        assert not rows or len(findings) == sum(len(clip["conflicts"]) for clip in shown.values())

        for (name, key), values in (wish for wish in self.wishes.items() if wish[1]):
            assert shown[name][key] in values or shown[name]["conflicts"]
            assert values <= {shown[name][key], *(value for own, value in shown[name]["conflicts"] if own == key)}
            assert key == "dropped" or shown[name][key] in values
        for recording, spans in self.sentences:
            for start, end in spans:
                holders = [clip for name, clip in shown.items() if holds(name, recording, (start + end) / 2)]
                assert len(holders) == 1 or any(clip["conflicts"] for clip in holders)
                for clip in (clip for clip in holders if clip["dropped"]):
                    assert True in self.wishes.get((clip["audio"], "dropped"), ()) or clip["note"] or clip["conflicts"]


@contextmanager
def all_may_be_dropped():
    try:
        yield
    except DataError as error:
        assert str(error).startswith(("No clip could be kept", "Every clip of"))


def pick(items, place):
    return items[place % len(items)]


def holds(name, recording, seconds):
    own, start, end = name.removesuffix(".wav").rsplit("_", 2)
    return own == recording and int(start) <= 1000 * seconds <= int(end)


TestPerson = Person.TestCase
TestPerson.settings = settings(
    max_examples=25, stateful_step_count=25, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
