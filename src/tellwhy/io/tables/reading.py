"""Any source of rows as DataFrames."""

import re
import shutil
import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.core import processes
from tellwhy.core.errors import require
from tellwhy.core.files import without_split
from tellwhy.core.progress import note
from tellwhy.core.splits import sample
from tellwhy.io.tables import csv_reader, hub, records, xlsx_reader
from tellwhy.io.tables.columns import find_column, fold
from tellwhy.io.tables.options import Chunks, ReadOptions, Source

type Data = str | Path | pd.DataFrame | Iterable[Any]

READERS = {
    ".csv": csv_reader.read_delimited,
    ".tsv": csv_reader.read_delimited,
    ".txt": csv_reader.read_lines,
    ".xlsx": xlsx_reader.read_workbook,
    ".xlsm": xlsx_reader.read_workbook,
    ".json": records.read_json,
    ".jsonl": records.read_json_lines,
    ".ndjson": records.read_json_lines,
    ".parquet": records.read_parquet,
}
_SUFFIXES = ", ".join(READERS)
_INTEGER = r"0|-?[1-9][0-9]{0,14}"
_NOT_DATA = re.compile(r"(^|/)(\.|~\$|__|(readme|license)\.txt$|dataset_infos?\.json$)", re.I)
_SPLITS = [re.compile(rf"(^|[/_.-])({s})[/_.-]") for s in ("train", "test|validation|val|dev")]


def read(
    data: Data,
    options: ReadOptions | None = None,
    *,
    columns: Collection[str] = (),
    limit: int | None = None,
    seed: int = 0,
    **overrides: Any,
) -> pd.DataFrame:
    """A file, a directory, a Hugging Face dataset, a DataFrame or a list, as a DataFrame.

    `overrides` are fields of `ReadOptions`. `columns` are the names to look for in a header, with
    the text's first, and `limit` draws that many rows. Cells of a CSV file stay text, except in a
    column of integers.
    """
    options = replace(options or ReadOptions(), **overrides)
    chunks = list(_read_source(data, options, columns, 100_000, limit, seed))
    require(any(len(chunk) for chunk in chunks), f"{_describe_source(data)} has no rows.")
    frame = pd.concat(chunks, ignore_index=True)
    is_file = isinstance(data, str | Path)
    for name in frame.columns[frame.dtypes == csv_reader.UNTYPED] if is_file else ():
        filled = frame[name][frame[name] != ""]
        if len(filled) and filled.str.fullmatch(_INTEGER).all():
            frame[name] = filled.astype("int64" if len(filled) == len(frame) else "Int64")
    if limit is not None:
        frame = frame.iloc[sample(len(frame), limit, seed)].reset_index(drop=True)
    return frame


def read_chunks(
    data: Data, options: ReadOptions, columns: Collection[str], chunk_size: int
) -> Chunks:
    """The same rows, at most `size` at a time, so that a file need not fit in memory."""
    is_empty = True
    for frame in _read_source(data, options, columns, chunk_size):
        for start in range(0, len(frame), chunk_size):
            is_empty = False
            yield frame.iloc[start : start + chunk_size].reset_index(drop=True)
    require(not is_empty, f"{_describe_source(data)} has no rows.")


def get_index(data: Data, rows: Sequence[int] | np.ndarray) -> pd.Index:
    """What the user calls these rows: their own index if they gave one, and else the numbers."""
    return data.index[rows] if isinstance(data, pd.Series | pd.DataFrame) else pd.Index(rows)


def resolve_path(source: str | Path) -> Path:
    """The file or directory that holds a source's rows. For a name on the Hub, none exists."""
    return (
        _spool_stream(sys.stdin)[0]
        if source == "-"
        else Path(without_split(source)[0]).expanduser()
    )


