"""The quotes and the chart of some themes, as files that the page holds in data URLs."""

import base64
import csv
import io
import re
from collections.abc import Sequence

from tellwhy.asking.results import Theme
from tellwhy.io.tables.writing import escape_formula

_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def encode_quotes(themes: Sequence[Theme]) -> str:
    """A CSV file with a line for each quote, in which no text runs as a formula."""
    names = list(dict.fromkeys(n for theme in themes for q in theme.quotes for n in q.columns))
    header = ["theme", "theme_rows", "row", "quote", "passage"]
    lines: list[list[object]] = [[*header, *(f"input_{n}" if n in header else n for n in names)]]
    for theme in themes:
        for quote in theme.quotes:
            text = quote.before + quote.evidence + quote.after
            cells = [quote.columns.get(name, "") for name in names]
            lines.append([theme.title, theme.rows, quote.row, text, quote.evidence, *cells])
    buffer = io.StringIO()
    csv.writer(buffer).writerows([escape_formula(str(cell)) for cell in line] for line in lines)
    return _encode("text/csv", "\ufeff" + buffer.getvalue())


def encode_svg(svg: str) -> str:
    return _encode("image/svg+xml", _NOT_IN_XML.sub("", svg))


def _encode(media_type: str, content: str) -> str:
    encoded = base64.b64encode(content.encode(errors="replace")).decode()
    return f"data:{media_type};base64,{encoded}"
