"""Columns by name, whatever their case or padding, or by a path into nested values."""

import re
from collections.abc import Collection, Iterable
from typing import Any

import pandas as pd

from tellwhy.core.errors import TellwhyError, require
from tellwhy.core.labels import as_labels, class_names, normalize_label
from tellwhy.core.limits import check_lengths
from tellwhy.core.progress import note
from tellwhy.core.splits import normalize_text
from tellwhy.io.tables.cells import is_missing
from tellwhy.io.tables.options import ReadOptions

_COULD_MEAN_MISSING = {"na", "n/a", "#n/a", "nan", "null", "<na>", "\\n", "-", "?"}
CODE = re.compile(r"[\W\d_]*|(?=\S*\d)[!-~]+")  # a number, a date or an id such as T-17


def fold(name: Any) -> str:
    return normalize_text(str(name))


def find_column(frame: pd.DataFrame, name: str, option: str | None = None) -> Any:
    """The frame's own spelling of `name`. If absent: None, or a refusal that names `option`."""
    matches = [column for column in frame.columns if column == name] or [
        column for column in frame.columns if fold(column) == fold(name)
    ]
    require(len(matches) < 2, f"The columns {matches} could each be {name!r}. Rename one of them.")
    if not matches and option:
        listed = ", ".join(repr(str(column)[:40]) for column in frame.columns[:30])
        raise TellwhyError(
            f"There is no column {name!r}. The columns are {listed}. Name one with {option}, or "
            "give --header-row or --sheet if the names are on another row or sheet."
        )
    return matches[0] if matches else None


def get_column(frame: pd.DataFrame, name: str, option: str) -> pd.Series:
    """The column `name`, or the values at a path such as `review.text` or `turns.0.content`."""
    first, *steps = name.split(".")
    if find_column(frame, name) is None and find_column(frame, first) is not None:
        cells = frame[find_column(frame, first)].tolist()
        for step in steps:
            cells = [_get_child(cell, step) for cell in cells]
        if any(cell is not None for cell in cells):
            return pd.Series(cells, frame.index, object, name)
    return frame[find_column(frame, name, option)]


def get_text_column(frame: pd.DataFrame, name: str = "text", option: str = "--text") -> pd.Series:
    """The texts. The Series' `name` is the column or path that they came from."""
    return get_column(frame, resolve_text_column(frame, name), option)


def resolve_text_column(
    frame: pd.DataFrame, name: str, columns: Collection[str] = ("text",)
) -> str:
    """`name`, unless it is the default and absent: then the only column that holds words.

    `columns` are all that the command reads, so that no other of them is taken for the text.
    """
    if name != "text" or name not in columns or find_column(frame, name) is not None:
        return name
    excluded = {fold(column) for column in (*columns, "label", "spans")}
    candidates = [n for n, cells in frame.items() if fold(n) not in excluded and _has_words(cells)]
    if len(candidates) != 1 or not _has_header(frame):
        return name
    note(f"There is no column 'text', so the texts are taken from {candidates[0]!r}.")
    return str(candidates[0])


def as_texts(values: Iterable[Any]) -> list[str]:
    """Cells as text. A missing one is empty."""
    cells = values.tolist() if hasattr(values, "tolist") else values
    texts = [cell if isinstance(cell, str) else _to_text(cell) for cell in cells]
    check_lengths(texts)
    return texts


def get_texts(frame: pd.DataFrame, name: str = "text", option: str = "--text") -> list[str]:
    return as_texts(get_text_column(frame, name, option))


def get_labels(
    frame: pd.DataFrame,
    name: str = "label",
    options: ReadOptions | None = None,
    *,
    required: bool = False,
) -> pd.Series | None:
    """The label column, with `options.missing` blanked. Only the default name may be absent."""
    if not required and (not name or (name == "label" and find_column(frame, name) is None)):
        return None
    column = get_column(frame, name, "--label")
    options = options or ReadOptions()
    names, missing = list(options.label_names or class_names(column)), options.missing
    labels = pd.Series(as_labels(column), frame.index, object, column.name)
    keys = labels.map(normalize_label)
    if missing is None and (ambiguous := labels[keys.isin(_COULD_MEAN_MISSING)].tolist()):
        raise TellwhyError(
            f"The label {ambiguous[0]!r} could be a class or mean that a row has no label. Pass "
            f"--missing={ambiguous[0].strip()} if it means no label, or --missing '' for a class."
        )
    blank = {normalize_label(marker) for marker in missing or ()} | {""}
    labels = labels.where(~keys.isin(blank | {"-1"} if names else blank), None)
    labels.attrs = {"class_names": {column.name: names}}
    if labels.isna().all():
        require(not required, f"The column {column.name!r} is empty. Name the labels with --label.")
        return None
    return labels


def _get_child(cell: Any, step: str) -> Any:
    if isinstance(cell, list):
        return cell[int(step)] if step.isdecimal() and int(step) < len(cell) else None
    return cell.get(step) if isinstance(cell, dict) else None


def _has_words(cells: Iterable[Any]) -> bool:
    return any(isinstance(cell, str) and not CODE.fullmatch(cell.strip()) for cell in cells)


def _has_header(frame: pd.DataFrame) -> bool:
    """Not if the names could be a row of data: a number among them, or one phrase alone."""
    names = [str(name).strip() for name in frame.columns]
    if len(names) == 1:
        return names[0].isascii() and names[0].isidentifier()
    return all(not name or name[0].isalpha() or name[0] in "_#" for name in names)


def _to_text(cell: Any) -> str:
    require(
        pd.api.types.is_scalar(cell) and not isinstance(cell, bytes),
        f"A text must be a string, and {str(cell)[:60]} is a {type(cell).__name__}. Join its "
        "parts, or name one of them, as --text review.body does.",
    )
    return "" if is_missing(cell) else str(cell)
