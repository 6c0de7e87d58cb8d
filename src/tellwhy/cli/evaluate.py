"""The `evaluate` command."""

import json as json_format
from pathlib import Path
from typing import Annotated, Any

from tellwhy.cli.flags import (
    MANY,
    Answers,
    ReadingFlags,
    Source,
    Switch,
    Templates,
)
from tellwhy.cli.printing import show_table
from tellwhy.cli.serving_flags import Query, ServingFlags
from tellwhy.core import processes
from tellwhy.report.tables import build_score_table
from tellwhy.workflows import predict as workflow


def evaluate(
    run: Path,
    data: Source,
    /,
    *,
    json: Switch = False,
    text: Annotated[tuple[str, ...] | None, MANY] = None,
    query: Query = None,
    label: str | None = None,
    spans: str | None = None,
    limit: int | None = None,
    template: Templates = (),
    answers: Answers = (),
    stock: str | None = None,
    serving: ServingFlags = None,
    reading: ReadingFlags = None,
) -> None:
    """Score a saved run on labelled rows. With another prompt, a probe is transferred to it.

    Args:
        run: A run folder, an exported folder, or the name of one on the Hugging Face Hub.
        json: Print the scores as JSON.
        text: The column or columns of the text. By default those that the run was fitted on.
        label: The column of the labels.
        spans: The column of the gold spans.
        limit: Draw this many rows.
        stock: A stock prompt, in place of --template.
    """
    prompt = None
    if template or answers or stock:
        from tellwhy.probing import choose_prompt

        prompt = choose_prompt(template, answers, stock)
    columns: dict[str, Any] = {"text": text, "query": query, "label": label, "spans": spans}
    scores = workflow.evaluate(
        run, data, prompt=prompt, limit=limit, reading=reading, serving=serving, **columns
    )
    if not json:
        for tag, own in scores.get("tags", {"": scores}).items():
            rows = f"{own.get('rows') or own['annotated_rows']:,} rows"
            show_table(build_score_table(f"{tag}, on {rows}" if tag else f"On {rows}", own))
    elif processes.is_main():
        print(json_format.dumps(scores, indent=1))
