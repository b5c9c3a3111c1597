"""A program written against a release keeps working. interface.py wrote the list, which is never edited."""

import json
from pathlib import Path
from pkgutil import resolve_name

import pytest

from tests.released.interface import leaf_keys, member_parameters, parameters_of
from tts_trainer.cli import VERBS
from tts_trainer.config.compose import load_config, load_task_config, to_plain

RELEASED = json.loads(Path(__file__).with_name("interface_108aa17.json").read_text())
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def broken_calls(released, current):
    """The ways in which a call that fitted the released parameters may not fit the current ones."""
    by_name, kinds = {name: (kind, required) for name, kind, required in current}, {kind for _, kind, _ in current}
    positions = [name for name, kind, _ in current if kind in POSITIONAL]
    for position, (name, kind, required) in enumerate(released):
        if kind.startswith("VAR_"):
            if kind not in kinds:
                yield f"no longer takes *{name}"
        elif name not in by_name:
            yield f"lost {name}"
        elif kind in POSITIONAL and name not in positions[position : position + 1]:
            yield f"moved {name}"
        elif by_name[name][1] and not required:
            yield f"requires {name}"
    known = {name for name, _, _ in released}
    yield from (f"requires the new {name}" for name, _, required in current if required and name not in known)


def test_every_name_imports_from_its_path_and_takes_its_arguments():
    faults = []
    for name, released in RELEASED["names"].items():
        try:
            owner, _, member = name.rpartition(".")
            current = (
                member_parameters(resolve_name(owner), member) if ":" in owner else parameters_of(resolve_name(name))
            )
        except (ImportError, AttributeError) as error:
            faults.append(f"{name}: {error}")
        else:
            faults += [f"{name} {fault}" for fault in broken_calls(released, current or [])] if released else []
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("changed", "fault"),
    [
        (lambda a: 0, "lost b"),
        (lambda a, b: 0, "requires b"),
        (lambda a, c=0, b=0: 0, "moved b"),
        (lambda a, b=0, *, c: 0, "requires the new c"),
    ],
)
def test_a_changed_signature_is_noticed(changed, fault):
    assert list(broken_calls(parameters_of(lambda a, b=0: 0), parameters_of(changed))) == [fault]


@pytest.mark.parametrize("verb", RELEASED["verbs"])
def test_every_verb_keeps_its_keys(verb):
    assert verb in VERBS
    if keys := RELEASED["verbs"][verb]:
        assert_accepted(keys, load_task_config(verb, []))


@pytest.mark.parametrize(("recipe", "family"), RELEASED["families"].items())
def test_every_recipe_keeps_its_keys(recipe, family):
    keys = {*RELEASED["family_keys"][family], *RELEASED["recipe_keys"][recipe]} - {*RELEASED["lacking_keys"][recipe]}
    assert_accepted(keys, load_config(recipe, ["size=base"]))


@pytest.mark.parametrize("option", RELEASED["options"])
def test_every_part_and_size_can_be_chosen(option):
    group, *family, name = option.split("/")
    if group in ("data", "text"):  # chosen by no command, since `text` is a key too
        assert group in load_config()
    elif group == "sizes":
        assert load_config(family[0], [f"size={name}"]).size == name
    else:
        recipe = "styletts2_ms" if group == "plbert" or name.startswith("styletts2") else "vits_ms"
        assert load_config(recipe, [f"{group}={name}", "size=base"]).model._target_


def assert_accepted(keys, config):
    current = list(leaf_keys(to_plain(config)))
    assert not [key for key in keys if not any(f"{known}.".startswith(f"{key}.") for known in current)]
