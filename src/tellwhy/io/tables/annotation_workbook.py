"""A workbook for a person to fill in, with a list of choices in each cell that is theirs."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from tellwhy.core.files import write_atomically
from tellwhy.io.tables import xlsx_rich_text
from tellwhy.io.tables.cells import encodable

_MAX_COLUMN_WIDTH, _MAX_TEXT_LENGTH = (
    90,
    16_000,
)  # a cell holds 32,767 characters, and an emoji counts as two


def write_annotation_workbook(
    frame: pd.DataFrame, path: Path, choices: Mapping[str, Sequence[str]]
) -> None:
    """Each column in `choices` offers its list. The column `text` is wide, and wraps."""
    import xlsxwriter
    from xlsxwriter.utility import xl_range_abs

    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as book:
        sheet, choice_sheet = book.add_worksheet("labels"), book.add_worksheet("answers")
        choice_sheet.hide()
        choice_lists = list(dict.fromkeys(map(tuple, choices.values())))
        for column, options in enumerate(choice_lists):
            for row, option in enumerate(options):
                xlsx_rich_text.write_text(choice_sheet, row, column, encodable(option), None)
        wrapped = {"text_wrap": True, "valign": "top"}
        # As text, so that a choice such as 1-2 does not turn into a date when it is picked.
        input_format = wrapped | {"bg_color": "#FFF8DC", "border": 4, "num_format": "@"}
        for index, (name, cells) in enumerate(frame.items()):
            options = tuple(choices.get(str(name), ()))
            values = [str(value) for value in (*cells.dropna(), *options)]
            width = min(_MAX_COLUMN_WIDTH, 3 + max(map(len, [str(name), *values])))
            sheet.set_column(index, index, width, book.add_format(wrapped))
            sheet.write_string(0, index, str(name), book.add_format({"bold": True}))
            style = book.add_format(input_format) if options else None
            for row, value in enumerate(cells.tolist(), 1):
                if isinstance(value, str):
                    xlsx_rich_text.write_text(
                        sheet, row, index, encodable(value[:_MAX_TEXT_LENGTH]), None
                    )
                else:
                    sheet.write(row, index, value, style)
            if options:
                column = choice_lists.index(options)
                source = f"=answers!{xl_range_abs(0, column, len(options) - 1, column)}"
                validation = {"validate": "list", "source": source}
                sheet.data_validation(1, index, len(frame), index, validation)
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, len(frame), len(frame.columns) - 1)
    with write_atomically(path) as scratch:
        scratch.write_bytes(buffer.getvalue())
