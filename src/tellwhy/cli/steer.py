"""The `steer` command."""

from pathlib import Path
from typing import Annotated

import tellwhy as tw
from tellwhy.cli.flags import (
    Overwrite,
    ReadingFlags,
    Source,
    flat,
)
from tellwhy.cli.model_flags import (
    Out,
)
from tellwhy.cli.printing import show_run
from tellwhy.cli.serving_flags import ServingFlags
from tellwhy.workflows.steer import DEFAULT_ROW_COUNT, Trials


def steer(
    run: Path,
    data: Source,
    /,
    *,
    out: Out,
    limit: int = DEFAULT_ROW_COUNT,
    text: str | None = None,
    label: str | None = None,
    overwrite: Overwrite = False,
    trials: Annotated[Trials | None, flat("Steering", 0)] = None,
    serving: ServingFlags = None,
    reading: ReadingFlags = None,
) -> None:
    """Add a probe's direction to the model's states, and measure how its own answers change.

    Args:
        run: A run directory of probe.
        limit: Draw this many rows. The model reads them once for each direction and strength.
        text: The column of the text. By default the one that the run was fitted on.
        label: The column of the labels, which only score.
    """
    results = tw.steer(
        run,
        data,
        out=out,
        limit=limit,
        text=text,
        label=label,
        trials=trials,
        reading=reading,
        serving=serving,
        overwrite=overwrite,
    )
    show_run("steer", results, out)
