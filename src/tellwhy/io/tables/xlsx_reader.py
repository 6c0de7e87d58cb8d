"""A sheet of an Excel workbook, as a person sees it."""

import datetime
import re
from collections.abc import Iterator
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import iterparse

from tellwhy.core.errors import require
from tellwhy.core.progress import note
from tellwhy.io.tables.csv_reader import build_frames
from tellwhy.io.tables.options import Chunks, Source

_DIGIT_MASK = re.compile(r"00[0 -]*0|00")  # such as 00000 for a zip code
_HIDDEN_ROW = re.compile(rb'<(?:\w+:)?row\s[^>]*\bhidden="(?:1|true)"')


def read_workbook(source: Source) -> Chunks:
    from openpyxl.cell.read_only import EMPTY_CELL
    from openpyxl.utils.escape import unescape

    path, book = source.path, _open_workbook(source.path, data_only=True)
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    sheet_names = [sheet.title for sheet in visible if any(_iter_rows(sheet))] or book.sheetnames[
        :1
    ]
    name = source.options.sheet or sheet_names[0]
    require(name in book, f"{path} has no sheet {name!r}. Give --sheet one of {sheet_names}.")
    if not source.options.sheet and sheet_names[1:]:
        note(f"Reading the sheet {name!r} of {path.name}. --sheet picks one of {sheet_names[1:]}.")
    with book[name]._get_source() as file:  # in read-only mode, openpyxl does not tell
        if hidden_count := len(_HIDDEN_ROW.findall(file.read())):
            note(f"{path.name} has {hidden_count:,} hidden or filtered rows, which are read too.")

    @cache
    def find_formula_cells() -> set[str]:
        rows = _iter_rows(_open_workbook(path, data_only=False)[name])
        return {cell.coordinate for row in rows for cell in row if cell.data_type == "f"}

    def get_value(cell: Any) -> Any:
        if cell.value is None and cell is not EMPTY_CELL and cell.data_type == "n":
            require(
                cell.coordinate not in find_formula_cells(),
                f"{path}, cell {cell.coordinate}: the formula has no stored result. Open the "
                "file in a spreadsheet program and save it, which computes the results.",
            )
        return unescape(cell.value) if isinstance(cell.value, str) else _apply_number_format(cell)

    return build_frames(
        source, ([*map(get_value, row)] for row in _iter_rows(book[name])), "object"
    )


def _open_workbook(path: Path, data_only: bool) -> Any:
    from openpyxl.cell.text import Text
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.xml.constants import SHARED_STRINGS

    class Reader(ExcelReader):
        def read_strings(self) -> None:
            """openpyxl's own drops the mark that keeps a typed _x0041_ from meaning A."""
            if part := self.package.find(SHARED_STRINGS):
                with self.archive.open(part.PartName[1:]) as file:
                    nodes = (node for _, node in iterparse(file) if node.tag.endswith("}si"))
                    self.shared_strings = [Text.from_tree(node).content for node in nodes]

    reader = Reader(BytesIO(path.read_bytes()), read_only=True, data_only=data_only)
    reader.read()
    return reader.wb


def _iter_rows(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # some programs record a wrong size, which would drop rows
    return iter(sheet.iter_rows())


def _apply_number_format(cell: Any) -> Any:
    """A date has no time of day, and a code has its leading zeros, if the sheet shows them so."""
    value = cell.value
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value if "h" in cell.number_format.lower() else value.date()
    if type(value) is int and value >= 0:
        mask = re.sub(r'[\\"]', "", cell.number_format)
        if _DIGIT_MASK.fullmatch(mask) and len(str(value)) <= mask.count("0"):
            return mask.replace("0", "{}").format(*str(value).zfill(mask.count("0")))
    return value
