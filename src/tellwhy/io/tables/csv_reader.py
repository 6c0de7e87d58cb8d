"""CSV, TSV and plain text: rows of cells, under a header that may have titles above it."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from operator import eq
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.core.errors import TellwhyError, require
from tellwhy.core.progress import note
from tellwhy.io.tables.cells import is_blank
from tellwhy.io.tables.columns import CODE, fold
from tellwhy.io.tables.options import Chunks, Source

Row = Sequence[Any]
UNTYPED = pd.StringDtype(na_value=np.nan)
"""The dtype of the cells of a delimited file, which has no types of its own."""
_SAMPLE_ROW_COUNT = 50
# A column's name and the cell below it, in exports of Qualtrics and SurveyMonkey
_SUBHEADER = re.compile(
    r".*\|(Response ?ID|Open-Ended Response)|StartDate\|Start Date|Respondent ID\|", re.DOTALL
)
_IMPORT_ID = re.compile(r"""\{['"]ImportId['"]:""")  # the last header row of Qualtrics
_NO_DELIMITER = "\x1f"  # in a file of one column, a comma is part of the text


def read_delimited(source: Source) -> Chunks:
    delimiter, sample = _detect_layout(source)
    rows = _parse_rows(source, delimiter, strict=True, skipinitialspace=_is_spaced(sample[0]))
    return build_frames(source, rows, UNTYPED)


def read_lines(source: Source) -> Chunks:
    """A text on each line, unless the lines are a table. Prose has a space after a comma."""
    sample = _detect_layout(source)[1]
    signs = _count_known_names(sample[0], source), _get_regularity(sample)
    is_table = all(signs) if _is_spaced(sample[0]) else any(signs)
    if is_table or source.options.delimiter or source.options.header_row:
        yield from read_delimited(source)
        return
    with source.open() as file:
        lines = filter(None, map(str.rstrip, file))
        while texts := list(islice(lines, source.chunk_size)):
            yield pd.DataFrame({source.expected_columns[0]: texts}, dtype=object)


def build_frames(source: Source, rows: Iterator[Row], dtype: Any) -> Chunks:
    path, sample = source.path, _read_sample(rows, source)
    start = _find_header(sample, source)
    require(
        sample[start:] and _get_width(sample[start]), f"{path} is empty where its header should be."
    )
    if not source.options.header_row and any(map(_get_width, sample[:start])):
        note(f"The header of {path.name} is row {start + 1}. The rows above it are left out.")
    header = sample[start : _find_data_row(sample, start, source)]
    names = _get_column_names(source, sample[start:])
    padding = ["" if dtype is UNTYPED else None] * len(names)
    # Files that were concatenated repeat their headers.
    header_cells = [[*map(fold, [*row, *padding][: len(names)])] for row in header]
    header_cells[0], data_start = [*map(fold, names)], start + len(header)

    def iter_data_rows() -> Iterator[Row]:
        for number, row in enumerate(chain(sample[data_start:], rows), data_start + 1):
            if len(row) > len(names) and _get_width(row) > len(names):
                raise TellwhyError(
                    f"{path}, row {number}: {len(row)} cells under {len(names)} column names. Put "
                    "quotes around a text that contains the delimiter, or give --delimiter or "
                    "--header-row."
                )
            cells = [*row, *padding][: len(names)]
            is_header = any(
                all(map(eq, map(fold, cells), known, strict=True)) for known in header_cells
            )
            # With one column, an empty cell is a text. A table from a chat ends in a code fence.
            if (
                row
                and row != ["```"]
                and (len(names) == 1 or not (is_header or all(map(is_blank, row))))
            ):
                yield cells

    data_rows = iter_data_rows()
    while chunk := list(islice(data_rows, source.chunk_size)):
        yield pd.DataFrame(chunk, columns=names, dtype=dtype)


def _find_data_row(rows: Sequence[Row], header_index: int, source: Source) -> int:
    """The index of the first data row. Survey tools put more header rows below the names."""
    start = header_index + 1
    if data_row := source.options.data_row:
        require(data_row > start, f"--data-row must be below the header, which is row {start}.")
        return data_row - 1
    below = [(index, row) for index, row in enumerate(rows[start:], start) if any(row)]
    subheaders = [index for index, row in below[:3] if any(_IMPORT_ID.match(str(c)) for c in row)]
    for index, row in below[:1]:
        cells = zip(rows[header_index], row, strict=False)
        if any(_SUBHEADER.fullmatch(f"{name}|{cell or ''}") for name, cell in cells):
            subheaders.append(index)
    if subheaders:
        end = max(subheaders) + 1
        note(f"The header of {source.path.name} ends at row {end}. --data-row overrides that.")
        return end
    # Columns of ids, dates or numbers show whether the first row is of another kind.
    columns = zip(*(row for _, row in below), strict=False) if len(below) > 5 else ()
    first_cells = [column[0] for column in columns if all(map(_is_code, column[1:]))]
    if len(first_cells) > 1 and all(not is_blank(c) and not _is_code(c) for c in first_cells):
        number = below[0][0] + 1
        raise TellwhyError(
            f"{source.path}, row {number} may be a second header: it has {first_cells[0]!r} above "
            f"numbers or dates. Pass --data-row {number + 1} if so, or --data-row {number} if not."
        )
    return start


def _is_code(cell: Any) -> bool:
    return not is_blank(cell) and bool(CODE.fullmatch(str(cell).strip()))


def _parse_rows(source: Source, delimiter: str, strict: bool, **dialect: Any) -> Iterator[Row]:
    csv.field_size_limit(2**31 - 1)
    quoting: Any = csv.QUOTE_NONE if source.options.quotes is False else csv.QUOTE_MINIMAL
    may_be_unquoted = strict and source.options.quotes is None and delimiter == "\t"
    with source.open(newline="") as file:
        reader = csv.reader(file, delimiter=delimiter, strict=strict, quoting=quoting, **dialect)
        start = 1
        try:
            for row in reader:
                if may_be_unquoted and _could_be_rows(row):
                    raise TellwhyError(
                        f"{source.path}, lines {start} to {reader.line_num} could be separate rows "
                        "or one with a quoted cell. Pass --no-quotes for rows, or --quotes for one."
                    )
                yield row
                start = reader.line_num + 1
        except csv.Error as error:
            raise TellwhyError(
                f"{source.path}, line {start}: a quote is not closed where its cell ends ({error})."
                " Close it, or pass --no-quotes if quotes in this file are ordinary characters."
            ) from error


def _could_be_rows(row: Row) -> bool:
    """Many programs write TSV without quoting, so a text may simply start with a quote."""
    tabs = [line.count("\t") for line in "\t".join(row).split("\n")]
    return len(row) > 1 and len(tabs) > 1 and set(tabs) == {len(row) - 1}


def _detect_layout(source: Source) -> tuple[str, list[Row]]:
    """The delimiter that makes the best table, and that table's header and first rows."""
    candidates = ",;\t|" if source.suffix == ".csv" else "\t,;|"
    samples = {}
    for delimiter in (source.options.delimiter or _NO_DELIMITER + candidates).replace("\\t", "\t"):
        rows = _read_sample(_parse_rows(source, delimiter, strict=False), source)
        samples[delimiter] = [
            row for row in rows[_find_header(rows, source) :] if _get_width(row)
        ] or [[]]
    best = max(
        samples,
        key=lambda delimiter: (
            _count_known_names(samples[delimiter][0], source),
            _get_regularity(samples[delimiter]),
        ),
    )
    return best, samples[best]


def _find_header(rows: Sequence[Row], source: Source) -> int:
    """The first row that is not a title. A title is narrower than the table, or set apart."""
    if source.options.header_row:
        return source.options.header_row - 1
    widths = [_get_width(row) for row in rows]
    for number, row in enumerate(rows):
        width_above = max(widths[:number], default=0)
        follows_title = width_above == 1 and not widths[number - 1] and number < 5
        if width_above and any(str(cell)[:1].isdigit() for cell in row):
            continue  # an id or a date: this row is data, whatever else it says
        # One cell that says "text" may be data, unless no row above could be the header.
        if _count_known_names(row, source) >= (
            1 if width_above < widths[number] or follows_title else 2
        ):
            return number
    min_width = min(2, mode([*filter(None, widths), 0]))
    return next((number for number, width in enumerate(widths) if width >= min_width), 0)


def _get_column_names(source: Source, sample: Sequence[Row]) -> list[str]:
    cells = [
        "" if cell is None else str(cell) for cell in sample[0][: max(map(_get_width, sample))]
    ]
    names = [
        f"Unnamed: {index}" if not cell and "" in cells[:index] else cell
        for index, cell in enumerate(cells)
    ]
    duplicates = [name for name, count in Counter(names).items() if count > 1]
    require(
        not duplicates,
        f"{source.path} has more than one column {duplicates[:1]}. Rename one of them.",
    )
    return names


def _read_sample(rows: Iterator[Row], source: Source) -> list[Row]:
    return list(
        islice(
            rows, (source.options.data_row or source.options.header_row or 0) + _SAMPLE_ROW_COUNT
        )
    )


def _get_width(row: Row) -> int:
    """The number of cells up to the last that is filled."""
    return max((index for index, cell in enumerate(row, 1) if not is_blank(cell)), default=0)


def _count_known_names(row: Row, source: Source) -> int:
    return len(
        {fold(cell) for cell in row} & {fold(name) for name in source.expected_columns if name}
    )


def _get_regularity(sample: list[Row]) -> float:
    """The share of rows that are as wide as the header, or 0 if they make no table."""
    share = sum(len(row) == len(sample[0]) for row in sample) / len(sample)
    return share if len(sample[0]) > 1 and share > 0.5 else 0


def _is_spaced(header: Row) -> bool:
    return len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
