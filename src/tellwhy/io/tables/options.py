"""What a reader is given: a file, and the options that settle what it leaves ambiguous."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from zipfile import BadZipFile

import pandas as pd

from tellwhy.core.errors import TellwhyError, first_line, require
from tellwhy.core.settings import Settings

type Chunks = Iterator[pd.DataFrame]
_PARSE_ERRORS = (ValueError, LookupError, SyntaxError, EOFError, OSError, BadZipFile, zlib.error)


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Settings):
    encoding: str = "utf-8"
    """The text encoding of a CSV, TSV, JSON or text file, such as cp1252 or utf-16."""
    delimiter: str | None = None
    """What separates cells. By default the header shows it."""
    quotes: bool | None = None
    """Whether a double quote at the start of a cell encloses it. By default it does."""
    header_row: int | None = None
    """The row of the column names, counted from 1. By default titles above it are passed over."""
    data_row: int | None = None
    """The first row of data, counted from 1. By default a survey's extra headers are skipped."""
    sheet: str | None = None
    """The sheet of a workbook. By default the first that is visible and not empty."""
    split: str | None = None
    """The split of a Hugging Face dataset; NAME:SPLIT does the same. By default train."""
    subset: str | None = None
    """The configuration of a Hugging Face dataset, such as rte for super_glue."""
    missing: tuple[str, ...] | None = None
    """Labels that mean "no label", such as NA. An empty cell always does."""
    label_names: tuple[str, ...] | None = None
    """What the labels 0, 1 and so on stand for, in that order."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("header_row", "data_row")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise TellwhyError(f"There is no --encoding {self.encoding}. Try cp1252.") from None
        require(
            self.delimiter in (None, "\\t") or len(self.delimiter or "") == 1,
            f"--delimiter must be one character, not {self.delimiter!r}.",
        )


@dataclass(frozen=True)
class Source:
    path: Path
    options: ReadOptions
    expected_columns: list[str]
    """The names to look for in a header, with the text's first."""
    chunk_size: int
    """Rows in a chunk."""

    @property
    def suffix(self) -> str:
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    def open(self, newline: str | None = None) -> IO[str]:
        is_utf8 = codecs.lookup(self.options.encoding).name == "utf-8"
        encoding = "utf-8-sig" if is_utf8 else self.options.encoding
        opener = gzip.open if self.path.suffix.lower() == ".gz" else open
        return opener(self.path, "rt", encoding=encoding, newline=newline)

    @contextmanager
    def explain_errors(self) -> Iterator[None]:
        try:
            yield
        except TellwhyError:
            raise
        except UnicodeError as error:
            raise TellwhyError(
                f"{self.path} is not {self.options.encoding} text. Save it as UTF-8, or name its "
                "encoding: --encoding cp1252 for Excel's CSV on Windows, --encoding utf-16 for "
                "Unicode text."
            ) from error
        except _PARSE_ERRORS as error:
            raise TellwhyError(
                f"{self.path} could not be read as {self.path.suffix} ({first_line(error)}). Check "
                "that it is whole, and that its suffix names its format."
            ) from error
