"""From plain config values to objects, with a clear error for each key or value that a constructor does not take."""

import inspect
import math
import re
import sys
import types
import typing
from collections import abc
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import is_dataclass
from importlib import import_module
from typing import Any, Literal, TypeVar

from tts_trainer.errors import ConfigError, UserError, suggest

TARGET = "_target_"
NETWORK_PACKAGES = ("tts_trainer.models.", "tts_trainer.nn.")
T = TypeVar("T")
Resolver = Callable[[str], type]


def build(spec: Mapping[str, Any], where: str, facts: Mapping[str, Any], resolve: Resolver | None = None) -> Any:
    """Constructs the class that `spec` names as its `_target_`, with the other keys as arguments.

    Nested specs are built too. A constructor at any depth that has a parameter named in `facts` is given that fact.
    One that takes `**kwargs` also has the parameters of its bases.
    """
    return _Builder(facts, resolve or import_class).value(spec, Any, where)


def parse(kind: type[T], values: Mapping[str, Any], where: str = "") -> T:
    """Builds a settings class from a mapping. Specs inside it stay plain mappings."""
    return _Builder({}, None).construct(kind, values, where)


def import_class(path: str) -> type:
    module, _, name = path.rpartition(".")
    try:
        found = getattr(import_module(module), name)
    except (ModuleNotFoundError, AttributeError, ValueError) as error:
        raise ConfigError(f"The class {path} cannot be imported: {error}.") from error
    if not isinstance(found, type):
        raise ConfigError(f"{path} is not a class.")
    return found


def trusted_resolver(allowed: Collection[type | str]) -> Resolver:
    """Returns a resolver for specs from a file, which admits only this package's networks and the `allowed` classes.

    A class is listed as itself or by its full name. A mapping from name to class also serves one that has moved.
    """

    def resolve(path: str) -> type:
        if path in allowed:
            return allowed[path] if isinstance(allowed, Mapping) else import_class(path)
        module, _, name = path.rpartition(".")
        imported = vars(sys.modules[module]).get(name) if sys.modules.get(module) else None  # a package may offer it
        for kind in allowed:
            if isinstance(kind, type) and (kind is imported or path == f"{kind.__module__}.{kind.__name__}"):
                return kind
        if path.startswith(NETWORK_PACKAGES) and (found := import_class(path)).__module__.startswith(NETWORK_PACKAGES):
            return found
        names = [*(item for item in allowed if isinstance(item, str)), path]
        raise UserError(
            f"The file names the class {path}, which is not one of this package's networks, and loading never runs "
            f"code that a file chooses. If you trust that class, add allow=[{','.join(names)}] to the command, or in "
            "Python call Voice.load(path, allow=[TheClass])."
        )

    return resolve


def parameters_of(kind: type, method: str = "__init__") -> dict[str, inspect.Parameter]:
    """Returns a method's named parameters, with those of the bases that its `**kwargs` reach, and with their types."""
    found: dict[str, inspect.Parameter] = {}
    for base in (base for base in kind.__mro__ if method in vars(base)):
        _, *own = inspect.signature(vars(base)[method]).parameters.values()
        hints = _type_hints(base if "__dataclass_fields__" in vars(base) else vars(base)[method])
        named = (item for item in own if item.kind not in (item.VAR_KEYWORD, item.VAR_POSITIONAL))
        found = {item.name: item.replace(annotation=hints.get(item.name, Any)) for item in named} | found
        if not any(item.kind == item.VAR_KEYWORD for item in own):
            break
    return found


def takes_key(kind: type, key: str) -> bool:
    own = inspect.signature(kind).parameters
    return key == TARGET or key in own or any(item.kind == item.VAR_KEYWORD for item in own.values())


def targets_in(spec: Any) -> Iterator[str]:
    """Yields the names of the classes in a spec, at any depth."""
    if isinstance(spec, Mapping) and TARGET in spec:
        yield str(spec[TARGET])
    for item in spec.values() if isinstance(spec, Mapping) else spec if isinstance(spec, list | tuple) else ():
        yield from targets_in(item)


