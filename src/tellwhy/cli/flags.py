"""Flags from the dataclasses of settings."""

from collections.abc import Mapping
from dataclasses import fields, make_dataclass
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin

import docstring_parser
from cyclopts import Group, Parameter

from tellwhy.core.errors import require
from tellwhy.io.tables import ReadOptions

MANY = Parameter(consume_multiple=True, show_default=False)
TEXT = Parameter(allow_leading_hyphen=True)


def flat(title: str, place: int) -> Parameter:
    """A dataclass's fields as flags of the command itself, under a heading."""
    return Parameter(name="*", group=Group(title, sort_key=place), consume_multiple=True)


Source = Annotated[
    str,
    Parameter(
        help="A CSV, TSV, text, JSON, JSON Lines, Parquet or Excel file, a folder of them, "
        "- for standard input, or a Hugging Face dataset as NAME:SPLIT."
    ),
]
Overwrite = Annotated[bool, Parameter(negative=(), help="Replace a finished run in --out.")]
Templates = Annotated[
    tuple[str, ...],
    TEXT,
    Parameter(
        show_default=False, help="A prompt that names columns and {answer}. Repeat it for several."
    ),
]
Answers = Annotated[
    tuple[str, ...],
    MANY,
    Parameter(help="The possible answers. One may name a column, as {choice1} does."),
]
Switch = Annotated[bool, Parameter(negative=())]
ReadingFlags = Annotated[ReadOptions | None, flat("Reading the file", 9)]


def method_flags(methods: Mapping[str, Any], *without: str) -> Any:
    """One dataclass with the settings of all the methods. A flag that is left out is None."""
    owners: dict[str, dict[str, Any]] = {}
    for method in methods.values():
        for field in fields(method):
            if field.name not in without and _simple(field.type):
                owners.setdefault(field.name, {})[method.name] = field
    made = []
    for name, having in owners.items():
        first, field = next(iter(having.items()))
        about = next(
            filter(None, (_about(kind).get(name) for kind in methods[first].__mro__[:-1])), ""
        )
        about += "" if len(having) == len(methods) else f" For {', '.join(having)}."
        usual = {each.default for each in having.values()} - {None}
        flag = Parameter(help=about, show_default=str(*usual) if len(usual) == 1 else False)
        made.append((name, Annotated[_simple(field.type) | None, flag], None))
    return make_dataclass("MethodFlags", made, kw_only=True, namespace={"__module__": __name__})


def typed(flags: Any) -> dict[str, Any]:
    return {name: v for name, v in vars(flags).items() if v is not None} if flags else {}


def given(flags: Any, method: Any) -> dict[str, Any]:
    """The flags that were typed, which must all be settings of `method`."""
    for name in typed(flags):
        require(
            name in {field.name for field in fields(method)},
            f"--{name.replace('_', '-')} is not a setting of {method.name}. Omit it, or "
            "choose another --method.",
        )
    return typed(flags)


def _simple(kind: Any) -> Any:
    """The part of a type that can be typed on a command line, if there is one."""
    options = [kind] if get_origin(kind) in (None, Literal, tuple, list) else get_args(kind)
    return next(
        (o for o in options if o in (bool, int, float, str) or get_origin(o) is Literal), None
    )


@cache
def _about(kind: type) -> dict[str, str | None]:
    described = docstring_parser.parse_from_object(kind, docstring_parser.Style.GOOGLE)
    return {each.arg_name: " ".join((each.description or "").split()) for each in described.params}
