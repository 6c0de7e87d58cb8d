"""DataFrames to a file whose suffix names the format. Text stays text."""

import csv
import datetime
import io
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from operator import add
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from tellwhy.core.errors import TellwhyError, first_line, require
from tellwhy.core.files import write_atomically
from tellwhy.core.progress import note
from tellwhy.io.tables import xlsx_rich_text
from tellwhy.io.tables.cells import ExactNumber, as_json, encodable, is_missing, shift_spans
from tellwhy.io.tables.columns import find_column, fold, get_text_column

Frames = Iterable[pd.DataFrame]

_FORMULA = re.compile(r"\s*(=|[-+](?![\d.,]*([eE][-+]?\d+)?%?\s*$)|@.*[(|])", re.DOTALL)
_OFFSETS = re.compile(r"(.*_)?(highlight|spans)")
_FORMULA_NOTE = "got a leading apostrophe, so that a spreadsheet does not run it as a formula"
_SURROGATE_NOTE = "held half of a cut emoji, which is written as U+FFFD"
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_575, 16_384, 32_767
_TIME_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}


def write(
    frames: pd.DataFrame | Frames,
    path: str | Path,
    within: Path | None = None,
    *,
    text: str | None = None,
    highlights: Sequence[str] | None = None,
) -> None:
    """Writes one frame, or a stream of them. The file grows in `within`, and appears when whole.

    `text` is the column that offsets refer to. By default it is the one that a run answered.
    In a workbook, the spans in the columns `highlights` are marked in it: by default, a run's own.
    """
    path = check_writable(path)
    suffix, change_counts = path.suffix.lower(), Counter[str]()

    def prepare_frames() -> Iterator[pd.DataFrame]:
        row_count = 0
        for frame in map(
            _move_index_to_columns, [frames] if isinstance(frames, pd.DataFrame) else frames
        ):
            text_column = text or frame.attrs.get("text", "text")
            check_fits(frame, path, row_count)
            row_count += len(frame)
            escape = escape_formula if suffix in (".csv", ".tsv") else encodable
            frame = (
                frame
                if "json" in suffix
                else _escape_cells(frame, escape, text_column, change_counts)
            )
            yield _attach_highlights(frame, text_column, highlights) if suffix == ".xlsx" else frame

    try:
        with write_atomically(path, within) as temporary_path:
            WRITERS[suffix](prepare_frames(), temporary_path)
    except OSError as error:
        raise TellwhyError(
            f"{path} could not be written ({first_line(error)}). Check that the disk has room and "
            "that the file is not open in another program, or choose another --out."
        ) from error
    for description, count in change_counts.items():
        note(f"In {path.name}, the text of {count:,} cell{'s' * (count > 1)} {description}.")


def check_writable(path: str | Path) -> Path:
    path = Path(path).expanduser()
    require(
        path.suffix.lower() in WRITERS and not path.is_dir(),
        f"{path} must be a file whose suffix names a format: {', '.join(WRITERS)}.",
    )
    return path


def check_fits(frame: pd.DataFrame, path: str | Path, rows_before: int = 0) -> None:
    """Refuses a table that the format cannot hold. `rows_before` is for a chunk of a stream."""
    if check_writable(path).suffix.lower() != ".xlsx":
        return
    fix = "Write a .csv or .jsonl file."
    require(
        rows_before + len(frame) <= _SHEET_ROWS and len(frame.columns) <= _SHEET_COLUMNS,
        f"An xlsx sheet holds {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns at most. {fix}",
    )
    for name, column in frame.items():
        for row, value in enumerate(map(_flatten, column.tolist()), rows_before + 1):
            # Excel counts an emoji as two characters.
            if len(str(value).encode("utf-16-le", "replace")) > 2 * _CELL_CHARACTERS:
                raise TellwhyError(
                    f"Row {row:,} of the column {name!r} is too long for an xlsx cell, which "
                    f"holds {_CELL_CHARACTERS:,} characters. {fix}"
                )


def _move_index_to_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """An index that has a name, or that holds strings, is the user's data too."""
    if frame.index.inferred_type == "string" and not frame.index.name:
        frame = frame.rename_axis("index")
    named = [name for name in frame.index.names if name and name not in frame.columns]
    repeated = frame.columns[frame.columns.duplicated()].tolist()
    require(not repeated, f"There is more than one column {repeated[:1]}. Rename one of them.")
    return frame.reset_index(named) if named else frame


def escape_formula(text: str) -> str:
    return encodable(f"'{text}" if _FORMULA.match(text) else text)


def _escape_cells(
    frame: pd.DataFrame, escape: Callable[[str], str], text: str, change_counts: Counter[str]
) -> pd.DataFrame:
    """A copy with `change` applied to each text, and with offsets that count an apostrophe."""
    frame, prefixed_rows = frame.copy(deep=False), dict[Any, set[int]]()
    for name in frame.columns:
        old = frame[name].tolist()
        new = [escape(cell) if isinstance(cell, str) else cell for cell in old]
        if rows := [n for n, cell in enumerate(old) if isinstance(cell, str) and cell != new[n]]:
            frame[name] = pd.Series(new, frame.index, object)
            prefixed_rows[name] = {row for row in rows if len(new[row]) > len(old[row])}
            change_counts.update(
                _FORMULA_NOTE if row in prefixed_rows[name] else _SURROGATE_NOTE for row in rows
            )
    offsets = [name for name in frame.columns if _OFFSETS.fullmatch(fold(name))]
    if any(prefixed_rows.values()) and any(
        shift_spans(c) is not c for name in offsets for c in frame[name]
    ):
        texts = get_text_column(frame, text, "text=")
        shifted_rows = prefixed_rows.get(texts.name, set())
        for name in offsets:
            spans = [
                shift_spans(c) if n in shifted_rows else c
                for n, c in enumerate(frame[name].tolist())
            ]
            frame[name] = pd.Series(spans, frame.index, object)
    return frame.rename(columns=lambda name: escape(str(name)))