class _Builder:
    def __init__(self, facts: Mapping[str, Any], resolve: Resolver | None) -> None:
        self.facts, self.resolve = facts, resolve

    def construct(self, kind: type[T], values: Mapping[str, Any], where: str) -> T:
        prefix = f"{where}." if where else ""
        own, named = inspect.signature(kind).parameters, parameters_of(kind)
        takes_any = any(item.kind == item.VAR_KEYWORD for item in own.values())
        facts = {name: fact for name, fact in self.facts.items() if name in named}
        keys = [name for name in named if name not in facts]
        for key in values:
            if key in self.facts:
                raise ConfigError(f"{prefix}{key} is derived, never typed in. Remove it.")
            if key not in keys and not takes_any:
                raise _unknown_key(kind, prefix, key, keys)
        missing = [key for key in keys if key not in values and named[key].default is named[key].empty]
        if lacking := [prefix + key for key in missing if key in own]:
            raise ConfigError(f"The config lacks {', '.join(lacking)}.")

        hints = {name: item.annotation for name, item in named.items()}
        arguments = {key: self.value(item, hints.get(key, Any), prefix + key) for key, item in values.items()}
        try:
            return kind(**facts, **arguments)
        except ValueError as error:
            raise ConfigError(f"In {where or 'the config'}: {str(error).rstrip('.')}.") from error
        except TypeError as error:  # a subclass may consume keys or supply them, so only its base can tell
            for key in values:
                if key not in keys and f"unexpected keyword argument '{key}'" in str(error):
                    raise _unknown_key(kind, prefix, key, keys) from error
            if lacking := [prefix + key for key in missing if re.search(rf"missing \d+ required.*'{key}'", str(error))]:
                raise ConfigError(f"The config lacks {', '.join(lacking)}.") from error
            raise

    def value(self, value: Any, hint: Any, where: str) -> Any:
        if self.resolve and isinstance(value, Mapping) and TARGET in value:
            arguments = {key: item for key, item in value.items() if key != TARGET}
            return self.construct(self.resolve(str(value[TARGET])), arguments, where)
        options = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)
        for option in options:
            if _fits(value, option):
                return self._convert(value, option, where)
        raise ConfigError(f"{where} must be {' or '.join(map(_describe, options))}, not {value!r}.")

    def _convert(self, value: Any, hint: Any, where: str) -> Any:
        inner = typing.get_args(hint)
        if isinstance(value, Mapping):
            if isinstance(hint, type) and is_dataclass(hint):
                return self.construct(hint, value, where)
            return {key: self.value(item, inner[1] if inner else Any, f"{where}.{key}") for key, item in value.items()}
        if isinstance(value, list | tuple):
            item_hint = inner[0] if len(set(inner) - {...}) == 1 else Any
            items = [self.value(item, item_hint, f"{where}[{index}]") for index, item in enumerate(value)]
            return tuple(items) if typing.get_origin(hint) is tuple else items
        return hint(value) if hint in (int, float) else value


def _unknown_key(kind: type, prefix: str, key: str, keys: list[str]) -> ConfigError:
    message = f"Unknown key {prefix}{key}. {suggest(str(key), keys)}"
    if not kind.__module__.startswith("tts_trainer."):  # the key may come from the part that this class replaces
        message += f" Give {kind.__name__} that argument, or remove the key with the override ~{prefix}{key}."
    return ConfigError(message)


def _type_hints(annotated: object) -> dict[str, Any]:
    try:
        return typing.get_type_hints(annotated)
    except NameError:  # annotated with names that only a type checker sees
        return {}


def _fits(value: Any, hint: Any) -> bool:
    origin = typing.get_origin(hint) or hint
    if origin is Literal:
        return value in typing.get_args(hint)
    if origin in (int, float):
        number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
        return number and (origin is float or float(value).is_integer())  # 1e6 arrives as a float
    if origin in (list, tuple, abc.Sequence):
        return isinstance(value, list | tuple)
    if origin in (dict, abc.Mapping) or is_dataclass(origin):
        return isinstance(value, Mapping)
    return origin is Any or not isinstance(origin, type) or isinstance(value, origin)


def _describe(hint: Any) -> str:
    origin = typing.get_origin(hint) or hint
    if origin is Literal:
        return " or ".join(map(str, typing.get_args(hint)))
    if origin in (list, tuple, abc.Sequence):
        return "a list such as [a,b]"
    names = {int: "a whole number", float: "a number", str: "text", bool: "true or false", type(None): "null"}
    return names.get(origin, "a section of keys")
