"""Tables in and out, with the user's values left as they are."""

from tellwhy.core.files import check_output_is_not_input
from tellwhy.io.tables.columns import (
    as_texts,
    find_column,
    get_column,
    get_labels,
    get_texts,
    resolve_text_column,
)
from tellwhy.io.tables.options import ReadOptions
from tellwhy.io.tables.reading import Data, get_index, read, read_chunks, resolve_path
from tellwhy.io.tables.writing import check_fits, check_writable, write

__all__ = [
    "Data",
    "ReadOptions",
    "as_texts",
    "check_fits",
    "check_output_is_not_input",
    "check_writable",
    "find_column",
    "get_column",
    "get_index",
    "get_labels",
    "get_texts",
    "read",
    "read_chunks",
    "resolve_path",
    "resolve_text_column",
    "write",
]
