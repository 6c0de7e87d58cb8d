"""The `demo` command."""

from pathlib import Path

from tellwhy.cli.ask import show_answers
from tellwhy.cli.flags import (
    Overwrite,
)
from tellwhy.cli.model_flags import (
    Model,
)
from tellwhy.workflows import demo as demonstration


def demo(
    *,
    out: Path | None = None,
    model: Model = demonstration.MODEL,
    overwrite: Overwrite = False,
) -> None:
    """Try ask on generated support tickets. It needs no file.

    Args:
        out: The run folder to write. By default runs/demo, then runs/demo-2 and so on.
    """
    out = out or demonstration.free_folder()
    show_answers(demonstration.demo(out, model, overwrite=overwrite), out)
