"""The methods of a sweep, however they were given, each with a label of its own."""

import sys
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tellwhy import highlighting, probing
from tellwhy.core.errors import require
from tellwhy.core.settings import Settings

_METHODS: dict[str, Any] = {**probing.METHODS, **highlighting.METHODS}


@dataclass(frozen=True)
class Entry:
    kind: Any
    settings: dict[str, Any]
    """Those that were set on it, which win over the sweep's."""

    @classmethod
    def from_method(cls, method: Any) -> Entry:
        """From a name, a class, a configured object, or a table of `method` and settings."""
        if isinstance(method, Mapping):
            settings = dict(method)
            base = cls.from_method(settings.pop("method", ""))
            unknown = set(settings) - set(_get_defaults(base.kind))
            require(not unknown, f"{base.name} does not have the settings {sorted(unknown)}.")
            return cls(base.kind, base.settings | settings)
        if isinstance(method, str):
            require(
                method in _METHODS,
                f"There is no method {method!r}. Choose from {', '.join(_METHODS)}.",
            )
            return cls(_METHODS[method], {})
        kind = method if isinstance(method, type) else type(method)
        require(
            issubclass(kind, probing.Probe | highlighting.Rationalizer),
            f"{kind.__name__} is not a probe or a rationalizer. Give one, its class or its name.",
        )
        if method is kind:
            return cls(kind, {})
        pairs = (
            (name, getattr(method, name), default) for name, default in _get_defaults(kind).items()
        )
        return cls(
            kind, {name: actual for name, actual, default in pairs if repr(actual) != repr(default)}
        )

    @property
    def name(self) -> str:
        """A subclass that has no name of its own does not pass for its base."""
        return vars(self.kind).get("name", self.kind.__name__)

    def build(self, shared: Mapping[str, Any], seed: int) -> Any:
        return self.kind(**own_settings(self.kind, shared) | self.settings | {"seed": seed})


def labelled(methods: Any) -> dict[str, Entry]:
    """By the user's labels, or else by name and the settings that set namesakes apart."""
    if isinstance(methods, Mapping):
        return {str(label): Entry.from_method(method) for label, method in methods.items()}
    entries, by_label = [Entry.from_method(method) for method in methods], dict[str, Entry]()
    for entry in entries:
        namesakes = [other.settings for other in entries if other.name == entry.name]
        differences = [
            f"{name}={_format_value(value)}"
            for name, value in entry.settings.items()
            if any(repr(other.get(name, MISSING)) != repr(value) for other in namesakes)
        ]
        label = entry.name + (f"({', '.join(differences)})" if differences else "")
        require(
            by_label.setdefault(label, entry) == entry,
            f"Two methods would both be shown as {label}. Give methods={{label: method, ...}}.",
        )
    return by_label


def from_file(name: Any) -> Any:
    """The class that FILE.py:CLASS names. Any other method is passed on."""
    file, _, kind = name.rpartition(":") if isinstance(name, str) else ("", "", "")
    if not file.endswith(".py"):
        return name
    path = Path(file).expanduser().resolve()
    require(path.is_file(), f"There is no file {file}. Give a method as FILE.py:CLASS.")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    spec = None if "." in path.stem else find_spec(path.stem)
    require(
        spec and spec.origin == str(path),
        f"{file} cannot be imported as the module {path.stem!r}. Give the file another name.",
    )
    module = import_module(path.stem)
    require(hasattr(module, kind), f"{file} does not define {kind!r}.")
    return getattr(module, kind)


def own_settings(kind: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: settings[name] for name in _get_defaults(kind) if name in settings}


def _get_defaults(kind: Any) -> dict[str, Any]:
    return {
        field.name: field.default if field.default_factory is MISSING else field.default_factory()
        for field in fields(kind)
        if field.init
    }


def _format_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "+".join(map(_format_value, value)) or "none"
    if isinstance(value, Settings):
        actual = (
            (n, getattr(value, n), default) for n, default in _get_defaults(type(value)).items()
        )
        changed = ", ".join(
            f"{name}={_format_value(v)}" for name, v, default in actual if v != default
        )
        return type(value).__name__ + (f"({changed})" if changed else "")
    return getattr(value, "__name__", None) or str(value)