def _read_source(
    data: Data,
    options: ReadOptions,
    columns: Collection[str],
    chunk_size: int,
    limit: int | None = None,
    seed: int = 0,
) -> Iterable[pd.DataFrame]:
    expected_columns = list(columns or ("text", "label"))
    if isinstance(data, pd.DataFrame):
        return [data]
    if hasattr(data, "features") and not isinstance(data, pd.Series):
        return hub.read_dataset(data, chunk_size, limit, seed)
    if not isinstance(data, str | Path):
        frame = records.from_python(data, expected_columns)
        # Bare texts go by whatever name the caller looks for.
        return [frame.set_axis(expected_columns[:1], axis=1) if list(frame) == ["text"] else frame]
    (name, split), path = without_split(data), resolve_path(data)
    source = Source(
        path, replace(options, split=split or options.split), expected_columns, chunk_size
    )
    if hub.is_saved_dataset(path) or not (path.exists() or source.suffix in READERS):
        dataset = hub.load_dataset(str(path) if path.exists() else name, source.options)
        return hub.read_dataset(dataset, chunk_size, limit, seed)
    if path.is_dir():
        return _read_directory(source)
    require(not split, f"{path} is one file and has no splits. Leave out :{split}.")
    require(path.exists(), f"There is no file {path}. Check the path.")
    require(
        source.suffix in READERS,
        f"The format of {path} is not known. Its suffix must be one of {_SUFFIXES}.",
    )
    return _read_file(source)


def _read_file(source: Source) -> Chunks:
    with source.explain_errors():
        yield from READERS[source.suffix](source)


def _read_directory(directory: Source) -> Chunks:
    """The rows of all its tables, or a row for each of its .txt files."""
    root, options = directory.path, directory.options
    sources = {p.relative_to(root).as_posix(): replace(directory, path=p) for p in root.rglob("*")}
    files = {
        name: file
        for name, file in sorted(sources.items())
        if file.suffix in READERS and file.path.is_file() and not _NOT_DATA.search(name)
    }
    if options.split or options.subset or all(any(map(split.search, files)) for split in _SPLITS):
        split_paths = hub.find_split_files(root, options)
        files = {name: file for name, file in files.items() if file.path.resolve() in split_paths}
    require(files, f"{root} holds no file whose suffix is one of {_SUFFIXES}.")
    names, is_text_file = [*files], {file.suffix == ".txt" for file in files.values()}
    require(len(is_text_file) == 1, f"{root} mixes tables and .txt files. Move one kind out.")
    note(f"Reading {', '.join(names[:3])}{f' and {len(names) - 3:,} more' * (len(names) > 3)}.")
    if True in is_text_file:
        yield pd.DataFrame(
            {"file": names, directory.expected_columns[0]: [*map(_read_text, files.values())]},
            dtype=object,
        )
        return
    header: list[str] = []
    for file in files.values():
        for frame in _read_file(file):
            header = header or list(frame)
            require(
                sorted(map(fold, frame)) == sorted(map(fold, header)),
                f"{file.path} has the columns {list(frame)}, and {names[0]} has {header}. Give a "
                "directory whose tables all have the same columns, or one file.",
            )
            yield frame[[find_column(frame, name) for name in header]].set_axis(header, axis=1)


def _read_text(source: Source) -> str:
    with source.explain_errors(), source.open() as file:
        return file.read().removesuffix("\n")


@cache
def _spool_stream(stream: Any) -> tuple[Path, TemporaryDirectory[str]]:
    """Standard input as a file, since readers pass over it twice. It is deleted at exit."""
    require(processes.count() == 1, "Several processes cannot share standard input. Give a file.")
    directory = TemporaryDirectory()
    start = stream.buffer.read(64)
    is_json = re.match(rb'(\xef\xbb\xbf)?\s*(\{\s*"|\[\s*[{"])', start)
    path = Path(directory.name, "stdin.json" if is_json else "stdin.txt")
    with path.open("wb") as file:
        file.write(start)
        shutil.copyfileobj(stream.buffer, file)
    return path, directory


def _describe_source(data: Data) -> str:
    return str(data) if isinstance(data, str | Path) and data != "-" else "The data"
