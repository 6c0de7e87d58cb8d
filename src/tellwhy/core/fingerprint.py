"""A digest of a value that covers the user's own code in it, also when typed into a notebook."""

import dis
import functools
import inspect
import pickle
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import xxhash

from tellwhy.core.files import digest, file_digest
from tellwhy.core.settings import Settings

_INSTALLED = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
_GLOBAL, _ATTRIBUTE = ("LOAD_GLOBAL", "LOAD_NAME"), ("LOAD_ATTR", "IMPORT_FROM")


def fingerprint(value: Any) -> str:
    """Follows the user's classes and functions to the globals and closures that they read.

    Comments and line numbers do not count. An installed library counts by its name and version.
    """
    return digest(_digest_package_source(), _describe(value, {}))


@functools.cache
def _digest_package_source() -> list[str]:
    return [file_digest(path) for path in sorted(Path(__file__).parents[1].rglob("*.py"))]


def _describe(value: Any, seen: dict[int, Any]) -> Any:
    if value is None or isinstance(value, str | bytes | int | float | complex):
        return repr(value)
    if isinstance(value, set | frozenset):
        return sorted(digest(_describe(item, dict(seen))) for item in value)
    if not isinstance(value, tuple):  # equal tuples are shared or not as the compiler likes
        if id(value) in seen:
            return seen[id(value)][0]
        seen[id(value)] = len(seen), value  # kept alive, so that its id is not used again
    return [_describe(part, seen) for part in _get_parts(value)]


def _get_parts(value: Any) -> Any:
    match value:
        case list() | tuple():
            return value
        case Mapping():
            return value.items()
        case Settings():
            return type(value), *(getattr(value, field.name) for field in fields(value))
        case CodeType():
            return value.co_code, value.co_exceptiontable, value.co_names, value.co_consts
        case functools.partial():
            return value.func, value.args, value.keywords
        case property():
            return (value.fget,)
        case functools.cached_property():
            return (value.func,)
        case MethodType():
            return value.__func__, value.__self__
        case type() if _is_user_defined(value):
            # The function that gives the annotations closes over the class, line number and all.
            members = (p for p in vars(value).items() if p[0] != "__annotate_func__")
            return *value.__bases__, *(p for p in members if p[0][:2] != "__" or callable(p[1]))
        case FunctionType() if _is_user_defined(value):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            defaults = value.__defaults__, value.__kwdefaults__
            names, attributes = (
                list(_find_names(value.__code__, op)) for op in (_GLOBAL, _ATTRIBUTE)
            )
            global_values = _resolve_names(value.__globals__, names, attributes)
            imported = _import_user_modules(value.__code__, value.__globals__.get("__package__"))
            imported_values = _resolve_names(imported, list(imported), attributes)
            return value.__code__, *defaults, *cells, *global_values, *imported_values
        case _ if "__wrapped__" in dir(value):  # a decorator's, staticmethod and classmethod
            return (value.__wrapped__,)
        case type() | FunctionType() | ModuleType():
            package = _get_module_name(value).partition(".")[0]
            version = getattr(sys.modules.get(package), "__version__", None)
            if isinstance(value, type) and issubclass(value, Settings):  # installed, but a method
                return value.__name__, file_digest(Path(inspect.getfile(value))), *value.__bases__
            return package, value.__name__, str(version)
        case _ if hasattr(value, "state_dict"):
            return type(value), value.state_dict()
        case _ if hasattr(value, "detach"):  # a tensor's pickle holds its address
            return (value.detach().cpu().double().numpy(),)
        case _ if _is_user_defined(type(value)) and hasattr(value, "__dict__"):
            return type(value), vars(value)
    try:
        return type(value), xxhash.xxh3_128_hexdigest(pickle.dumps(value))
    except Exception:  # such as an open file or a lock
        return (type(value),)


def _find_names(code: CodeType, operations: tuple[str, ...]) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in operations)
    for inner in code.co_consts:
        yield from _find_names(inner, operations) if isinstance(inner, CodeType) else ()


def _import_user_modules(code: CodeType, package: str | None) -> dict[str, ModuleType]:
    """The user's modules that `code` imports when it runs. Installed ones are not imported."""
    modules = {}
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, from_names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with suppress(Exception):  # the method will report it, if it runs that line
                name = resolve_name("." * level.argval + step.argval, package)
                if _is_user_package(name.partition(".")[0]):
                    __import__(name, fromlist=from_names.argval)
                    modules[name] = sys.modules[name]
    for inner in code.co_consts:
        modules |= _import_user_modules(inner, package) if isinstance(inner, CodeType) else {}
    return modules


def _resolve_names(
    scope: dict[str, Any], names: list[str], attributes: list[str], visited: tuple[Any, ...] = ()
) -> Iterator[Any]:
    """What the names stand for. For a module of the user's, it is the attributes that are used."""
    for value in (scope[name] for name in dict.fromkeys(names) if name in scope):
        if isinstance(value, ModuleType) and _is_user_defined(value) and value not in visited:
            yield from _resolve_names(vars(value), attributes, attributes, (*visited, value))
        else:
            yield value


def _get_module_name(value: Any) -> str:
    return value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""


def _is_user_defined(value: Any) -> bool:
    return _is_user_package(_get_module_name(value).partition(".")[0])


def _is_user_package(package: str) -> bool:
    if package == "tellwhy" or package in sys.stdlib_module_names:
        return False
    if package in sys.modules or not package:
        file = getattr(sys.modules.get(package), "__file__", None)
    else:
        file = getattr(find_spec(package), "origin", None)
    return package == "__main__" or not any(map((file or "").startswith, _INSTALLED))
