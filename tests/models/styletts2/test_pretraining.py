import pytest
import torch

from tests.support import objective_of
from tts_trainer.contract import Batch


def test_whole_words_are_chosen_and_most_of_them_masked():
    torch.manual_seed(0)
    objective, count = objective_of("plbert", symbols=1000), 4000
    tokens = torch.tensor([0, 5, 6, 7, 1, 8, 9, 0, 0]).repeat(count, 1)
    lengths, speakers = torch.full((count,), 8), torch.zeros(count, dtype=torch.long)
    batch = Batch(("text",) * count, tokens, lengths, torch.zeros(count, 9), lengths, speakers, {"spaces": tokens == 1})
    corrupted, chosen = objective.corrupt(batch)

    assert not chosen[:, [0, 4, 7, 8]].any()
    assert torch.equal(corrupted[~chosen], tokens[~chosen])
    assert torch.equal(chosen[:, 1], chosen[:, 3])
    assert not torch.equal(chosen[:, 1], chosen[:, 5])
    assert chosen[:, [1, 5]].float().mean() == pytest.approx(0.15, abs=0.015)
    assert (corrupted[chosen] == 0).float().mean() == pytest.approx(0.8, abs=0.04)
    assert (corrupted == tokens)[chosen].float().mean() == pytest.approx(0.1, abs=0.03)
