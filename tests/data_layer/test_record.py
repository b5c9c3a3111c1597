"""A run whose checkpoint has no record of its corpus takes one from the report of its first start."""

import json

import pytest

from tests.data_layer.corpora import LIMITS, TEXTS, data_settings, simple_corpus, text_settings, write
from tts_trainer.data.corpus import CorpusRequest
from tts_trainer.data.record import CorpusRecord

SAID = ["Hello René.", *TEXTS[1:]]


def reopen(folder, texts, encoding):
    """The list is saved in `encoding`, in reverse. The run began with `SAID`, and held out the third clip."""
    lines = [f"wavs/c{index}.wav|anna|{text}" for index, text in enumerate(texts)]
    manifest = write(simple_corpus(folder), "\n".join(reversed(lines)), encoding)
    usual, splits = {"speaker": "anna", "seconds": 1.0}, {2: "validation"}
    rows = [usual | {"audio": f"c{n}.wav", "text": SAID[n], "split": splits.get(n, "train")} for n in range(6)]
    guess = {"code": "legacy_encoding", "message": f"It is not UTF-8, and was read as {encoding}: '...'."}
    report = write(folder / "corpus_report.json", json.dumps({"utterances": rows, "findings": [guess]}))
    record = CorpusRecord.from_report(report, None).pack()
    return CorpusRequest(data_settings(manifest), text_settings(frontend="characters"), LIMITS, record=record).open()


@pytest.mark.parametrize("encoding", ["cp1252", "mac_roman"])
def test_it_keeps_its_code_page_its_order_and_its_split(tmp_path, encoding):
    corpus = reopen(tmp_path, SAID, encoding)
    assert [corpus.train.text(index) for index in range(5)] == SAID[:2] + SAID[3:]
    assert (corpus.validation.text(0), corpus.changes) == (SAID[2], [])


def test_it_is_told_which_row_differs(tmp_path):
    (change,) = reopen(tmp_path, [*SAID[:5], "Good day."], "cp1252").changes
    assert "metadata.csv:1 ('c5.wav') has another transcript" in change.message
