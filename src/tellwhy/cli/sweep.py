"""The `sweep` command."""

from typing import Annotated

import tellwhy as tw
from tellwhy.cli.flags import (
    MANY,
    Answers,
    ReadingFlags,
    Switch,
    Templates,
)
from tellwhy.cli.model_flags import (
    ColumnFlags,
    Out,
    Stock,
)
from tellwhy.cli.printing import show_run
from tellwhy.io.runs import Run
from tellwhy.workflows.options import Columns


def sweep(
    data: list[str],
    /,
    *,
    out: Out,
    models: Annotated[tuple[str, ...], MANY] = (),
    methods: Annotated[tuple[str, ...], MANY] = (),
    seeds: Annotated[tuple[int, ...], MANY] = (),
    template: Templates = (),
    answers: Answers = (),
    stock: Stock = None,
    claim: str | None = None,
    single: Switch = False,
    messages: str | None = None,
    role: str | None = None,
    test: str | None = None,
    query: str | None = None,
    spans: str = "spans",
    limit: int | None = None,
    keep: float | None = None,
    epochs: int | None = None,
    columns: ColumnFlags = None,
    reading: ReadingFlags = None,
) -> None:
    """Run models x datasets x methods x seeds, and tabulate them. Finished cells are skipped.

    Args:
        data: Files or datasets, or one TOML file that describes the sweep.
        models: Language models for probes, or encoders for rationalizers.
        methods: Probes, or rationalizers, by name or as FILE.py:CLASS. The others are tested
            against the first. By default ccs.
        seeds: By default 0.
        claim: As in probe.
        single: As in probe.
        messages: As in probe: a column of chat transcripts.
        role: As in probe.
        test: For rationalizers: the rows to score on. By default the validation rows.
        query: As in highlight.
        spans: The column of the gold spans, if there is one.
        limit: Draw this many rows of each dataset.
        keep: The share of words to highlight.
        epochs: For the methods that have epochs.
    """
    dataset_fields = {
        "templates": template,
        "answers": answers,
        "stock": stock,
        "claim": claim,
        "single": single,
        "messages": messages,
        "role": role,
        "test": test,
        "query": query,
        "spans": spans,
        "limit": limit,
        "keep": keep,
    }
    shared = dataset_fields | vars(columns or Columns()) | vars(reading or tw.ReadOptions())
    axes = {
        name: v for name, v in {"models": models, "methods": methods, "seeds": seeds}.items() if v
    }
    plan = tw.Sweep.from_arguments(
        data, shared, {} if epochs is None else {"epochs": epochs}, **axes
    )
    tw.sweep(plan, out=out)
    show_run("sweep", Run.open(out).results, out)
