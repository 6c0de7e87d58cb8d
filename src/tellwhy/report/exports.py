"""A table as Markdown or LaTeX, in which the user's text stays text."""

import re

import pandas as pd

from tellwhy.report.tables import format_cell


def format_markdown(table: pd.DataFrame) -> str:
    rows = [table.columns, *_format_cells(table).to_numpy()]
    lines = [[re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", text) for text in row] for row in rows]
    lines.insert(1, ["---"] * len(table.columns))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def format_latex(table: pd.DataFrame) -> str:
    return _format_cells(table).to_latex(index=False, escape=True)


def _format_cells(table: pd.DataFrame) -> pd.DataFrame:
    return table.astype(object).map(
        lambda v: "" if pd.isna(v) else " ".join(format_cell(v).split())
    )
