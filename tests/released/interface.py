"""Lists what a release offers to programs. Run in a checkout of that release, it writes the list as JSON:

PYTHONPATH=. python path/to/interface.py > interface_<commit>.json
"""

import dataclasses
import inspect
import json
import pkgutil
from importlib import import_module


def parameters_of(function):
    """[name, kind, is required] for each parameter, or None where Python cannot tell."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return [[p.name, p.kind.name, p.default is p.empty and p.kind not in variadic] for p in parameters]


def member_parameters(kind, member):
    """None for a property or a constant, which is looked up and never evaluated."""
    found = inspect.getattr_static(kind, member)
    is_method = inspect.isfunction(found) or isinstance(found, classmethod | staticmethod)
    return parameters_of(getattr(kind, member)) if is_method else None


def public_names(package):
    names = {}
    for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        if found.name.endswith("__main__"):
            continue
        module = import_module(found.name)
        for name, value in vars(module).items():
            own = getattr(value, "__module__", None) == found.name or name in getattr(module, "__all__", ())
            if name.startswith("_") or not own or not callable(value):
                continue
            names[f"{found.name}:{name}"] = parameters_of(value)
            if inspect.isclass(value) and value.__module__ == found.name:
                fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
                for member in vars(value):
                    if not member.startswith("_") and member not in fields:
                        names[f"{found.name}:{name}.{member}"] = member_parameters(value, member)
    return names


def leaf_keys(node, prefix=""):
    for key, value in node.items():
        yield from leaf_keys(value, f"{prefix}{key}.") if isinstance(value, dict) and value else [f"{prefix}{key}"]


def interface():
    import tts_trainer
    from tts_trainer.cli import RECIPE_VERBS, VERBS
    from tts_trainer.config.compose import ROOT, find_recipes, load_config, load_task_config, to_plain

    keys = {recipe: list(leaf_keys(to_plain(load_config(recipe, ["size=base"])))) for recipe in find_recipes()}
    families = {recipe: load_config(recipe).family for recipe in keys}
    by_family = {family: keys[family] for family in set(families.values())}
    return {
        "names": public_names(tts_trainer),
        "verbs": {v: [] if v in RECIPE_VERBS else list(leaf_keys(to_plain(load_task_config(v, [])))) for v in VERBS},
        "families": families,
        "family_keys": dict(sorted(by_family.items())),
        "recipe_keys": {recipe: sorted({*keys[recipe]} - {*by_family[families[recipe]]}) for recipe in keys},
        "lacking_keys": {recipe: sorted({*by_family[families[recipe]]} - {*keys[recipe]}) for recipe in keys},
        "options": sorted(path.relative_to(ROOT / "conf").as_posix()[:-5] for path in ROOT.glob("conf/*/**/*.yaml")),
    }


if __name__ == "__main__":
    sections = (
        f"{json.dumps(title)}: "
        + (
            "{\n" + ",\n".join(f"  {json.dumps(key)}: {json.dumps(item)}" for key, item in section.items()) + "\n}"
            if isinstance(section, dict)
            else json.dumps(section)
        )
        for title, section in interface().items()
    )
    print("{\n" + ",\n".join(sections) + "\n}")
