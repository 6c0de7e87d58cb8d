"""Columns that are added to the user's table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from tellwhy.core.errors import require
from tellwhy.io.tables.columns import get_texts

JOINED_TEXT_COLUMN = "joined_text"


def as_column_names(text: str | Sequence[str]) -> list[str]:
    require(isinstance(text, str) or len(text), "--text needs the name of a column.")
    return [text] if isinstance(text, str) else list(text)


@dataclass(frozen=True)
class TextTable:
    frame: pd.DataFrame
    text_column: str
    source_columns: Sequence[str]
    """The --text columns. Several are joined into `text_column`, a line each."""

    @classmethod
    def from_columns(cls, frame: pd.DataFrame, names: Sequence[str]) -> TextTable:
        table = cls(frame, names[0], names)
        if len(names) == 1:
            return table
        joined = {JOINED_TEXT_COLUMN: ["\n".join(filter(str.strip, row)) for row in table.cells]}
        return cls(append_columns(frame, joined, JOINED_TEXT_COLUMN), JOINED_TEXT_COLUMN, names)

    @cached_property
    def texts(self) -> list[str]:
        return get_texts(self.frame, self.text_column)

    @property
    def cells(self) -> Iterator[tuple[str, ...]]:
        """For each row, its cells in `source_columns`."""
        return zip(*(get_texts(self.frame, name) for name in self.source_columns), strict=True)


def append_columns(
    frame: pd.DataFrame, columns: dict[str, list[Any]], text_column: str = "text"
) -> pd.DataFrame:
    """A column of `frame` whose name is in `columns` is kept as `input_<name>`.

    The result goes to the user, so its `attrs` tell `write` the "text" and the "added" columns.
    """
    taken, renamed = {*frame.columns, *columns}, {}
    for name in set(columns) & set(frame.columns):
        renamed[name] = f"input_{name}"
        while renamed[name] in taken:
            renamed[name] = f"input_{renamed[name]}"
    series = {
        name: pd.Series(values, frame.index, float if name.endswith("probability") else object)
        for name, values in columns.items()
    }
    table = pd.concat([frame.rename(columns=renamed), pd.DataFrame(series, frame.index)], axis=1)
    table.attrs = frame.attrs | {
        "added": list(columns),
        "text": renamed.get(text_column, text_column),
    }
    return table
