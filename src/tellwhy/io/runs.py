"""Run directories. `run.json` is written last and holds its own digest and the others'."""

import errno
import json
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tellwhy.core import processes
from tellwhy.core.errors import TellwhyError, require
from tellwhy.core.files import check_output_is_not_input, digest, file_digest, write_json

FORMAT = 3
MANIFEST = "run.json"
CARD = "README.md"
CODEBOOK = "codebook.toml"
"""The manifest does not list it, so a later run in the directory never deletes it."""
_WORK_DIRECTORY, _COMMITTED = ".unfinished", "committed"
_EDITABLE_FILES = ("answers.*", "table.*", "report.html")  # these have no digest
_RUN_FILES = (
    MANIFEST,
    "results.json",
    "rows.json",
    "kept-rows.*",
    "*.safetensors",
    *_EDITABLE_FILES,
)
_MANIFEST_TYPES = {"kind": str, "settings": dict, "parts": dict, "files": dict, "outputs": list}
_LIBRARIES = ("tellwhy", "torch", "transformers", "numpy", "scikit-learn")


@dataclass(frozen=True)
class Run:
    """A finished run directory."""

    directory: Path
    manifest: dict[str, Any]

    @classmethod
    def open(cls, directory: str | Path, or_exported: bool = False) -> Run:
        directory = Path(directory).expanduser()
        _complete_swap(directory)
        require(
            (directory / MANIFEST).is_file(),
            f"The run in {directory} did not finish. Repeat its command, and it will go on."
            if (directory / _WORK_DIRECTORY).exists()
            else f"{directory} is not a run directory: it has no {MANIFEST}. Give a run's --out.",
        )
        run = cls.unverified(directory)
        require(
            or_exported or not run.exported,
            f"{directory} is an exported model, which only predicts. Give the original run.",
        )
        return run.verified()

    @classmethod
    def unverified(cls, directory: Path) -> Run:
        return cls(directory, _read_manifest(directory))

    def verified(self) -> Run:
        for name, expected in self.manifest["files"].items():
            path = self.directory / name
            require(
                path.is_file() and file_digest(path) == expected,
                f"{path} is missing or damaged. Restore it from a copy, or repeat the run.",
            )
        return self

    @property
    def kind(self) -> str:
        return self.manifest["kind"]

    @property
    def exported(self) -> bool:
        return "exported" in self.manifest["settings"]

    def column(self, role: str, name: str | None) -> str:
        """The name of the text, label or spans column: `name`, or else as in the fit."""
        return self.manifest["settings"].get(role) or role if name is None else name

    @property
    def paths(self) -> list[Path]:
        return [self.directory / name for name in _list_files(self.manifest)]

    @property
    def results(self) -> dict[str, Any]:
        return json.loads((self.directory / "results.json").read_bytes())

    @property
    def rows(self) -> dict[str, list[Any]]:
        """The rows that the report shows, as one list for each column."""
        if "rows.json" not in self.manifest["files"]:
            return {}
        return json.loads((self.directory / "rows.json").read_bytes())


@dataclass(frozen=True)
class RunWriter:
    """A run that is being written. What is in `checkpoints` outlives an interruption."""

    directory: Path
    write_report: Callable[[Sequence[Path]], object] | None = None
    """Is name the staging directory once the run is complete, and adds report.html to it."""

    @property
    def checkpoints(self) -> Path:
        return self.directory / _WORK_DIRECTORY / "checkpoints"

    @property
    def staging(self) -> Path:
        """Files written here become part of the run when it finishes."""
        return self.directory / _WORK_DIRECTORY / "staging"

    def finish(
        self,
        kind: str,
        parts: Mapping[str, Any],
        results: dict[str, Any],
        rows: dict[str, list[Any]] | None = None,
        settings: dict[str, Any] | None = None,
    ) -> Run:
        """Stores fitted estimators (`parts`, by role), their results and the job's settings."""

        def write() -> dict[str, Any]:
            stored = {
                role: part.write(self.staging / f"{role}.safetensors")
                for role, part in parts.items()
            }
            write_json(self.staging / "results.json", results)
            if rows:
                write_json(self.staging / "rows.json", rows, indent=None)
            written = sorted(path for path in self.staging.iterdir() if path.name != CODEBOOK)
            editable = (*_EDITABLE_FILES, CARD)
            manifest = {
                "format": FORMAT,
                "kind": kind,
                "versions": {name: version(name) for name in _LIBRARIES},
                "settings": settings or {},
                "parts": stored,
                "outputs": [path.name for path in written if any(map(path.match, editable))],
                "files": {
                    path.name: file_digest(path)
                    for path in written
                    if not any(map(path.match, editable))
                },
            }
            write_json(self.staging / MANIFEST, manifest | {"digest": digest(manifest)})
            if self.write_report:
                self.write_report([self.staging])
            self.staging.rename(self.staging.with_name(_COMMITTED))
            _complete_swap(self.directory)
            return _read_manifest(self.directory)

        return Run(self.directory, processes.run_on_main_process(write))


