from itertools import combinations, pairwise

import pytest
import torch

from tts_trainer.nn.alignment import durations_to_path, search_durations


@pytest.mark.parametrize("offset", [0, -1e12])  # the second lies below the original's stand-in for minus infinity
def test_the_search_finds_the_best_of_all_paths(offset):
    scores = torch.randn(1, 9, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    everything = torch.tensor([[b - a for a, b in pairwise([0, *cuts, 9])] for cuts in combinations(range(1, 9), 3)])
    best = everything[(durations_to_path(everything, 9) * scores).sum((1, 2)).argmax()]
    assert torch.equal(search_durations(scores + offset, torch.tensor([9]), torch.tensor([4]))[0], best)


@pytest.mark.parametrize(("frames", "tokens"), [(3, 4), (9, 0), (10, 4), (9, 5)])
def test_impossible_lengths_never_reach_the_compiled_loop(frames, tokens):
    with pytest.raises(ValueError, match="cannot be aligned"):
        search_durations(torch.zeros(1, 9, 4), torch.tensor([frames]), torch.tensor([tokens]))
