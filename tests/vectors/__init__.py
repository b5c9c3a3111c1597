"""Inputs and outputs recorded from the original implementations, and the synthetic weights that they ran with."""

import json
import zlib
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from safetensors.torch import load_file

FOLDER = Path(__file__).parent


@cache
def _cases(family):
    return load_file(FOLDER / f"{family}.cases.safetensors")


def case(family, name):
    """The inputs and the expected outputs of one case."""

    def side(prefix):
        tensors = _cases(family).items()
        return SimpleNamespace(**{key.removeprefix(prefix): t.clone() for key, t in tensors if key.startswith(prefix)})

    return side(f"{name}.in."), side(f"{name}.out.")


def weight_specs(family):
    return json.loads((FOLDER / f"{family}.weights.json").read_text(encoding="utf-8"))


def synthetic_weight(key, spec):
    draw = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(spec["shape"])
    return torch.from_numpy(np.asarray(spec["mean"] + spec["std"] * draw, dtype=np.float32))


def assert_matches(result, expected, tolerance=1e-4):
    """Integers must be equal, and floats within a relative L2 error."""
    assert result.shape == expected.shape
    if expected.is_floating_point():
        assert (result.detach() - expected).norm() <= tolerance * expected.norm()
    else:
        assert torch.equal(result.long(), expected)
