"""Exported models on the Hugging Face Hub."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tellwhy.core.errors import TellwhyError, one_line, require
from tellwhy.core.hub import limit_hub_timeouts
from tellwhy.io.runs import CARD, MANIFEST, Run

_NAME = re.compile(r"(\w[\w.-]*)/([\w.-]+)(?:@(.+))?", re.ASCII)


def open_run(location: str | Path) -> Run:
    """A run, an exported model, or OWNER/NAME[@REVISION] where OWNER is no directory here."""
    match = _NAME.fullmatch(Path(location).as_posix())
    if not match or Path(match[1]).exists():
        return Run.open(location, or_exported=True)
    import huggingface_hub as hub

    name = f"{match[1]}/{match[2]}"
    with _explain_errors(
        f"{location} is neither a directory here nor an exported model on the Hub"
    ):
        # The manifest comes first, so that the name of some other, large model costs nothing.
        commit = Path(hub.hf_hub_download(name, MANIFEST, revision=match[3])).parent.name
        directory = hub.snapshot_download(name, revision=commit)
    run = Run.open(directory, or_exported=True)
    # A full run names further models to download.
    require(
        run.exported, f"{location} is not an exported model. If you trust it, open {directory}."
    )
    return run


def push_to_hub(folder: str | Path, name: str, *, private: bool = True) -> str:
    """Uploads what `export` wrote as the model OWNER/NAME, in place of an earlier export.

    Returns its URL.
    """
    import huggingface_hub as hub

    run = Run.open(folder, or_exported=True)
    require(run.exported, f"{folder} is a run, which holds your texts. Upload its tellwhy export.")
    with _explain_errors(f"{folder} could not be uploaded as {name}"):
        url = hub.create_repo(name, private=private, exist_ok=True)
        repository: Any = hub.repo_info(url.repo_id)
        require(
            repository.private == private,
            f"{name} exists and is {'private' if repository.private else 'public'}. Choose another "
            f"name, change its visibility on the Hub, or pass private={repository.private}.",
        )
        existing = {file.rfilename for file in repository.siblings or ()}
        require(
            MANIFEST in existing or existing <= {".gitattributes", CARD},
            f"{name} holds other files than an exported model. Choose another name.",
        )
        hub.upload_folder(
            repo_id=url.repo_id,
            folder_path=run.directory,
            allow_patterns=[path.name for path in run.paths],
            delete_patterns="*",
        )
    return str(url)


@contextmanager
def _explain_errors(message: str) -> Iterator[None]:
    limit_hub_timeouts()
    try:
        yield
    except TellwhyError:
        raise
    except Exception as error:  # the Hub's client raises many kinds
        fix = "Check the name and your connection, and log in with `hf auth login`."
        raise TellwhyError(f"{message} ({one_line(error)}). {fix}") from error
