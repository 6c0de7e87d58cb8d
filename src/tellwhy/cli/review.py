"""The `review` command."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import tellwhy as tw
from tellwhy.asking.numerals import counted
from tellwhy.cli.flags import Switch
from tellwhy.cli.printing import show, show_run
from tellwhy.core.errors import require
from tellwhy.io.runs import Run
from tellwhy.report.commands import find_free_sibling, quote_path
from tellwhy.workflows.review import get_label_columns


def review(
    run: Path,
    /,
    *,
    serve: Switch = False,
    out: Path | None = None,
    rows: int | None = None,
    audit: Switch = False,
    overwrite: Annotated[bool, Parameter(negative=())] = False,
    port: int | None = None,
    browser: bool = True,
) -> None:
    """Label rows in the browser or in a file, to teach a run of ask or to measure it.

    Args:
        run: A run of ask or learn.
        serve: Label in the browser, and save the result as a new run.
        out: The file to write. An .xlsx file has a list of the answers to pick from. With
            --serve, the directory of the new run, by default RUN-reviewed.
        rows: How many. By default 50, or 100 for an audit. With --serve, the audit's.
        audit: Draw the rows at random. Their labels measure the run, and teach it nothing.
        overwrite: Replace a file in --out, with any labels in it.
        port: For --serve. By default 8765, or a free port if that one is taken.
        browser: Whether --serve opens a browser, besides printing the address.
    """
    require(serve or out, "Give --serve to label in the browser, or --out FILE for a spreadsheet.")
    options: dict[str, Any] = {"rows": rows, "audit": audit, "overwrite": overwrite, "port": port}
    sheet = tw.review(run, out, serve=serve, browser=browser, **options)
    if serve:
        if directory := sheet.attrs["out"]:
            return show_run("ask", Run.open(directory).results, directory)
        return show("No row was labelled.")
    assert out
    which = "drawn at random" if audit else "that the model is least sure of"
    blanks = "Label every row, or stop part of the way down." if audit else "Go from the top down."
    label_columns = ", ".join(get_label_columns(sheet))
    new_run = find_free_sibling(run, "audited" if audit else "learned")
    show(
        f"Wrote {counted(len(sheet), 'row')} {which} to {out}.",
        f"Fill in {label_columns}, also where the model is right. {blanks}",
        f"Then: tellwhy learn {' '.join(map(quote_path, [run, out]))} --out {quote_path(new_run)}",
    )
