"""JSON, JSON Lines and Parquet: rows that carry their own names."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import pandas as pd

from tellwhy.core.errors import TellwhyError, require
from tellwhy.io.tables.cells import parse_json
from tellwhy.io.tables.columns import fold
from tellwhy.io.tables.options import Chunks, Source


def read_json_lines(source: Source) -> Chunks:
    # A first pass finds a bad line before any work is done, and gives all chunks the same columns.
    columns = _map_keys_to_columns(_parse_lines(source))
    rows = _parse_lines(source)
    while chunk := list(islice(rows, source.chunk_size)):
        yield _build_frame(chunk, columns)


def read_json(source: Source) -> Chunks:
    try:
        with source.open() as file:
            return iter([from_python(parse_json(file.read()), source.expected_columns)])
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
    return read_json_lines(source)  # datasets and pandas both save it under this suffix


def from_python(content: Any, expected_columns: Sequence[str]) -> pd.DataFrame:
    """A list of texts or of rows, a dictionary of columns, or one row. Values keep their types."""
    if (frame := _from_pandas_json(content, expected_columns)) is not None:
        return frame
    if isinstance(content, dict):
        columns = {k: list(v) for k, v in content.items() if pd.api.types.is_list_like(v)}
        tables = [rows for rows in columns.values() if rows and isinstance(rows[0], dict)]
        lengths = [len(column) for column in columns.values()]
        if len(tables) == 1 and lengths.count(len(tables[0])) == 1 and "text" not in content:
            content = tables[0]  # rows in a wrapper, as in {"count": 2, "data": [...]}
        elif len(columns) < len(content):
            content = [content]
        else:
            require(len(set(lengths)) < 2, f"The columns differ in length: {sorted(set(lengths))}.")
            return pd.DataFrame(columns, dtype=object)
    require(pd.api.types.is_list_like(content), "The data must be a list of texts or of rows.")
    rows = [row if isinstance(row, dict) else _wrap_text(row) for row in content]
    return _build_frame(rows, _map_keys_to_columns(rows))


def read_parquet(source: Source) -> Chunks:
    from pyarrow import parquet

    with parquet.ParquetFile(source.path) as file:
        metadata = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = metadata.get("info", {}).get("features", {})
        names = {name: feature["names"] for name, feature in features.items() if "names" in feature}
        # pandas stores an index of evenly spaced integers in the metadata alone.
        levels = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        stored = next((level for level in levels if isinstance(level, dict)), {})
        ids = range(stored.get("start", 0), stored.get("stop", 0), stored.get("step", 1))
        is_data = len(ids) == file.metadata.num_rows and (
            stored.get("name") or ids != range(len(ids))
        )
        for batch in file.iter_batches(source.chunk_size):
            frame = from_arrow(batch, names)
            if is_data:
                _insert_index(frame, ids[: len(frame)], stored["name"])
                ids = ids[len(frame) :]
            yield frame


def from_arrow(batch: Any, class_names: dict[str, list[str]]) -> pd.DataFrame:
    # Arrow's own types keep an integer column with gaps from turning into floats.
    frame = batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
    frame.attrs = {"class_names": class_names}
    if "__index_level_0__" in frame:  # an index without a name
        _insert_index(frame, frame.pop("__index_level_0__"))
    return frame


def _insert_index(frame: pd.DataFrame, ids: Any, name: str | None = None) -> None:
    name = name or ("level_0" if "index" in frame else "index")  # as reset_index names it
    if name not in frame:
        frame.insert(0, name, ids)


def _from_pandas_json(content: Any, expected_columns: Sequence[str]) -> pd.DataFrame | None:
    """What pandas saved with orient="table", "split", "index" or "columns", with its index."""

    def has_row_keys(mapping: dict[Any, Any]) -> bool:
        return all(str(key).isdecimal() for key in mapping)

    def has_column_keys(mapping: dict[Any, Any]) -> bool:
        return fold(expected_columns[0]) in map(fold, mapping)

    match content:
        case {"schema": {"fields": _}, "data": [*rows]}:
            ids = []
        case {"columns": [*names], "data": [[*_], *_] as cells}:
            require(
                len(set(map(str, names))) == len(names)
                and all(isinstance(row, list) and len(row) == len(names) for row in cells),
                '"columns" must hold different names, and each row of "data" a value for each.',
            )
            rows = [dict(zip(map(str, names), row, strict=True)) for row in cells]
            ids = content.get("index", [])
        case dict() if content and all(isinstance(value, dict) for value in content.values()):
            ids, rows = list(content), list(content.values())
            if has_row_keys(rows[0]) or not (has_row_keys(content) or has_column_keys(rows[0])):
                ids = list(dict.fromkeys(key for column in rows for key in column))
                rows = [{name: column.get(key) for name, column in content.items()} for key in ids]
        case _:
            return None
    frame = from_python(rows, expected_columns)
    if len(ids) == len(frame) and [*map(str, ids)] != [*map(str, range(len(ids)))]:
        _insert_index(frame, ids)
    return frame


def _map_keys_to_columns(rows: Iterable[dict[Any, Any]]) -> dict[Any, Any]:
    """The column of each key. `Text` joins `text`, unless some row has both."""
    key_sets = dict.fromkeys(map(tuple, rows))
    colliding = {name for keys in key_sets for name, n in Counter(map(fold, keys)).items() if n > 1}
    first_spellings: dict[str, Any] = {}
    keys = (key for keys in key_sets for key in keys)
    return {
        key: key if fold(key) in colliding else first_spellings.setdefault(fold(key), key)
        for key in keys
    }


def _build_frame(rows: list[dict[Any, Any]], columns: dict[Any, Any]) -> pd.DataFrame:
    renamed = [{columns[key]: value for key, value in row.items()} for row in rows]
    return pd.DataFrame(renamed, columns=list(dict.fromkeys(columns.values())), dtype=object)


def _parse_lines(source: Source) -> Iterator[dict[str, Any]]:
    with source.open() as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                try:
                    row = parse_json(line)
                except json.JSONDecodeError as error:
                    raise TellwhyError(
                        f"{source.path}, line {number}: not JSON ({error.msg}). Each line must "
                        "hold one whole row; a file that is one JSON list takes the suffix .json."
                    ) from error
                yield row if isinstance(row, dict) else _wrap_text(row)


def _wrap_text(value: Any) -> dict[str, Any]:
    require(
        pd.api.types.is_scalar(value),
        f"A row must be a text, or have named columns, and {str(value)[:40]} is neither.",
    )
    return {"text": value}