def _attach_highlights(
    frame: pd.DataFrame, text: str, highlights: Sequence[str] | None
) -> pd.DataFrame:
    # The user may have dropped some of a run's columns, or its texts.
    added = frame.attrs.get("added", ())
    default_names = [name for name in added if name.endswith("highlight") and name in frame]
    names = (
        default_names
        if highlights is None
        else [highlights]
        if isinstance(highlights, str)
        else highlights
    )
    column = names and find_column(frame, text)
    require(
        not highlights or {column, *names} <= set(frame),
        f"text= and highlights= must name columns of the table: {', '.join(frame)}.",
    )
    return xlsx_rich_text.attach_highlights(frame, str(column), names) if column else frame


def _iter_rows(frames: Frames) -> Iterator[tuple[Any, ...]]:
    """The column names, and then each row, as Python values."""
    for number, frame in enumerate(frames):
        if number == 0:
            yield tuple(map(str, frame.columns))
        yield from zip(*(column.tolist() for _, column in frame.items()), strict=True)


def _flatten(value: Any) -> Any:
    """One cell's worth: None for a gap, and JSON for a list."""
    if isinstance(value, str | int):
        return value
    if pd.api.types.is_scalar(value):
        return None if is_missing(value) else value
    return as_json(value).encode(errors="backslashreplace").decode()


def _write_delimited(frames: Frames, path: Path, delimiter: str) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(
            map(_flatten, row) for row in _iter_rows(frames)
        )


def _write_json(frames: Frames, path: Path, opening: str, between: str, closing: str) -> None:
    rows = _iter_rows(frames)
    keys = [f"{as_json(name)}: " for name in next(rows, ())]
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(opening)
        for number, row in enumerate(rows):
            pairs = ", ".join(map(add, keys, map(as_json, row), strict=True))
            file.write(f"{between if number else ''}{{{pairs}}}")
        file.write(closing)


def _write_parquet(frames: Frames, path: Path) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    def to_array(column: pd.Series) -> Any:
        """A column has one type, so one whose values fit no type exactly is written as text."""
        with suppress(ValueError, TypeError, NotImplementedError, OverflowError):
            array = pa.array(column, from_pandas=True)
            if "struct<>" not in str(array.type) and _is_lossless(array, column):
                return array
        return pa.array([v if v is None else str(v) for v in map(_flatten, column.tolist())], "str")

    table = pd.concat(list(frames) or [pd.DataFrame()])
    parquet.write_table(pa.table({name: to_array(column) for name, column in table.items()}), path)


def _is_lossless(array: Any, column: pd.Series) -> bool:
    """Arrow rounds numbers, fills in missing keys and converts times to give them one type."""
    if column.dtype != object or not re.search("double|struct|date|time", str(array.type)):
        return True
    parse_exactly = partial(json.loads, parse_float=Decimal)
    return parse_exactly(as_json(array.to_pylist())) == parse_exactly(as_json(column.tolist()))


def _write_workbook(frames: Frames, path: Path) -> None:
    import xlsxwriter

    # Zipped in memory: a zip file that meets a full disk cannot be closed without a traceback.
    buffer = io.BytesIO()
    with TemporaryDirectory(ignore_cleanup_errors=True) as temporary_path:
        options = {"constant_memory": True, "tmpdir": temporary_path, "use_zip64": True}
        book = xlsxwriter.Workbook(buffer, options)
        styles = {
            cls: book.add_format({"num_format": number_format})
            for cls, number_format in _TIME_FORMATS.items()
        }
        sheet, highlight_format = (
            xlsx_rich_text.add_sheet(book),
            book.add_format(xlsx_rich_text.HIGHLIGHT_STYLE),
        )
        for number, row in enumerate(_iter_rows(frames)):
            for index, value in enumerate(map(_flatten, row)):
                if _is_xlsx_value(value):
                    style = next((styles[cls] for cls in styles if isinstance(value, cls)), None)
                    sheet.write(number, index, value, style)
                else:
                    text = value if isinstance(value, str) else str(value)
                    xlsx_rich_text.write_text(sheet, number, index, text, highlight_format)
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise OSError(error) from error
    path.write_bytes(buffer.getvalue())


def _is_xlsx_value(value: Any) -> bool:
    """Whether a spreadsheet holds it: it rounds long numbers, and has no early dates or zones."""
    if isinstance(value, int):
        return abs(value) < 10**15
    if isinstance(value, ExactNumber):
        return Decimal(value.spelling) == Decimal(f"{value:.15g}")
    if isinstance(value, float):
        return math.isfinite(value)
    early = getattr(value, "year", 1901) <= 1900
    return value is None or (
        isinstance(value, tuple(_TIME_FORMATS)) and not (early or getattr(value, "tzinfo", None))
    )


WRITERS: dict[str, Callable[[Frames, Path], None]] = {
    ".csv": partial(_write_delimited, delimiter=","),
    ".tsv": partial(_write_delimited, delimiter="\t"),
    ".xlsx": _write_workbook,
    ".json": partial(_write_json, opening="[\n", between=",\n", closing="\n]\n"),
    ".jsonl": partial(_write_json, opening="", between="\n", closing="\n"),
    ".parquet": _write_parquet,
}
