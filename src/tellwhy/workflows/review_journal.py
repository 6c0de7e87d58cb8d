"""The file in which `review --serve` records each action before the page moves on.

It has one JSON object a line, and is only appended to. The first line names the reviewed run.

    {"format": 1, "run": "../refunds", "run_digest": "..."}
    {"event": "label", "index": 7, "row": 8, "source": "audit", "answers": [1], "counts": [[9, 3]]}
    {"event": "audit", "size": 100}
    {"event": "finish"}
    {"event": "teach"}
    {"event": "undo"}
    {"event": "save", "digest": "..."}

`answers` has an index for each question, and is null for a skipped row. A save is recorded before
it starts, with a null `digest`, and again when it ends.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tellwhy.core.errors import TellwhyError, require
from tellwhy.core.files import digest, file_digest, write_atomically
from tellwhy.io.runs import MANIFEST, Run
from tellwhy.report.commands import find_free_sibling, name_sibling

FILENAME, _FORMAT, _SUFFIX = "review.jsonl", 1, "reviewed"
type Event = dict[str, Any]


@dataclass
class Journal:
    directory: Path
    header: dict[str, Any]
    events: list[Event]

    @classmethod
    def load(cls, directory: Path) -> Journal | None:
        path = directory / FILENAME
        if not path.is_file():
            return None
        # A line without its line break was cut off by a crash, and was never acknowledged.
        *lines, _ = path.read_bytes().split(b"\n")
        try:
            header, *events = map(json.loads, lines)
            is_supported = header["format"] <= _FORMAT
        except ValueError, KeyError, TypeError:
            raise TellwhyError(f"{path} is damaged. Restore it, or choose another --out.") from None
        require(is_supported, f"{path} was written by a newer tellwhy. Upgrade tellwhy to open it.")
        return cls(directory, header, events)

    def write(self) -> None:
        with write_atomically(self.directory / FILENAME) as path:
            path.write_bytes(b"".join(map(_encode, [self.header, *self.events])))

    def append(self, event: Event) -> None:
        """Returns once `event` is on disk. After an OSError the file is as it was."""
        with (self.directory / FILENAME).open("r+b", buffering=0) as file:
            size, remainder = file.seek(0, os.SEEK_END), _encode(event)
            try:
                while remainder:
                    remainder = remainder[file.write(remainder) :]
                os.fsync(file.fileno())
            except OSError:
                file.truncate(size)
                raise
        self.events.append(event)

    def belongs_to(self, run: Run) -> bool:
        return self.header["run_digest"] == digest(run.manifest["files"])

    def compute_output_digest(self) -> str:
        paths = [*self.directory.glob(MANIFEST), *sorted(self.directory.glob("answers.*"))]
        return digest([file_digest(path) for path in paths])

    def is_output_modified(self) -> bool:
        """Whether a save would overwrite a run or an answers file that it did not write."""
        digests = [event["digest"] for event in self.events if event["event"] == "save"]
        expected = digests[-1] if digests else digest([])
        return expected is not None and expected != self.compute_output_digest()


def _encode(event: Event) -> bytes:
    return json.dumps(event).encode() + b"\n"


def replay(events: Sequence[Event]) -> list[Event]:
    """The labels and changes of phase that no undo has cancelled."""
    actions: list[Event] = []
    for event in events:
        if event["event"] == "undo":
            actions.pop()
        elif event["event"] != "save":
            actions.append(event)
    return actions


@contextmanager
def open_journal(run: Run, out: Path | None, overwrite: bool) -> Iterator[tuple[Run, Journal]]:
    """Resumes the review of `run`, or starts one. Yields the reviewed run and the locked journal.

    If `run` is the output of a review, that review continues, so the reviewed run is another one.
    """
    if out is None and (source := _open_source(run)):
        run, out = source, run.directory
    directory, inherited = (out, []) if out else _find_directory(run)
    require(not directory.is_file(), f"{directory} is a file. With --serve, --out is a directory.")
    require(
        not (directory.exists() and directory.samefile(run.directory)),
        f"--out must differ from the reviewed run, {run.directory}.",
    )
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / f".{FILENAME}.lock").acquire(timeout=0)
    except Timeout:
        raise TellwhyError(
            f"Another review is writing {directory}. Use its page, or choose another --out."
        ) from None
    with lock:
        journal = _load_or_create(run, directory, inherited, overwrite)
        journal.write()  # drops a last line that was cut off
        try:
            yield run, journal
        finally:
            if not journal.events:
                (directory / FILENAME).unlink(missing_ok=True)
    with suppress(OSError):
        (directory / f".{FILENAME}.lock").unlink(missing_ok=True)
        directory.rmdir()  # only if it is empty


def _open_source(run: Run) -> Run | None:
    """The run whose review wrote `run`, if neither has changed since."""
    journal = Journal.load(run.directory)
    if journal and not journal.is_output_modified():
        with suppress(TellwhyError):
            source = Run.open(os.path.normpath(run.directory / journal.header["run"]))
            return source if journal.belongs_to(source) else None
    return None


def _find_directory(run: Run) -> tuple[Path, list[Event]]:
    """The directory of the latest review of `run`, or a new one with the actions to carry over."""
    siblings = takewhile(Path.exists, (name_sibling(run.directory, _SUFFIX, n) for n in count(1)))
    journals = [journal for journal in map(Journal.load, siblings) if journal]
    latest = next((journal for journal in journals[::-1] if journal.belongs_to(run)), None)
    if latest and not latest.is_output_modified():
        return latest.directory, []
    return find_free_sibling(run.directory, _SUFFIX), replay(latest.events) if latest else []


def _load_or_create(run: Run, directory: Path, events: list[Event], overwrite: bool) -> Journal:
    journal = Journal.load(directory)
    if not (journal and journal.belongs_to(run)):
        require(
            overwrite or not journal,
            f"{directory} holds the labels of another run. Choose another --out, or pass "
            "--overwrite.",
        )
        source = os.path.relpath(run.directory, directory)
        header = {"format": _FORMAT, "run": source, "run_digest": digest(run.manifest["files"])}
        journal = Journal(directory, header, events)
    if journal.is_output_modified():
        require(
            overwrite,
            f"{directory} holds a run or answers that this review did not write. Choose another "
            "--out, or pass --overwrite.",
        )
        journal.events.append({"event": "save", "digest": None})
    return journal
