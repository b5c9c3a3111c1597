"""A class that spells out a released constructor still builds from today's conf/."""

import inspect
import json
from pathlib import Path

import pytest

from tests.support import objective_of, settings_of
from tts_trainer.build import NEWER_KEYS, TARGET, import_class
from tts_trainer.models.vits import IstftDecoder, VitsObjective

RELEASED = json.loads(Path(__file__).with_name("interface_108aa17.json").read_text())
ARGUMENTS = {
    (path.split(":")[0].split(".")[2], path.split(":")[1]): {name for name, *_ in arguments}
    for section in RELEASED.values()
    if isinstance(section, dict)
    for path, arguments in section.items()
    if path.startswith(("tts_trainer.models.", "tts_trainer.nn.")) and ":" in path and arguments
}


def as_released(base):
    """A subclass whose constructor has only the arguments that its base had."""
    signature, names = inspect.signature(base), ARGUMENTS["vits", base.__name__]
    kept = [parameter for parameter in signature.parameters.values() if parameter.name in names]
    return type(f"Own{base.__name__}", (base,), {"__signature__": signature.replace(parameters=kept)})


OwnVitsObjective, OwnIstftDecoder = as_released(VitsObjective), as_released(IstftDecoder)


def test_it_is_built_without_the_newer_keys_and_says_so(caplog):
    own = [f"objective._target_={__name__}.OwnVitsObjective", f"model.decoder._target_={__name__}.OwnIstftDecoder"]
    objective = objective_of("vits_ms", ["size=tiny", "objective.pad_to_class=true", *own])
    assert not objective.limits().pad_to_class and objective.model.decoder.source is None
    assert "does without objective.pad_to_class" in caplog.text and "does without model.decoder.source" in caplog.text


def specs_in(node):
    if isinstance(node, dict):
        yield from [node] if TARGET in node else []
        for item in node.values():
            yield from specs_in(item)


@pytest.mark.parametrize("recipe", ["vits_ms", "vits_fast", "styletts2_ms", "styletts2_finetune", "plbert"])
@pytest.mark.parametrize("size", ["tiny", "base"])
def test_every_newer_key_is_listed(recipe, size):
    config = settings_of(recipe, [f"size={size}"])
    for spec in specs_in({"model": config.model, "objective": config.objective}):
        kind = import_class(spec[TARGET])
        if released := ARGUMENTS.get((kind.__module__.split(".")[2], kind.__name__)):
            assert spec.keys() - {TARGET} - released <= NEWER_KEYS, kind
