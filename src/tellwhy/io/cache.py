"""The entries of the disk cache of hidden states, which several commands may share."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

from tellwhy.core.errors import TellwhyError
from tellwhy.core.files import cache_home, digest, write_json

STATES, JOURNAL = "states.f32", "journal.json"


def entries() -> Path:
    return cache_home() / "states"


def lock_of(key: str) -> FileLock:
    return FileLock(entries() / f"{key}.lock")


def load_or_compute(key: Any, compute: Callable[[], Any]) -> Any:
    """A small fact about a model, as JSON. It is computed anew if it cannot be kept."""
    path = cache_home() / "models" / f"{digest(key)}.json"
    with suppress(OSError, ValueError):
        return json.loads(path.read_bytes())
    value = compute()
    with suppress(OSError, TellwhyError):
        write_json(path, value)
    return value


@contextmanager
def writing_in(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TellwhyError(
            f"Hidden states cannot be written in {directory} ({error.strerror or error}). Set "
            "TELLWHY_CACHE to a writable directory with free space, or run `tellwhy cache clear`."
        ) from error


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    """A file without a name, which goes when the process does, however that ends."""
    directory = entries()  # if it can be written, because /tmp is often memory
    try:
        directory.mkdir(parents=True, exist_ok=True, mode=0o700)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        directory = Path(tempfile.gettempdir())
    with writing_in(directory), tempfile.TemporaryFile(dir=directory) as file:
        yield file


def list_cache() -> list[dict[str, Any]]:
    """The entries, the newest first."""
    cached = []
    for states in entries().glob(f"*/{STATES}"):
        description: dict[str, Any] = {}
        with suppress(OSError, ValueError, KeyError, TypeError):
            description |= json.loads(states.with_name(JOURNAL).read_bytes())["about"]
        with suppress(OSError):
            status = states.stat()
            cached.append(
                {"key": states.parent.name, "bytes": status.st_size, "written": status.st_mtime}
                | {name: description.get(name) for name in ("model", "rows", "template")}
            )
    return sorted(cached, key=lambda entry: -entry["written"])


def clear_cache(keys: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Removes the entries whose key starts with one of `keys`, or all, but none being written."""
    removed = []
    for entry in list_cache():
        if not keys or entry["key"].startswith(tuple(keys)):
            with suppress(Timeout), lock_of(entry["key"]).acquire(timeout=0):
                shutil.rmtree(entries() / entry["key"])
                removed.append(entry)
    return removed
