"""The groups of --by: a column's values, or its months if it holds dates."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.asking.results import Group, Grouping
from tellwhy.core.labels import normalize_label
from tellwhy.io.dates import DATE_FORMATS, parse_months
from tellwhy.io.tables import find_column, get_column
from tellwhy.io.tables.cells import is_blank


@dataclass(frozen=True)
class Groups:
    column: str
    monthly: bool
    names: list[str]
    """Each row's."""

    @classmethod
    def from_column(cls, frame: pd.DataFrame, column: str) -> Groups:
        """`column` may end in a date format, as `created:dmy` does."""
        name, _, date_format = column.rpartition(":")
        if date_format not in DATE_FORMATS or not name or find_column(frame, column) is not None:
            name, date_format = column, ""
        cells = [*map(format_cell, get_column(frame, name, "--by"))]
        value_counts = Counter(filter(None, cells))
        months = parse_months(value_counts, name, date_format or None)
        spellings: dict[str, str] = {}
        group_names = {
            value: months.get(value) or spellings.setdefault(normalize_label(value), value)
            for value, _ in value_counts.most_common()
        }
        return cls(name, bool(months), [group_names.get(cell, "") for cell in cells])

    def count(self, answer_indices: np.ndarray, answer_count: int) -> Grouping:
        """`answer_indices` is each row's answer, or -1."""
        group_indices, names = pd.factorize(pd.Series(self.names, dtype=object), sort=True)
        counts = np.zeros((len(names), answer_count + 1), int)
        np.add.at(counts, (group_indices, answer_indices), 1)
        groups = [
            Group(
                name=name,
                rows=int(row.sum()),
                counts=row[:-1].tolist(),
                shares=(row[:-1] / max(row[:-1].sum(), 1)).tolist(),
            )
            for name, row in zip(names, counts, strict=True)
        ]
        groups.sort(key=lambda group: (not group.name, 0 if self.monthly else -group.rows))
        return Grouping(column=self.column, monthly=self.monthly, groups=groups)


def format_cell(cell: Any) -> str:
    if is_blank(cell):
        return ""
    is_integer = isinstance(cell, float) and cell.is_integer()  # integers with a gap are floats
    return str(int(cell)) if is_integer else " ".join(str(cell).split())
