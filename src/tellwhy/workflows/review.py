"""`tellwhy review`: rows for a person to label, which teach a run or measure it."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.asking import query_strategies
from tellwhy.asking.annotations import LabelSource
from tellwhy.asking.label_sheets import RunCell
from tellwhy.asking.question import tagged
from tellwhy.asking.run_storage import load_ask_run
from tellwhy.core import processes
from tellwhy.core.errors import require
from tellwhy.core.extras import require_extra
from tellwhy.core.files import check_output_is_not_input
from tellwhy.core.labels import decode_labels
from tellwhy.io import tables
from tellwhy.io.runs import Run
from tellwhy.io.tables.annotation_workbook import write_annotation_workbook

ROWS, AUDIT_ROWS = 50, 100


def review(
    run: str | Path,
    out: str | Path | None = None,
    *,
    rows: int | None = None,
    audit: bool = False,
    overwrite: bool = False,
    serve: bool = False,
    port: int | None = None,
    browser: bool = True,
) -> pd.DataFrame:
    """The rows whose labels would teach most, with an empty `label` to fill in for `learn`.

    With `audit` they are drawn at random and have no `prediction`. Their labels measure the run,
    and teach it nothing.

    With `serve`, the rows are labelled in a browser, and are returned once the review is closed.
    `out` is then the directory of the new run, and `rows` the size of an audit.
    """
    rows = (AUDIT_ROWS if audit or serve else ROWS) if rows is None else rows
    require(rows > 0, f"--rows must be at least 1, not {rows}.")
    require(serve or port is None, "--port needs --serve.")
    if serve:
        require_extra("serve", "--serve", "starlette", "uvicorn")
        from tellwhy.workflows.review_server import serve_review

        return serve_review(
            run, out, audit_size=rows, audit=audit, overwrite=overwrite, port=port, browser=browser
        )
    opened = Run.open(run)
    ask_run = load_ask_run(opened)
    dataset, states = ask_run.dataset, ask_run.answered_questions
    rank = query_strategies.rank_for_audit if audit else query_strategies.rank_for_review
    indices = rank(dataset, list(states.values()))[:rows]
    require(len(indices), f"Every row of {opened.directory} has a person's label already.")

    row_numbers = dataset.row_numbers[dataset.first_rows[indices]]
    columns: dict[str, Any] = {"row": row_numbers, "text": dataset.get_texts(indices)}
    for tag, state in states.items():
        if not audit:  # a person who sees the prediction tends to repeat it
            predictions = decode_labels(state.final_answers[indices], state.results.answers)
            columns[tagged(tag, "prediction")] = pd.Series(predictions, dtype=object)
        columns[tagged(tag, "label")] = pd.Series([None] * len(indices), dtype=object)
    run_id = str(next(iter(states.values())).results.run_id)
    shown = np.transpose([state.final_answers[indices] for state in states.values()]).clip(0)
    run_cells = [
        RunCell(run_id, LabelSource.AUDITED if audit else LabelSource.REQUESTED, rank, tuple(row))
        for rank, row in enumerate(shown.tolist(), 1)
    ]
    sheet = pd.DataFrame(columns | {"run": list(map(str, run_cells))})
    if out is not None:
        path = tables.check_writable(out)
        answers = {tagged(t, "label"): list(map(str, s.results.answers)) for t, s in states.items()}
        check_output_is_not_input([path], opened.paths)
        processes.run_on_main_process(lambda: _write(sheet, path, answers, overwrite))
    return sheet


def get_label_columns(sheet: pd.DataFrame) -> list[str]:
    return [name for name in sheet.columns if name.endswith("label")]


def _write(sheet: pd.DataFrame, path: Path, answers: dict[str, list[str]], overwrite: bool) -> None:
    require(
        overwrite or not path.exists(),
        f"{path} exists, and may hold labels. Choose another --out, or pass --overwrite.",
    )
    if path.suffix.lower() == ".xlsx":
        write_annotation_workbook(sheet, path, answers)
    else:
        tables.write(sheet, path)
