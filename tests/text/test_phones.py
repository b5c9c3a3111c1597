"""The nearest known phones, and the rows that a fine-tune starts from them."""

import pytest
import torch
from torch import nn

from tts_trainer.engine.startup.init_from import start_new_phones
from tts_trainer.published.vits.piper import DEFAULT_SYMBOLS
from tts_trainer.text.phones import nearest_phones

ENGLISH = "pbtdkɡfvθðszʃʒhmnŋlɹjwiɪeɛaɑɒɔʊuʌəɜɐ"
KEY = "text_encoder.embedding.weight"


@pytest.mark.parametrize(
    ("phone", "accent"),  # what speakers of English are known to say in its place
    [("y", "i"), ("ʏ", "ɪ"), ("ø", "e"), ("œ", "ɛ"), ("ʁ", "ɹ"), ("ʂ", "ʃ"), ("ʈ", "t"), ("q", "k"), ("β", "v")],
)
def test_a_foreign_phone_is_nearest_to_its_english_accent(phone, accent):
    assert accent in nearest_phones(phone, ENGLISH)
    assert len(nearest_phones(phone, ENGLISH)) <= 2


def test_marks_have_no_neighbours_and_a_vowel_none_among_consonants():
    assert nearest_phones("ː", ENGLISH) == nearest_phones("AH0", ENGLISH) == nearest_phones("y", "jw") == []


def started(stored, symbols):
    network = nn.ModuleDict({"text_encoder": nn.ModuleDict({"embedding": nn.Embedding(len(symbols), 192)})})
    table = network.get_parameter(KEY).data
    table[: len(stored)] = stored
    start_new_phones(network, {KEY: stored}, symbols)
    return dict(zip(symbols, table, strict=True))


def test_a_new_row_is_the_mean_of_the_nearest_and_the_others_stay():
    stored = torch.randn(5, 192)
    rows = started(stored, "$yøak" + "ʏ%")
    torch.testing.assert_close(rows["ʏ"], stored[1:3].mean(0))
    assert torch.equal(torch.stack(list(rows.values()))[:5], stored)


@pytest.mark.parametrize(("shrunk_to", "is_told_apart"), [(0.13, True), (0.5, True), (0.9, False)])
def test_a_row_that_only_weight_decay_has_touched_counts_as_new(shrunk_to, is_told_apart):
    scales = torch.tensor([1 if symbol in ENGLISH else shrunk_to for symbol in DEFAULT_SYMBOLS])
    stored = torch.randn(len(scales), 192, generator=torch.Generator().manual_seed(0)) * scales[:, None]
    before, rows = dict(zip(DEFAULT_SYMBOLS, stored, strict=True)), started(stored, DEFAULT_SYMBOLS)
    assert torch.equal(rows["œ"], before["ɛ" if is_told_apart else "œ"])
    assert all(torch.equal(rows[symbol], before[symbol]) for symbol in ENGLISH + "ː!")
