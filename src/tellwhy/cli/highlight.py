"""The `highlight` command."""

from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

import tellwhy as tw
from tellwhy import highlighting
from tellwhy.cli import flags
from tellwhy.cli.flags import (
    MANY,
    Overwrite,
    ReadingFlags,
    Source,
    flat,
)
from tellwhy.cli.model_flags import (
    ColumnFlags,
    Encoder,
    Keep,
    Out,
)
from tellwhy.cli.printing import show_run
from tellwhy.workflows.options import Columns

if TYPE_CHECKING:
    type RationalizerFlags = Any
else:
    RationalizerFlags = flags.method_flags(highlighting.METHODS, "keep", "encoder")


def highlight(
    data: Source,
    /,
    *,
    out: Out,
    method: Annotated[str, Parameter(choices=list(highlighting.METHODS))] = "sieve",
    encoder: Encoder = None,
    keep: Keep = tw.Sieve.keep,
    seeds: Annotated[tuple[int, ...] | None, MANY] = None,
    test: str | None = None,
    query: str | None = None,
    limit: int | None = None,
    overwrite: Overwrite = False,
    columns: ColumnFlags = None,
    spans: Annotated[
        str, Parameter(help="The column of the gold spans, if there is one.")
    ] = "spans",
    settings: Annotated[RationalizerFlags | None, flat("Training", 3)] = None,
    reading: ReadingFlags = None,
) -> None:
    """Train a classifier that predicts from a highlight of the text alone.

    Args:
        method: The kind of rationalizer.
        query: A column that the predictor always sees, and that is never highlighted.
        seeds: Train with each. The best on validation is saved.
        test: The rows to score on. By default the validation rows.
        limit: Draw this many training rows.
    """
    kind = highlighting.METHODS[method]
    results = tw.highlight(
        data,
        out=out,
        method=kind(keep=keep, encoder=encoder, **flags.given(settings, kind)),
        seeds=seeds,
        test=test,
        query=query,
        spans=spans,
        limit=limit,
        reading=reading,
        overwrite=overwrite,
        **vars(columns or Columns()),
    )
    show_run("highlight", results, out)
