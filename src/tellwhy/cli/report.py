"""The `report` command."""

from pathlib import Path

from tellwhy.cli.printing import show, show_table
from tellwhy.report.page import build_change_tables, write_report


def report(directories: list[Path], /, *, out: Path | None = None) -> None:
    """Write a run's page again, or one that compares runs.

    Args:
        directories: Run directories. Each run of ask is compared with the one before it.
        out: The page. By default report.html in the one directory, or else comparison.html.
    """
    path = write_report(directories, out)
    for table in build_change_tables(directories):
        show_table(table)
        show("")
    show(f"Report: {path}")
