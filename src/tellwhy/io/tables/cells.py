"""Single values: as text, as JSON and as character offsets, with nothing lost on the way."""

import json
import math
import re
from decimal import Decimal
from typing import Any

import pandas as pd

_to_json = json.JSONEncoder(ensure_ascii=False).encode
_SURROGATE = re.compile("[\ud800-\udfff]")
OFFSET_KEYS = ("start", "end", "start_offset", "end_offset")


class ExactNumber(float):
    """A float that keeps its spelling, such as 1.10 or twenty digits, to be written again."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling

    def __repr__(self) -> str:
        return self.spelling


def _parse_float(spelling: str) -> float:
    return number if repr(number := float(spelling)) == spelling else ExactNumber(spelling)


parse_json = json.JSONDecoder(parse_float=_parse_float).decode


def as_json(value: Any) -> str:
    """Strict JSON. `json.dumps` would round long decimals and write NaN."""
    match value:
        case str() | bool():
            return _to_json(value)
        case int() | ExactNumber():
            return str(value)
        case list() | tuple():
            return f"[{', '.join(map(as_json, value))}]"
        case float() | Decimal() if math.isfinite(value):
            return str(value)
        case dict():
            return f"{{{', '.join(f'{_to_json(str(k))}: {as_json(v)}' for k, v in value.items())}}}"
    if is_missing(value):
        return "null"
    return as_json(value.tolist()) if hasattr(value, "tolist") else _to_json(str(value))


def is_missing(value: Any) -> bool:
    return value is None or (pd.api.types.is_scalar(value) and pd.isna(value))


def is_blank(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else is_missing(value)


def encodable(text: str) -> str:
    """Half of a cut emoji, which UTF-8 cannot hold, becomes U+FFFD. Offsets stay the same."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def parse_spans(cell: Any) -> Any:
    """The list in a cell, which a CSV file holds as JSON or with Python's round brackets."""
    if not isinstance(cell, str):
        return cell
    return json.loads(cell if '"' in cell else cell.replace("(", "[").replace(")", "]"))


def shift_spans(cell: Any) -> Any:
    """The spans of a text that gained one character in front. Any other cell is left alone."""
    try:
        return [
            {name: value + 1 if name in OFFSET_KEYS else value for name, value in span.items()}
            if isinstance(span, dict)
            else [span[0] + 1, span[1] + 1, *span[2:]]
            for span in parse_spans(cell)
        ]
    except ValueError, TypeError, LookupError:
        return cell
