"""Results on stdout, from the main process alone. The user's text is never read as markup."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as Grid

from tellwhy.core import processes
from tellwhy.core.progress import plain
from tellwhy.report import findings
from tellwhy.report.tables import Table

_COLOURS = {"reliable": "green", "unverified": "cyan", "doubtful": "yellow", "nothing found": "red"}
_UNBOUNDED = 400  # columns, so that a table in a pipe is not folded


def show(*items: Any, style: str = "") -> None:
    if processes.is_main():
        console = Console()
        console.width = console.width if console.is_terminal else _UNBOUNDED
        coloured = console.color_system and not console.no_color
        for item in items:
            # Without colour, a highlight shows itself in brackets.
            is_renderable = isinstance(item, Grid) or (coloured and not isinstance(item, str))
            wraps = console.is_terminal or isinstance(item, Grid)
            console.print(item if is_renderable else plain(item, style), soft_wrap=not wraps)


def show_table(table: Table) -> None:
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in table.header:
        grid.add_column(plain(name), overflow="fold")
    for row in table.rows:
        grid.add_row(*map(plain, row))
    show(table.title, style="bold")
    show(grid, *table.notes)


def show_run(kind: str, results: Mapping[str, Any], directory: Path, *extra_items: Any) -> None:
    from tellwhy.report.summary import parse_results, summarize  # which predict has no time for

    summary = summarize(kind, results)
    show(*summary.method_notes, *(f"Warning: {warning}" for warning in summary.warnings), "")
    method = () if "tags" in results else summary.method_tables  # the page has each tag's
    ask_tables = kind == "ask" and [*method, *findings.build_tables(parse_results(kind, results))]
    for table in ask_tables or [*summary.tables, *method]:
        if table.rows:
            show_table(table)
            show("")
    if extra_items:
        show(*extra_items, "")
    if results.get("answers_file"):
        show(f"Answers: {directory / results['answers_file']}")
    show(f"Report: {directory / 'report.html'}")
    if "verdict" in results:
        reasons = (f"- {reason}" for reason in results["reasons"])
        show_verdict(results["verdict"], *([results["summary"]] if kind == "ask" else reasons))


def show_verdict(verdict: str, *explanations: str) -> None:
    show("", f"Verdict: {verdict}", style=f"bold {_COLOURS[verdict]}")
    show(*explanations)
