"""The `learn` command."""

from pathlib import Path
from typing import Annotated

import tellwhy as tw
from tellwhy.cli.flags import MANY, Overwrite, ReadingFlags
from tellwhy.cli.printing import show_run
from tellwhy.cli.serving_flags import ServingFlags


def learn(
    run: Path,
    files: list[Path] | None = None,
    /,
    *,
    out: Path,
    examples: Annotated[tuple[Path, ...], MANY] = (),
    by: str | None = None,
    overwrite: Overwrite = False,
    serving: ServingFlags = None,
    reading: ReadingFlags = None,
) -> None:
    """Correct or measure a run of ask with a person's labels, and write a new run.

    Args:
        run: A run of ask or learn.
        files: Files from review or from the report, or the run's answers with some corrected.
        examples: Files of labelled texts from any source, with the columns text and label.
        out: The run folder to write.
        by: A column to count the answers by. By default that of the run.
    """
    table = tw.learn(
        run,
        files or [],
        examples=examples,
        out=out,
        by=by,
        reading=reading,
        serving=serving,
        overwrite=overwrite,
    )
    show_run("ask", table.attrs["results"], out)
