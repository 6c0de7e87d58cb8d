"""Stored JSON as nested dataclasses. Keys that a class does not name are passed over."""

from collections.abc import Mapping
from typing import Any

import cattrs

_CONVERTER = cattrs.Converter(detailed_validation=False)
for _plain in (int, float, str):  # left as they are, since JSON holds NaN as null
    _CONVERTER.register_structure_hook(_plain, lambda value, _: value)


def from_json[T](kind: type[T], stored: Mapping[str, Any]) -> T:
    return _CONVERTER.structure(stored, kind)
