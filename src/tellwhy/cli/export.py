"""The `export` command."""

from pathlib import Path

import tellwhy as tw
from tellwhy.cli.flags import (
    Overwrite,
)
from tellwhy.cli.printing import show
from tellwhy.cli.serving_flags import ServingFlags
from tellwhy.io.runs import CARD


def export(
    run: Path, /, *, out: Path, overwrite: Overwrite = False, serving: ServingFlags = None
) -> None:
    """Write a run's model as ONNX, without your texts, to be served without PyTorch.

    Args:
        run: A run of highlight, ask or learn.
        out: The directory to write.
    """
    tw.export(run, out, overwrite=overwrite, serving=serving)
    show(f"Wrote {out}. Its model card is {out / CARD}.", f"Then: tellwhy predict {out} FILE")
