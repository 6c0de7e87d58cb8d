"""Run directories as one page that works offline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from tellwhy.core.errors import require
from tellwhy.core.files import digest, write_atomically
from tellwhy.io.runs import MANIFEST, Run, RunWriter
from tellwhy.report import comparison, parts, rows
from tellwhy.report.commands import Commands, build_commands
from tellwhy.report.kinds import probe
from tellwhy.report.rendering import bundle_scripts, render_template
from tellwhy.report.summary import parse_results, summarize
from tellwhy.report.tables import Table

_SCRIPTS = ("text", "corrections", "filter", "download", "item", "rows")


@dataclass
class Section:
    """One run's part of the page."""

    name: str
    kind: str
    source: str
    source_run: str
    """The run that --from-run named, if any."""
    summary: parts.Summary
    rows: dict[str, Any] | None
    templates: list[str]
    versions: dict[str, str]
    commands: Commands | None
    changed_row_count: int | None = None
    """Against the run that `rows["comparedSource"]` names."""


def write_report(directories: Sequence[str | Path], out: str | Path | None = None) -> Path:
    """Of one run, by default as its report.html; of several, as comparison.html."""
    runs = _open_runs(directories)
    default = next(iter(runs.values())).directory / "report.html"
    out = Path(out or (default if len(runs) == 1 else "comparison.html"))
    require(
        out.suffix.lower() in (".html", ".htm"), f"A report is a page, so {out} must end in .html."
    )
    sections = [_build_section(name, run) for name, run in runs.items()]
    # Each run is compared with the one before it, and the first with the second.
    for section, other in zip(sections, [*sections[1:2], *sections[:-1]], strict=False):
        if section.rows and other.rows:
            count = comparison.add_compared_answers(section.rows, other.rows, other.name)
            section.changed_row_count = count
    probes = _parse_runs(runs, "probe")
    page = render_template(
        "page.html",
        script=bundle_scripts(_SCRIPTS),
        sections=sections,
        changes=_build_change_tables(runs),
        compared=[probe.build_comparison_plot(probes)] if len(probes) > 1 else [],
    )
    with write_atomically(out) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="backslashreplace")
    return out


def build_change_tables(directories: Sequence[str | Path]) -> list[Table]:
    """The change in each share from each run of `ask` to the next."""
    return _build_change_tables(_open_runs(directories))


def _build_change_tables(runs: Mapping[str, Run]) -> list[Table]:
    pairs = pairwise(_parse_runs(runs, "ask").items())
    tables = (comparison.build_change_table((a, b), old, new) for (a, old), (b, new) in pairs)
    return [table for table in tables if table.rows]


def _open_runs(directories: Sequence[str | Path]) -> dict[str, Run]:
    directories = [directories] if isinstance(directories, str | Path) else directories
    require(directories, "Give at least one run directory.")
    return {str(directory): Run.open(directory) for directory in directories}


def _parse_runs(runs: Mapping[str, Run], kind: str) -> dict[str, Any]:
    matching = {name: run for name, run in runs.items() if run.kind == kind}
    return {name: parse_results(kind, run.results) for name, run in matching.items()}


def _build_section(name: str, run: Run) -> Section:
    results, columns, settings = run.results, run.rows, run.manifest["settings"]
    summary, script_data, commands = summarize(run.kind, results), None, None
    if columns and summary.listing:
        # With the time, because relabelling a row twice can give the same files as before.
        revision = digest(run.manifest["files"], (run.directory / MANIFEST).stat().st_mtime_ns)
        script_data = rows.build_script_data(columns, summary.listing, revision)
    if run.kind == "ask" and summary.verdict:
        destination = run.directory.parent.parent
        is_staged = RunWriter(destination).staging == run.directory
        directory, next_step = (
            destination if is_staged else run.directory,
            summary.verdict.next_step,
        )
        commands = build_commands(directory, parse_results("ask", results), settings, next_step)
    origin = run.manifest["parts"].get("probe", {}).get("learned", {}).get("origin_", {})
    return Section(
        name=name,
        kind=run.kind,
        source=Path(settings.get("data") or "").name,
        source_run=settings.get("from_run") or "",
        summary=summary,
        rows=script_data,
        templates=(origin.get("prompt") or {}).get("templates", []),
        versions=run.manifest["versions"],
        commands=commands,
    )