def _complete_swap(directory: Path) -> None:
    """Moves a committed run's files into `directory`, run.json last.

    Each step can be repeated, so whoever comes next completes a swap that was interrupted.
    """
    committed = directory / _WORK_DIRECTORY / _COMMITTED
    try:
        names = _list_files(_read_manifest(committed))
        paths = sorted(committed.iterdir(), key=lambda path: path.name == MANIFEST)
    except FileNotFoundError, NotADirectoryError:
        return
    with suppress(FileNotFoundError, TellwhyError):
        for name in set(_list_files(_read_manifest(directory))) - set(names):
            (directory / name).unlink(missing_ok=True)
    shutil.rmtree(RunWriter(directory).checkpoints, ignore_errors=True)
    for path in paths:
        with suppress(FileNotFoundError):  # another process has moved it
            path.replace(directory / path.name)


@contextmanager
def open_run_writer(
    directory: str | Path,
    overwrite: bool = False,
    inputs: Sequence[Any] = (),
    write_report: Callable[[Sequence[Path]], object] | None = None,
) -> Iterator[RunWriter]:
    """Locks `directory` before any work is done. An old run stays intact until `finish`."""
    run_writer = RunWriter(Path(directory).expanduser(), write_report)
    check_output_is_not_input(
        [path for pattern in _RUN_FILES for path in run_writer.directory.glob(pattern)], inputs
    )
    with ExitStack() as stack:
        processes.run_on_main_process(
            lambda: stack.enter_context(_lock_directory(run_writer, overwrite))
        )
        try:
            yield run_writer
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise TellwhyError(
                f"{error.filename or run_writer.directory} could not be written "
                f"({error.strerror}). Free some disk space, or choose another --out."
            ) from error


@contextmanager
def _lock_directory(run_writer: RunWriter, overwrite: bool) -> Iterator[None]:
    directory, work = run_writer.directory, run_writer.directory / _WORK_DIRECTORY
    require(not directory.is_file(), f"{directory} is a file. Give --out a directory.")
    if not overwrite:
        fix = "Choose another --out, or pass --overwrite."
        require(
            not (directory / MANIFEST).exists(), f"{directory} already holds a finished run. {fix}"
        )
        existing = [path for pattern in _RUN_FILES for path in directory.glob(pattern)]
        if existing and not work.exists():
            raise TellwhyError(f"A run could replace {existing[0]}. {fix}")
    existed = directory.exists()
    work.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(work / "lock").acquire(timeout=0)
    except Timeout:
        raise TellwhyError(
            f"Another command is writing {directory}. Choose another --out."
        ) from None
    try:
        with lock:
            _complete_swap(directory)
            for stale in (run_writer.staging, work / _COMMITTED):
                shutil.rmtree(stale, ignore_errors=True)
            run_writer.staging.mkdir()
            run_writer.checkpoints.mkdir(exist_ok=True)
            yield
    finally:
        resumable = [*run_writer.checkpoints.rglob("*"), work / _COMMITTED / MANIFEST]
        if not any(path.is_file() for path in resumable):
            shutil.rmtree(work, ignore_errors=True)
            if not existed and not any(directory.iterdir()):
                directory.rmdir()


def _list_files(manifest: dict[str, Any]) -> list[str]:
    return [MANIFEST, *manifest["files"], *manifest["outputs"]]


def damaged(directory: Path) -> str:
    return f"{directory / MANIFEST} is damaged. Restore it from a copy, or repeat the run."


def _is_valid(manifest: dict[str, Any]) -> bool:
    contents = {name: value for name, value in manifest.items() if name != "digest"}
    # Format 1 has no digest of itself, so only its shape can be checked.
    has_no_digest = manifest["format"] == 1 and "digest" not in manifest
    return (
        (has_no_digest or manifest["digest"] == digest(contents))
        and all(isinstance(manifest[name], cls) for name, cls in _MANIFEST_TYPES.items())
        and all(Path(name).name == name for name in _list_files(manifest))
        and {"results.json", *(f"{role}.safetensors" for role in manifest["parts"])}
        <= set(manifest["files"])
    )


def _read_manifest(directory: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((directory / MANIFEST).read_bytes())
        is_newer = manifest["format"] > FORMAT
        is_valid = is_newer or _is_valid(manifest)
    except ValueError, KeyError, TypeError:
        is_valid = False
    require(is_valid, damaged(directory))
    require(
        not is_newer, f"{directory} was written by a newer tellwhy. Upgrade tellwhy to open it."
    )
    return manifest
