"""States in a mapped file, written shard by shard: a cache entry, or a scratch file."""

import json
import mmap
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
import xxhash
from filelock import Timeout
from torch import Tensor

from tellwhy.core.files import digest, write_json
from tellwhy.core.progress import note
from tellwhy.io import cache

# Linux would otherwise refuse a private mapping larger than memory.
_NO_RESERVE = mmap.MAP_NORESERVE if sys.platform == "linux" else 0


class Store:
    """A table of float32 records, and a journal of the shards that are complete.

    `shards` has the indices of each shard's records.
    """

    def __init__(self, file: IO[bytes], shards: Sequence[np.ndarray], journal: Path | None) -> None:
        self._file, self._shards, self._journal = file, shards, journal
        self.metadata: dict[str, Any] = {}
        self._digests: dict[str, str] = {}
        if journal is not None:
            with suppress(OSError, ValueError, KeyError, TypeError):
                saved = json.loads(journal.read_bytes())
                if saved["digest"] == digest(saved["about"]):
                    self.metadata, self._digests = saved["about"], dict(saved["shards"])

    def whole_shards(self) -> list[int]:
        """Those whose bytes are still what was written."""
        return [
            index
            for index in range(len(self._shards))
            if str(index) in self._digests
            and self._digests[str(index)] == xxhash.xxh3_64_hexdigest(self.get(index).data)
        ]

    def get(self, shard: int) -> np.ndarray:
        records = np.zeros((len(self._shards[shard]), self.metadata["record"]), np.float32)
        for run in self._seek_runs(shard, records):
            self._file.readinto(run)  # type: ignore[attr-defined]
        return records

    def put(self, shard: int, records: np.ndarray, metadata: dict[str, Any]) -> None:
        # Plain writes, because through a mapping a full disk would kill the process.
        for run in self._seek_runs(shard, records):
            self._file.write(run.data)
        self._file.flush()
        self.metadata = metadata = metadata | {"record": records.shape[1]}
        if self._journal is not None:
            self._digests[str(shard)] = xxhash.xxh3_64_hexdigest(records.data)
            saved = {"about": metadata, "digest": digest(metadata), "shards": self._digests}
            write_json(self._journal, saved)

    def _seek_runs(self, shard: int, records: np.ndarray) -> Iterator[np.ndarray]:
        """Yields each run of consecutive records, with the file at its position."""
        indices = self._shards[shard]
        starts = np.flatnonzero(np.diff(indices) != 1) + 1
        for index, run in zip(indices[np.r_[0, starts]], np.split(records, starts), strict=True):
            self._file.seek(int(index) * records[0].nbytes)
            yield run

    def map_records(self) -> tuple[Tensor, Callable[[], None]]:
        """[record, value], and a function that unloads its pages. No change reaches the file."""
        record_count = sum(map(len, self._shards))
        size = 4 * record_count * self.metadata["record"]
        if sys.platform == "win32":
            memory = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_COPY)
        else:
            memory = mmap.mmap(self._file.fileno(), size, mmap.MAP_PRIVATE | _NO_RESERVE)

        def release_pages() -> None:
            if sys.platform == "linux":
                memory.madvise(mmap.MADV_DONTNEED)

        return torch.frombuffer(memory, dtype=torch.float32).view(record_count, -1), release_pages


@contextmanager
def opened(key: str | None, shards: Sequence[np.ndarray]) -> Iterator[Store]:
    """The cache entry `key`, locked against other commands, or a scratch file for no key."""
    if key is None:
        with cache.scratch_file() as file:
            yield Store(file, shards, None)
        return
    with cache.writing_in(cache.entries()), _locked(key):
        directory = cache.entries() / key
        directory.mkdir(exist_ok=True)
        (directory / cache.STATES).touch()
        with (directory / cache.STATES).open("r+b") as file:
            yield Store(file, shards, directory / cache.JOURNAL)


@contextmanager
def _locked(key: str) -> Iterator[None]:
    cache.entries().mkdir(parents=True, exist_ok=True, mode=0o700)
    lock = cache.lock_of(key)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        note("Waiting for another command that is extracting the same states.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
