"""The `predict` command."""

from pathlib import Path
from typing import Annotated

from tellwhy.cli.flags import (
    MANY,
    Overwrite,
    ReadingFlags,
    Source,
)
from tellwhy.cli.printing import show, show_table, show_verdict
from tellwhy.cli.rows import every_row, examples
from tellwhy.cli.serving_flags import Query, ServingFlags
from tellwhy.report.findings import build_prediction_table
from tellwhy.workflows import predict as workflow


def predict(
    run: Path,
    data: Source,
    /,
    *,
    out: Path | None = None,
    text: Annotated[tuple[str, ...] | None, MANY] = None,
    query: Query = None,
    overwrite: Overwrite = False,
    serving: ServingFlags = None,
    reading: ReadingFlags = None,
) -> None:
    """Answer new rows with a saved run.

    Args:
        run: A run folder, an exported folder, or the name of one on the Hugging Face Hub.
        out: The file to write, whose suffix picks the format. Without it the rows are shown.
        text: The column or columns of the text. By default those that the run was fitted on.
        overwrite: Replace the file in --out.
    """
    table = workflow.predict(
        run,
        data,
        out,
        text=text,
        query=query,
        reading=reading,
        serving=serving,
        overwrite=overwrite,
    )
    counts = table.attrs["counts"]
    show(*examples(table) if out else every_row(table), "")
    show_table(build_prediction_table(counts, table.attrs.get("shares"), "tags" in table.attrs))
    show(*["", f"Wrote {out}"] * bool(out))
    if "verdict" in table.attrs:
        show_verdict(table.attrs["verdict"], table.attrs["summary"])
