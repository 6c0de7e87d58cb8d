"""The LLM's replies on disk, so that no request is paid for twice."""

import json
import sqlite3
import threading
from pathlib import Path
from typing import Any

from tellwhy.core.errors import TellwhyError
from tellwhy.core.files import cache_home


def get_cache_path() -> Path:
    return cache_home() / "llm" / "replies.sqlite"


class ReplyCache:
    """JSON values by key. A write is committed at once. Threads and processes may share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        path = get_cache_path()
        try:
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)  # replies quote the texts
            self._database = sqlite3.connect(
                path, timeout=60, check_same_thread=False, autocommit=True
            )
            self._database.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, value TEXT)"
            )
        except (OSError, sqlite3.Error) as error:
            raise TellwhyError(
                f"Cannot open the cache of LLM replies, {path} ({error}). Set TELLWHY_CACHE to a "
                "writable directory, or delete the file if it is damaged."
            ) from error

    def get(self, key: str) -> Any:
        with self._lock:
            row = self._database.execute(
                "SELECT value FROM replies WHERE key = ?", [key]
            ).fetchone()
        return row and json.loads(row[0])

    def put(self, key: str, value: Any) -> None:
        with self._lock:
            self._database.execute("REPLACE INTO replies VALUES (?, ?)", [key, json.dumps(value)])

    def close(self) -> None:
        self._database.close()
