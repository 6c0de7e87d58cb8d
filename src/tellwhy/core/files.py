"""Digests, JSON, and atomic writes."""

import dataclasses
import json
import math
import os
import re
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs
import xxhash

from tellwhy.core.errors import require


def cache_home() -> Path:
    return Path(os.environ.get("TELLWHY_CACHE") or platformdirs.user_cache_dir("tellwhy"))


def jsonable(value: Any) -> Any:
    """`value` as strict JSON holds it: arrays become lists, and NaN becomes null."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if hasattr(value, "tolist"):
        return jsonable(value.tolist())
    if dataclasses.is_dataclass(value):
        return {f.name: jsonable(getattr(value, f.name)) for f in dataclasses.fields(value)}
    return str(value)


def digest(*values: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(jsonable(values)).encode())


def file_digest(path: Path) -> str:
    hasher = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            hasher.update(block)
    return hasher.hexdigest()


def check_output_is_not_input(outputs: Sequence[Path], inputs: Sequence[Any]) -> None:
    """Refuses to write over an input, or over a file in a directory that is one.

    Inputs that are not paths are ignored.
    """
    if not (existing := [out for out in outputs if out.exists()]):
        return
    for source in inputs:
        for status in _stat_source(source) if isinstance(source, str | Path) else ():
            for out in existing:
                require(
                    not os.path.samestat(status, out.stat()),
                    f"{out} is one of this command's inputs. Choose another --out.",
                )


def without_split(source: str | Path) -> tuple[str, str | None]:
    """NAME and SPLIT of NAME:SPLIT. A path that exists may have a colon of its own."""
    match = re.fullmatch(r"(.+?):(\w[^/\\]*)", str(source))
    if not match or Path(source).expanduser().exists():
        return str(source), None
    return match[1], match[2]


def _stat_source(source: str | Path) -> Iterator[os.stat_result]:
    if source == "-":
        with suppress(OSError):
            yield os.fstat(sys.stdin.fileno())
    elif (path := Path(without_split(source)[0]).expanduser()).exists():
        yield from (file.stat() for file in (path, *path.rglob("*")) if file.exists())


@contextmanager
def write_atomically(path: Path, within: Path | None = None) -> Iterator[Path]:
    """Yields a temporary path, which replaces `path` once the block has succeeded."""
    path = path.expanduser()
    temporary_path = (within or path.parent) / f".{path.name}.{uuid.uuid4().hex[:8]}.tmp"
    temporary_path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        if error.errno and not error.filename:  # a failed write() names no file
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(jsonable(value), indent=indent) + "\n")
