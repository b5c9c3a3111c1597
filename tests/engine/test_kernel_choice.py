import pytest
import torch
from torch import nn
from torch.nn.utils.parametrizations import weight_norm

from tests.models.styletts2 import small
from tests.support import objective_of
from tts_trainer.engine.step.building import chosen_kernels
from tts_trainer.nn.cpu.product import is_supported, kernels_apply

pytestmark = pytest.mark.skipif(not is_supported(), reason="needs x86 with AVX")


class OwnLayer(nn.Linear):
    pass


def used(choice, network):
    with chosen_kernels(choice, network):
        return kernels_apply(torch.ones(1))


@pytest.mark.parametrize(
    ("recipe", "parts"), [("vits_ms", ["size=tiny"]), ("styletts2_ms", small.with_generator("filter"))]
)
def test_the_families_get_them_unless_told_otherwise(recipe, parts):
    objective = objective_of(recipe, parts)
    assert used("auto", objective)
    assert not used(False, objective)


def test_other_code_gets_them_only_on_request(caplog):
    caplog.set_level("INFO", "tts_trainer")
    own, hooked = nn.Sequential(weight_norm(OwnLayer(2, 2))), nn.Linear(2, 2)
    hooked.register_forward_hook(lambda *_: None)
    assert not used("auto", own)
    assert "OwnLayer" in caplog.text
    assert not used("auto", hooked)
    assert used(True, own)
